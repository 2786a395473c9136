"""The options with which a model is loaded."""

from typing import NamedTuple

from mlxk.core.models.folder import ModelFolder


class EngineOptions(NamedTuple):
    """How to fetch, load and run a model. Without a `batch_size`, the engine chooses one.

    `force` loads a model that seems too large for the memory. `kv_bits` quantizes the KV cache,
    and `max_kv_size` keeps only so many tokens in it. `draft_model` guesses `num_draft_tokens` at
    a time for the model to check. `expects_media` says that requests will bring images or audio,
    which spares loading a vision model's language part first. `conversations` keeps the KV cache of
    every answer for its next turn, and avoids a second load at the first image, as a server should.
    """

    batch_size: int | None = None
    prefix_cache: bool = True
    adapter: str | None = None
    trust_remote_code: bool = False
    sharded: bool = False
    offline: bool = False
    memory_limit: int | None = None
    force: bool = False
    kv_bits: int | None = None
    max_kv_size: int | None = None
    draft_model: ModelFolder | None = None
    num_draft_tokens: int = 3
    expects_media: bool = False
    conversations: bool = False
