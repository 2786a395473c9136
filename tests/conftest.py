import importlib
import os
import tempfile
from pathlib import Path

import pytest

from support import real_models
from support.commands import Shell, isolated

# Libraries imported by the tests themselves must not find the user's cache either.
_home = tempfile.TemporaryDirectory(prefix="mlxk-tests-")
_environment = isolated(Path(_home.name))
os.environ.clear()
os.environ.update(_environment)
# Tests run side by side, and OpenBLAS's threads spin while they wait for a core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

importlib.import_module("mlxk.core.engine")  # binds OpenBLAS before a test imports MLX


@pytest.fixture
def mlxk(tmp_path):
    """The commands, offline, with an empty cache and `tmp_path` as home and working folder."""
    return Shell(tmp_path)


@pytest.fixture(scope="session")
def real_home():
    return real_models.fetch()


@pytest.fixture
def real(tmp_path, real_home):
    """The commands, offline, with the real models in the cache. Do not change that cache."""
    return Shell(tmp_path, HF_HOME=str(real_home))
