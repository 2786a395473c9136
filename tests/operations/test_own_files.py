"""What a user saved into the cache is never chosen for deletion."""

import os
import shutil

import pytest

from mlxk.core.cache.repository import Repository
from mlxk.core.models.folder import ModelFolder
from mlxk.engine.base import stamp_of
from support import caches
from support.caches import add, model

ADAPTER = "adapters.safetensors"


def selected(mlxk, *flags):
    selections = (["--unused", "0s"], ["--over-budget", "0"])
    unused, over = ([data["name"] for data in mlxk("ls", *s, *flags).ok] for s in selections)
    assert unused == over
    return unused


def add_adapter(snapshot):
    caches.write(snapshot / ADAPTER, caches.safetensors(7))


def overwrite_weights(snapshot):
    caches.flip(snapshot / "model.safetensors")


@pytest.mark.parametrize("place", ["{}/adapters", "{}-tuned", "{}/../tuned", "{}/../../mine"])
def test_weights_anywhere_in_a_models_folder_are_never_selected_and_are_named(mlxk, place):
    folder = os.path.normpath(place.format(add(mlxk.cache, "t/tuned", model())))
    add_adapter(mlxk.cache / folder)
    caches.write(add(mlxk.cache, "t/noted", model()) / "notes.txt", b"mine")
    assert selected(mlxk) == selected(mlxk, "--revisions") == ["t/noted"]
    assert ADAPTER in mlxk("rm", "--dry-run", "t/tuned").stderr
    assert "the first is notes.txt" in mlxk("rm", "--dry-run", "t/noted").stderr


@pytest.mark.parametrize(("links", "save"), [(False, add_adapter), (True, overwrite_weights)])
def test_a_revision_with_weights_unlike_the_hubs_stays(mlxk, links, save):
    for name in ("t/plain", "t/tuned"):
        old = add(mlxk.cache, name, model(1), refs=(), links=links, tree=model(1))
        add(mlxk.cache, name, model(2))
        if name == "t/tuned":
            save(old)
        caches.backdate(old, 9)
        os.utime(old / "model.safetensors", (0, old.stat().st_mtime + 60))  # as a copy leaves it
    assert selected(mlxk) == ["t/plain"]
    assert {data["name"] for data in mlxk("prune", "--force").ok} == {"t/plain"}


@pytest.mark.parametrize("name", ["head.pkl", "best.pth.tar", "model.safetensors.bak", "lora.zip"])
def test_weights_count_however_they_were_saved(mlxk, name):
    caches.write(add(mlxk.cache, "t/tuned", model()) / name, b"mine")
    add(mlxk.cache, "t/linked", model() | {ADAPTER: caches.safetensors(7)}, tree=model())
    assert selected(mlxk) == []


def test_older_weights_of_another_size_and_named_blobs_stay(mlxk):
    snapshot = add(mlxk.cache, "t/tuned", model(), tree=model())
    caches.overwrite(snapshot / "model.safetensors", caches.safetensors(7, 8192))
    os.utime(snapshot / "model.safetensors", (0, 0))
    add_adapter(add(mlxk.cache, "t/blob", model()).parents[1] / "blobs")
    caches.write(snapshot.parents[1] / f"blobs/{'0' * 64}.bak", b"mine")
    assert selected(mlxk) == mlxk("prune", "--force").ok == []


def test_edited_settings_are_named_by_rm_and_outlive_prune(mlxk):
    old = add(mlxk.cache, "t/m", model(1, hidden_size=16), refs=(), days_old=9)
    add(mlxk.cache, "t/m", model(2))
    caches.overwrite(old / "config.json", b"{}")
    os.utime(old / "config.json", (0, old.stat().st_mtime + 60))
    assert mlxk("prune", "--force").ok == []
    assert "the first is config.json" in mlxk("rm", "--dry-run", "t/m").stderr


def test_a_model_that_was_placed_by_hand_is_never_selected(mlxk):
    add(mlxk.cache, "t/copied", model(), links=False)
    (add(mlxk.cache, "me/tuned", model(), links=False).parents[1] / "blobs").rmdir()
    assert selected(mlxk) == ["t/copied"]


def test_rm_names_what_was_saved_into_a_workspace(mlxk):
    add(mlxk.cache, "t/m", model())
    command = ["rm", "--dry-run", "--workspaces", folder := mlxk("clone", "t/m").one["path"]]
    assert mlxk(*command).stderr == ""
    add_adapter(mlxk.home / folder)
    assert f"the first is {ADAPTER}" in mlxk(*command).stderr


@pytest.mark.parametrize("folder", ["blobs", "refs", "trees", ".mlxk", ".no_exist", ".backup"])
def test_a_large_file_counts_as_weights_under_any_name_and_in_any_folder(mlxk, folder):
    for name, file in (("t/a", "my-finetune"), ("t/b", f"x{'0' * 64}.tmp")):
        caches.write(add(mlxk.cache, name, model()).parents[1] / folder / file, bytes(2**20))
    plain = add(mlxk.cache, "t/plain", model()).parents[1]
    caches.write(plain / f".no_exist/{'0' * 40}/model.safetensors", b"")
    caches.write(plain / ".DS_Store", b"litter")
    assert (selected(mlxk), mlxk("prune", "--force").ok) == (["t/plain"], [])
    assert f"the first is {folder}/my-finetune" in mlxk("rm", "--dry-run", "t/a").stderr
    assert mlxk("rm", "--dry-run", "t/plain").stderr == ""


@pytest.mark.parametrize("is_kept", [False, True])
def test_own_weights_stay_so_through_a_pack(mlxk, is_kept):
    add(mlxk.cache, "t/plain", model())
    add_adapter(add(mlxk.cache, "t/tuned", model()))
    (add(mlxk.cache, "me/placed", model(), links=False).parents[1] / "blobs").rmdir()
    pack = mlxk("pack", "t/plain", "t/tuned", "me/placed").stdout
    if not is_kept:
        shutil.rmtree(mlxk.cache)
    assert len(mlxk("unpack", stdin=pack).ok) == 3
    assert selected(mlxk) == ["t/plain"]


def test_pack_names_the_files_that_lie_outside_the_revision(mlxk):
    add_adapter(add(mlxk.cache, "t/m", model()).parents[1])
    assert f"not packed: 1; the first is {ADAPTER}" in mlxk("pack", "t/m").stderr


def test_an_edit_of_settings_is_found_in_a_copy_that_lost_its_times(mlxk):
    def stamp():
        repository = Repository("t/m", old.parents[1])
        return stamp_of(ModelFolder("t/m", old, repository, old.name))

    old = add(mlxk.cache, "t/m", model(1, eps=5), refs=(), days_old=9)
    add(mlxk.cache, "t/m", model(2))
    before = stamp()
    caches.overwrite(old / "config.json", model(1, eps=7)["config.json"])
    caches.backdate(old, 9)
    assert stamp() != before
    assert "the first is config.json" in mlxk("rm", "--dry-run", "t/m").stderr
    assert mlxk("prune", "--force").status == 0
    assert old.is_dir()
