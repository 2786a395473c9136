"""Finds out whether a model gives the same logits in a padded batch as alone."""

import mlx.core as mx

from mlxk.engine.text import kv_cache
from mlxk.engine.text.model_runner import ModelRunner
from mlxk.engine.text.prefill import read_padded

PROVEN = frozenset({"llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gpt2"})
"""The tests show that these architectures do, so they are spared the trial."""

_SHORT, _LONG = [11, 12, 13, 14, 15], list(range(20, 34))


def batches_faithfully(runner: ModelRunner) -> bool:
    """Try it, since some architectures have no batch cache and some ignore the padding mask."""
    try:
        caches = [runner.make_cache(), runner.make_cache()]
        if any(getattr(layer, "keep", 0) for layer in kv_cache.leaves(caches[0])):
            return False  # in a batch, a sliding window would drop the tokens that it should keep
        cache = read_padded(runner, caches, [_SHORT[:-2], _LONG[:-2]])
        batched = runner(mx.array([_SHORT[-2:-1], _LONG[-2:-1]]), cache)[0, -1]
        extracted = runner(mx.array([_SHORT[-1:]]), [layer.extract(0) for layer in cache])[0, -1]
        alone = runner(mx.array([_SHORT]), runner.make_cache())[0, -2:]
        error = mx.abs(mx.stack([batched, extracted]) - alone).astype(mx.float32).mean(axis=-1)
        # A 16-bit KV cache may round a value the other way, whatever the type of the logits.
        tolerance = 2e-3 if alone.dtype == mx.float32 else 5e-2
        return bool(error.max() <= tolerance * alone.astype(mx.float32).std())
    except Exception:  # whatever went wrong, one job at a time is right
        return False
