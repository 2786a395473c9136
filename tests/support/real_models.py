"""Published models, pinned by tests/data/models.lock, in a cache that belongs to the tests."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

from support.commands import ROOT, SCRIPTS, as_bytes

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
WHISPER = "openai/whisper-tiny"
WHISPER_BASE = "openai/whisper-base"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
BASE = "openai-community/gpt2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ALL = (CHAT, VISION, WHISPER, WHISPER_BASE, EMBEDDER, BASE, RERANKER)
"""The suite's models. The benchmarks fetch their larger ones by name."""

HOME = Path(os.environ.get("MLXK_TEST_MODELS") or ROOT / ".tools" / "models")
_LOCK = ROOT / "tests" / "data" / "models.lock"
_PINS = {pin["name"]: pin for pin in map(json.loads, _LOCK.read_text().splitlines())}
_ONLINE = dict(os.environ)  # taken before conftest isolates this process


def folder(name, home=HOME):
    return home / "hub" / f"models--{name.replace('/', '--')}" / "snapshots" / _PINS[name]["hash"]


def fetch(names=ALL, home=HOME):
    """Pull the models that are not there yet. Returns the HF_HOME that holds them."""
    home.mkdir(parents=True, exist_ok=True)
    env = _ONLINE | {"HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    with open(home / "fetch.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := [_PINS[name] for name in names if not _is_current(name, home)]:
            subprocess.run([SCRIPTS / "mlxk-pull"], input=as_bytes(missing), env=env, check=True)
    return home


def _is_current(name, home):
    """A pull writes the ref last, so a ref that names the pinned commit means a whole model."""
    ref = folder(name, home).parents[1] / "refs" / "main"
    return ref.exists() and ref.read_text() == _PINS[name]["hash"]
