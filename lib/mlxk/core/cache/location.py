"""Where the cache is, by huggingface_hub's rules."""

import os
from pathlib import Path


def _expanded(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))


def cache_root() -> Path:
    """The hub cache. As in huggingface_hub, an empty variable counts as set."""
    env = os.environ
    caches = env.get("XDG_CACHE_HOME", os.path.join(os.path.expanduser("~"), ".cache"))
    home = _expanded(env.get("HF_HOME", os.path.join(caches, "huggingface")))
    legacy = env.get("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub"))
    return Path(_expanded(env.get("HF_HUB_CACHE", legacy))).absolute()


def hub_is_offline() -> bool:
    setting = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    return setting.upper() in ("1", "ON", "YES", "TRUE")
