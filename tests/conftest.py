import importlib
import os
import tempfile
from pathlib import Path

import pytest

from support import real_models, tiny
from support.commands import Shell, isolated
from support.server import Server

# Libraries imported by the tests themselves must not find the user's cache either.
_home = tempfile.TemporaryDirectory(prefix="mlxk-tests-")
_environment = isolated(Path(_home.name))
os.environ.clear()
os.environ.update(_environment)
# Tests run side by side, and OpenBLAS's threads spin while they wait for a core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

importlib.import_module("mlxk.engine.device")  # binds OpenBLAS before a test imports MLX


def pytest_xdist_setupnodes():
    """Workers inherit the isolated environment, in which they could not download."""
    real_models.fetch()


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


@pytest.fixture(scope="session")
def workspaces(tmp_path_factory):
    """The workspace home of `server`. Tests put tiny models there, each under a new name."""
    return tmp_path_factory.mktemp("workspaces")


@pytest.fixture(scope="session")
def server(tmp_path_factory, real_home, workspaces):
    home = tmp_path_factory.mktemp("server")
    with Server(Shell(home, HF_HOME=str(real_home), MLXK_WORKSPACE_HOME=str(workspaces))) as server:
        yield server


@pytest.fixture
def served(tmp_path, server):
    """The commands with MLXK_SERVER set, which spares each the seconds that an engine imports."""
    return Shell(tmp_path, MLXK_SERVER=server.url)


@pytest.fixture
def scripted(workspaces):
    """Makes a `tiny.scripted_model` for `served`, and returns its folder."""
    folder = Path(tempfile.mkdtemp(prefix="scripted-", dir=workspaces))
    return lambda *scripts, **options: tiny.scripted_model(folder, scripts, **options)


@pytest.fixture(scope="session")
def babbler(workspaces):
    """The folder of a `tiny.random_model`."""
    return tiny.random_model(workspaces / "babbler")
