"""Turns a request with images or recordings into a model's inputs, through mlx-vlm's processor."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import mlx_vlm
import numpy as np
from mlx.nn import Module
from mlx_lm.tokenizer_utils import TokenizerWrapper
from mlx_vlm.utils import should_add_special_tokens
from numpy.typing import NDArray
from transformers import ProcessorMixin

from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.text.images import exif_sentences, open_image
from mlxk.engine.text.messages import Message
from mlxk.engine.text.prompt import PromptBuilder
from mlxk.engine.text.request import AudioFile, GenerationRequest
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.sequence import Sequence, SequenceFactory
from mlxk.engine.text.vocabulary import Vocabulary

Inputs = dict[str, Any]
"""`input_ids`, and whatever else this model's processor makes for it."""

_IMAGE_ENCODERS = ("vision_tower", "vision_model", "visual")
# Each family's image processor has its own setting for "one tile".
_ONE_TILE = {
    "do_image_splitting": False,
    "do_pan_and_scan": False,
    "crop_to_patches": False,
    "max_dynamic_patch": 1,
}


class MediaProcessor:
    def __init__(
        self,
        folder: ModelFolder,
        model: Module,
        processor: ProcessorMixin,
        tokenizer: TokenizerWrapper,
        kv_tokens: int | None,
    ) -> None:
        self._folder, self._config, self._processor = folder, model.config, processor
        # mlx-vlm puts None in place of an encoder that has no weights, as in a text-only tuning.
        self._sees = all(getattr(model, name, True) is not None for name in _IMAGE_ENCODERS)
        self._hears = traits.hears(folder) and getattr(model, "audio_tower", True) is not None
        if template := getattr(processor, "chat_template", None):
            tokenizer.chat_template = template
        vocabulary, context = Vocabulary(tokenizer, folder), traits.context_length(folder)
        self._prompts = PromptBuilder(vocabulary, self._template, context, kv_tokens)
        self._factory = SequenceFactory(vocabulary)
        self._start_token, self._reasons = tokenizer.bos_token, tokenizer.has_thinking

    def prepare(self, key: int, request: GenerationRequest) -> tuple[Sequence, Inputs]:
        settings, messages = request.settings, list(request.messages)
        if settings.raw and (request.images or request.audio):
            what = "images" if request.images else "recordings"
            raise Failure("invalid_input", f"{what} need the chat template; drop raw")
        if request.images and not self._sees:
            message = f"{self._folder.name} has no weights for images; use a model that has"
            raise Failure("unsupported_model", message, name=self._folder.name)
        recordings = self._recordings(request) if request.audio else None
        opened = [open_image(file, settings.max_image_size) for file in request.images]
        entries = [entry for _, entry in opened]
        if settings.exif_context:
            messages[-1] = messages[-1].copy()
            messages[-1]["content"] = exif_sentences(entries) + messages[-1]["content"]
        prompt = self._prompts.text(messages, settings)
        started = self._start_token and prompt.startswith(self._start_token)
        model_type = getattr(self._config, "model_type", None)
        images = getattr(self._processor, "image_processor", None)
        with _bounded(images, settings), _naming_placeholder(self._processor, messages):
            inputs = mlx_vlm.prepare_inputs(
                self._processor,
                images=[image for image, _ in opened] or None,
                audio=recordings,
                prompts=prompt,
                image_token_index=getattr(self._config, "image_token_index", None),
                add_special_tokens=not started
                and should_add_special_tokens(model_type, self._processor),
            )
        if recordings and not any("audio" in name or "features" in name for name in inputs):
            raise self._deaf()  # a processor passes over what it does not know
        answer = self._prompts.answer(prompt, inputs["input_ids"].flatten().tolist(), settings)
        answer.images = entries
        return self._factory.make(key, answer), dict(inputs)

    def _template(self, messages: list[Message], **variables: object) -> object:
        images = sum(message.get("images", 0) for message in messages)
        recordings = sum(message.get("audio", 0) for message in messages)
        if not (images or recordings):  # as mlx-lm does, so that text gets one prompt from both
            variables.setdefault("enable_thinking", self._reasons)
        return mlx_vlm.apply_chat_template(
            self._processor,
            self._config,
            list(map(_in_parts, messages)),
            num_images=images,
            num_audios=recordings,
            **variables,
        )

    def _recordings(self, request: GenerationRequest) -> list[NDArray[np.float32]]:
        """Decode the audio. What mlx-vlm would silently drop, move or cut off is refused."""
        if not self._hears:
            raise self._deaf()
        if len(request.audio) > 1 and not getattr(
            self._processor, "supports_multiple_audio", False
        ):
            raise Failure("unsupported_model", "this model takes one recording in a job")
        asked = [message for message in request.messages if message["role"] == "user"]
        if not asked or asked[-1].get("audio") != len(request.audio):
            raise Failure("invalid_input", "only the user's last message can hold a recording")
        extractor = getattr(self._processor, "feature_extractor", None)
        return [_decoded(file, extractor) for file in request.audio]

    def _deaf(self) -> Failure:
        message = f"{self._folder.name} cannot hear; use mlxk-transcribe first"
        return Failure("unsupported_model", message, name=self._folder.name)


def _decoded(file: AudioFile, extractor: object) -> NDArray[np.float32]:
    require_extra("audio")
    from mlxk.engine.speech.audio_decoder import decode_audio

    rate = getattr(extractor, "sampling_rate", 16000)
    try:
        samples = decode_audio(file.content, rate)
    except Failure as failure:
        raise Failure("invalid_input", f"{file.name}: {failure.message}", file=file.name) from None
    cut = inspect.signature(extractor).parameters.get("max_length") if callable(extractor) else None
    most = getattr(extractor, "n_samples", None) or (cut and cut.default)
    if isinstance(most, int) and len(samples) > most:
        message = (
            f"{file.name} lasts {len(samples) / rate:.1f} s, and this model hears only the first "
            f"{most / rate:g} s; cut it, or use mlxk-transcribe first"
        )
        raise Failure("context_overflow", message, file=file.name)
    return samples


def _in_parts(message: Message) -> Mapping[str, object]:
    if not (count := message.get("images")):
        return message
    parts = [*[{"type": "image"}] * count, {"type": "text", "text": message["content"]}]
    return {key: value for key, value in message.items() if key != "images"} | {"content": parts}


@contextmanager
def _naming_placeholder(processor: ProcessorMixin, messages: list[Message]) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, StopIteration) as error:
        token = str(getattr(processor, "image_token", ""))
        if not token or not any(token in message["content"] for message in messages):
            raise
        cause = f"the text holds {token}, which this model takes for the place of an image"
        raise Failure("invalid_input", f"{cause}; remove it") from error


@contextmanager
def _bounded(processor: ProcessorMixin, settings: SamplingParams) -> Iterator[None]:
    """Hold the image processor to this job's bounds."""
    changes: dict[str, object] = {}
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
