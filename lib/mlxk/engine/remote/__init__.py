"""A model on an mlxk-serve, made to look like one in this process. No engine is imported."""

from mlxk.engine.base import LoadedModel
from mlxk.engine.remote.client import Client
from mlxk.engine.remote.engine import RemoteEngine


def generator(url: str, name: str, width: int, *, partials: bool) -> LoadedModel:
    """`width` jobs are in flight, each in a request of its own."""
    client = Client(url, "generate", name, partials=partials)
    engine = RemoteEngine(client, width)
    return LoadedModel(client.model.name, client.model.hash, engine)


def embedder(url: str, name: str) -> LoadedModel:
    """Texts travel in groups, for the server to sort by length."""
    client = Client(url, "embed", name)
    engine = RemoteEngine(client, None)
    return LoadedModel(client.model.name, client.model.hash, engine)
