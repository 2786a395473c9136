"""A model on an mlxk-serve, made to look like one in this process. No engine is imported."""

from mlxk.operations import wire
from mlxk.operations.embed import WINDOW
from mlxk.operations.remote.client import Client
from mlxk.operations.remote.speech import RemoteTranscriber
from mlxk.operations.remote.worker import RemoteWorker
from mlxk.operations.worker import Loaded

__all__ = ["RemoteTranscriber", "embedder", "generator"]


def generator(url: str, name: str, width: int, *, partials: bool) -> Loaded:
    """`width` jobs are in flight, each in a request of its own."""
    client = Client(url, "generate", name, partials=partials)
    worker = RemoteWorker(client, wire.request_fields, lanes=width, group=1)
    return Loaded(client.model.name, client.model.hash, worker)


def embedder(url: str, name: str) -> Loaded:
    """Texts travel in groups, for the server to sort by length."""
    client = Client(url, "embed", name)
    worker = RemoteWorker(client, vars, lanes=2, group=WINDOW)
    return Loaded(client.model.name, client.model.hash, worker)
