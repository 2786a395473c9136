"""The counters and histograms that /metrics reports in Prometheus's format."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from mlxk.engine.embedding.request import Embedding, Relevance
from mlxk.engine.speech.transcript import TranscriptEnd
from mlxk.engine.text.request import Completion
from mlxk.server.model_worker import ModelWorker

_REGISTRY = CollectorRegistry()
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, "mlxk", registry=_REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(name, meaning, labels, "mlxk", registry=_REGISTRY)


def _histogram(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(name, meaning, labels, "mlxk", registry=_REGISTRY, buckets=_SECONDS)


_requests = _counter("requests", "HTTP requests that have ended.", "route", "status")
_duration = _histogram("request_duration_seconds", "The time to a response's end.", "route")
_first_token = _histogram("time_to_first_token_seconds", "An engine's time to a token.", "model")
_prompt_tokens = _counter("prompt_tokens", "Tokens of prompts and of encoded texts.", "model")
_cached_tokens = _counter("cached_prompt_tokens", "Prompt tokens from the prefix cache.", "model")
_generated_tokens = _counter("generation_tokens", "Tokens of finished answers.", "model")
_audio_seconds = _counter("audio_seconds", "The length of transcribed recordings.", "model")
_open = _gauge("requests_open", "Requests that hold a place in the queue.")
_running = _gauge("jobs_running", "Jobs that a loaded model's engine has taken.", "model")
_waiting = _gauge("jobs_waiting", "Jobs that wait for room in that engine.", "model")


def count_request(route: str, status: str, seconds: float) -> None:
    _requests.labels(route, status).inc()
    _duration.labels(route).observe(seconds)


def count_event(model: str, event: object) -> None:
    if isinstance(event, Completion) and event.completion_tokens:  # Otherwise it only counted.
        _prompt_tokens.labels(model).inc(event.prompt_tokens)
        _cached_tokens.labels(model).inc(event.cached_tokens)
        _generated_tokens.labels(model).inc(event.completion_tokens)
        _first_token.labels(model).observe(event.timing["first_token_seconds"])
    elif isinstance(event, Embedding | Relevance):
        _prompt_tokens.labels(model).inc(event.tokens)
    elif isinstance(event, TranscriptEnd):
        _audio_seconds.labels(model).inc(event.duration)


def exposition(open_requests: int, workers: Sequence[ModelWorker]) -> bytes:
    _open.set(open_requests)
    _running.clear()
    _waiting.clear()
    for worker in workers:  # Two revisions of one model add up.
        _running.labels(worker.model.name).inc(worker.running)
        _waiting.labels(worker.model.name).inc(worker.waiting)
    return generate_latest(_REGISTRY)
