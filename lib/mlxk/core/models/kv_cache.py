"""Estimates the size of a model's KV cache from its config."""

from dataclasses import dataclass

from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder

# These have latent attention, but mlx-lm expands their keys and values before it caches them.
_EXPANDED = ("deepseek_v2", "minicpm3", "youtu_llm")
_SEQUENCES = 32


@dataclass(frozen=True)
class KVCacheSize:
    """The bytes for each token, in the layers that keep all tokens and in those that keep `window`.

    A recurrent layer's state does not grow with the tokens, and is not counted.
    """

    full: int = 0
    sliding: int = 0
    window: int = 0

    def of(self, tokens: int) -> int:
        """The bytes for one sequence of this length."""
        return tokens * self.full + min(tokens, self.window) * self.sliding

    def tokens_in(self, budget: int) -> int | None:
        """How many tokens fit in `budget` bytes, over a whole batch. None is any number."""
        windows = _SEQUENCES * self.window
        if self.sliding and budget < windows * (self.full + self.sliding):
            return budget // (self.full + self.sliding)
        return (budget - windows * self.sliding) // self.full if self.full else None


def kv_cache_size(model: ModelFolder, value_bytes: int) -> KVCacheSize:
    layer = _values_in_a_layer(model) * value_bytes
    full, sliding = _attention_layers(model)
    if window := traits.dimension(model, "sliding_window"):
        return KVCacheSize(full * layer, sliding * layer, window)
    return KVCacheSize((full + sliding) * layer)


def _values_in_a_layer(model: ModelFolder) -> int:
    def size(*keys: str) -> int:
        return traits.dimension(model, *keys) or 0

    heads = size("num_attention_heads", "n_head", "n_heads", "num_heads")
    if latent := size("kv_lora_rank"):
        if traits.architecture(model) not in _EXPANDED:
            return latent + size("qk_rope_head_dim")
        return heads * (size("qk_nope_head_dim") + size("qk_rope_head_dim") + size("v_head_dim"))
    if not heads or str(traits.architecture(model)).startswith(("mamba", "rwkv")):
        return 0
    head_width = size("head_dim") or size("hidden_size", "n_embd", "d_model") // heads
    return 2 * (size("num_key_value_heads") or heads) * head_width


def _attention_layers(model: ModelFolder) -> tuple[int, int]:
    """How many layers attend to all tokens, and how many to a sliding window."""
    inner = model.config.get("text_config")
    config = {**model.config, **(inner if isinstance(inner, dict) else {})}
    count = traits.dimension(model, "num_hidden_layers", "n_layer", "num_layers", "n_layers") or 0
    if isinstance(kinds := config.get("layer_types") or config.get("layers_block_type"), list):
        names = list(map(str, kinds))
        sliding = sum("sliding" in name for name in names)
        return sum(
            "attention" in name and "linear" not in name for name in names
        ) - sliding, sliding
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        return pattern.count("*"), 0
    if isinstance(indices := config.get("full_attn_idxs"), list):
        return len(indices), 0
    if period := traits.dimension(model, "full_attention_interval", "attn_layer_period"):
        return count // period, 0
    if period := traits.dimension(model, "sliding_window_pattern"):
        return count // period, count - count // period
    return count, 0
