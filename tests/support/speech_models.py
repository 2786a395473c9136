"""Tiny speech models with random weights, for the families that mlx-audio runs."""

import base64
import importlib
import json
import re

import mlxk.engine.device  # noqa: F401  (it must come before any import of MLX)

PIECES = ["<unk>", "▁a", "▁bee", "▁sea", "s", "▁in", "▁do.", "▁elf"]
_PARAKEET = {
    "preprocessor": {"sample_rate": 16_000, "normalize": "per_feature", "window": "hann"}
    | {"window_size": 0.025, "window_stride": 0.01, "features": 16, "n_fft": 512, "dither": 0.0}
    | {"normalize_valid_frames": True},
    "encoder": {"feat_in": 16, "n_layers": 2, "d_model": 32, "n_heads": 2, "conv_kernel_size": 9}
    | {"ff_expansion_factor": 2, "subsampling_factor": 8, "subsampling_conv_channels": 4}
    | {"self_attention_model": "rel_pos", "subsampling": "dw_striding", "pos_emb_max_len": 500}
    | {"mask_padding": True, "xscaling": True},
}
_TRANSFORMERS_NAMES = {
    "pre_encode.conv": "subsampling.layers",
    "pre_encode.out": "subsampling.linear",
    "batch_norm": "norm",
    "linear_out": "o_proj",
    "linear_pos": "relative_k_proj",
    "linear_([qkv])": r"\1_proj",
    "pos_bias": "bias",
    "decoder.decoder_layers.0": "ctc_head",
}


def _tensors(family, config):
    import mlx.core as mx
    from mlx.utils import tree_flatten

    package = importlib.import_module(f"mlx_audio.stt.models.{family}")
    mx.random.seed(1)
    tensors = tree_flatten(package.Model(package.ModelConfig.from_dict(config)).parameters())
    # As they are initialised, the biases outweigh the audio, and a model says one token.
    scales = {name: 0.01 if name.endswith("bias") else 1 + 3 * (t.ndim > 1) for name, t in tensors}
    return {name: scales[name] * tensor for name, tensor in tensors}


def _as_torch(tensors):
    import mlx.core as mx

    return {name: mx.moveaxis(t, -1, 1) if t.ndim > 2 else t for name, t in tensors.items()}


def _save(folder, config, tensors, **files):
    import mlx.core as mx

    folder.mkdir(parents=True, exist_ok=True)
    mx.save_safetensors(folder / "model.safetensors", tensors)
    for name, content in {"config": config, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def _save_tokenizer(folder, special, **settings):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["<unk>", *special, *(f"w{n}" for n in range(63 - len(special)))]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def wav2vec2(folder):
    config = {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"], "vocab_size": 5}
    config |= {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config |= {"intermediate_size": 32, "conv_dim": [8] * 7, "num_conv_pos_embeddings": 4}
    vocabulary = {"<pad>": 0, "|": 1, "A": 2, "B": 3, "C": 4}
    _save(folder, config, _as_torch(_tensors("mms", config)), vocab=vocabulary)
    (folder / "README.md").write_text("---\nlanguage:\n- en\nlicense: mit\n---\n")
    return folder


def parakeet_ctc(folder, *, transformers):
    """The same weights in NeMo's layout or in that of Transformers."""
    config = _PARAKEET | {"target": "nemo.collections.asr.models.ctc_bpe_models.EncDecCTCModelBPE"}
    config["decoder"] = {"feat_in": 32, "num_classes": -1, "vocabulary": PIECES}
    config["decoding"] = {"greedy": None}
    tensors = _tensors("parakeet", config)
    if not transformers:
        return _save(folder, config, tensors)
    for ours, theirs in _TRANSFORMERS_NAMES.items():
        tensors = {re.sub(ours, theirs, name): tensor for name, tensor in tensors.items()}
    encoder = {"num_mel_bins": 16, "num_hidden_layers": 2, "hidden_size": 32, "scale_input": True}
    encoder |= {"num_attention_heads": 2, "intermediate_size": 64, "subsampling_factor": 8}
    encoder |= {"conv_kernel_size": 9, "subsampling_conv_channels": 4, "attention_bias": True}
    config = {"model_type": "parakeet_ctc", "architectures": ["ParakeetForCTC"], "vocab_size": 9}
    config["encoder_config"] = encoder | {"max_position_embeddings": 500}
    tokenizer = {"model": {"vocab": {piece: n for n, piece in enumerate(PIECES)}}}
    return _save(folder, config, _as_torch(tensors), tokenizer=tokenizer)


def parakeet_tdt(folder):
    target = "nemo.collections.asr.models.rnnt_bpe_models.EncDecRNNTBPEModel"
    config = _PARAKEET | {"target": target, "model_defaults": {"tdt_durations": [1, 2]}}
    prediction = {"pred_hidden": 16, "pred_rnn_layers": 1}
    config["decoder"] = {"blank_as_pad": True, "vocab_size": 8, "prednet": prediction}
    joint = {"joint_hidden": 16, "activation": "relu", "encoder_hidden": 32, "pred_hidden": 16}
    config["joint"] = {"num_classes": 8, "vocabulary": PIECES, "jointnet": joint}
    config["joint"]["num_extra_outputs"] = 2
    config["decoding"] = {"model_type": "tdt", "durations": [1, 2], "greedy": {"max_symbols": 2}}
    return _save(folder, config, _tensors("parakeet", config))


def qwen3_asr(folder, **tokenizer_settings):
    audio = {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
    audio |= {"d_model": 32, "output_dim": 32, "downsample_hidden_size": 4}
    text = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = {"model_type": "qwen3_asr", "support_languages": ["English", "German"]}
    config["architectures"] = ["Qwen3ASRForConditionalGeneration"]
    config["thinker_config"] = {"audio_config": audio, "text_config": text, "audio_token_id": 1}
    _save(folder, config, _tensors("qwen3_asr", config), preprocessor_config={"feature_size": 128})
    names = ["audio_pad", "audio_start", "audio_end", "im_start", "im_end", "endoftext"]
    return _save_tokenizer(folder, [f"<|{name}|>" for name in names], **tokenizer_settings)


def voxtral(folder):
    audio = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 1, "num_mel_bins": 128}
    audio |= {"hidden_size": 16, "intermediate_size": 64, "encoder_ffn_dim": 64}
    text = {"vocab_size": 298, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = {"model_type": "voxtral", "audio_config": audio, "text_config": text}
    config["architectures"] = ["VoxtralForConditionalGeneration"]
    names = {0: "<unk>", 1: "<s>", 2: "</s>", 3: "[INST]", 4: "[/INST]", 24: "[AUDIO]"}
    names |= {11: "<pad>", 25: "[BEGIN_AUDIO]", 34: "[TRANSCRIBE]"}
    pieces = [*(bytes([byte]) for byte in range(256)), b"la", b"de"]
    sizes = {"default_vocab_size": 298, "default_num_special_tokens": 40}
    tekken = {
        "config": {"pattern": r"\w+|\W", "version": "v7", **sizes},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for n, piece in enumerate(pieces)
        ],
        "special_tokens": [
            {"rank": n, "token_str": names.get(n, f"<{n}>"), "is_control": True} for n in range(40)
        ],
    }
    return _save(folder, config, _as_torch(_tensors("voxtral", config)), tekken=tekken)


def moonshine(folder):
    config = {"model_type": "moonshine", "is_encoder_decoder": True, "vocab_size": 64}
    config |= {"hidden_size": 32, "intermediate_size": 32, "tie_word_embeddings": False}
    for side in ("encoder", "decoder"):
        config |= {f"{side}_num_hidden_layers": 1, f"{side}_num_attention_heads": 2}
    _save(folder, config, _as_torch(_tensors("moonshine", config)))
    return _save_tokenizer(folder, ["<s>", "</s>"])
