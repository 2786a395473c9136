"""How the cache tools treat workspaces and other model folders."""

import json
import os

import pytest

from support import tiny
from support.caches import commit_of, flip
from support.transfers import MANIFEST, contents, names_in, put_in_cache


@pytest.fixture
def mine(mlxk):
    """A workspace cloned from the cached org/tiny. The folder ./plain has the same files."""
    put_in_cache(mlxk, "org/tiny", tiny.random_model(mlxk.home / "plain"))
    assert mlxk("clone", "org/tiny", "workspaces/mine").ok
    return mlxk.home / "workspaces/mine"


def modified(mlxk, *flags):
    checked = mlxk("health", "mine", *flags).one
    assert checked["health"] == "healthy"
    assert {warning["code"] for warning in checked["warnings"]} <= {"modified"}
    return {warning["file"]: warning["message"] for warning in checked["warnings"]}


def test_ls_lists_the_home_and_other_folders_go_by_path(mlxk, mine):
    origin = f"org/tiny@{commit_of(contents(mlxk.home / 'plain'))}"
    listed = {data["name"]: (data["location"], data["origin"]) for data in mlxk("ls").ok}
    assert listed == {"org/tiny": ("cache", None), "mine": ("workspace", origin)}
    shown = mlxk("show", "mine", "./workspaces/mine", "./plain").ok
    assert [data["name"] for data in shown] == ["mine", "mine", str(mlxk.home / "plain")]


def test_edits_are_warnings_and_deep_sees_a_changed_tensor(mlxk, mine):
    (mine / ".DS_Store").write_text("litter")
    assert modified(mlxk) == {}
    flip(mine / "model.safetensors")
    (mine / "config.json").write_text((mine / "config.json").read_text().replace("4096", "2048"))
    (mine / "notes.txt").write_text("mine")
    (mine / "tokenizer_config.json").unlink()
    how = {file: message.split()[2] for file, message in modified(mlxk).items()}
    assert how == {
        "config.json": "changed",
        "notes.txt": "added",
        "tokenizer_config.json": "removed",
    }
    assert modified(mlxk, "--deep").keys() == {*how, "model.safetensors"}


def test_a_manifest_saved_on_windows_still_counts(mlxk, mine):
    text = (mine / MANIFEST).read_text()
    (mine / MANIFEST).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert modified(mlxk) == {}


@pytest.mark.parametrize(
    ("text", "words"),
    [("{", "broken"), ("[]", "broken"), ('{"format":"mlxk-workspace","version":2}', "upgrade")],
)
def test_an_unreadable_manifest_does_not_condemn_the_model(mlxk, mine, text, words):
    (mine / MANIFEST).write_text(text)
    assert words in modified(mlxk)[MANIFEST]


def test_a_workspace_of_mlx_knife_shows_its_origin(mlxk):
    folder = tiny.random_model(mlxk.home / "workspaces/theirs")
    sentinel = {"managed": True, "source_repo": "org/first", "source_revision": "c" * 40}
    (folder / ".mlxk_workspace.json").write_text(json.dumps(sentinel))
    origin = f"org/first@{'c' * 40}"
    checked = mlxk.pipeline("mlxk-ls | mlxk-health").one
    assert (checked["origin"], checked["warnings"]) == (origin, [])
    assert mlxk("clone", "theirs", "ours").one["origin"] == origin


def test_rm_wants_a_flag_and_a_manifest(mlxk, mine):
    tiny.random_model(mlxk.home / "workspaces/by-hand")
    assert "--workspaces" in mlxk("rm", "--force", "mine").error["message"]
    for name in ("by-hand", "./plain"):
        assert "manifest" in mlxk("rm", "--force", "--workspaces", name).error["message"]
    mlxk.pipeline("mlxk-ls | mlxk-rm --force")
    assert names_in(mine.parent) == ["by-hand", "mine"]
    assert mlxk("rm", "--force", "--workspaces", "mine").one["action"] == "deleted"
    assert names_in(mine.parent) == ["by-hand"]
    assert (mlxk.home / "plain/model.safetensors").exists()


def test_pull_skips_workspaces(mlxk, mine):
    assert mlxk.pipeline("mlxk-ls mine | mlxk-pull").one["action"] == "skipped"


def rot(path):
    """Change a byte as a failing disk does, without touching the file's times."""
    before = path.stat()
    flip(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def forget_times(workspace):
    """Make the manifest one of those that were written without `mtime_ns`."""
    manifest = json.loads((workspace / MANIFEST).read_text())
    manifest.pop("mtime_ns", None)
    (workspace / MANIFEST).write_text(json.dumps(manifest))


def test_rot_is_damage_and_is_not_passed_on(mlxk, mine):
    rot(mine / "model.safetensors")
    (problem,) = mlxk("health", "--deep", "mine").data[0]["problems"]
    assert (problem["code"], problem["file"]) == ("hash_mismatch", "model.safetensors")
    for command in ("clone mine out", "pack mine -o out", "convert mine -q 4", "push mine a/b"):
        assert mlxk(*command.split()).error["type"] == "model_unhealthy"
    assert mlxk("clone", "mine", "out", "--no-health-check").ok


def test_older_weights_copied_in_with_their_time_are_an_edit(mlxk, mine):
    flip(mine / "model.safetensors")
    os.utime(mine / "model.safetensors", (1e9, 1e9))
    assert modified(mlxk, "--deep").keys() == {"model.safetensors"}


def test_an_immediate_edit_moves_the_time_even_on_a_coarse_clock(mlxk, mine):
    made = (mine / MANIFEST).stat().st_mtime_ns
    recorded = json.loads((mine / MANIFEST).read_text())["mtime_ns"]
    assert max(recorded.values()) <= made - 2 * 10**9  # FAT counts in steps of two seconds
    flip(mine / "model.safetensors")
    assert modified(mlxk, "--deep").keys() == {"model.safetensors"}


def test_a_manifest_without_times_calls_no_edit_damage(mlxk, mine):
    flip(mine / "model.safetensors")
    forget_times(mine)  # the manifest is now the newest file, as it may be in any copy
    assert modified(mlxk, "--deep").keys() == {"model.safetensors"}
    assert mlxk.pipeline("mlxk-pack mine >pack && rm -r workspaces && mlxk-unpack pack").ok
    assert mlxk("clone", "mine", "out").ok


def test_rot_and_edits_are_still_told_apart_after_unpacking(mlxk, mine):
    (mine / "config.json").write_text((mine / "config.json").read_text().replace("4096", "2048"))
    assert mlxk.pipeline("mlxk-pack mine >pack; rm -r workspaces; mlxk-unpack pack").ok
    rot(mine / "model.safetensors")
    (checked,) = mlxk("health", "--deep", "mine").data
    found = [[finding["file"] for finding in checked[kind]] for kind in ("problems", "warnings")]
    assert found == [["model.safetensors"], ["config.json"]]
