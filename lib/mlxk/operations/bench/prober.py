"""The process that loads one model and probes it. `trial` starts it and is told the findings."""

import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from mlxk.core import machine
from mlxk.core.errors import as_failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.embedding.engine import EmbeddingEngine
from mlxk.engine.embedding.request import BATCH_SIZE
from mlxk.engine.load import EngineOptions, loading, open_engine
from mlxk.engine.memory_plan import LoadOptions, MemoryPlan, plan_load
from mlxk.engine.speech.engine import Transcriber
from mlxk.operations.bench import samples, text
from mlxk.operations.bench.findings import Findings, Probe


def _findings(model: ModelFolder, options: LoadOptions) -> Findings:
    started = time.perf_counter()
    try:
        plan = plan_load(model, options)
        probes = _load(model, plan, options.trust_remote_code)
    except Exception as error:
        failure = as_failure(error)
        skip = failure.type in ("insufficient_memory", "remote_code_refused")
        yield failure.message if skip else Probe("loads", False, failure.message)
        return
    from mlxk.engine import device

    yield Probe("loads", True, "widened to float32" if plan.upcast else "as it is stored")
    yield {"device": device.name(), "load_seconds": round(time.perf_counter() - started, 2)}
    yield from probes()
    yield {"peak_memory_bytes": max(machine.peak_resident_bytes(), device.peak_bytes())}


def _load(model: ModelFolder, plan: MemoryPlan, trusted: bool) -> Callable[[], Findings]:
    kind = traits.kind(model)
    if kind == "speech":
        with loading(model):
            return partial(samples.speech, Transcriber(model, plan))
    if kind == "embedding":
        embedder = EmbeddingEngine(model, BATCH_SIZE, trusted=trusted)
        return partial(samples.embedding, embedder)
    # Without the prefix cache, an answer alone owes nothing to the batch before it.
    options = EngineOptions(prefix_cache=False, trust_remote_code=trusted)
    engine = open_engine(model, plan, options)
    return text.Probes(engine, traits.has_chat_template(model), kind == "vision").run


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    for finding in _findings(*parent.recv()):
        parent.send(finding)
    parent.send(None)
