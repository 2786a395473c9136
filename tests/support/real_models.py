"""Small published models, in a cache that belongs to the tests."""

import fcntl
import os
import subprocess
from pathlib import Path

from support.commands import ROOT, SCRIPTS

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
WHISPER = "openai/whisper-tiny"
WHISPER_BASE = "openai/whisper-base"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
BASE = "openai-community/gpt2"
ALL = (CHAT, VISION, WHISPER, WHISPER_BASE, EMBEDDER, BASE)

HOME = Path(os.environ.get("MLXK_TEST_MODELS") or ROOT / ".tools" / "models")
_ONLINE = dict(os.environ)  # taken before conftest isolates this process


def folder(name):
    repository = HOME / "hub" / ("models--" + name.replace("/", "--"))
    return repository / "snapshots" / (repository / "refs" / "main").read_text()


def fetch():
    """Pull the models that are not there yet. Returns the HF_HOME that holds them."""
    HOME.mkdir(parents=True, exist_ok=True)
    env = _ONLINE | {"HF_HOME": str(HOME), "HF_HUB_CACHE": str(HOME / "hub")}
    with open(HOME / "fetch.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := [name for name in ALL if not _has_weights(name)]:
            subprocess.run([SCRIPTS / "mlxk-pull", *missing], env=env, check=True)
    return HOME


def _has_weights(name):
    try:
        return (folder(name) / "model.safetensors").exists()
    except FileNotFoundError:
        return False
