"""Removal takes what was named, all of it, and nothing else."""

import itertools
import json
import os
import shutil
import signal

import pytest
from huggingface_hub import scan_cache_dir

from support import caches, mishaps
from support.caches import add, disk_use, model, state
from support.commands import Shell


def names(shell):
    return [data["name"] for data in shell("ls").ok]


def remove(shell, *args, **options):
    """Remove for real, checking the bytes against the disk and against a dry run."""
    before, used = state(shell.home), disk_use(shell.home)
    planned = shell("rm", "--dry-run", *args, **options).ok
    assert state(shell.home) == before
    removed = shell("rm", "--force", *args, **options).ok
    assert [(d["freed_bytes"], d["dry_run"]) for d in planned] == [
        (d["freed_bytes"], True) for d in removed
    ]
    assert sum(data["freed_bytes"] for data in removed) == used - disk_use(shell.home)
    return removed


@pytest.mark.parametrize("layout", [{}, {"links": False}, {"shared": True, "tree": model()}])
def test_one_call_removes_everything(mlxk, layout):
    add(mlxk.cache, "t/m", model(), **layout)
    assert remove(mlxk, "t/m")[0]["action"] == "deleted"
    assert disk_use(mlxk.cache) <= 2  # the shared store's marker
    assert not (mlxk.cache / "models--t--m").exists()


def test_a_revision_takes_only_its_own_data_and_the_last_takes_the_folder(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=("v1",), tree=model(1)).name
    new = add(mlxk.cache, "t/m", model(2)).name
    add(mlxk.cache, "t/same-commit", model(1))
    assert remove(mlxk, f"t/m@{old[:7]}")[0]["scope"] == "revision"
    checked = mlxk.pipeline("mlxk-ls --revisions | mlxk-health --deep").ok
    assert [data["hash"] for data in checked] == [new, old]
    assert [path for path in state(mlxk.cache / "models--t--m") if old in path.name] == []
    assert scan_cache_dir(mlxk.cache).warnings == []
    remove(mlxk, "t/m@main")
    assert names(mlxk) == ["t/same-commit"]


def test_a_shared_file_goes_with_its_last_user_even_one_that_was_copied(mlxk):
    payload = (add(mlxk.cache, "t/a", model(), shared=True) / "model.safetensors").resolve()
    add(mlxk.cache, "t/b", model(), shared=True)
    shutil.copytree(mlxk.cache / "models--t--a", mlxk.cache / "models--t--copy", symlinks=True)
    assert all(data["freed_bytes"] < 4096 for data in remove(mlxk, "t/a", "t/b"))
    assert mlxk("health", "--deep", "t/copy").status == 0
    remove(mlxk, "t/copy")
    assert not payload.exists()


@pytest.mark.parametrize("lost", ["{}.refs", "../.huggingface-shared-blobs"])
def test_a_shared_file_stays_if_its_users_cannot_be_known(mlxk, lost):
    payload = (add(mlxk.cache, "t/a", model(), shared=True) / "model.safetensors").resolve()
    (payload.parent / lost.format(payload.name)).unlink()
    remove(mlxk, "t/a")
    assert mlxk("prune", "--force").ok == []
    assert payload.exists()


def test_a_file_with_another_hard_link_frees_nothing(mlxk):
    blob = (add(mlxk.cache, "t/m", model()) / "model.safetensors").resolve()
    (mlxk.home / "mine").hardlink_to(blob)
    assert remove(mlxk, "t/m")[0]["freed_bytes"] < 4096


def test_aborted_downloads_are_removed_one_by_one(mlxk):
    (mlxk.cache / "models--t--a/snapshots").mkdir(parents=True)
    add(mlxk.cache, "t/b", {})
    caches.write(mlxk.cache / "models--t--c/blobs/x.incomplete", bytes(500))
    assert remove(mlxk, "t/c")[0]["freed_bytes"] == 500
    assert names(mlxk) == ["t/a", "t/b"]
    remove(mlxk, stdin=mlxk("ls").stdout)
    assert names(mlxk) == []


def test_one_pipe_cannot_be_both_lists(mlxk):
    add(mlxk.cache, "t/m", model())
    assert mlxk("rm", "-f", "--keep", "/dev/stdin", stdin="t/m\n").error["type"] == "usage"
    assert mlxk("rm", "-f", "t/m", "--keep", "/dev/stdin", stdin="t/m\n").status != 2
    assert names(mlxk) == ["t/m"]


def test_only_exact_names_count(mlxk):
    add(mlxk.cache, "mlx-community/Model", model())
    wrong = ["Model", "mlx-community/model", "mlx-community/*", "mlx-community/Model@ffff"]
    errors = mlxk("rm", "--force", *wrong).errors
    assert [error["type"] for error in errors] == ["model_not_found"] * 3 + ["hash_not_found"]
    assert all(error["message"].endswith("mlx-community/Model") for error in errors[:2])
    twice = mlxk("rm", "--force", "mlx-community/Model", "mlx-community/Model")
    assert (len(twice.data), twice.error["type"]) == (1, "model_not_found")


def test_a_record_without_a_scope_names_a_revision_and_its_path_is_ignored(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=()).name
    new = add(mlxk.cache, "t/m", model(2))
    remove(mlxk, stdin=[{"name": "t/m", "hash": old, "path": str(new)}])
    assert mlxk("health", "--deep", "t/m").one["hash"] == new.name


def test_a_revision_that_is_split_from_its_name_deletes_nothing(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=("v1",))
    for word in (old.name, old.name[:8], "v1", "@v1"):
        assert (mlxk("rm", "-f", "t/m", word).status != 0, old.exists()) == (True, True)
    assert "write t/m@v1" in mlxk("rm", "-f", stdin='["t/m", "v1"]').error["message"]


@pytest.mark.parametrize(
    "line",
    [
        '{"name": "t/b"',
        "null",
        '{"size_bytes": 1}',
        '{"name": "t/b", "hash": null}',
        '{"name": "t/b", "scope": "revision"}',
        '{"name": "t/b", "hash": "../.."}',
    ],
)
def test_malformed_input_deletes_nothing(mlxk, line):
    add(mlxk.cache, "t/a", model())
    add(mlxk.cache, "t/b", model())
    before = state(mlxk.cache)
    ran = mlxk("rm", "--force", stdin=f"t/a\n{line}\n")
    assert (ran.error["type"], ran.error["line"], ran.data) == ("invalid_input", 2, [])
    assert state(mlxk.cache) == before


def test_an_error_from_upstream_is_passed_on_and_not_acted_on(mlxk):
    add(mlxk.cache, "t/a", model())
    add(mlxk.cache, "t/b", model())
    error = {"type": "io_error", "message": "no", "name": "t/a"}
    upstream = {"status": "error", "command": "health", "data": None, "error": error}
    assert mlxk("rm", "--force", stdin=[upstream, "t/b"]).error == error
    assert mlxk("rm", "--force").ok == []
    assert names(mlxk) == ["t/a"]


def test_it_asks_on_a_terminal_and_needs_force_elsewhere(mlxk):
    add(mlxk.cache, "t/m", model())
    assert mlxk("rm", "t/m").error["type"] == "confirmation_required"
    assert mlxk("rm", stdin="t/m\n").error["type"] == "confirmation_required"
    declined = mlxk.on_terminal("rm", "t/m", typed=b"\n")
    assert (declined.status, names(mlxk)) == (1, ["t/m"])
    assert "delete t/m (4.4 kB)? [y/N]" in declined.text
    assert "deleted t/m" in mlxk.on_terminal("rm", "t/m", typed=b"y\n").text
    assert names(mlxk) == []


@pytest.mark.parametrize("lock", ["abc.lock", "mlxk.lock"])
def test_a_held_lock_stops_it_and_a_stale_one_does_not(mlxk, lock):
    add(mlxk.cache, "t/m", model())
    with mishaps.held(mlxk.cache / ".locks/models--t--m" / lock):
        for flag in ("--force", "--dry-run"):
            assert mlxk("rm", flag, "t/m").error["type"] == "model_in_use"
    assert mlxk("health", "t/m").status == 0
    remove(mlxk, "t/m")
    assert (mlxk.cache / ".locks/models--t--m" / lock).exists()


def test_keep_protects_a_model_or_a_revision(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=()).name
    new = add(mlxk.cache, "t/m", model(2)).name
    add(mlxk.cache, "t/whisper-tiny", model())
    (mlxk.home / "keep").write_bytes(f"\ufeffT/M@{old[:8]}\r\nwhisper\r\n".encode())
    ran = remove(mlxk, "--keep", "keep", "t/m", f"t/m@{old}", "t/whisper-tiny", f"t/m@{new}")
    assert [data["action"] for data in ran] == ["skipped"] * 3 + ["deleted"]
    assert mlxk("rm", "-f", "--keep", "absent", "t/m").error["type"] == "io_error"
    assert names(mlxk) == ["t/m", "t/whisper-tiny"]


@pytest.mark.parametrize("part", [".", "blobs", "snapshots", "refs", "snapshot", "blob"])
def test_no_link_is_followed_out_of_the_cache(mlxk, part):
    snapshot = add(mlxk.cache, "t/m", model(1), refs=("v1",))
    add(mlxk.cache, "t/m", model(2))
    special = {"snapshot": snapshot, "blob": (snapshot / "model.safetensors").resolve()}
    inside, outside = special.get(part, snapshot.parents[1] / part), mlxk.home / "outside"
    outside.mkdir()
    inside.symlink_to(inside.rename(outside / "data"))
    before = state(outside)
    mlxk("prune", "--force")
    mlxk("rm", "--force", "t/m@v1")
    remove(mlxk, "t/m")
    assert (state(outside), names(mlxk)) == (before, [])


def test_it_works_on_a_full_disk(mlxk):
    add(mlxk.cache, "t/m", model(), shared=True)
    ran = mlxk.run(mishaps.disk_full_at(str(mlxk.cache), "rm", "--force", "t/m"))
    assert ran.one["freed_bytes"] > 4096


@pytest.mark.parametrize(
    ("name", "finish"),
    [("t/m", "rm"), ("t/m", "prune"), ("t/m@{}", "rm"), ("t/m@{}", "prune")],
    ids=["model", "model-then-prune", "revision", "revision-then-prune"],
)
def test_killed_half_way_it_leaves_no_false_health_and_can_be_finished(tmp_path, name, finish):
    def scene(step):
        shell = Shell(tmp_path / str(step))
        old = add(shell.cache, "t/m", model(1), refs=(), shared=True, days_old=1).name
        add(shell.cache, "t/m", model(2), shared=True)
        add(shell.cache, "t/other", model(2), shared=True)
        return shell, name.format(old)

    shell, target = scene("undisturbed")
    shell("rm", "--force", target)
    expected = disk_use(shell.cache)
    for step in itertools.count(int(finish == "prune"), 3 if "@" in name else 7):
        shell, target = scene(step)
        if shell.run(mishaps.killed_at(step, "rm", "--force", target)).status != -signal.SIGKILL:
            break
        for snapshot in shell.cache.glob("*/snapshots/*"):
            assert all((snapshot / file).exists() for file in model())
        assert all(data["runtime_compatible"] for data in shell("ls", "--revisions").ok)
        assert shell(finish, "--force", *[target] * (finish == "rm")).ok
        assert disk_use(shell.cache) == expected
        assert scan_cache_dir(shell.cache).warnings == []
    assert step > 5


def test_a_branch_goes_alone_if_its_commit_has_another_name(mlxk):
    add(mlxk.cache, "t/m", model(), refs=("main", "dev"))
    assert remove(mlxk, "t/m@dev")[0]["freed_bytes"] == 40
    assert mlxk("health", "--deep", "t/m").one["refs"] == ["main"]


def test_keep_takes_a_path_and_refuses_what_is_no_name(mlxk):
    (mlxk.home / "keep").write_text(str(add(mlxk.cache, "t/m", model())))
    assert mlxk("rm", "-f", "--keep", "keep", "t/m").one["action"] == "skipped"
    for line in ("t/m/", "models--t--m", "hub/t/m", '{"name": "../hub/models--t--m"}'):
        (mlxk.home / "keep").write_text(line)
        assert mlxk("rm", "-f", "--keep", "keep", "t/m").error["type"] == "invalid_input"


@pytest.mark.parametrize("kept", ["mine", "./workspaces/mine", "workspaces/mine"])
@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize("inner", ["", "speech/base"])
def test_keep_protects_what_a_kept_folder_links_to(mlxk, kept, by_file, inner):
    snapshot, mine = add(mlxk.cache, "t/m", model()), mlxk.home / "workspaces/mine" / inner
    add(mlxk.cache, "t/other", model(1))
    (mine if by_file else mine.parent).mkdir(parents=True, exist_ok=True)
    for name in model() if by_file else [""]:
        (mine / name).symlink_to(snapshot / name)
    (mlxk.home / "keep").write_text(kept)
    ran = remove(mlxk, "--keep", "keep", "t/m", "t/other")
    assert [data["action"] for data in ran] == ["skipped", "deleted"]


@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize("kept", ["project", "workspaces/mine"])
def test_links_protect_a_model_through_other_folders_and_in_a_circle(mlxk, kept, by_file):
    snapshot = add(mlxk.cache, "t/m", model(), days_old=9)
    add(mlxk.cache, "t/other", model(1), days_old=9)
    start, near, far = (mlxk.home / name for name in (kept, "near", "far"))
    for folder, target in ((start, near), (near, far), (far, start)):
        folder.mkdir(parents=True)
        (folder / "next").symlink_to(target)
    if by_file:
        shutil.copytree(snapshot, far / "model", copy_function=os.symlink)
    else:
        (far / "model").symlink_to(snapshot)
    (mlxk.home / "keep").write_text("./project")
    keep = ["--keep", "keep"] * (kept == "project")
    assert [data["name"] for data in mlxk("ls", "--unused", "1d", *keep).ok] == ["t/other"]


def test_a_kept_folder_without_a_model_is_not_called_absent(mlxk):
    (mlxk.home / "empty").mkdir()
    (mlxk.home / "keep").write_text("./empty")
    assert "./empty leads to no model" in mlxk("ls", "--keep", "keep").stderr


def test_keep_protects_the_model_behind_a_linked_name(mlxk):
    add(mlxk.cache, "t/new", model())
    (mlxk.cache / "models--t--old").symlink_to("models--t--new")
    (mlxk.home / "keep").write_text("t/old")
    assert mlxk("rm", "-f", "--keep", "keep", "t/new").one["action"] == "skipped"


def test_keep_knows_a_model_in_a_folder_of_its_own(mlxk):
    add(mlxk.cache, "t/mine", model())
    assert mlxk("clone", "t/mine", "./mine").ok
    (mlxk.home / "keep").write_text("./mine")
    ran = mlxk("rm", "-f", "--keep", "keep", "./mine")
    assert (ran.one["action"], "not on this machine" in ran.stderr) == ("skipped", False)


def test_what_a_killed_removal_left_costs_no_other_model_its_place(mlxk):
    add(mlxk.cache, "t/m", model(2))
    add(mlxk.cache, "t/other", model(3), days_old=9)
    budget = sum(data["size_bytes"] for data in mlxk("ls").ok)
    add(mlxk.cache, "t/m", model(1), refs=("v1",))
    assert mlxk.run(mishaps.killed_at(1, "rm", "-f", "t/m@v1")).status == -signal.SIGKILL
    ran = mlxk("ls", "--over-budget", budget)
    assert (ran.ok, "run mlxk-prune" in ran.stderr) == ([], True)
    add(mlxk.cache, "t/m", model(1), refs=("v1",))
    assert mlxk("prune", "-f").one["kind"] == "partial_removal"


def test_a_killed_removal_of_the_current_revision_leaves_no_damaged_model(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=("v1",)).name
    add(mlxk.cache, "t/m", model(2))
    assert mlxk.run(mishaps.killed_at(1, "rm", "-f", "t/m@main")).status == -signal.SIGKILL
    assert mlxk("health", "--all").one["hash"] == mlxk("ls", "--revisions").one["hash"] == old
    assert "mlxk-prune frees" in mlxk("rm", "-f", "t/m@v0").error["message"]
    assert mlxk("rm", "-f", "t/m@main").one["freed_bytes"] > 4096


@pytest.mark.parametrize(
    ("place", "step", "finish"),
    [("workspaces/mine", 2, "rm"), ("workspaces/mine", 7, "rm"), ("other/mine", 2, "prune")],
)
def test_a_killed_removal_of_a_workspace_leaves_it_gone(mlxk, place, step, finish):
    add(mlxk.cache, "t/m", model())
    mine = mlxk.home / place
    assert mlxk("clone", "t/m", mine).ok
    command = ["rm", "-f", "--workspaces", "mine" if finish == "rm" else str(mine)]
    assert mlxk.run(mishaps.killed_at(step, *command)).status == -signal.SIGKILL
    assert (mine.exists(), names(mlxk)) == (False, ["t/m"])
    assert mlxk(*(command if finish == "rm" else ["prune", "-f"])).one["action"] == "deleted"
    assert list(mine.parent.iterdir()) == []


@pytest.mark.parametrize("name", ["t/m", "t/m@main", "mine"])
def test_of_two_removals_at_once_only_one_deletes(mlxk, name):
    add(mlxk.cache, "t/m", model(1), refs=("v1",))
    add(mlxk.cache, "t/m", model(2))
    assert mlxk("clone", "t/m", "workspaces/mine").ok
    command = ["rm", "-f", "--workspaces", name]
    with mishaps.paused(mlxk, "event == 'fcntl.flock'", *command) as slower:
        assert mlxk(*command).one["action"] == "deleted"
        assert slower().error["type"] in ("model_not_found", "hash_not_found")


@pytest.mark.parametrize("command", ["clone t/m copy", "pack t/m -o pack", "pack mine -o pack"])
def test_a_model_that_is_being_copied_is_not_removed(mlxk, command):
    add(mlxk.cache, "t/m", model())
    assert mlxk("clone", "t/m", "workspaces/mine").ok
    removal = ["rm", "-f", "--workspaces", command.split()[1]]
    with mishaps.paused(mlxk, "event == 'tempfile.mkdtemp'", *command.split()) as copy:
        assert mlxk(*removal).error["type"] == "model_in_use"
        assert copy().ok
    assert mlxk(*removal).ok


def test_a_model_that_may_not_be_deleted_is_not_hidden_either(mlxk):
    home = add(mlxk.cache, "t/m", model()).parents[1]
    home.chmod(0o555)
    ran = mishaps.unprivileged(mlxk, "rm", "-f", "t/m")
    home.chmod(0o755)
    assert (ran.error["type"], names(mlxk)) == ("io_error", ["t/m"])


def test_an_idle_server_does_not_stop_a_removal(served, scripted):
    folder = scripted("hi")
    (folder / ".mlxk_workspace.json").write_text("{}")
    assert served("gen", folder.name, "-n", "hello", "--max-tokens", "1").ok
    assert served("rm", "-f", "--workspaces", folder).one["action"] == "deleted"


@pytest.mark.parametrize("inner", ["", "one/down"])
@pytest.mark.parametrize("whole", [True, False])
def test_a_model_that_a_workspace_links_to_is_not_lost(mlxk, whole, inner):
    snapshot = add(mlxk.cache, "t/linked", model(1), refs=(), days_old=90)
    add(mlxk.cache, "t/linked", model(2), days_old=60)
    add(mlxk.cache, "t/free", model(3), days_old=60)
    (mine := mlxk.home / "workspaces" / "mine" / inner).parent.mkdir(parents=True)
    if whole:
        mine.symlink_to(snapshot)
    else:
        shutil.copytree(snapshot, mine, copy_function=os.symlink)
    for selection in (("--unused", "30d"), ("--over-budget", "0")):
        assert [data["name"] for data in mlxk("ls", *selection).ok] == ["t/free"]
    assert mlxk("prune", "--force").ok == []
    assert "workspace mine" in mlxk("rm", "--force", "t/linked").error["message"]
    assert mlxk("health", mine).status == 0
    assert mlxk("rm", "--force", "--workspaces", "t/linked").one["action"] == "deleted"


@pytest.mark.parametrize("whole", [True, False])
def test_a_cached_model_that_links_to_the_deleted_one_is_named(mlxk, whole):
    snapshot = add(mlxk.cache, "t/real", model(1))
    add(mlxk.cache, "t/free", model(2))
    alias = mlxk.cache / "models--t--alias"
    if whole:
        alias.symlink_to("models--t--real")
    else:
        shutil.copytree(snapshot, alias / "snapshots" / snapshot.name, copy_function=os.symlink)
    for unlinked in ("t/free", "t/alias"):
        assert mlxk("rm", "--dry-run", unlinked).stderr == ""
    assert "t/alias links to t/real" in mlxk("rm", "--force", "t/real").stderr


def test_an_object_that_names_a_revision_never_means_the_whole_model(mlxk):
    main = add(mlxk.cache, "t/m", model(1))
    old = add(mlxk.cache, "t/m", model(2), refs=("v1",))
    hints = ({"path": str(old)}, {"sha": old.name[:8]}, {"refs": ["v1"]}, {"tag": "v1"})
    assert mlxk("rm", "--dry-run", stdin=[{"name": "t/m", "path": str(main)}]).ok
    whole, part = (mlxk("ls", *flags).data[0]["size_bytes"] for flags in ([], ["--revisions"]))
    assert mlxk("rm", "--dry-run", stdin=[{"name": "t/m", "size_bytes": whole}]).ok
    hints += ({"size_bytes": part}, {"version": "v1"})
    hints += ({"sha": "v1"}, {"scope": "model", "hash": main.name, "revision": "v1"})
    for field in (*hints, {"revision": None}, {"revision": 1}):
        assert mlxk("rm", "-f", stdin=[{"name": "t/m"} | field]).error["type"] == "invalid_input"
    (mlxk.home / "keep").write_text('{"name": "t/m", "revision": "v1"}')
    assert mlxk("rm", "-f", "--keep", "keep", "t/m@main").one["action"] == "skipped"
    assert mlxk("rm", "-f", stdin=[{"name": "t/m", "revision": "v1"}]).one["scope"] == "revision"
    assert (main.exists(), old.exists()) == (True, False)


@pytest.mark.parametrize("other", ["tuned", "base/inner"])
def test_a_workspace_stays_while_another_needs_it(mlxk, other):
    add(mlxk.cache, "t/m", model(1))
    base, other = (mlxk.home / "workspaces" / name for name in ("base", other))
    assert mlxk("clone", "t/m", base).ok and mlxk("clone", "t/m", other).ok
    (other / "model.safetensors").unlink()
    (other / "model.safetensors").symlink_to(base / "model.safetensors")
    assert other.name in mlxk("rm", "-f", "--workspaces", base).error["message"]
    for flag in ("--dry-run", "--force"):
        assert len(mlxk("rm", flag, "--workspaces", other, base).ok) == 2


def test_an_object_that_names_two_revisions_loses_neither(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=()).name
    tagged = add(mlxk.cache, "t/m", model(2), refs=("v1",)).name
    add(mlxk.cache, "t/m", model(3))
    objects = [{"name": "t/m@v1", field: old} for field in ("hash", "revision")]
    for both in (*objects, {"name": "t/m", "revision": "v1", "hash": old}):
        (mlxk.home / "keep").write_text(json.dumps(both))
        ran = remove(mlxk, "--keep", "keep", f"t/m@{old}", "t/m@v1")
        assert [data["action"] for data in ran] == ["skipped"] * 2
    for both in objects:
        assert "different revisions" in mlxk("rm", "-f", stdin=[both]).error["message"]
        assert "the @v1 in the name counts" in mlxk("health", stdin=[both]).stderr
    listed = mlxk("ls").one | {"name": "t/m@v1"}
    for one in (listed, {"name": "t/m@v1", "hash": tagged[:8]}):
        assert mlxk("rm", "--dry-run", stdin=[one]).one["hash"] == tagged


def test_a_folder_that_is_kept_by_a_bare_name_is_not_called_absent(mlxk):
    add(mlxk.cache, "t/m", model())
    assert mlxk("clone", "t/m", "./mine").ok
    (mlxk.home / "keep").write_text("mine")
    ran = mlxk("rm", "-f", "--workspaces", "--keep", "keep", "./mine")
    assert (ran.one["action"], "mine keeps the folder here" in ran.stderr) == ("skipped", True)


def test_a_workspaces_git_history_counts_as_added(mlxk):
    add(mlxk.cache, "t/m", model())
    assert mlxk("clone", "t/m", "./mine").ok
    (mlxk.home / "mine/.git").mkdir()
    assert "the first is .git" in mlxk("rm", "--dry-run", "--workspaces", "./mine").stderr


@pytest.mark.parametrize(
    ("label", "field"),
    [("my speech", "path"), ("my speech", "model"), ("me/speech", "model"), ("speech", "id")],
)
def test_a_label_in_a_keep_file_is_warned_of(mlxk, label, field):
    folder = add(mlxk.cache, "t/m", model()).parents[1]
    (mlxk.home / "keep").write_text(f'{{"name": "{label}", "{field}": "{folder}"}}')
    ran = mlxk("rm", "--dry-run", "--keep", "keep", "t/m")
    assert f"{label} is not on this machine" in ran.stderr


def test_a_kept_revision_that_leaves_its_model_exposed_is_warned_of(mlxk):
    add(mlxk.cache, "t/m", model())
    (mlxk.home / "keep").write_text(f'{{"name": "t/m", "hash": "{"c" * 40}", "scope": "revision"}}')
    ran = mlxk("rm", "--dry-run", "--keep", "keep", "t/m")
    assert ("never deleted as a whole" in ran.stderr, ran.one["action"]) == (True, "skipped")


def test_a_bare_commit_in_a_keep_file_is_refused_with_its_models_name(mlxk):
    commit = add(mlxk.cache, "t/m", model()).name
    (mlxk.home / "keep").write_text(commit)
    assert f"but t/m@{commit} is" in mlxk("rm", "-f", "--keep", "keep", "t/m").error["message"]


def test_a_model_or_workspace_on_an_absent_disk_is_warned_of(mlxk):
    add(mlxk.cache, "t/m", model())
    (mlxk.home / "workspaces").mkdir(exist_ok=True)
    for link in (mlxk.cache / "models--t--away", mlxk.home / "workspaces/mine"):
        link.symlink_to(mlxk.home / "unmounted/model")
    for command in (["ls"], ["health", "--all"]):
        assert mlxk(*command).stderr.count("is a link to nothing") == 2
    assert "mine is a link to nothing" in mlxk("rm", "--dry-run", "t/m").stderr


def test_a_hidden_folder_in_the_workspace_home_protects_what_it_links_to(mlxk):
    snapshot = add(mlxk.cache, "t/m", model(), days_old=60)
    shutil.copytree(snapshot, mlxk.home / "workspaces/.mine", copy_function=os.symlink)
    assert mlxk("ls", "--unused", "30d").ok == []
    assert "workspace .mine" in mlxk("rm", "--force", "t/m").error["message"]


def test_any_folder_in_the_cache_that_links_to_the_deleted_model_is_named(mlxk):
    shutil.copytree(add(mlxk.cache, "t/m", model()), mlxk.cache / "mine", copy_function=os.symlink)
    assert "mine links to t/m" in mlxk("rm", "--dry-run", "t/m").stderr


def test_a_dry_run_knows_what_its_earlier_names_would_have_removed(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=())
    add(mlxk.cache, "t/m", model(2), refs=("main", "v1"))
    caches.write(old.parents[1] / "adapters.safetensors", b"mine")
    named = [f"t/m@{old.name}", "t/m@main", "t/m@main", "t/m@v1"]
    planned, done = (mlxk("rm", flag, *named) for flag in ("--dry-run", "--force"))
    for ran in (planned, done):
        assert (ran.error["type"], ran.stderr.count("stay, since")) == ("hash_not_found", 1)
        assert ran.stderr.count("the first is adapters.safetensors") == 1
    assert [d["freed_bytes"] for d in planned.data] == [d["freed_bytes"] for d in done.data]
    assert names(mlxk) == []
