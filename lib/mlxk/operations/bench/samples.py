"""Probes for speech and embedding models: a known sample has to come out right."""

import re
import time
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from mlxk.core.errors import Failure
from mlxk.engine.embedding.engine import EmbeddingEngine
from mlxk.engine.embedding.request import EmbeddingRequest
from mlxk.engine.speech.engine import Transcriber
from mlxk.engine.speech.transcript import SpeechOptions, TranscriptDelta
from mlxk.operations.bench.findings import Findings, Verdict, finish, probe

_CLIP = Path(__file__).with_name("speech.opus")
"""tests/data/meeting.wav, which is synthetic, as Opus."""
_SPOKEN = "good morning the meeting is on friday at 10 so please bring your notes"

_TRIPLES = {
    "meaning": ("A cat sleeps on the sofa.", "A kitten naps on the couch.", "Tax rates rose."),
    "non_ascii": ("Müller wohnt in Köln.", "Herr Müller lebt in Köln.", "Ελληνικά και 中文"),
}
"""A text, one like it, and one unlike it."""


def speech(transcriber: Transcriber) -> Findings:
    measured: dict[str, Any] = {}

    def hears() -> Verdict:
        started = time.perf_counter()
        with _CLIP.open("rb") as audio:
            steps = transcriber.transcribe(audio, SpeechOptions())
            windows = [step for step in steps if isinstance(step, TranscriptDelta)]
        rate = windows[-1].position / (time.perf_counter() - started)
        measured["audio_seconds_per_second"] = round(rate, 2)
        text = "".join(segment.text for window in windows for segment in window.segments).strip()
        words = re.findall(r"[\w']+", text.lower())
        return SequenceMatcher(
            None, _SPOKEN.split(), words
        ).ratio() >= 0.75, f"it heard {text!r:.100}"

    yield probe("hears", hears)
    yield measured


def embedding(embedder: EmbeddingEngine) -> Findings:
    def vectors(*texts: str) -> list[Any]:
        return [vector.values for vector in finish(embedder, list(map(EmbeddingRequest, texts)))]

    def ranks(texts: tuple[str, str, str]) -> Verdict:
        anchor, near, far = vectors(*texts)
        like, unlike = float(anchor @ near), float(anchor @ far)
        return like > unlike + 0.05, f"cosine {like:.3f} to a like text, {unlike:.3f} to another"

    def batching() -> Verdict:
        (alone,), (batched, _) = vectors("Hello."), vectors("Hello.", "A longer text. " * 8)
        return bool(alone @ batched > 0.999), f"cosine {alone @ batched:.4f}, batched and alone"

    yield probe("meaning", lambda: ranks(_TRIPLES["meaning"]))
    yield probe("non_ascii", lambda: ranks(_TRIPLES["non_ascii"]))
    yield probe("batching", batching)
    with suppress(Failure):  # the probes have said why
        started = time.perf_counter()
        count = len(vectors(*(f"This is sentence number {n} of a short test." for n in range(64))))
        yield {"texts_per_second": round(count / (time.perf_counter() - started), 1)}
