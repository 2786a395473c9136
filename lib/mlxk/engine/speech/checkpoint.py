"""Loads a Whisper checkpoint, in Transformers' layout or in MLX's, into mlx-whisper's model."""

import re
from pathlib import Path
from typing import cast

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten
from mlx_whisper.whisper import ModelDimensions, MultiHeadAttention, Whisper

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.speech_families import speech_family
from mlxk.core.models.weights import weight_files

# MLX's name for each dimension, and Transformers'.
_DIMENSIONS = {
    "n_mels": "num_mel_bins",
    "n_audio_ctx": "max_source_positions",
    "n_audio_state": "d_model",
    "n_audio_head": "encoder_attention_heads",
    "n_audio_layer": "encoder_layers",
    "n_vocab": "vocab_size",
    "n_text_ctx": "max_target_positions",
    "n_text_state": "d_model",
    "n_text_head": "decoder_attention_heads",
    "n_text_layer": "decoder_layers",
}
_WHOLE_NAMES = {
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "decoder.embed_positions.weight": "decoder.positional_embedding",
}
_NAME_PARTS = {
    "layers": "blocks",
    "embed_tokens": "token_embedding",
    "self_attn": "attn",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn": "cross_attn",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp1",
    "fc2": "mlp2",
}


def load_whisper(folder: Path) -> Whisper:
    """Load the model lazily, in its stored dtype. A missing or misshapen weight is an error."""
    model = ModelFolder(str(folder), folder)
    if speech_family(model.config) not in (None, "whisper"):
        raise Failure("unsupported_model", "of the speech models, only Whisper can be converted")
    dims = _dimensions(model)
    tensors = _tensors(model)
    stored = tensors.get("encoder.conv1.weight")
    whisper = Whisper(dims, mx.float32 if stored is None else stored.dtype)
    _quantize(whisper, tensors, model.config.get("quantization") or {})
    tensors["alignment_heads"] = _alignment_heads(model, tensors, whisper)
    whisper.alignment_heads = tensors["alignment_heads"]
    wanted = dict(tree_flatten(whisper.parameters()))
    for name, blank in wanted.items():
        if name not in tensors:
            raise _damaged(model, f"its weights lack {name}")
        if tensors[name].shape != blank.shape:
            shapes = f"{tensors[name].shape}, and config.json implies {blank.shape}"
            raise _damaged(model, f"{name} has the shape {shapes}")
    if extra := [name for name in tensors if ".blocks." in name and name not in wanted]:
        raise _damaged(model, f"config.json has no place for {extra[0]}")
    whisper.load_weights([(name, tensors[name]) for name in wanted])
    whisper.eval()
    return whisper


def _damaged(model: ModelFolder, cause: str) -> Failure:
    message = f"{model.name} is no whole Whisper checkpoint: {cause}; pull or convert it again"
    return Failure("model_unhealthy", message)


def _dimensions(model: ModelFolder) -> ModelDimensions:
    sizes = {ours: traits.dimension(model, ours, theirs) for ours, theirs in _DIMENSIONS.items()}
    for name, size in sizes.items():
        if size is None:
            raise _damaged(model, f"config.json gives neither {name} nor {_DIMENSIONS[name]}")
    return ModelDimensions(**sizes)


def _tensors(model: ModelFolder) -> dict[str, mx.array]:
    files = weight_files(model)
    if "model.safetensors" in files:  # any others are the same weights in another precision
        files = ["model.safetensors"]
    tensors: dict[str, mx.array] = {}
    for file in files:
        try:
            tensors |= cast("dict[str, mx.array]", mx.load(str(model.path / file)))
        except (RuntimeError, ValueError) as error:
            raise _damaged(model, f"{file} cannot be read ({error})") from error
    tensors = {_mlx_name(name): tensor for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        # Torch keeps a convolution's three taps last, MLX its input channels.
        if re.fullmatch(r"encoder\.conv\d\.weight", name) and tensor.shape[2:] == (3,):
            tensors[name] = mx.contiguous(tensor.swapaxes(1, 2))
    return tensors


def _mlx_name(name: str) -> str:
    name = name.removeprefix("model.")
    for theirs, ours in _WHOLE_NAMES.items():
        name = name.replace(theirs, ours)
    return ".".join(_NAME_PARTS.get(part, part) for part in name.split("."))


def _quantize(whisper: Whisper, tensors: dict[str, mx.array], settings: dict[str, object]) -> None:
    """Quantize the layers that are stored quantized, each with its own settings if it has any."""
    usual: dict[str, object] = {
        key: settings[key] for key in ("group_size", "bits", "mode") if key in settings
    }

    def layer_settings(path: str, _layer: nn.Module) -> bool | dict[str, object]:
        own = settings.get(path)
        return f"{path}.scales" in tensors and (own if isinstance(own, dict) else usual)

    if usual:
        nn.quantize(whisper, class_predicate=layer_settings)


def _alignment_heads(
    model: ModelFolder, tensors: dict[str, mx.array], whisper: Whisper
) -> mx.array:
    """Return the attention heads that follow the audio, from which word times are computed."""
    listed = model.settings("generation_config.json").get("alignment_heads")
    if "alignment_heads" in tensors:
        listed = tensors["alignment_heads"].tolist()
    layers, heads = range(whisper.dims.n_text_layer), range(whisper.dims.n_text_head)
    # A distilled model may still list the heads of its teacher.
    known = [[layer, head] for layer in layers for head in heads]
    if isinstance(listed, list) and listed and all(pair in known for pair in listed):
        return mx.array(listed, dtype=mx.int64)
    return mx.array(whisper.alignment_heads)


class _Attention(MultiHeadAttention):  # type: ignore[misc]
    def __call__(
        self,
        x: mx.array,
        xa: mx.array | None = None,
        mask: mx.array | None = None,
        kv_cache: list[mx.array] | None = None,
    ) -> object:
        if xa is not None and kv_cache is None:
            # Split the audio's keys and values into heads once, not again for every token.
            kv_cache = [mx.contiguous(self._by_head(layer(xa))) for layer in (self.key, self.value)]
        return super().__call__(x, xa, mask, kv_cache)

    def _by_head(self, x: mx.array) -> mx.array:
        return x if x.ndim == 4 else x.reshape(*x.shape[:2], self.n_head, -1).swapaxes(1, 2)

    def qkv_attention(
        self, q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None = None
    ) -> tuple[mx.array, mx.array]:
        shape = q.shape
        q, k, v = map(self._by_head, (q, k, v))
        scale, causal = q.shape[-1] ** -0.5, None if mask is None else "causal"
        mixed = mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=causal)
        # Word times need the scores. MLX is lazy, so nothing else pays for them.
        return mixed.swapaxes(1, 2).reshape(shape), (q * scale) @ k.swapaxes(2, 3)


def fuse_attention(model: Whisper) -> None:
    """Make the model use MLX's fused attention, which mlx-whisper does not call."""
    for layer in model.modules():
        if type(layer) is MultiHeadAttention:
            object.__setattr__(layer, "__class__", _Attention)
