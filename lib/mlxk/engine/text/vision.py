"""A vision model at work, through mlx-vlm. Each job has a fresh cache; nothing carries over."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import mlx.core as mx
import mlx_vlm
from mlx_vlm.generate import generate_step
from mlx_vlm.utils import should_add_special_tokens

from mlxk.core.errors import Failure, as_failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine import device
from mlxk.engine.text.images import exif_sentences, open_image
from mlxk.engine.text.prompt import PromptBuilder
from mlxk.engine.text.request import Delta, Event, GenerationRequest, Message
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.sequence import Sequence, SequenceFactory
from mlxk.engine.text.vocabulary import Vocabulary

Steps = Generator[list[tuple[int, Event]], None, None]

# How each family's image processor spells "one tile".
_ONE_TILE = {
    "do_image_splitting": False,
    "do_pan_and_scan": False,
    "crop_to_patches": False,
    "max_dynamic_patch": 1,
}


class VisionEngine:
    def __init__(
        self,
        folder: ModelFolder,
        tokenizer: Any,
        *,
        adapter: str | None,
        trusted: bool,
        kv_tokens: int | None,
    ) -> None:
        # mlx-vlm trusts a processor's code unless it is told not to.
        self._model, self._processor = mlx_vlm.load(
            str(folder.path), adapter_path=adapter, lazy=True, trust_remote_code=trusted
        )
        device.materialize(self._model)
        if template := getattr(self._processor, "chat_template", None):
            tokenizer.chat_template = template
        vocabulary = Vocabulary(tokenizer, folder)
        template = partial(_template, self._processor, self._model.config)
        self._prompter = PromptBuilder(
            vocabulary, template, traits.context_length(folder), kv_tokens
        )
        self._rows = SequenceFactory(vocabulary)
        self._start_token = tokenizer.bos_token
        self._jobs: deque[tuple[int, Steps]] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < 2

    def submit(self, key: int, request: GenerationRequest) -> None:
        if request.images and request.settings.raw:
            raise Failure("invalid_input", "images need the chat template; drop raw")
        self._jobs.append((key, self._steps(key, request)))

    def cancel(self, key: int) -> None:
        self._jobs = deque(job for job in self._jobs if job[0] != key)

    def step(self) -> list[tuple[int, Event]]:
        key, steps = self._jobs[0]
        try:
            events = next(steps)
        except Exception as error:
            events = [(key, as_failure(error))]
        if events and not isinstance(events[-1][1], Delta):
            self._jobs.popleft()
        return events

    def _steps(self, key: int, request: GenerationRequest) -> Steps:
        row, inputs = self._prepare(key, request)
        events: list[tuple[int, Event]] = []

        def sample(scores: Any) -> Any:
            # mlx-vlm asks for the next token before it hands over the last. Grammars and
            # penalties need the last, so each is taken here, as it is picked.
            if row.answer.done:
                return mx.array([0])
            token = row.pick(scores)
            events.extend(row.take(token.item()))
            return token

        ids, pixels, mask = (
            inputs.pop(n, None) for n in ("input_ids", "pixel_values", "attention_mask")
        )
        for _ in generate_step(
            ids, self._model, pixels, mask, max_tokens=-1, sampler=sample, **inputs
        ):
            if row.answer.done:
                break
            yield events.copy()
            events.clear()
        yield events

    def _prepare(self, key: int, request: GenerationRequest) -> tuple[Sequence, dict[str, Any]]:
        settings, messages = request.settings, request.messages
        opened = [open_image(file, settings.max_image_size) for file in request.images]
        entries = [entry for _, entry in opened]
        if settings.exif_context:
            last = messages[-1]
            messages = [
                *messages[:-1],
                last | {"content": exif_sentences(entries) + last["content"]},
            ]
        prompt = self._prompter.text(messages, settings)
        started = self._start_token and prompt.startswith(self._start_token)
        add_start = not started and should_add_special_tokens(
            self._model.config.model_type, self._processor
        )
        with _bounded(getattr(self._processor, "image_processor", None), settings):
            inputs = mlx_vlm.prepare_inputs(
                self._processor,
                images=[image for image, _ in opened] or None,
                prompts=prompt,
                image_token_index=getattr(self._model.config, "image_token_index", None),
                add_special_tokens=add_start,
            )
        answer = self._prompter.answer(prompt, inputs["input_ids"].flatten().tolist(), settings)
        answer.images = entries
        return self._rows.make(key, answer), dict(inputs)


def _template(processor: Any, config: Any, messages: list[Message], **variables: Any) -> Any:
    count = sum(message.get("images", 0) for message in messages)
    parts = list(map(_in_parts, messages))
    return mlx_vlm.apply_chat_template(processor, config, parts, num_images=count, **variables)


def _in_parts(message: Message) -> Message:
    if not (count := message.get("images")):
        return message
    parts = [*[{"type": "image"}] * count, {"type": "text", "text": message["content"]}]
    return {"role": message["role"], "content": parts}


@contextmanager
def _bounded(processor: Any, settings: SamplingParams) -> Iterator[None]:
    """Hold the image processor to this job's bounds."""
    changes: dict[str, Any] = {}
    if settings.no_tiling:
        changes = {name: value for name, value in _ONE_TILE.items() if hasattr(processor, name)}
        if not changes:
            message = "this model has no tiling to turn off; bound its images with --max-image-size"
            raise Failure("unsupported_model", message)
    if settings.max_image_size and hasattr(processor, "max_image_size"):
        # These processors scale every image up to `size` before they cut tiles.
        edge = min(settings.max_image_size, processor.size["longest_edge"])
        changes["size"] = type(processor.size)(longest_edge=edge)
    with ExitStack() as undo:
        for name, value in changes.items():
            undo.callback(setattr, processor, name, getattr(processor, name))
            setattr(processor, name, value)
        yield
