"""mlxk-clone from the cache, a folder and a hub on the loopback interface."""

import hashlib
import json
import signal

import pytest

from support import caches, hub, mishaps, tiny
from support.transfers import MANIFEST, contents, model_files, names_in

FILES = caches.model() | {"sub/extra.json": b"{}"}
SOURCE = f"org/tiny@{caches.commit_of(FILES)}"


@pytest.fixture
def remote(mlxk):
    with hub.Hub() as remote:
        mlxk.env |= remote.env
        remote.publish("org/tiny", FILES)
        yield remote


def test_a_cached_model_is_copied_without_the_network_or_links(mlxk, remote):
    caches.add(mlxk.cache, "org/tiny", FILES, shared=True)
    before, mine = caches.state(mlxk.cache), mlxk.home / "mine"
    made = mlxk("clone", "org/tiny", "./mine").one
    assert (made["action"], made["source"], made["path"]) == ("cloned", SOURCE, str(mine))
    assert (model_files(mine), remote.requests) == (FILES, [])
    assert json.loads((mine / MANIFEST).read_text())["files"] == {
        name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in FILES.items()
    }
    for name in FILES:
        status = (mine / name).lstat()
        assert status.st_nlink == 1 and status.st_mode & 0o200
        (mine / name).write_text("edited")
    assert caches.state(mlxk.cache) == before
    assert mlxk("clone", "org/tiny", "./mine").error["type"] == "target_exists"
    assert (mine / "config.json").read_text() == "edited"


@pytest.mark.parametrize("words", ["org/tiny", "tiny", "tin"])
def test_the_same_words_again_change_nothing(mlxk, words):
    caches.add(mlxk.cache, "org/tiny", FILES)
    first = mlxk("clone", words).one
    assert first["name"] == "tiny"
    assert mlxk("clone", words).one == first | {"action": "unchanged"}


@pytest.mark.parametrize("command", ["clone t/m ./copy", "convert --repair-index t/m -o ./copy"])
def test_a_result_is_not_unchanged_once_the_cached_files_differ(mlxk, command):
    snapshot = caches.add(mlxk.cache, "t/m", caches.sharded(), tree=caches.sharded())
    (template := snapshot / "chat_template.jinja").write_text("first")
    assert mlxk(*command.split()).ok
    (snapshot / "NOTICE.md").write_text("It runs the same without this.")
    assert mlxk(*command.split()).one["action"] == "unchanged"
    added = snapshot / "generation_config.json"
    for change in (lambda: template.write_text("other"), template.unlink):
        change()
        assert "chat_template.jinja has since changed" in mlxk(*command.split()).error["message"]
    template.write_text("first")
    added.write_text("{}")
    assert mlxk(*command.split()).error["type"] == "target_exists"


def test_a_model_from_the_hub_does_not_fill_the_cache(mlxk, remote):
    commit = remote.publish("org/tiny", FILES | {"pytorch_model.bin": b"the same weights"}, ["v2"])
    made = mlxk("clone", "org/tiny", "--branch", "v2").one
    assert (made["action"], made["origin"]) == ("cloned", f"org/tiny@{commit}")
    assert model_files(mlxk.home / "workspaces/tiny") == FILES
    assert contents(mlxk.cache) == {}
    assert remote.downloads() == sorted(FILES)
    assert mlxk("clone", "org/tiny@v2").one["action"] == "unchanged"
    assert mlxk("clone", "org/tiny").error["type"] == "target_exists"
    assert remote.downloads() == []


def test_offline_asks_nobody(mlxk, remote):
    assert mlxk("clone", "org/tiny", "--offline").error["type"] == "model_not_found"
    assert remote.requests == []


@pytest.mark.parametrize(
    ("fault", "kind"), [("corrupt", "network_error"), ("gated", "access_denied")]
)
def test_a_failed_download_leaves_nothing(mlxk, remote, fault, kind):
    remote.fail(fault, "resolve/.*safetensors")
    assert mlxk("clone", "org/tiny").error["type"] == kind
    assert names_in(mlxk.home / "workspaces") == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_shows_no_model_and_the_next_clears_up(mlxk, remote, stop):
    remote.fail("stall", "GET .*resolve/.*safetensors", times=1)
    with mlxk.start("clone", "org/tiny") as process:
        assert remote.stalled.wait(60)
        process.send_signal(stop)
        assert process.wait(60) in (128 + stop, -stop)
    assert mlxk("ls").ok == []
    assert mlxk("clone", "org/tiny").one["action"] == "cloned"
    assert names_in(mlxk.home / "workspaces") == ["tiny"]


def test_a_full_disk_leaves_nothing(mlxk):
    caches.add(mlxk.cache, "org/tiny", FILES)
    ran = mlxk.run(mishaps.disk_full_at("new/tokenizer.json", "clone", "org/tiny"))
    assert ran.error["type"] == "insufficient_disk"
    assert names_in(mlxk.home / "workspaces") == []


@pytest.mark.parametrize("damage", [caches.flip, lambda path: caches.overwrite(path, b"cut")])
def test_a_damaged_model_is_copied_only_on_request(mlxk, damage):
    snapshot = caches.add(mlxk.cache, "org/tiny", FILES)
    damage(snapshot / "model.safetensors")
    error = mlxk("clone", "org/tiny", "mine").error
    assert error["type"] == "model_unhealthy" and "--no-health-check" in error["message"]
    assert names_in(mlxk.home) == ["hf"]
    assert mlxk("clone", "org/tiny", "mine", "--no-health-check").ok
    assert model_files(mlxk.home / "mine") == contents(snapshot)


def test_rot_is_passed_on_neither_by_path_nor_through_an_unchecked_copy(mlxk):
    weights = caches.add(mlxk.cache, "org/tiny", FILES) / "model.safetensors"
    caches.flip(weights)
    assert mlxk("clone", weights.parent, "mine").error["type"] == "model_unhealthy"
    assert mlxk("clone", "org/tiny", "mine", "--no-health-check").ok
    caches.overwrite(weights, FILES["model.safetensors"])
    assert "copied with damage" in mlxk("clone", "org/tiny", "mine").error["message"]


def test_a_folder_goes_into_an_empty_one_and_never_onto_itself(mlxk):
    caches.write_folder(mlxk.home / "workspaces/plain", FILES | {".git/HEAD": b"history"})
    (mlxk.home / "empty").mkdir()
    assert mlxk("clone", "plain", "empty").one["source"] == "plain"
    assert model_files(mlxk.home / "empty") == FILES
    assert mlxk("clone", "plain").error["type"] == "target_exists"


@pytest.mark.parametrize(
    "command", ["clone t/m out", "convert t/m --repair-index -o out", "pack t/m -o out"]
)
def test_the_slower_of_two_equal_runs_finds_the_target_unchanged(mlxk, command):
    caches.add(mlxk.cache, "t/m", caches.sharded())
    with mishaps.paused(mlxk, "event == 'tempfile.mkdtemp'", *command.split()) as slower:
        assert mlxk(*command.split()).one["action"] != "unchanged"
        assert slower().one["action"] == "unchanged"


def test_a_workspace_that_lost_its_chat_template_warns_when_it_runs(served, scripted, workspaces):
    source = scripted(["q", "yes"])
    (source / "chat_template.jinja").write_text(tiny.ECHO)
    assert served("clone", source, mine := workspaces / "no-template").ok
    (mine / "chat_template.jinja").unlink()
    assert "was made with chat_template.jinja" in served("gen", mine, "-n", "q").stderr
