"""A model on an mlxk-serve, made to look like one in this process. No engine is imported."""

from mlxk.engine.base import Loaded
from mlxk.engine.embedding.request import WINDOW
from mlxk.engine.remote.client import Client
from mlxk.engine.remote.engine import RemoteWorker
from mlxk.engine.text.request import request_fields


def generator(url: str, name: str, width: int, *, partials: bool) -> Loaded:
    """`width` jobs are in flight, each in a request of its own."""
    client = Client(url, "generate", name, partials=partials)
    worker = RemoteWorker(client, request_fields, lanes=width, group=1)
    return Loaded(client.model.name, client.model.hash, worker)


def embedder(url: str, name: str) -> Loaded:
    """Texts travel in groups, for the server to sort by length."""
    client = Client(url, "embed", name)
    worker = RemoteWorker(client, vars, lanes=2, group=WINDOW)
    return Loaded(client.model.name, client.model.hash, worker)
