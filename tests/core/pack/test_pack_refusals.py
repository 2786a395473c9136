"""mlxk-unpack on packs that are damaged, or that mlxk-pack would never write."""

import gzip
import hashlib
import io
import json
import random
import tarfile

import pytest

from mlxk.core.errors import Failure
from mlxk.operations.unpack import unpack
from support.commands import ROOT
from support.transfers import contents

SOUND = (ROOT / "tests/data/formats/pack-v1.tar").read_bytes()
CACHED, WORKSPACE = 0, 1


def members():
    with tarfile.open(fileobj=io.BytesIO(SOUND)) as tar:
        return [(member, tar.extractfile(member).read()) for member in tar]


def entry(name, data=b"", **fields):
    member = tarfile.TarInfo(name)
    member.size = len(data)
    for field, value in fields.items():
        setattr(member, field, value)
    return member, data


def archive(entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for member, data in entries:
            tar.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def with_manifest(change):
    (_, text), *files = members()
    manifest = json.loads(text)
    change(manifest)
    return archive([entry("mlxk-pack.json", json.dumps(manifest).encode()), *files])


def written(home):
    return {name: data for name, data in contents(home).items() if "/.locks/" not in name}


def position_of(suffix):
    return next(m.offset_data for m, _ in members() if m.name.endswith(suffix))


def flipped(position):
    return SOUND[:position] + bytes([SOUND[position] ^ 1]) + SOUND[position + 1 :]


def test_one_changed_byte_keeps_out_that_model_alone(mlxk):
    ran = mlxk("unpack", stdin=flipped(position_of("model.safetensors") + 20))
    assert (ran.error["name"], ran.error["file"]) == ("sample/cached", "model.safetensors")
    assert [data["name"] for data in ran.data] == ["sample"]
    assert written(mlxk.cache.parent) == {}


def test_a_stream_cut_short_names_each_model_that_is_lost(mlxk):
    ran = mlxk("unpack", stdin=SOUND[: position_of("model.safetensors") + 20])
    assert (ran.status, [error["name"] for error in ran.errors]) == (1, ["sample/cached", "sample"])
    assert "cut short" in ran.stderr
    assert written(mlxk.home) == {}


def test_wherever_the_damage_is_a_model_arrives_exactly_or_not_at_all(tmp_path, monkeypatch):
    def attempt(stream, home):
        monkeypatch.setenv("HF_HOME", str(home / "hf"))
        monkeypatch.setenv("MLXK_WORKSPACE_HOME", str(home / "workspaces"))
        try:
            outcomes = list(unpack(io.BufferedReader(io.BytesIO(stream)), "-"))
        except Failure as failure:
            outcomes = [failure]
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        assert {failure.type for failure in failures} <= {"invalid_input"}
        arrived = {outcome.location for outcome in outcomes if outcome not in failures}
        return arrived, written(home)

    _, whole = attempt(SOUND, tmp_path / "whole")
    folders = {"hf": "cache", "workspaces": "workspace"}
    for position in random.Random(6).sample(range(1, len(SOUND)), 60):
        for how, stream in {"cut": SOUND[:position], "flip": flipped(position)}.items():
            arrived, files = attempt(stream, tmp_path / f"{how}{position}")
            assert files == {n: d for n, d in whole.items() if folders[n.split("/")[0]] in arrived}
            assert how == "flip" or len(arrived) < 2


@pytest.mark.parametrize(
    ("model", "field", "value"),
    [
        (CACHED, "name", "../out"),
        (CACHED, "hash", "../../out"),
        (CACHED, "refs", ["../../../out"]),
        (CACHED, "blob", "../../out"),
        (CACHED, "path", "a/../../out"),
        (WORKSPACE, "name", ".."),
        (WORKSPACE, "name", 7),
        (WORKSPACE, "path", "../out"),
        (WORKSPACE, "path", "{home}/out"),
        (WORKSPACE, "path", "CONFIG.JSON"),
        (WORKSPACE, "path", "config.json/inner"),
        (WORKSPACE, "path", "red\x1b[31m"),
        (WORKSPACE, "size", -1),
    ],
)
def test_a_manifest_with_a_bad_name_is_refused_whole(mlxk, model, field, value):
    def change(manifest):
        listed = manifest["models"][model]
        place = listed if field in listed else listed["files"][-1]
        place[field] = value.format(home=mlxk.home) if isinstance(value, str) else value

    ran = mlxk("unpack", stdin=with_manifest(change))
    assert "manifest is refused" in ran.error["message"] and "\x1b" not in ran.stderr
    assert written(mlxk.home) == {}


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_and_special_files_are_refused(mlxk, kind):
    entries = members()
    entries[2] = entry(entries[2][0].name, type=kind, linkname="config.json")
    ran = mlxk("unpack", stdin=archive(entries))
    assert ran.status == 1 and "link or special file" in ran.errors[0]["message"]
    assert written(mlxk.home) == {}


@pytest.mark.parametrize("place", [1, 2, 99])
def test_an_entry_that_the_manifest_does_not_list_is_refused(mlxk, place):
    entries = members()
    entries.insert(place, entry("workspaces/sample/extra.py", b"print()"))
    ran = mlxk("unpack", stdin=archive(entries))
    assert ran.status == 1 and "extra.py" in ran.errors[0]["message"]
    assert written(mlxk.home / "workspaces") == {}


def test_a_blob_may_not_take_the_name_of_other_content(mlxk):
    other = {"blob": hashlib.sha1(b"other").hexdigest()}
    stream = with_manifest(lambda manifest: manifest["models"][CACHED]["files"][0].update(other))
    assert mlxk("unpack", stdin=stream).error["name"] == "sample/cached"
    assert written(mlxk.cache.parent) == {}


@pytest.mark.parametrize("model", [CACHED, WORKSPACE])
def test_room_is_checked_before_anything_is_written(mlxk, model):
    stream = with_manifest(lambda m: m["models"][model]["files"][-1].update(size=1 << 60))
    assert "insufficient_disk" in [error["type"] for error in mlxk("unpack", stdin=stream).errors]


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (gzip.compress(SOUND), "gzip -d"),
        (b'{"name": "org/model"}\n', "put mlxk-pack in between"),
        (b"plain text\n" * 100, "no pack"),
        (b"org/model\n", "no pack"),
        (archive(members()[1:]), "does not start with mlxk-pack.json"),
        (with_manifest(lambda manifest: manifest.update(version=2)), "upgrade mlxk"),
    ],
    ids=["compressed", "records", "text", "name", "other tar", "newer"],
)
def test_what_is_no_pack_is_named(mlxk, stream, words):
    assert words in mlxk("unpack", stdin=stream).error["message"]


@pytest.mark.parametrize("model", [CACHED, WORKSPACE])
@pytest.mark.parametrize(
    ("path", "words"), [("d/" * 1500 + "f", "deep"), ("n" * 300, "255 bytes")], ids=["deep", "long"]
)
def test_a_member_that_no_file_system_takes_is_named(mlxk, model, path, words):
    stream = with_manifest(lambda m: m["models"][model]["files"][0].update(path=path))
    message = mlxk("unpack", stdin=stream).error["message"]
    assert (path[:20] in message, words in message, len(message) < 300) == (True, True, True)
    assert written(mlxk.home) == {}
