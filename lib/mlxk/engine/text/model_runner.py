"""Calls a language model, and makes the kind of KV cache that the options ask for."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import mlx.core as mx
from mlx_lm.models.cache import QuantizedKVCache, RotatingKVCache, make_prompt_cache

from mlxk.core.errors import Failure
from mlxk.engine import device
from mlxk.engine.options import EngineOptions
from mlxk.engine.text import kv_cache
from mlxk.engine.text.kv_cache import Cache, LayerCache
from mlxk.engine.text.sequence import Sequence

PREFILL_CHUNK = 512
"""The most tokens of one prompt in one pass. It bounds the memory that attention takes."""
_ATTENTION_SINKS = 4
_KV_GROUP_SIZES = (64, 32)

LanguageModel = Callable[..., mx.array]


class ModelRunner:
    """`make_layer` makes the caches of the layers that would otherwise keep every token."""

    def __init__(
        self, model: LanguageModel, make_layer: Callable[[], LayerCache] | None = None
    ) -> None:
        self.model, self._make_layer = model, make_layer
        self._forward = device.decoder(model)

    def make_cache(self) -> Cache:
        make, cache = self._make_layer, make_prompt_cache(self.model)
        return [make() if make and kv_cache.is_plain(layer) else layer for layer in cache]

    def __call__(
        self, tokens: mx.array, cache: Cache, sequences: Iterable[Sequence] = ()
    ) -> mx.array:
        """The logits for a row of tokens from each of `sequences`."""
        return self._forward(tokens, cache=cache)

    def last_logits(self, tokens: mx.array, cache: Cache) -> mx.array:
        """The logits after the last token alone, for a model in `padding.PROVEN`.

        mlx-lm's models give them for every token, which with a large vocabulary is much of the
        work. So for this call, the norm before the output layer passes on only the last row.
        """
        body = self.model.model  # type: ignore[attr-defined]
        name = "ln_f" if "ln_f" in body else "norm"
        vars(body)[name] = lambda hidden: body[name](hidden[:, -1:])
        try:
            return self(tokens, cache).squeeze(1)
        finally:
            del vars(body)[name]

    def has_media(self, sequence: Sequence) -> bool:
        """Whether some of the prompt's tokens stand for an image or a recording."""
        return False

    def read_media(self, sequence: Sequence, cache: Cache) -> Iterator[None]:
        """Read all but the last token of a prompt with media, pausing now and then."""
        raise TypeError("a text model reads no media")


def runner_for(model: LanguageModel, options: EngineOptions) -> ModelRunner:
    """A runner with the cache that the options ask for, which is tried once on the model."""
    bits, size = options.kv_bits, options.max_kv_size
    if not (bits or size):
        return ModelRunner(model)
    if bits and size:
        raise Failure("invalid_input", "give --kv-bits or --max-kv-size, not both")
    if size and size <= _ATTENTION_SINKS + 1:
        raise Failure("invalid_input", f"--max-kv-size must be over {_ATTENTION_SINKS + 1}")
    flag, problem = "--kv-bits" if bits else "--max-kv-size", "it has no ordinary attention layer"
    if any(map(kv_cache.is_plain, make_prompt_cache(model))):
        for make_layer in _layer_makers(bits, size):
            runner = ModelRunner(model, make_layer)
            try:
                cache = runner.make_cache()
                mx.eval([runner(mx.array([tokens]), cache) for tokens in ([1, 2], [3])])
                return runner
            except (ValueError, TypeError, AttributeError, IndexError) as error:
                problem = str(error)[:200]
    raise Failure("unsupported_model", f"{flag} does not work with this model: {problem}")


def _layer_makers(bits: int | None, size: int | None) -> Iterator[Callable[[], LayerCache]]:
    if size:
        yield lambda: RotatingKVCache(size, keep=_ATTENTION_SINKS)
    for group_size in _KV_GROUP_SIZES if bits else ():  # it has to divide the head's size
        yield partial(QuantizedKVCache, group_size, bits)
