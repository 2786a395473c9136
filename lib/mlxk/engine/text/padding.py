"""Whether an architecture gives the same scores in a padded batch as alone."""

from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache

from mlxk.engine.text.prefill import read_batch

PROVEN = frozenset({"llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gpt2"})
"""Shown by tests/test_batching.py, so they are spared the trial."""

_SHORT, _LONG = [11, 12, 13], list(range(20, 32))


def batches_faithfully(model: Any) -> bool:
    """Try it: some architectures have no batch cache, and some ignore the padding mask."""
    try:
        plain = [make_prompt_cache(model) for _ in range(2)]
        cache = read_batch(model, plain, [_SHORT[:-1], _LONG[:-1]])
        batched = model(mx.array([_SHORT[-1:], _LONG[-1:]]), cache=cache)[0, -1]
        alone = model(mx.array([_SHORT]), cache=make_prompt_cache(model))[0, -1]
        error = mx.abs(batched - alone).astype(mx.float32).mean()
        tolerance = 1e-3 if alone.dtype == mx.float32 else 5e-2
        return bool(error <= tolerance * alone.astype(mx.float32).std())
    except Exception:  # whatever went wrong, one job at a time is right
        return False
