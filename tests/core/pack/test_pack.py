"""mlxk-pack and mlxk-unpack on sound packs. test_pack_refusals.py has the others."""

import io
import json
import os
import signal
import sys
import tarfile

import pytest
from huggingface_hub import scan_cache_dir

from bench.timing import cost
from support import caches, tiny
from support.caches import commit_of, flip
from support.commands import Shell
from support.real_models import CHAT, folder
from support.transfers import (
    MANIFEST,
    contents,
    model_files,
    names_in,
    put_in_cache,
    wait_for,
)


@pytest.fixture
def model(mlxk):
    """A folder, which is cached as org/tiny too."""
    model = tiny.random_model(mlxk.home / "tiny")
    (model / "docs").mkdir()
    (model / "docs" / f"{'größe ' * 25}.md").write_text("a name too long for plain tar")
    (model / "docs/same.json").write_bytes((model / "config.json").read_bytes())
    (model / "empty.txt").touch()
    put_in_cache(mlxk, "org/tiny", model, ("main", "refs/pr/1"))
    return model


@pytest.fixture
def there(tmp_path_factory):
    """Another machine."""
    return Shell(tmp_path_factory.mktemp("there"))


def pack(shell, *models):
    ran = shell("pack", *models)
    assert (ran.status, ran.stderr) == (0, "")
    return ran.stdout


def commit(model):
    return commit_of(contents(model))


def snapshot(shell, model):
    return shell.cache / "models--org--tiny/snapshots" / commit(model)


def actions(ran):
    return [data["action"] for data in ran.ok]


def test_a_real_model_arrives_in_little_memory_and_loads_by_name_in_stock_mlx_lm(real, mlxk):
    script = f"""HF_HOME="$FROM" mlxk-pack {CHAT} | mlxk-unpack"""
    piped = cost(mlxk, ["bash", "-eo", "pipefail", "-c", script], env={"FROM": real.env["HF_HOME"]})
    assert piped.peak_bytes < 100 << 20 < json.loads(piped.stdout)["data"]["size_bytes"] / 2
    checked = mlxk("health", "--deep", stdin=piped.stdout).one
    assert (checked["health"], checked["warnings"]) == ("healthy", [])
    assert (checked["hash"], checked["refs"]) == (folder(CHAT).name, ["main"])
    code = "import sys, mlx_lm; print(len(mlx_lm.load(sys.argv[1])[0].layers))"
    assert mlxk.run([sys.executable, "-c", code, CHAT]).text == "30\n"


def test_cached_models_and_folders_travel_together(mlxk, model, there):
    stream = pack(mlxk, "org/tiny", model)
    cached, workspace = there("unpack", stdin=stream).ok
    assert (cached["hash"], cached["refs"]) == (commit(model), ["main", "refs/pr/1"])
    arrived = contents(there.cache / "models--org--tiny")
    assert contents(mlxk.cache / "models--org--tiny").items() <= arrived.items()
    scanned = scan_cache_dir(there.cache)
    assert ([repo.repo_id for repo in scanned.repos], scanned.warnings) == (["org/tiny"], [])
    assert (workspace["name"], workspace["location"]) == ("tiny", "workspace")
    assert model_files(there.home / "workspaces/tiny") == contents(model)
    assert (there.home / "workspaces/tiny" / MANIFEST).exists()
    assert actions(there("unpack", stdin=stream)) == ["unchanged", "unchanged"]
    assert pack(there, "org/tiny") == pack(mlxk, "org/tiny")


def test_it_is_plain_tar_with_the_manifest_first(mlxk, model):
    stream = pack(mlxk, "org/tiny")
    listed = mlxk.run(["tar", "-tf", "-"], stdin=stream)
    assert (listed.status, listed.stderr, listed.text.split()[0]) == (0, "", "mlxk-pack.json")
    with tarfile.open(fileobj=io.BytesIO(stream)) as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar}
    assert json.loads(files.pop("mlxk-pack.json"))["version"] == 1
    place = f"cache/org/tiny/{commit(model)}"
    assert files == {f"{place}/{name}": data for name, data in contents(model).items()}


def test_the_bytes_depend_on_nothing_but_the_models(mlxk, model):
    first = pack(mlxk, "org/tiny", model)
    os.utime(model / "config.json", (0, 0))
    (model / "config.json").chmod(0o600)
    (model / ".DS_Store").write_text("litter")
    assert pack(mlxk, model, "org/tiny", "org/tiny") == first


def test_to_a_file_and_from_it(mlxk, model, there):
    file = mlxk.home / "models.tar"
    packed = mlxk.pipeline("mlxk-ls | mlxk-pack -o models.tar").one
    assert (packed["name"], packed["action"], packed["file"]) == ("org/tiny", "packed", str(file))
    assert actions(mlxk("pack", "org/tiny", "-o", file)) == ["unchanged"]
    assert mlxk("pack", model, "-o", file).error["type"] == "target_exists"
    assert file.read_bytes() == pack(mlxk, "org/tiny")
    assert there("unpack", file).one["source"] == str(file)
    assert there("unpack", "absent.tar").error["file"] == "absent.tar"


def test_packs_may_follow_each_other(mlxk, model, there):
    stream = pack(mlxk, model) + bytes(10_240) + pack(mlxk, "org/tiny")
    assert [data["name"] for data in there("unpack", stdin=stream).ok] == ["tiny", "org/tiny"]


def test_a_new_revision_joins_the_old_one(mlxk, model, there):
    assert there("unpack", stdin=pack(mlxk, "org/tiny")).ok
    old = commit(model)
    (model / "README.md").write_text("new")
    put_in_cache(mlxk, "org/tiny", model)
    assert actions(there("unpack", stdin=pack(mlxk, "org/tiny"))) == ["unpacked"]
    refs = {data["hash"]: data["refs"] for data in there("ls", "--revisions").ok}
    assert refs == {old: ["refs/pr/1"], commit(model): ["main"]}
    assert contents(snapshot(there, model)) == contents(model)


def test_a_damaged_copy_is_repaired_and_an_edited_workspace_is_kept(mlxk, model, there):
    stream = pack(mlxk, "org/tiny", model)
    assert there("unpack", stdin=stream).ok
    copy = snapshot(there, model)
    flip(copy / "model.safetensors")
    (copy / "tokenizer.json").unlink()
    (there.home / "workspaces/tiny/config.json").write_text("edited")
    ran = there("unpack", stdin=stream)
    assert (ran.data[0]["action"], ran.error["type"]) == ("repaired", "target_exists")
    assert contents(copy) == contents(model)
    assert (there.home / "workspaces/tiny/config.json").read_text() == "edited"


@pytest.mark.parametrize("damage", [flip, lambda path: os.truncate(path, 50_000)])
def test_an_unhealthy_model_is_left_out(mlxk, model, damage):
    damage(snapshot(mlxk, model) / "model.safetensors")
    ran = mlxk("pack", "org/tiny", model)
    assert (ran.status, ran.stdout) == (1, pack(mlxk, model))
    assert "mlxk-pull --repair" in ran.stderr


def test_nothing_in_is_nothing_out(mlxk, model):
    assert pack(mlxk) == b""
    assert mlxk("pack", "-o", "none.tar").ok == mlxk("unpack").ok == []
    assert "stdin is empty" in mlxk("unpack").stderr
    assert not (mlxk.home / "none.tar").exists()


def test_a_pack_is_not_written_to_a_terminal(mlxk, model):
    ran = mlxk.on_terminal("pack", "org/tiny")
    assert ran.status == 2 and "-o FILE" in ran.text


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_unpack_shows_no_model_and_the_next_clears_up(mlxk, model, there, stop):
    stream = pack(mlxk, "org/tiny")
    with there.start("unpack") as process:
        process.stdin.write(stream[: len(stream) // 2])
        process.stdin.flush()
        wait_for(lambda: len(list(there.cache.glob("*/new/blobs/*"))) > 1)
        process.send_signal(stop)
        assert process.wait(60) in (128 + stop, -stop)
        assert process.stdout.read() == b""
    assert there("ls").ok == []
    assert len(list(there.cache.glob(".mlxk-staging-*"))) == (stop == signal.SIGKILL)
    assert actions(there("unpack", stdin=stream)) == ["unpacked"]
    assert names_in(there.cache) == [".locks", "models--org--tiny"]


def test_a_name_that_promises_compression_and_an_empty_file_are_refused(mlxk):
    assert mlxk("pack", "m", "-o", "m.tar.gz").error["type"] == "usage"
    (mlxk.home / "empty.tar").touch()
    assert mlxk("unpack", "empty.tar").error["type"] == "invalid_input"


def test_a_pack_of_unverified_weights_is_told_and_never_replaces_good_ones(tmp_path):
    for home in "ab":
        (tmp_path / home).mkdir()
    source, target = Shell(tmp_path / "a"), Shell(tmp_path / "b")
    caches.flip(caches.add(source.cache, "t/m", caches.model(), links=False) / "model.safetensors")
    weights = caches.add(target.cache, "t/m", caches.model()) / "model.safetensors"
    packed = source("pack", "t/m")
    assert "weights without a known hash" in packed.stderr
    assert target("unpack", stdin=packed.stdout).error["type"] == "target_exists"
    assert weights.read_bytes() == caches.safetensors()


def test_unpacked_weights_stay_unverified_until_a_verified_pack_comes(tmp_path):
    for home in "abc":
        (tmp_path / home).mkdir()
    damaged, sound, target = (Shell(tmp_path / home) for home in "abc")
    caches.flip(caches.add(damaged.cache, "t/m", caches.model(), links=False) / "model.safetensors")
    caches.add(sound.cache, "t/m", caches.model())

    def doubts():
        return {finding["code"] for finding in target("health", "--deep", "t/m").one["warnings"]}

    assert (
        "without the hub's hashes" in target("unpack", stdin=damaged("pack", "t/m").stdout).stderr
    )
    assert doubts() == {"unverified"}
    assert "weights without a known hash" in target("pack", "t/m").stderr
    caches.write(target.cache / f"models--t--m/blobs/{'a' * 64}", b"It may be the good copy.")
    assert "cannot be checked" in target("prune", "--force").stderr
    mended = target("unpack", stdin=sound("pack", "t/m").stdout)
    assert (actions(mended), doubts()) == (["repaired"], set())
    assert "model.safetensors of t/m looks edited; it is kept as" in mended.stderr
    assert target("pack", "t/m").stdout == sound("pack", "t/m").stdout


@pytest.mark.parametrize("name", ["org/tiny", "./tiny"])
def test_a_damaged_pack_fails_even_where_its_model_is_in_place(mlxk, model, name):
    assert mlxk("pack", name, "-o", "backup.tar").ok and mlxk("unpack", "backup.tar").ok
    pack = bytearray((mlxk.home / "backup.tar").read_bytes())
    pack[len(pack) // 2] ^= 1
    assert "does not have the hash" in mlxk("unpack", stdin=bytes(pack)).error["message"]
