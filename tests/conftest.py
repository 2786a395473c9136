import importlib
import os
import signal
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
# A script's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

importlib.import_module("mlxk.engine.device")  # binds OpenBLAS before a test imports MLX

SLOW_FILES = {
    "engine/speech/test_audio.py",
    "engine/test_distributed.py",
    "hub/test_pull_faults.py",
    "operations/test_bench.py",
    "operations/test_convert.py",
    "operations/test_prune.py",
    "operations/test_push.py",
    "server/test_auto.py",
    "test_bats.py",
}
"""These start many processes or write many files. `make check` leaves them to `make test`."""


def pytest_addoption(parser):
    parser.addoption(
        "--no-downloads", action="store_true", help="leave out the tests that need real models"
    )


def pytest_itemcollected(item):
    if item.nodeid.partition("::")[0].removeprefix("tests/") in SLOW_FILES:
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if config.option.no_downloads:
        config.hook.pytest_deselected(items=[i for i in items if "real_home" in i.fixturenames])
        items[:] = [item for item in items if "real_home" not in item.fixturenames]


def pytest_xdist_setupnodes(config):
    """Download first, since the workers inherit an environment that is offline."""
    if not config.option.no_downloads:
        real_models.fetch()


@pytest.fixture
def mlxk(tmp_path):
    """The commands, offline, with an empty cache and `tmp_path` as home and working folder."""
    return Shell(tmp_path)


@pytest.fixture(scope="session")
def real_home():
    """The HF_HOME of the real models. Every test that needs one of them asks for this fixture."""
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
def server(tmp_path_factory, pytestconfig, workspaces):
    """A shared server for the models in `workspaces`, and for those of `real_home`."""
    home = tmp_path_factory.mktemp("server")
    cache = home / "hf" if pytestconfig.option.no_downloads else real_models.HOME
    with Server(Shell(home, HF_HOME=str(cache), MLXK_WORKSPACE_HOME=str(workspaces))) as server:
        yield server


@pytest.fixture
def served(tmp_path, server):
    """The commands with MLXK_SERVER set, which spares each the seconds that an engine imports."""
    return Shell(tmp_path, MLXK_SERVER=server.url)


@pytest.fixture
def real_served(served, real_home):
    """`served`, for a test that names a real model."""
    return served


@pytest.fixture
def scripted(workspaces):
    """Makes a `tiny.scripted_model` for `served`, and returns its folder."""
    folder = Path(tempfile.mkdtemp(prefix="scripted-", dir=workspaces))
    return lambda *scripts, **options: tiny.scripted_model(folder, scripts, **options)


@pytest.fixture(scope="session")
def babbler(workspaces):
    """The folder of a `tiny.random_model`."""
    return tiny.random_model(workspaces / "babbler")
