"""Searches the hub, and judges each model that it finds without downloading the weights."""

import json
from dataclasses import dataclass

from huggingface_hub import HfApi, ModelInfo

from mlxk.core.errors import Failure
from mlxk.hub.preview import assess
from mlxk.hub.revision import Revision, fetch_revision, read_file
from mlxk.hub.session import hub_errors, set_timeout, with_retries

_CONFIG_BYTES = 4 * 2**20


@dataclass(frozen=True)
class SearchResult:
    """`size_bytes` is what mlxk-pull would download. `fits` is None if the size is unknown."""

    name: str
    size_bytes: int
    downloads: int | None
    runtime_compatible: bool
    reason: str | None
    fits: bool | None
    gated: bool


def list_models(words: str, limit: int) -> list[ModelInfo]:
    """The most downloaded models whose names match `words` or, without words, are tagged mlx."""
    set_timeout()

    def request() -> list[ModelInfo]:
        models = HfApi().list_models(
            search=words,
            filter=None if words else "mlx",
            sort="downloads",
            limit=limit,
            expand=["config", "downloads", "gated", "tags"],
        )
        return list(models)

    try:
        with hub_errors("the list of models"):
            return with_retries(request)
    except (KeyError, TypeError, ValueError):
        message = "the list of models is not what a hub answers; check HF_ENDPOINT and any proxy"
        raise Failure("network_error", message) from None
    except Failure as failure:
        if failure.type == "model_not_found":
            message = "this hub has no search; check HF_ENDPOINT, which may name a mirror"
            raise Failure("network_error", message) from failure
        raise Failure(failure.type, failure.message) from failure  # It concerns no one model.


def inspect(model: ModelInfo) -> SearchResult:
    """Judge one model by its file list and its config.json. The cache is left untouched."""
    revision = fetch_revision(model.id)
    sizes = {name: file.size for name, file in revision.files.items()}
    config = _config(model, revision) if 0 < sizes.get("config.json", 0) < _CONFIG_BYTES else {}
    found = assess(model.id, config, sizes, " ".join(model.tags or ()))
    return SearchResult(
        model.id,
        found.size_bytes,
        model.downloads,
        found.runtime_compatible,
        found.reason,
        found.fits,
        bool(model.gated),
    )


def _config(model: ModelInfo, revision: Revision) -> dict[str, object]:
    """The model's config.json or, if that is gated, the part of it that the hub shows to all."""
    try:
        config = json.loads(read_file(revision, "config.json"))
    except Failure as failure:
        if failure.type != "access_denied" or not model.gated:
            raise
        config = model.config
    except (ValueError, RecursionError):
        config = None
    return config if isinstance(config, dict) else {}
