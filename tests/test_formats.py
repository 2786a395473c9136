"""What earlier releases wrote still opens whole, and what their clients send is still answered.

The samples in data/formats are never made anew. Workspaces and packs are tested in
operations/test_saved_models.py, and reports in operations/test_bench.py.
"""

import json
import shutil
import tarfile
from urllib.parse import urlsplit

import pytest

from support.commands import ROOT, SPEECH
from support.hub import Hub
from support.real_models import CHAT, EMBEDDER, WHISPER

SAMPLES = ROOT / "tests/data/formats"
LOCK = (SAMPLES / "models-1.lock").read_bytes()
LOCKED = json.loads(LOCK)["data"]
CALLS = [json.loads(line) for line in (SAMPLES / "routes-v1.jsonl").read_text().splitlines()]
RESUMED = {
    "gen": (
        [CHAT, "--max-tokens", 4],
        [
            {"id": "a", "prompt": "What is the capital of France?"},
            {"prompt": "Say hello.", "row": 2},
            {"prompt": "A new job."},
        ],
    ),
    "embed": (
        [EMBEDDER],
        [{"id": "a", "text": "A cat."}, {"text": "A dog.", "row": 2}, {"text": "A new job."}],
    ),
    "transcribe": (["-m", WHISPER, "speech.wav", "new.wav"], []),
}
"""For each tool, the arguments and jobs that wrote its resume file, and then one new job."""


def assert_holds(new, old, path=""):
    """`new` has every field of `old`, with the same value. Times and wording may differ."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), path
        for key in old:
            assert_holds(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for ours, theirs in zip(new, old, strict=True):
            assert_holds(ours, theirs, path)
    elif ".timing." in path or path.endswith((".message", ".path", ".last_modified")):
        assert type(new) is type(old), path
    elif isinstance(old, float):
        assert new == pytest.approx(old, abs=0.005 if ".values" in path else 0.05), path
    else:
        assert new == old, path


@pytest.fixture
def snapshot(mlxk):
    """A model as the first release's mlxk-pull left it in the cache."""
    with tarfile.open(SAMPLES / "cache-v1.tar") as archive:
        archive.extractall(mlxk.cache, filter="tar")
    return mlxk.cache / "models--sample--pulled/snapshots" / LOCKED["hash"]


def test_a_version_1_cache_listing(mlxk, snapshot):
    assert_holds(mlxk("ls").one, LOCKED)
    assert mlxk("health", "--deep", "sample/pulled").one["health"] == "healthy"
    (
        snapshot / "tokenizer_config.json"
    ).unlink()  # only the listing knows that the model had this file
    (checked,) = mlxk("health", "sample/pulled").data
    assert [problem["file"] for problem in checked["problems"]] == ["tokenizer_config.json"]
    shutil.rmtree(snapshot.parents[1] / ".mlxk")
    assert mlxk("health", "sample/pulled").one["problems"] == []


def test_a_version_1_lock_file_pins_its_commit(mlxk, snapshot):
    files = {path.name: path.read_bytes() for path in snapshot.iterdir()}
    shutil.rmtree(mlxk.cache)
    with Hub() as hub:
        hub.publish(LOCKED["name"], files, commit=LOCKED["hash"])
        hub.publish(LOCKED["name"], files | {"extra.txt": b"A later commit."})
        assert_holds(mlxk("pull", stdin=LOCK, env=hub.env).one, LOCKED)


def test_a_version_1_lock_file_keeps_its_model(mlxk, snapshot):
    mlxk("rm", "--force", "--keep", SAMPLES / "models-1.lock", LOCKED["name"])
    assert snapshot.exists()
    assert mlxk("rm", "--force", LOCKED["name"]).ok
    assert not snapshot.exists()


@pytest.mark.parametrize("tool", RESUMED)
def test_a_version_1_resume_file(real_served, tmp_path, tool):
    saved = (SAMPLES / f"resume-{tool}-1.jsonl").read_bytes()
    (tmp_path / "out").write_bytes(saved)
    for name in ("speech.wav", "new.wav"):
        shutil.copy(SPEECH, tmp_path / name)
    arguments, jobs = RESUMED[tool]
    ran = real_served(tool, *arguments, "--resume", "out", stdin=jobs)
    assert ran.one["id"] == saved.count(b"\n") + 1
    assert (tmp_path / "out").read_bytes() == saved + ran.stdout


@pytest.mark.parametrize("call", CALLS, ids=lambda call: urlsplit(call["target"]).path)
def test_a_request_of_the_first_release_gets_its_reply(server, real_home, call):
    body = (SAMPLES.parent / call["file"]).read_bytes() if "file" in call else call["body"]
    response = server.http.post(call["target"], content=body)
    assert response.status_code == 200
    assert_holds([json.loads(line) for line in response.iter_lines() if line], call["reply"])
