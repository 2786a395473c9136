"""Recordings: decoding them with FFmpeg's libraries, finding silence, and what a transcript is."""
