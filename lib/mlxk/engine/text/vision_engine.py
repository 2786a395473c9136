"""Loads a model with mlx-vlm, and runs those that the text engine cannot batch."""

from collections import deque
from collections.abc import Iterator

import mlx.core as mx
import mlx_vlm
from mlx.nn import Module
from mlx_lm.tokenizer_utils import TokenizerWrapper
from mlx_vlm.generate import generate_step
from mlx_vlm.models.cache import make_prompt_cache
from mlx_vlm.trainer.peft.utils import apply_lora_layers

from mlxk.core.errors import as_failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import without_spares
from mlxk.engine import device
from mlxk.engine.base import is_partial
from mlxk.engine.options import EngineOptions
from mlxk.engine.text import kv_cache
from mlxk.engine.text.adapters import with_adapter
from mlxk.engine.text.batch import Events, pick, take
from mlxk.engine.text.engine import GenerationEngine, Limits, TextEngine
from mlxk.engine.text.media import MediaProcessor
from mlxk.engine.text.request import GenerationRequest
from mlxk.engine.text.sequence import Sequence
from mlxk.engine.text.vision_runner import BATCHED, VisionRunner


def load_vision_engine(
    folder: ModelFolder, tokenizer: TokenizerWrapper, limits: Limits, options: EngineOptions
) -> GenerationEngine:
    # mlx-vlm trusts a processor's code unless it is told not to.
    trusted = options.trust_remote_code
    with without_spares(folder) as path:
        model, processor = mlx_vlm.load(str(path), lazy=True, trust_remote_code=trusted)
    if options.adapter:
        for module in model.modules():  # Gemma 4 has one without this, which could not be frozen
            vars(module).setdefault("_no_grad", set())
        model = with_adapter(model, options.adapter, apply_lora_layers)
    with device.materializing(model):
        media = MediaProcessor(folder, model, processor, tokenizer, limits.kv_tokens)
    return vision_engine(model, media, limits, traits.architecture(folder))


def vision_engine(
    model: Module, media: MediaProcessor, limits: Limits, architecture: str | None
) -> GenerationEngine:
    if architecture not in BATCHED:
        return SerialVisionEngine(model, media)
    runner = VisionRunner(model)

    def make_sequence(key: int, request: GenerationRequest) -> Sequence:
        sequence, inputs = media.prepare(key, request)
        if request.images or request.audio:
            runner.attach(sequence, inputs)
        return sequence

    return TextEngine(runner, make_sequence, limits)


class SerialVisionEngine:
    """Runs one job at a time through mlx-vlm's own loop, each with a fresh cache."""

    def __init__(self, model: Module, media: MediaProcessor) -> None:
        self._model, self._media = model, media
        self._jobs: deque[tuple[int, Iterator[Events]]] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < 2

    def submit(self, key: int, request: GenerationRequest) -> None:
        self._jobs.append((key, self._steps(key, request)))

    def cancel(self, key: int) -> None:
        self._jobs = deque(job for job in self._jobs if job[0] != key)

    def step(self) -> Events:
        key, steps = self._jobs[0]
        try:
            events = next(steps)
        except Exception as error:
            events = [(key, as_failure(error))]
        if events and not is_partial(events[-1][1]):
            self._jobs.popleft()
        return events

    def _steps(self, key: int, request: GenerationRequest) -> Iterator[Events]:
        sequence, inputs = self._media.prepare(key, request)
        if not sequence.answer.limit:  # only the prompt's length was asked for
            yield [(key, sequence.answer.completion("length", []))]
            return
        language, events = self._model.language_model, Events()
        cache = make_prompt_cache(language)

        def fork(tokens: list[int]) -> mx.array:
            logits: mx.array = language(mx.array([tokens]), cache=kv_cache.copied(cache)).logits
            return logits[0]

        def sample(scores: mx.array) -> mx.array:
            # mlx-vlm asks for the next token before it hands over the last. Grammars and
            # penalties need the last, so each is taken here, as it is picked.
            if sequence.answer.done:
                return mx.array([0])
            token = pick(sequence, scores, fork)
            events.extend(take(sequence, int(token[0])))
            return mx.maximum(token, 0)

        ids, pixels = inputs.pop("input_ids"), inputs.pop("pixel_values", None)
        mask = inputs.pop("attention_mask", None)
        loop = {"max_tokens": -1, "sampler": sample, "prompt_cache": cache}
        for _ in generate_step(ids, self._model, pixels, mask, **loop, **inputs):
            if sequence.answer.done:
                break
            yield events.copy()
            events.clear()
        yield events
