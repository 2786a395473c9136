"""The options that shape an engine for as long as its model is loaded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineOptions:
    """`batch_size` is the most requests that run at once; memory may allow fewer."""

    batch_size: int = 32
    prefix_cache: bool = True
    adapter: str | None = None
    trust_remote_code: bool = False
    sharded: bool = False
