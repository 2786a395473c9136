"""Pruning, and what holds after any rm or prune of any cache."""

import os
import random
import shutil
import signal
import time

import pytest
from huggingface_hub import scan_cache_dir

from support import caches, mishaps
from support.caches import add, disk_use, model, state, write

ORPHAN = "a" * 64


def pruned(shell, *flags):
    ran = shell("prune", "--force", *flags)
    return sorted((data["kind"], data["hash"] or data["path"].split("/")[-1]) for data in ran.ok)


def test_it_takes_partials_orphans_and_superseded_revisions(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=(), days_old=5)
    add(mlxk.cache, "t/m", model(2))
    write(old.parents[1] / "blobs/abc.1234abcd.incomplete", bytes(100))
    write(old.parents[1] / f"blobs/{ORPHAN}", bytes(100))
    payload = (add(mlxk.cache, "t/gone", model(3), shared=True) / "model.safetensors").resolve()
    (mlxk.cache / "models--t--gone").rename(mlxk.home / "taken-by-hand")
    write(mlxk.cache / ".mlxk-staging-x/new/blobs/half", bytes(100))
    assert pruned(mlxk) == [
        *sorted([("orphan_blob", payload.name), ("orphan_blob", ORPHAN)]),
        ("partial_download", ".mlxk-staging-x"),
        ("partial_download", "abc.1234abcd.incomplete"),
        ("revision", old.name),
    ]
    assert pruned(mlxk) == []
    assert mlxk("health", "--deep", "t/m").one["warnings"] == []


def test_it_spares_every_revision_that_may_be_wanted(mlxk):
    add(mlxk.cache, "t/only", model(), refs=(), days_old=9)
    for name, refs in [("tagged", ["v1"]), ("used", []), ("damaged", []), ("no-main", [])]:
        old = add(mlxk.cache, f"t/{name}", model(1), refs=refs, days_old=9)
        new = add(mlxk.cache, f"t/{name}", model(2), ["main"] * (name != "no-main"), days_old=5)
    write(mlxk.cache / f"models--t--used/.mlxk/{old.name}.used", b"")
    caches.overwrite(mlxk.cache / f"models--t--damaged/snapshots/{new.name}/config.json", b"{")
    add(mlxk.cache, "t/pinned-later", model(1), days_old=9)
    add(mlxk.cache, "t/pinned-later", model(2), refs=(), days_old=5)
    (add(mlxk.cache, "t/lost-link", model()) / "model.safetensors").unlink()
    before = state(mlxk.cache)
    assert pruned(mlxk) == []
    assert state(mlxk.cache) == before


def test_the_last_good_copy_outlives_a_current_revision_that_rotted(mlxk):
    add(mlxk.cache, "t/old", model(1), refs=(), days_old=5)
    caches.flip(add(mlxk.cache, "t/old", model(2)) / "model.safetensors")
    weights = add(mlxk.cache, "t/orphan", model(), tree=model()) / "model.safetensors"
    intact = weights.read_bytes()
    weights.unlink()
    write(weights, intact)
    caches.flip(weights)
    ran = mlxk("prune", "--force")
    assert ran.ok == []
    assert all(f"mlxk-pull --repair t/{name}" in ran.stderr for name in ("old", "orphan"))


def test_orphans_outlive_a_current_revision_that_cannot_be_checked(mlxk):
    weights = add(mlxk.cache, "t/unlisted", model()) / "model.safetensors"
    intact = weights.read_bytes()
    weights.unlink()
    write(weights, intact)
    snapshot = add(mlxk.cache, "t/torn", model() | {"generation_config.json": b"{}"})
    (snapshot / "generation_config.json").unlink()
    write(snapshot.parents[1] / f".mlxk/{snapshot.name}.json", b'{"format_ver')
    assert [found["code"] for found in mlxk("health", "t/torn").one["warnings"]] == ["bad_listing"]
    ran = mlxk("prune", "--force")
    assert ran.ok == []
    assert all(f"t/{name} cannot be checked" in ran.stderr for name in ("unlisted", "torn"))


@pytest.mark.parametrize("content", [b"", bytes(40), b"a" * 20])
def test_revisions_outlive_a_damaged_tag(mlxk, content):
    old = add(mlxk.cache, "t/m", model(1), days_old=9)
    add(mlxk.cache, "t/m", model(2))
    write(old.parents[1] / "refs/v1", content)
    assert [found["file"] for found in mlxk("health", "t/m").one["warnings"]] == ["refs/v1"]
    assert "refs/v1 of t/m is damaged" in mlxk("show", "t/m@v1").error["message"]
    ran = mlxk("prune", "--force")
    assert (ran.ok, "refs/v1 of t/m is damaged" in ran.stderr) == ([], True)
    (old.parents[1] / "refs/v1").unlink()
    assert mlxk("prune", "--force").one["hash"] == old.name


def test_keep_names_models_or_revisions(mlxk):
    for name in ("t/whole", "t/pinned"):
        first = add(mlxk.cache, name, model(1), days_old=9).name
    (mlxk.home / "models").write_bytes(mlxk("ls", "whole").stdout)
    (mlxk.home / "commits").write_bytes(mlxk("ls", "pinned", "--revisions").stdout)
    for name in ("t/whole", "t/pinned"):
        second = add(mlxk.cache, name, model(2), days_old=5).name
        add(mlxk.cache, name, model(3))
    assert pruned(mlxk, "--keep", "models", "--keep", "commits") == [("revision", second)]
    assert mlxk("health", "--deep", f"t/pinned@{first}", f"t/whole@{second}").status == 0


def test_a_download_in_progress_is_left_alone(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=(), days_old=5)
    add(mlxk.cache, "t/m", model(2))
    for name in ("active.1234abcd.incomplete", "dead.1234abcd.incomplete", ORPHAN):
        write(old.parents[1] / "blobs" / name, bytes(100))
    with (
        mishaps.held(mlxk.cache / ".locks/models--t--m/active.lock"),
        mishaps.held(mlxk.cache / ".mlxk-staging-x/lock"),
    ):
        assert pruned(mlxk) == [("partial_download", "dead.1234abcd.incomplete")]
    assert len(pruned(mlxk)) == 4


def test_it_asks_on_a_terminal_and_needs_force_elsewhere(mlxk):
    write(add(mlxk.cache, "t/m", model()).parents[1] / "blobs/x.incomplete", bytes(2000))
    assert mlxk("prune").error["type"] == "confirmation_required"
    assert mlxk.on_terminal("prune", typed=b"n\n").status == 1
    shown = mlxk.on_terminal("prune", typed=b"y\n").text
    assert "delete 1 partial download (2.0 kB)?" in shown
    assert "deleted partial download of t/m (2.0 kB)" in shown


def test_a_model_that_cannot_be_read_loses_nothing_and_stops_nothing(mlxk):
    snapshot = add(mlxk.cache, "t/a", model())
    write(add(mlxk.cache, "t/b", model()).parents[1] / "blobs/x.incomplete", b"x")
    snapshot.chmod(0)
    ran = mishaps.unprivileged(mlxk, "prune", "--force")
    snapshot.chmod(0o700)
    assert (ran.error["name"], [data["name"] for data in ran.data]) == ("t/a", ["t/b"])
    assert mlxk("health", "--deep", "t/a").status == 0


def random_cache(cache, rng):
    """Few distinct contents, so that revisions and models share many. Returns the revisions."""
    revisions = set()
    for name in (f"t/m{number}" for number in range(rng.randint(3, 6))):
        layout = rng.choice([{}, {"shared": True}, {"shared": True}, {"links": False}])
        editions = rng.sample([(seed, note) for seed in range(3) for note in range(3)], 4)
        for number, (seed, note) in enumerate(editions[: rng.randint(1, 4)]):
            files = model(seed, note=note) | {"extra/head.safetensors": caches.safetensors(note)}
            refs = rng.choice([["main"], ["main"], [f"v{number}"], []])
            age = 9 - number
            snapshot = add(cache, name, files, refs, tree=files, days_old=age, **layout)
            revisions.add((name, snapshot.name))
        for junk in rng.sample(["blobs/x.1.incomplete", f"blobs/{ORPHAN}", ".DS_Store"], 1):
            write(snapshot.parents[1] / junk, rng.randbytes(50))
    return revisions


def random_targets(revisions, rng):
    by_name = dict(rng.sample(sorted(revisions), 2))
    return [name if rng.random() < 0.4 else f"{name}@{hash}" for name, hash in by_name.items()]


@pytest.mark.parametrize("seed", range(8))
def test_after_any_rm_or_prune_the_rest_is_whole_and_freed_bytes_are_true(mlxk, seed):
    rng = random.Random(seed)
    left = random_cache(mlxk.cache, rng)
    for tool in rng.sample(["rm", "prune"], 2):
        targets = random_targets(left, rng) if tool == "rm" else []
        used = disk_use(mlxk.cache)
        planned, done = mlxk(tool, "--dry-run", *targets).ok, mlxk(tool, "--force", *targets).ok
        assert [d["freed_bytes"] for d in planned] == [d["freed_bytes"] for d in done]
        assert sum(data["freed_bytes"] for data in done) == used - disk_use(mlxk.cache)
        if tool == "prune":
            targets = [f"{d['name']}@{d['hash']}" for d in done if d["kind"] == "revision"]
        left = {(n, hash) for n, hash in left if not {n, f"{n}@{hash}"} & set(targets)}
        checked = mlxk("health", "--deep", stdin=[f"{n}@{hash}" for n, hash in left]).ok
        assert all(w["code"] != "unverified" for data in checked for w in data["warnings"])
        scanned = scan_cache_dir(mlxk.cache)
        assert scanned.warnings == []
        assert {(r.repo_id, c.commit_hash) for r in scanned.repos for c in r.revisions} == left
    needed = {path.resolve() for path in mlxk.cache.glob("*/snapshots/**/*")}
    assert {path for path in mlxk.cache.glob("blobs/*/*") if not path.suffix} <= needed


def test_the_last_chat_template_stays(mlxk):
    untemplated = model(2) | {"tokenizer_config.json": b"{}"}
    add(mlxk.cache, "t/m", untemplated | {"chat_template.jinja": b"x"}, refs=(), days_old=9)
    add(mlxk.cache, "t/m", untemplated)
    assert pruned(mlxk) == []


def test_a_chat_template_that_lost_its_link_stays(mlxk):
    files = {"tokenizer_config.json": b"{}", "chat_template.jinja": b"{% for m in messages %}"}
    snapshot = add(mlxk.cache, "t/m", model() | files | {"README.md": b"old"})
    readme = (snapshot / "README.md").resolve().name
    for name in ("chat_template.jinja", "README.md"):
        (snapshot / name).unlink()
    assert pruned(mlxk) == [("orphan_blob", readme)]


def test_an_old_revision_that_is_pulled_again_stays(mlxk):
    pinned, other = (add(mlxk.cache, "t/m", model(n), refs=(), days_old=9).name for n in (1, 2))
    add(mlxk.cache, "t/m", model(3), days_old=5)
    assert mlxk("pull", f"t/m@{pinned}").one["action"] == "unchanged"
    assert mlxk("pull", "--dry-run", f"t/m@{other}").ok
    assert pruned(mlxk) == [("revision", other)]


def test_an_old_revision_that_another_program_reads_stays(mlxk):
    weights = add(mlxk.cache, "t/m", model(1), refs=(), days_old=9) / "model.safetensors"
    add(mlxk.cache, "t/m", model(2, note=1), refs=(), days_old=9)  # It has the current weights.
    unread = add(mlxk.cache, "t/m", model(3), refs=(), days_old=9)
    current = add(mlxk.cache, "t/m", model(2), days_old=5) / "model.safetensors"
    for path in (weights, current):
        os.utime(path, (time.time(), path.stat().st_mtime))
    assert pruned(mlxk) == [("revision", unread.name)]


@pytest.mark.parametrize("target", [[], ["-o", "elsewhere/out"]])
def test_it_frees_what_a_killed_conversion_left(mlxk, target):
    add(mlxk.cache, "t/m", caches.sharded())
    used = disk_use(mlxk.home)
    killed = mishaps.killed_at(0, "convert", "t/m", "--repair-index", *target)
    assert mlxk.run(killed).status == -signal.SIGKILL
    left = disk_use(mlxk.home) - used
    assert mlxk("prune", "--dry-run").one["freed_bytes"] == left > 4096
    assert "half-built result" in mlxk("prune", "--dry-run", "--text").text
    assert (mlxk("prune", "--force").one["freed_bytes"], disk_use(mlxk.home)) == (left, used)
    assert list(mlxk.home.glob(".local/state/mlxk/staging/*")) == []


@pytest.mark.parametrize("is_orphan", [True, False])
@pytest.mark.parametrize("place", ["cache", "workspaces/mine", "kept"])
def test_a_file_that_another_model_links_to_stays(mlxk, place, is_orphan):
    old = add(mlxk.cache, "t/m", model(1), refs=(), days_old=5)
    add(mlxk.cache, "t/m", model(2))
    blob, link = (old / "model.safetensors").resolve(), mlxk.home / place / "model.safetensors"
    if place == "cache":
        link = (add(mlxk.cache, "t/fork", model(1)) / "model.safetensors").resolve()
        link.unlink()
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(blob)
    if is_orphan:
        shutil.rmtree(old)
    write(mlxk.home / "list", b"./kept\n")
    pruned(mlxk, *["--keep", "list"] * (place == "kept"))
    assert link.exists()
    link.unlink()
    assert (bool(pruned(mlxk)), blob.exists()) == (True, False)


def test_an_old_revision_with_a_file_of_the_users_stays(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=(), days_old=5)
    add(mlxk.cache, "t/m", model(2))
    write(old / "notes.txt", b"mine")
    os.utime(old / "notes.txt", (1, 1))
    assert pruned(mlxk) == []


def test_an_editors_or_a_file_managers_copy_of_a_blob_stays(mlxk):
    blob = (add(mlxk.cache, "t/m", model()) / "config.json").resolve()
    for suffix in ("~", " copy", "-bak", "_backup"):
        write(blob.with_name(blob.name + suffix), b"mine")
    assert pruned(mlxk) == []


@pytest.mark.parametrize("place", ["saved/v1", "snapshots/mine"])
@pytest.mark.parametrize("put", [shutil.move, lambda *p: shutil.copytree(*p, symlinks=True)])
def test_a_snapshot_that_was_put_aside_keeps_its_weights(mlxk, place, put):
    old = add(mlxk.cache, "t/m", model(1), refs=(), days_old=50)
    add(mlxk.cache, "t/m", model(2), days_old=40)
    (saved := old.parents[1] / place).parent.mkdir(exist_ok=True)
    put(old, saved)
    pruned(mlxk)
    assert (old.exists(), (saved / "model.safetensors").exists()) == (False, True)
    assert mlxk("ls", "--over-budget", "0G").records == []
    assert "no pull brings back" in mlxk("rm", "--dry-run", "t/m").stderr


@pytest.mark.parametrize("place", ["mine/model.safetensors", "snapshots/mine/w", "stable", "blob"])
def test_a_link_in_the_models_own_folder_keeps_what_it_leads_to(mlxk, place):
    old = add(mlxk.cache, "t/m", model(1), refs=(), days_old=50)
    add(mlxk.cache, "t/m", model(2), days_old=40)
    (link := old.parents[1] / place).parent.mkdir(exist_ok=True)
    weights = old / "model.safetensors"
    link.symlink_to({"stable": old, "blob": weights.resolve()}.get(place, weights))
    pruned(mlxk)
    assert link.exists()
    if place != "blob":
        assert "links to this revision" in mlxk("rm", "-f", f"t/m@{old.name}").stderr
