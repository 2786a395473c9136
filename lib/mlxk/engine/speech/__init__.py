"""Speech to text: audio decoding, voice activity, Whisper and the models of mlx-audio."""
