"""The child process that loads one model, probes it and sends the findings to its parent."""

import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from multiprocessing.connection import Connection
from pathlib import Path

from mlxk.core import machine
from mlxk.core.errors import Failure, as_failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.reports import Measurements
from mlxk.engine.base import Engine
from mlxk.engine.embedding.request import Embedding, EmbeddingRequest, Relevance, RerankRequest
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from mlxk.engine.scheduler import stream
from mlxk.engine.speech.transcript import SpeechOptions, SpeechRequest, TranscriptDelta
from mlxk.operations.bench.probe import Findings, Probe, Skip, Verdict, probe, run_batch
from mlxk.operations.bench.text import TextProbes

_CLIP = Path(__file__).with_name("speech.opus")
"""The synthetic recording tests/data/meeting.wav, encoded as Opus."""
_SPOKEN = "good morning the meeting is on friday at 10 so please bring your notes"

_TRIPLES = {
    "meaning": ("A cat sleeps on the sofa.", "A kitten naps on the couch.", "Tax rates rose."),
    "non_ascii": ("Müller wohnt in Köln.", "Herr Müller lebt in Köln.", "Ελληνικά και 中文"),
}
"""Each holds a text, a text that means the same, and an unrelated one."""


def _findings(model: ModelFolder, options: EngineOptions) -> Findings:
    started = time.perf_counter()
    try:
        engine = load_engine(model, options)
    except Exception as error:
        failure = as_failure(error)
        skip = failure.type in ("insufficient_memory", "remote_code_refused")
        yield Skip(failure.message) if skip else Probe("loads", False, failure.message)
        return
    from mlxk.engine import device

    yield Probe("loads", True, f"it loaded on the {device.name().upper()}")
    yield {"device": device.name(), "load_seconds": round(time.perf_counter() - started, 2)}
    kind = traits.kind(model)
    if kind == "speech":
        yield from _speech(engine)
    elif kind == "embedding":
        yield from _embedding(engine)
    elif kind == "reranker":
        yield from _reranker(engine)
    else:
        yield from TextProbes(engine, traits.has_chat_template(model), kind == "vision").run()
    yield {"peak_memory_bytes": max(machine.peak_resident_bytes(), device.peak_bytes())}


def _speech(engine: Engine[SpeechRequest, object]) -> Findings:
    measured: Measurements = {}

    def hears() -> Verdict:
        started = time.perf_counter()
        with _CLIP.open("rb") as audio:
            events = stream(engine, SpeechRequest(audio, SpeechOptions()))
            deltas = [event for event in events if isinstance(event, TranscriptDelta)]
        rate = deltas[-1].position / (time.perf_counter() - started)
        measured["audio_seconds_per_second"] = round(rate, 2)
        text = "".join(delta.text for delta in deltas).strip()
        match = SequenceMatcher(None, _SPOKEN.split(), re.findall(r"[\w']+", text.lower()))
        return match.ratio() >= 0.75, f"it heard {text!r:.100}"

    yield probe("hears", hears)
    yield measured


def _embedding(engine: Engine[EmbeddingRequest, object]) -> Findings:
    def embed(*texts: str) -> list[Embedding]:
        return run_batch(engine, [EmbeddingRequest(text) for text in texts], Embedding)

    def cosine(first: Embedding, second: Embedding) -> float:
        return float(sum(a * b for a, b in zip(first.values, second.values, strict=True)))

    def ranks(texts: tuple[str, str, str]) -> Verdict:
        anchor, near, far = embed(*texts)
        like, unlike = cosine(anchor, near), cosine(anchor, far)
        return like > unlike + 0.05, f"cosine {like:.3f} to a like text, {unlike:.3f} to another"

    def batching() -> Verdict:
        agreement = cosine(embed("Hello.")[0], embed("Hello.", "A longer text. " * 8)[0])
        return agreement > 0.999, f"cosine {agreement:.4f}, batched and alone"

    yield probe("meaning", lambda: ranks(_TRIPLES["meaning"]))
    yield probe("non_ascii", lambda: ranks(_TRIPLES["non_ascii"]))
    yield probe("batching", batching)
    yield from _throughput(embed)


def _reranker(engine: Engine[RerankRequest, object]) -> Findings:
    def score(*texts: str) -> list[float]:
        requests = [RerankRequest("Where does the cat sleep?", text) for text in texts]
        return [relevance.logit for relevance in run_batch(engine, requests, Relevance)]

    answer, _, unrelated = _TRIPLES["meaning"]

    def ranks() -> Verdict:
        high, low = score(answer, unrelated)
        return high > low, f"logit {high:.2f} for an answer, {low:.2f} for another text"

    def batching() -> Verdict:
        alone, batched = score(answer)[0], score(answer, "A longer text. " * 8)[0]
        return abs(alone - batched) < 0.2, f"logit {alone:.2f} alone, {batched:.2f} batched"

    yield probe("meaning", ranks)
    yield probe("batching", batching)
    yield from _throughput(score)


def _throughput(run: Callable[..., object]) -> Findings:
    texts = [f"This is sentence number {number} of a short test." for number in range(64)]
    with suppress(Failure):  # A probe has already reported the cause.
        started = time.perf_counter()
        run(*texts)
        yield {"texts_per_second": round(len(texts) / (time.perf_counter() - started), 1)}


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    for finding in _findings(*parent.recv()):
        parent.send(finding)
    parent.send(None)
