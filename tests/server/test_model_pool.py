"""The model pool in this process, where a test can hold one model's thread still."""

import queue
import shutil
import threading

import pytest

from mlxk.core.models.folder import open_folder
from mlxk.core.progress import notices
from mlxk.engine.text.engine import TextEngine
from mlxk.engine.text.request import Completion, GenerationRequest
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.server import model_worker
from mlxk.server.model_pool import ModelPool, PoolOptions
from mlxk.server.model_worker import EngineRequest
from support import tiny
from support.server import eventually

JOB = GenerationRequest([{"role": "user", "content": "q"}], SamplingParams())


@pytest.fixture
def pool(tmp_path):
    pool = ModelPool(PoolOptions())
    yield pool
    for folder in tmp_path.iterdir():  # A removed model is unloaded, which frees its thread.
        shutil.rmtree(folder)
    eventually(lambda: not pool.loaded())


def ask(pool, model, jobs=(JOB,), before=lambda: None):
    """Returns a function that waits for the next event."""
    events = queue.SimpleQueue()

    def deliver(_, event):
        before()
        events.put(event)

    pool.submit(EngineRequest(model, jobs, deliver))
    return lambda: events.get(timeout=120)


def answer(next_event):
    _, completion = next_event(), next_event()
    assert isinstance(completion, Completion)
    return completion.text


def test_a_model_that_is_loading_or_busy_holds_up_no_other(pool, tmp_path, monkeypatch):
    quick, slow = (
        open_folder(tiny.scripted_model(tmp_path / name, [["q", name]])) for name in ("ja", "nein")
    )
    started, may_load, may_step = threading.Event(), threading.Event(), threading.Event()
    load_engine = model_worker.load_engine

    def load_when_allowed(model, options):
        if model == slow:
            started.set()
            notices.warning("this took a while")
            may_load.wait(120)
        return load_engine(model, options)

    monkeypatch.setattr(model_worker, "load_engine", load_when_allowed)
    pool.preload(quick)
    late = ask(pool, slow, before=lambda: may_step.wait(120))
    assert started.wait(120)
    assert answer(ask(pool, quick)) == "ja"
    assert [worker.model for worker in pool.loaded()] == [quick]
    may_load.set()
    assert answer(ask(pool, quick)) == "ja"
    may_step.set()
    assert (late().warnings, late().text) == (["this took a while"], "nein")


def test_an_engine_that_breaks_fails_its_jobs_and_is_loaded_again(pool, tmp_path, monkeypatch):
    model = open_folder(tiny.scripted_model(tmp_path / "model", [["q", "ja"]]))
    with monkeypatch.context() as patch:
        patch.setattr(TextEngine, "step", lambda _: 1 / 0)
        next_event = ask(pool, model, [JOB, JOB])
        _, *failures = next_event(), next_event(), next_event()
        assert [failure.type for failure in failures] == ["internal_error"] * 2
    eventually(lambda: not pool.loaded())
    assert answer(ask(pool, model)) == "ja"
