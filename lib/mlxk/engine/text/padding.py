"""Finds out whether a model gives the same logits in a padded batch as alone."""

from typing import Literal

import mlx.core as mx

from mlxk.engine.text import kv_cache
from mlxk.engine.text.kv_cache import Cache
from mlxk.engine.text.model_runner import ModelRunner
from mlxk.engine.text.prefill import read_padded

Batching = Literal["all", "decoding", "none"]
"""What sequences can do together. Under `decoding`, each prompt has to be read alone."""

PROVEN = frozenset({"llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gpt2"})
"""The tests show that these architectures batch in all, so they are spared the trial."""

_SHORT, _LONG = [11, 12, 13, 14, 15], list(range(20, 34))
_TOLERANCE = 0.05
"""As a share of the logits' deviation. Rounding makes about 0.01, and padding 0.3 or more."""


def batching(runner: ModelRunner) -> Batching:
    """Try it, since some architectures have no batch cache and some ignore the padding mask."""
    if _is_faithful(runner, read_together=True):
        return "all"
    return "decoding" if _is_faithful(runner, read_together=False) else "none"


def _is_faithful(runner: ModelRunner, *, read_together: bool) -> bool:
    try:
        prompts = [_SHORT[:-2], _LONG[:-2], _LONG[:1]]
        caches = [runner.make_cache() for _ in prompts]
        if any(getattr(layer, "keep", 0) for layer in kv_cache.leaves(caches[0])):
            return False  # in a batch, a sliding window would drop the tokens that it should keep
        cache = (read_padded if read_together else _read_apart)(runner, caches, prompts)
        batched = runner(mx.array([_SHORT[-2:-1], _LONG[-2:-1], _LONG[1:2]]), cache)[0, -1]
        extracted = runner(mx.array([_SHORT[-1:]]), [layer.extract(0) for layer in cache])[0, -1]
        # The same passes as above, since some models compute a single token in another way.
        own, parts = runner.make_cache(), (_SHORT[:-2], _SHORT[-2:-1], _SHORT[-1:])
        alone = mx.stack([runner(mx.array([part]), own)[0, -1] for part in parts][1:])
        error = mx.abs(mx.stack([batched, extracted]) - alone).astype(mx.float32).mean(axis=-1)
        return bool(error.max() <= _TOLERANCE * alone.astype(mx.float32).std())
    except Exception:  # whatever went wrong, one job at a time is right
        return False


def _read_apart(runner: ModelRunner, caches: list[Cache], prompts: list[list[int]]) -> Cache:
    for prompt, cache in zip(prompts, caches, strict=True):
        runner(mx.array([prompt]), cache)
    batch = kv_cache.merged(caches[:1])
    for cache in caches[1:]:
        kv_cache.extend(batch, kv_cache.merged([cache]))
    return batch
