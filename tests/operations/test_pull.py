"""Pulling from a loopback hub with the real client: revisions, choice of files and repair."""

from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir, snapshot_download

from support import caches, tiny
from support.caches import add, model, overwrite, state, without
from support.commands import Shell
from support.hub import Hub

WEIGHTS = "model.safetensors"
SIZE = len(caches.safetensors())


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def online(tmp_path, hub):
    return Shell(tmp_path, **hub.env)


def outcome(ran):
    return ran.one["action"], ran.one["download_bytes"]


def test_a_pull_is_quiet_complete_and_usable_by_the_library(online, hub):
    files = model() | {"pytorch_model.bin": b"the same weights", "sub dir/ü.json": b"{}"}
    commit, taken = hub.publish("t/m", files), without(files, "pytorch_model.bin")
    ran = online("pull", "t/m")
    assert (outcome(ran), ran.stderr) == (("downloaded", sum(map(len, taken.values()))), "")
    assert (ran.one["hash"], ran.one["refs"], hub.downloads()) == (commit, ["main"], sorted(taken))
    found = snapshot_download("t/m", cache_dir=online.cache, local_files_only=True)
    assert found == ran.one["path"]
    assert scan_cache_dir(online.cache).warnings == []
    assert online("health", "--deep", "t/m").one["warnings"] == []
    before = state(online.cache)
    assert outcome(online("pull", "T/M")) == ("unchanged", 0)
    assert (hub.downloads(), state(online.cache)) == ([], before)


def test_an_update_fetches_only_what_changed_and_a_dry_run_says_so_first(online, hub):
    old = add(online.cache, "t/m", model(1)).name
    new, listed = hub.publish("t/m", model(2)), online("ls").stdout
    before = state(online.cache)
    planned = online("pull", "--update", "--dry-run", stdin=listed).one
    assert (planned["action"], planned["download_bytes"]) == ("updated", SIZE)
    assert (planned["hash"], planned["fits"], planned["dry_run"]) == (new, True, True)
    assert state(online.cache) == before
    assert outcome(online("pull", "--update", stdin=listed)) == ("updated", SIZE)
    assert (hub.downloads(), online("ls").one["hash"]) == ([WEIGHTS], new)
    assert outcome(online("pull", stdin=listed, env={"HF_HUB_OFFLINE": 1})) == ("updated", 0)
    assert online("ls").one["hash"] == old


def test_the_first_revision_becomes_current_and_later_ones_do_not(online, hub):
    first = hub.publish("t/m", model(1), refs=())
    tagged = hub.publish("t/m", model(2), refs=("refs/pr/1",))
    pulled = online("pull", f"t/m@{first[:7]}", "t/m@refs/pr/1", f"t/m@{tagged[:5]}").ok
    assert [(d["hash"], d["refs"], d["scope"], d["action"]) for d in pulled] == [
        (first, ["main"], "model", "downloaded"),
        (tagged, ["refs/pr/1"], "revision", "downloaded"),
        (tagged, ["refs/pr/1"], "revision", "unchanged"),
    ]
    assert snapshot_download("t/m", cache_dir=online.cache, local_files_only=True).endswith(first)


def test_what_other_tools_downloaded_is_not_called_outdated(online, hub):
    whole = model() | {"onnx/model.onnx": b"onnx", "LICENSE": b"terms"}
    hub.publish("t/lean", whole)
    add(online.cache, "t/lean", without(whole, "README.md", "LICENSE"), tree=whole)
    hub.publish("t/onnx", whole)
    add(online.cache, "t/onnx", without(whole, WEIGHTS), tree=whole)
    pulled = online.pipeline("mlxk-ls | mlxk-pull --update").ok
    assert ([data["action"] for data in pulled], hub.downloads()) == (["unchanged"] * 2, [])
    assert online("pull", "t/onnx").one["runtime_compatible"]


def test_flags_choose_files_and_an_update_keeps_the_choice(online, hub):
    extras = {"onnx/model.onnx": b"onnx", "tf_model.h5": b"keras", "logo.png": b"png"}
    hub.publish("t/m", model() | extras)
    assert online("pull", "t/m", "--include", "onnx/", "--exclude", "*.md").status == 0
    assert hub.downloads() == sorted([*without(model(), "README.md"), "onnx/model.onnx"])
    hub.publish("t/m", model(1) | extras | {"onnx/model.onnx": b"newer"})
    assert online("pull", "t/m").status == 0
    assert {"onnx/model.onnx", WEIGHTS} <= set(hub.downloads()) < {*model(), "onnx/model.onnx"}
    assert online("pull", "t/m", "--all-files").one["action"] == "downloaded"
    assert hub.downloads() == ["logo.png", "tf_model.h5"]


def test_leaving_out_a_vital_file_is_an_error_that_a_plain_pull_mends(online, hub):
    hub.publish("t/m", model())
    error = online("pull", "t/m", "--exclude", "config.json").error
    assert (error["type"], error["file"]) == ("model_unhealthy", "config.json")
    assert online("pull", "t/m").one["runtime_compatible"]


@pytest.mark.parametrize("layout", [{}, {"shared": True}, {"links": False}], ids=str)
def test_repair_refetches_exactly_the_damaged_files(online, hub, layout):
    files = caches.sharded(4)
    hub.publish("t/m", files)
    snapshot = add(online.cache, "t/m", files, **layout)
    cut, flipped, lost, _ = sorted(snapshot.glob("*.safetensors"))
    overwrite(cut, b"cut")
    caches.flip(flipped)
    lost.resolve().unlink()
    (snapshot / "stray.txt").symlink_to("nowhere")
    assert outcome(online("pull", "--repair", "t/m")) == ("repaired", 3 * SIZE)
    assert hub.downloads() == [cut.name, flipped.name, lost.name]
    assert {name: (snapshot / name).read_bytes() for name in files} == files


def test_only_a_repair_hashes_a_model_that_looks_whole(online, hub):
    hub.publish("t/m", model())
    caches.flip(add(online.cache, "t/m", model()) / WEIGHTS)
    assert outcome(online("pull", "t/m")) == ("unchanged", 0)
    verdict = online("health", "--deep", "t/m").stdout
    assert outcome(online("pull", "--dry-run", stdin=verdict)) == ("repaired", SIZE)
    assert outcome(online("pull", stdin=verdict)) == ("repaired", SIZE)
    assert online("health", "--deep", "t/m").status == 0


def test_a_damaged_blob_is_not_carried_into_a_new_revision(online, hub):
    caches.flip(add(online.cache, "t/m", model()) / WEIGHTS)
    hub.publish("t/m", model(note="new"))
    assert online("pull", "t/m").one["action"] == "updated"
    assert online.pipeline("mlxk-ls --revisions | mlxk-health --deep").status == 0


def test_a_file_that_a_pull_took_is_missed_and_linked_again(online, hub):
    hub.publish("t/m", model() | {"chat_template.jinja": b"{{ messages }}"})
    commit = online("pull", "t/m").one["hash"]
    (online.cache / "models--t--m/snapshots" / commit / "chat_template.jinja").unlink()
    assert online("health", "t/m").data[0]["problems"][0]["file"] == "chat_template.jinja"
    assert outcome(online("pull", "t/m")) == ("repaired", 0)


def test_it_works_without_symbolic_links(online, hub):
    hub.publish("t/m", model() | {"copy.json": model()["config.json"]})
    assert online("pull", "t/m", env={"HF_HUB_DISABLE_SYMLINKS": 1}).status == 0
    assert not any(path.is_symlink() for path in online.cache.rglob("*"))
    assert online("health", "--deep", "t/m").one["warnings"] == []


def test_a_name_is_never_taken_for_part_of_a_cached_one(online, hub):
    add(online.cache, "t/distilgpt2", model())
    assert online("pull", "gpt2").error["type"] == "model_not_found"


def test_names_and_refs_cannot_leave_the_cache(online, hub):
    commit = hub.publish("t/m", model())
    records = ["t/../../x", "a--b/c", "t/m@../x", {"name": "t/m", "hash": commit, "refs": ["../x"]}]
    assert [e["type"] for e in online("pull", stdin=records).errors] == ["invalid_input"] * 4
    hub.publish("t/m", model() | {"../../escape.json": b"{}"})
    assert online("pull", "t/m").error["type"] == "network_error"
    assert not online.cache.exists()


def test_a_workspace_is_skipped_even_where_it_does_not_exist(mlxk):
    record = {"name": "mine", "location": "workspace", "hash": None}
    assert outcome(mlxk("pull", stdin=[record])) == ("skipped", 0)


def test_an_engine_pulls_a_model_on_first_use(online, hub):
    folder = tiny.random_model(online.home / "tiny")
    hub.publish("t/m", {path.name: path.read_bytes() for path in folder.iterdir()})
    assert online("gen", "t/m", "hi", "--offline").error["type"] == "model_not_found"
    ran = online("gen", "t/m", "hi", "--max-tokens", "1")
    assert (ran.one["model"], "downloading t/m" in ran.stderr) == ("t/m", True)


def test_a_terminal_shows_progress(online, hub):
    hub.publish("t/m", model())
    hub.fail(503, f"GET .*{WEIGHTS}", times=1)  # the pause outlasts the bar's delay
    shown = online.on_terminal("pull", "t/m").text
    assert "%|" in shown
    assert "downloaded t/m@" in shown


def test_a_dry_run_foresees_a_missing_shard(online, hub):
    shard = "model-00002-of-00003.safetensors"
    hub.publish("t/whole", caches.sharded())
    hub.publish("t/gap", without(caches.sharded(), shard))
    whole, gap = online("pull", "--dry-run", "t/whole", "t/gap").ok
    assert (whole["runtime_compatible"], gap["runtime_compatible"]) == (True, False)
    assert f"{shard} is missing" in gap["reason"]


def test_a_dry_run_says_whether_the_model_would_run_and_fit(online, hub):
    hub.publish("t/good", model())
    hub.publish("t/strange", model(model_type="nonesuch"))
    hub.publish("t/gguf", {"m.gguf": b"GGUF"})
    good, strange, gguf = online("pull", "--dry-run", "hf.co/t/good", "t/strange", "t/gguf").ok
    assert (good["runtime_compatible"], good["reason"], good["fits"]) == (True, None, True)
    assert (strange["runtime_compatible"], gguf["runtime_compatible"]) == (False, False)
    assert ("nonesuch" in strange["reason"], "GGUF" in gguf["reason"]) == (True, True)
    assert (online.cache.exists(), WEIGHTS in hub.downloads()) == (False, False)
    pulled = online("pull", "t/good").one
    same = ("name", "size_bytes", "model_type", "capabilities", "architecture", "context_length")
    assert [good[key] for key in same] == [pulled[key] for key in same]


@pytest.mark.parametrize("command", ["pull", "unpack"])
@pytest.mark.parametrize(("size", "through_link"), [(4096, False), (4096, True), (8192, True)])
def test_a_repair_first_copies_the_users_weights_aside(online, hub, command, size, through_link):
    hub.publish("t/m", model())
    weights, mine = Path(online("pull", "t/m").one["path"], WEIGHTS), caches.safetensors(7, size)
    pack = online("pack", "t/m").stdout
    if not through_link:
        weights.unlink()
        weights.touch()
    overwrite(weights, mine)
    ran = online("pull", "--repair", "t/m") if command == "pull" else online("unpack", stdin=pack)
    (copy,) = online.cache.glob(f"*/replaced/*/{WEIGHTS}")
    assert (ran.one["action"], str(copy) in ran.stderr) == ("repaired", True)
    assert (copy.read_bytes(), weights.read_bytes()) == (mine, caches.safetensors())
    assert online("ls", "--over-budget", "0").ok == []


def test_a_repair_keeps_no_copy_of_cut_weights(online, hub):
    hub.publish("t/m", model())
    overwrite(Path(online("pull", "t/m").one["path"], WEIGHTS), caches.safetensors()[:999])
    assert online("pull", "t/m").stderr == ""
    assert list(online.cache.glob("*/replaced")) == []


@pytest.mark.parametrize("name", [WEIGHTS, "README.md"])
def test_an_update_first_copies_aside_an_edit_in_a_blob_that_it_shares(online, hub, name):
    hub.publish("t/m", model())
    mine = caches.safetensors(7)
    overwrite(Path(online("pull", "t/m").one["path"], name), mine)
    hub.publish("t/m", model(hidden_size=16))
    assert "looks edited" in online("pull", "t/m").stderr
    assert [copy.read_bytes() for copy in online.cache.glob(f"*/replaced/*/{name}")] == [mine]


def test_a_repair_keeps_a_copy_of_edited_weights_that_came_in_a_pack(online, hub):
    hub.publish("t/m", model())
    snapshot = caches.add(online.cache, "t/m", model())
    (snapshot / "model.safetensors").unlink()
    (snapshot / "model.safetensors").write_bytes(mine := caches.safetensors(7))
    pack = online("pack", "t/m").stdout
    assert online("rm", "--force", "t/m").ok and online("unpack", stdin=pack).ok
    assert "looks edited" in online("pull", "--repair", "t/m").stderr
    assert [copy.read_bytes() for copy in online.cache.glob("*/replaced/*/*")] == [mine]


def test_a_bad_file_of_the_user_is_not_blamed_on_the_hub(online, hub):
    hub.publish("t/m", model())
    Path(online("pull", "t/m").one["path"], "mine.npz").write_bytes(b"no archive")
    assert "move it away" in online("pull", "--repair", "t/m").error["message"]


def test_a_plain_pull_fetches_the_settings_that_an_earlier_one_excluded(online, hub):
    hub.publish("t/m", model() | {"generation_config.json": b"{}"})
    assert online("pull", "t/m", "--exclude", "generation_config.json").ok
    pulled = online("pull", "t/m").one
    assert (pulled["action"] != "unchanged", pulled["download_bytes"]) == (True, 2)
    assert online("pull", "t/m").one["action"] == "unchanged"
