"""Translates a Parakeet CTC checkpoint from Transformers' layout to NeMo's, for mlx-audio."""

import mlx.core as mx
from mlx_audio.stt.models.parakeet.redux import map_weight_name

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder

# NeMo's name for each setting of the encoder, and Transformers'.
_ENCODER = {
    "feat_in": "num_mel_bins",
    "n_layers": "num_hidden_layers",
    "d_model": "hidden_size",
    "n_heads": "num_attention_heads",
    "subsampling_factor": "subsampling_factor",
    "conv_kernel_size": "conv_kernel_size",
    "subsampling_conv_channels": "subsampling_conv_channels",
    "pos_emb_max_len": "max_position_embeddings",
    "use_bias": "attention_bias",
    "xscaling": "scale_input",
}


def from_transformers(
    folder: ModelFolder, tensors: dict[str, mx.array]
) -> tuple[dict[str, object], dict[str, mx.array]]:
    """Return the config and the tensors as a converted NeMo checkpoint would have them."""
    renamed = {}
    for name, tensor in tensors.items():
        if tensor.ndim > 2:  # Torch keeps a convolution's input channels second, and MLX last.
            tensor = mx.contiguous(mx.moveaxis(tensor, 1, -1))
        renamed[map_weight_name(name).replace("ctc_head", "decoder.decoder_layers.0")] = tensor
    return _config(folder), renamed


def _config(folder: ModelFolder) -> dict[str, object]:
    encoder, features = folder.config["encoder_config"], folder.settings("preprocessor_config.json")
    rate, pieces = features.get("sampling_rate", 16_000), _pieces(folder)
    return {
        "target": "nemo.collections.asr.models.ctc_bpe_models.EncDecCTCModelBPE",
        "preprocessor": {
            "sample_rate": rate,
            "normalize": "per_feature",
            "window_size": features.get("win_length", 400) / rate,
            "window_stride": features.get("hop_length", 160) / rate,
            "window": "hann",
            "features": encoder["num_mel_bins"],
            "n_fft": features.get("n_fft", 512),
            "dither": 0.0,
            "preemph": features.get("preemphasis", 0.97),
            "normalize_valid_frames": True,
        },
        "encoder": {
            **{ours: encoder[theirs] for ours, theirs in _ENCODER.items()},
            "ff_expansion_factor": encoder["intermediate_size"] // encoder["hidden_size"],
            "self_attention_model": "rel_pos",
            "subsampling": "dw_striding",
            "mask_padding": True,
        },
        "decoder": {"feat_in": encoder["hidden_size"], "num_classes": -1, "vocabulary": pieces},
        "decoding": {"greedy": None},
    }


def _pieces(folder: ModelFolder) -> list[str]:
    """Return the text of each token. The last token, CTC's blank, has none."""
    vocabulary = folder.settings("tokenizer.json").get("model", {}).get("vocab")
    if not vocabulary:
        message = f"{folder.name} has no vocabulary in tokenizer.json; pull it again"
        raise Failure("model_unhealthy", message, name=folder.name)
    if isinstance(vocabulary, dict):
        pieces = sorted(vocabulary, key=vocabulary.__getitem__)
    else:
        pieces = [piece for piece, _score in vocabulary]
    return pieces[: folder.config["vocab_size"] - 1]
