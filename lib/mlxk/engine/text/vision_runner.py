"""Lets the text engine run an mlx-vlm model, so that jobs with images share decoding steps."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakKeyDictionary

import mlx.core as mx
from mlx.nn import Module
from mlx_vlm.generate.common import _chunked_prefill_enabled
from mlx_vlm.models.cache import make_prompt_cache

from mlxk.engine.text import kv_cache
from mlxk.engine.text.kv_cache import Cache
from mlxk.engine.text.media import Inputs
from mlxk.engine.text.model_runner import PREFILL_CHUNK, ModelRunner
from mlxk.engine.text.prefill import in_stages
from mlxk.engine.text.sequence import Sequence

BATCHED = frozenset(
    {"idefics3", "smolvlm", "gemma3", "gemma4", "llava", "mistral3", "pixtral"}
    | {"qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"}
)
"""The sweep shows that these give mlx-vlm's own tokens here. Others have their own ways to keep
state between steps, so mlx-vlm runs them, one job at a time."""


class VisionRunner(ModelRunner):
    def __init__(self, model: Module) -> None:
        self._whole, self._language = model, model.language_model
        super().__init__(self._language)
        self._inputs = WeakKeyDictionary[Sequence, Inputs]()
        self._has_mrope = hasattr(self._language, "get_rope_index")

    def attach(self, sequence: Sequence, inputs: Inputs) -> None:
        self._inputs[sequence] = inputs

    def has_media(self, sequence: Sequence) -> bool:
        return sequence in self._inputs

    def make_cache(self) -> Cache:
        return list(make_prompt_cache(self._language))

    def __call__(
        self, tokens: mx.array, cache: Cache, sequences: Iterable[Sequence] = ()
    ) -> mx.array:
        extra = (
            {"position_ids": self._positions(tokens, cache, sequences)} if self._has_mrope else {}
        )
        logits: mx.array = self._language(tokens, cache=cache, **extra).logits
        return logits

    def _positions(self, tokens: mx.array, cache: Cache, sequences: Iterable[Sequence]) -> mx.array:
        """Under M-RoPE an image takes fewer positions than tokens, which shifts those after it.

        Left to itself, the model would shift every sequence as it did the latest image's.
        """
        offset = next(layer.offset for layer in cache if hasattr(layer, "offset"))
        shifts = [self._inputs.get(sequence, {}).get("rope_deltas", 0) for sequence in sequences]
        starts = mx.array(offset) + mx.array([int(mx.array(s).sum()) for s in shifts] or [0])
        positions = starts[:, None] + mx.arange(tokens.shape[1])
        return mx.broadcast_to(positions, (3, *tokens.shape))

    def read_media(self, sequence: Sequence, cache: Cache) -> Iterator[None]:
        if "inputs_embeds" not in self._inputs[sequence]:
            yield from self._encode(sequence)
        inputs = dict(self._inputs[sequence])
        ids, embeddings = inputs.pop("input_ids"), inputs.pop("inputs_embeds")
        may_cut = _chunked_prefill_enabled(
            self._whole,
            input_ids=ids,
            inputs_embeds=embeddings,
            prompt_cache=cache,
            prefill_kwargs=inputs,
        )
        end = embeddings.shape[1] - 1
        if not may_cut:
            # These mark the tokens that see each other, and are ignored if their length is off.
            inputs |= {k: v[:, :end] for k, v in inputs.items() if k.endswith("token_type_ids")}
        for start in range(0, end, size := PREFILL_CHUNK if may_cut else end):
            stop = min(end, start + size)
            self._language(
                inputs=ids[:, start:stop],
                inputs_embeds=embeddings[:, start:stop],
                cache=cache,
                n_to_process=stop - start,
                **inputs,
            )
            yield from in_stages(kv_cache.states(cache))

    def _encode(self, sequence: Sequence) -> Iterator[None]:
        """Replace a sequence's pixels with their embeddings."""
        inputs = dict(self._inputs[sequence])
        ids, pixels = inputs.pop("input_ids"), inputs.pop("pixel_values", None)
        mask = inputs.pop("attention_mask", None)
        with _recording(self._whole) as stages:
            features = self._whole.get_input_embeddings(ids, pixels, mask=mask, **inputs).to_dict()
        stages.append(features["inputs_embeds"])
        yield from in_stages(stages)
        inputs = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
        inputs |= {name: value for name, value in features.items() if value is not None}
        self._inputs[sequence] = inputs | {"input_ids": ids}


@contextmanager
def _recording(model: Module) -> Iterator[list[object]]:
    """Collect the unevaluated outputs of the encoders' weight matrices, in their order.

    They let an image be encoded in stages. MLX has no forward hooks, so for the length of the
    block each of those modules is given a subclass that takes note.
    """
    outputs: list[object] = []

    def noting(usual: type[Module]) -> type:
        def call(module: Module, *args: object, **kwargs: object) -> object:
            outputs.append(usual.__call__(module, *args, **kwargs))
            return outputs[-1]

        return type(usual.__name__, (usual,), {"__call__": call})

    matrices = {
        id(module): module  # a model may hold one module under two names
        for name, module in model.named_modules()
        if not name.startswith("language_model") and getattr(module.get("weight"), "ndim", 0) > 1
    }.values()
    subclasses = {usual: noting(usual) for usual in set(map(type, matrices))}
    with ExitStack() as undo:
        for module in matrices:
            undo.callback(object.__setattr__, module, "__class__", type(module))
            object.__setattr__(module, "__class__", subclasses[type(module)])
        yield outputs
