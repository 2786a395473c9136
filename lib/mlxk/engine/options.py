"""The options with which a model is loaded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineOptions:
    """How to fetch, load and run a model. Without a `batch_size`, the engine chooses one.

    `force` loads a model that seems too large for the memory.
    """

    batch_size: int | None = None
    prefix_cache: bool = True
    adapter: str | None = None
    trust_remote_code: bool = False
    sharded: bool = False
    offline: bool = False
    memory_limit: int | None = None
    force: bool = False
