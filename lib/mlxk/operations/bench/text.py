"""Probes for text and vision models. They ask only what the smallest working models know."""

import io
import re
from contextlib import suppress
from functools import cached_property

from mlxk.core.errors import Failure
from mlxk.core.reports import Measurements
from mlxk.engine.base import Engine
from mlxk.engine.text.request import Completion, GenerationRequest, ImageFile
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.operations.bench.probe import Findings, Verdict, probe, run_batch

_QUESTION = "What is the capital of France?"
_OPENINGS = ["One, two, three, four,", "A B C D E F G H I J K L M N O P", "Monday, Tuesday,"]
_FOREIGN = "Grüße aus Köln, 你好, 😀"
_COUNTING = " ".join(f"{number}," for number in range(1, 41))
_MARKER = re.compile(r"<\|[^|>\s]*\|>|</?(?:s|think|\w+_of_\w+)>|\[/?INST\]|[ĠĊ▁]")
_MOJIBAKE = re.compile("\ufffd|Ã[\x80-\xbfŁ]")
# A model that cannot be told not to reason needs room for it.
_TURN_TOKENS = 512


class TextProbes:
    def __init__(self, engine: Engine[GenerationRequest, object], chat: bool, vision: bool) -> None:
        self._engine, self._chat, self._vision = engine, chat, vision

    def run(self) -> Findings:
        yield probe("answers", self._answers)
        if self._chat:  # a base model has no turns
            yield probe("ends_turn", self._ends_turn)
        yield probe("no_leaks", self._no_leaks)
        yield probe("non_ascii", self._non_ascii)
        if self._vision:
            yield probe("sees", self._sees)
        else:
            yield probe("batching", self._batching)
        with suppress(Failure):  # A probe has already reported the cause.
            yield self._speed()

    def _ask(self, params: SamplingParams, *prompts: str) -> list[Completion]:
        return run_batch(self._engine, [_request(params, prompt) for prompt in prompts], Completion)

    @cached_property
    def _reply(self) -> Completion:
        if self._chat:
            return self._ask(SamplingParams(max_tokens=_TURN_TOKENS), _QUESTION)[0]
        return self._ask(SamplingParams(max_tokens=8), _OPENINGS[0])[0]

    def _answers(self) -> Verdict:
        question, answer = (_QUESTION, "paris") if self._chat else (_OPENINGS[0], "five")
        text = self._reply.text
        return answer in text.lower(), f"{question!r} gave {text!r:.100}"

    def _ends_turn(self) -> Verdict:
        count = self._reply.completion_tokens
        if self._reply.finish_reason != "stop":
            return False, f"it had not stopped after {count} tokens"
        if not self._reply.declared_end:
            return False, "it ends on a token that its configs omit; other programs will run on"
        return True, f"it stopped after {count} tokens"

    def _no_leaks(self) -> Verdict:
        if marker := _MARKER.search(self._reply.text):
            return False, f"its answer shows {marker[0]}"
        if hidden := self._reply.hidden_tokens:
            return False, f"its answer has {hidden} special tokens, which other programs will show"
        return True, "its answer shows no marker"

    def _non_ascii(self) -> Verdict:
        (free,) = self._ask(SamplingParams(raw=True, max_tokens=12), f"{_FOREIGN}\n" * 3)
        if _MOJIBAKE.search(free.text):
            return False, f"it wrote {free.text!r}"
        (forced,) = self._ask(SamplingParams(choices=[_FOREIGN]), _QUESTION)
        return forced.text == _FOREIGN, f"made to write {_FOREIGN!r}, it wrote {forced.text!r}"

    def _batching(self) -> Verdict:
        params = SamplingParams(raw=True, max_tokens=4)
        together = self._ask(params, *_OPENINGS)
        for prompt, batched in zip(_OPENINGS, together, strict=True):
            (alone,) = self._ask(params, prompt)
            if alone.text != batched.text:
                return False, f"{prompt!r} gave {alone.text!r} alone and {batched.text!r} batched"
        return True, f"{len(together)} answers are the same batched and alone"

    def _sees(self) -> Verdict:
        from PIL import Image, ImageDraw

        picture, file = Image.new("RGB", (224, 224), "white"), io.BytesIO()
        ImageDraw.Draw(picture).ellipse((40, 40, 184, 184), fill="green")
        picture.save(file, "PNG")
        params = SamplingParams(max_tokens=48, max_image_size=512)
        request = _request(params, "What colour is the circle?")
        request.messages[0]["images"] = 1
        images = (ImageFile("circle.png", file.getvalue()),)
        (answer,) = run_batch(self._engine, [request._replace(images=images)], Completion)
        return "green" in answer.text.lower(), f"of a green circle it said {answer.text!r:.100}"

    def _speed(self) -> Measurements:
        (answer,) = self._ask(SamplingParams(raw=True, max_tokens=24), _COUNTING)
        reading = answer.prompt_tokens / max(answer.timing["first_token_seconds"] or 0, 1e-4)
        writing = answer.timing["tokens_per_second"]
        return {"prompt_tokens_per_second": round(reading, 1), "tokens_per_second": writing}


def _request(params: SamplingParams, prompt: str) -> GenerationRequest:
    return GenerationRequest([{"role": "user", "content": prompt}], params._replace(no_think=True))
