"""A pull ends healthy or in an error, whatever the hub, the disk or a signal does."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from support import caches, mishaps, tiny
from support.caches import add, model
from support.commands import Shell
from support.hub import Hub
from support.transfers import wait_for

WEIGHTS = "model.safetensors"
DOWNLOAD = f"GET /t/m/resolve/.*{WEIGHTS}"


@pytest.fixture
def hub():
    with Hub() as hub:
        hub.publish("t/m", model(2))
        yield hub


@pytest.fixture
def online(tmp_path, hub):
    return Shell(tmp_path, **hub.env)


def stalled_pull(online, hub):
    """A running pull that has every file but the weights."""
    hub.fail("stall", DOWNLOAD, times=1)
    process = online.start("pull", "t/m")
    assert hub.stalled.wait(120)
    while len(list(online.cache.glob("*/snapshots/*/*"))) < len(model()) - 1:
        assert process.poll() is None
        time.sleep(0.02)
    return process


def test_refusals_leave_no_debris_and_the_next_model_still_runs(online, hub):
    for name, fault in {"t/gated": "gated", "t/forbidden": 403}.items():
        hub.publish(name, model())
        hub.fail(fault, f"/{name}/resolve/.*{WEIGHTS}")
    ran = online("pull", "t/gated", "t/forbidden", "t/absent", "t/m@nonesuch", "t/m")
    types = ["access_denied", "access_denied", "model_not_found", "hash_not_found"]
    assert ([error["type"] for error in ran.errors], ran.status) == (types, 1)
    assert "hf auth login" in ran.errors[0]["message"]
    assert "has t/forbidden, but refuses" in ran.errors[1]["message"]
    assert {path.name for path in online.cache.rglob("models--*")} == {"models--t--m"}


def test_a_refusal_in_mid_download_leaves_no_entry(online, hub):
    hub.fail(403, DOWNLOAD)
    assert online("pull", "t/m").error["type"] == "access_denied"
    assert online("ls").ok == []


@pytest.mark.parametrize("fault", [429, 503, "silent", "drop"])
def test_a_branch_is_never_unchanged_without_word_from_the_hub(online, hub, fault):
    add(online.cache, "t/m", model(2))
    hub.fail(fault, "/api/")
    assert online("pull", "t/m", "--timeout", "1").error["type"] == "network_error"


def test_offline_and_a_stopped_hub_are_errors(mlxk):
    add(mlxk.cache, "t/m", model())
    assert "HF_HUB_OFFLINE" in mlxk("pull", "t/m").error["message"]
    with Hub() as stopped:
        env = stopped.env
    assert mlxk("pull", "t/m", env=env).error["type"] == "network_error"


def test_a_page_in_place_of_an_answer_is_a_network_error(online, hub):
    hub.fail(200, "/api/")
    assert online("pull", "t/m").error["type"] == "network_error"


def test_brief_trouble_is_outlasted(online, hub):
    hub.fail(429, "/revision/", times=1)
    hub.fail("silent", "/tree/", times=1)  # the library alone would wait here for ever
    for fault in (503, "drop", "corrupt"):
        hub.fail(fault, DOWNLOAD, times=1)
    ran = online("pull", "t/m", "--timeout", "3")
    assert (ran.one["action"], ran.stderr) == ("downloaded", "")
    assert online("health", "--deep", "t/m").status == 0


@pytest.mark.parametrize("fault", [403, 429, "corrupt", "full disk"])
def test_a_failed_update_leaves_the_old_revision_current_and_whole(online, hub, fault):
    old = add(online.cache, "t/m", model(1)).name
    if fault == "full disk":
        ran = online.run(mishaps.disk_full_at(".incomplete", "pull", "t/m"))
    else:
        hub.fail(fault, DOWNLOAD, headers={"Retry-After": 86_400})
        ran = online("pull", "t/m")
    expected = {403: "access_denied", "full disk": "insufficient_disk"}
    assert ran.error["type"] == expected.get(fault, "network_error")
    verdicts = online.pipeline("mlxk-ls --revisions | mlxk-health").data
    assert [(d["hash"], d["refs"]) for d in verdicts if not d["problems"]] == [(old, ["main"])]
    assert online("health", "--deep", "t/m").status == 0
    hub.faults.clear()
    assert online("pull", "t/m").one["action"] == "updated"


def test_an_engine_continues_the_download_that_was_cut_off(online, hub):
    folder = tiny.random_model(online.home / "tiny")
    hub.publish("t/m", {path.name: path.read_bytes() for path in folder.iterdir()})
    hub.fail("stall", DOWNLOAD, times=1)
    with online.start("pull", "t/m") as process:
        assert hub.stalled.wait(120)
        process.kill()
    command = ["gen", "t/m", "q", "-n", "--max-tokens", 1]
    assert online(*command, "--offline").error["type"] == "model_unhealthy"
    assert online(*command).one["model"] == "t/m"
    assert online("health", "--deep", "t/m").status == 0


@pytest.mark.parametrize("repair", [("pull", "--repair", "t/tiny"), ("unpack", "whole.tar")])
def test_what_a_damaged_model_answered_is_redone_after_its_repair(online, hub, repair):
    folder = tiny.random_model(online.home / "tiny")
    hub.publish("t/tiny", {path.name: path.read_bytes() for path in folder.iterdir()})
    weights = Path(online("pull", "t/tiny").one["path"], WEIGHTS)
    assert online("pack", "t/tiny", "-o", "whole.tar").ok
    caches.flip(weights)
    command = ["gen", "t/tiny", "-n", "q", "--max-tokens", 1, "--resume", "out"]
    assert len(online(*command).ok) == 1
    assert online(*repair).ok
    assert [len(online(*command).ok) for _ in range(2)] == [1, 0]
    assert online("rm", "-f", "t/tiny").ok


def test_what_a_model_answered_without_its_template_is_redone(online, hub, babbler):
    files = {path.name: path.read_bytes() for path in babbler.iterdir()}
    settings = json.loads(files["tokenizer_config.json"])
    files["chat_template.jinja"] = settings.pop("chat_template").encode()
    hub.publish("t/tiny", files | {"tokenizer_config.json": json.dumps(settings).encode()})
    assert online("pull", "t/tiny", "--exclude", "*.jinja").ok
    assert [w["code"] for w in online("health", "t/tiny").one["warnings"]] == ["no_chat_template"]
    command = ["gen", "t/tiny", "-n", "q", "--max-tokens", 1, "--resume", "out"]
    assert "has no chat template" in online(*command).stderr
    assert "has no chat template" in online("pack", "t/tiny").stderr
    assert online("pull", "t/tiny").ok
    assert len(online(*command).ok) == 1


def test_a_mirror_that_sends_an_older_file_is_refused_and_costs_no_revision(online, hub):
    old, new = model(eos_token_id=1), model(eos_token_id=2)
    snapshot = add(online.cache, "t/m", old)
    hub.publish("t/m", new)
    hub.stale = {"config.json": old["config.json"]}
    assert "wrong hash" in online("pull", "t/m").error["message"]
    assert (snapshot / "config.json").read_bytes() == old["config.json"]


def test_a_repair_that_gets_wrong_bytes_does_not_pass_for_healthy(online, hub):
    caches.overwrite(add(online.cache, "t/m", model(2)) / WEIGHTS, b"cut")
    hub.fail("corrupt", DOWNLOAD)
    assert online("pull", "t/m").error["file"] == WEIGHTS
    assert online("health", "t/m").data[0]["health"] == "unhealthy"


def test_a_model_that_is_damaged_on_the_hub_is_an_error_and_is_not_fetched_again(online, hub):
    hub.publish("t/m", model() | {WEIGHTS: caches.safetensors()[:-8]})
    assert [error["type"] for error in online("pull", "t/m", "t/m").errors] == [
        "model_unhealthy"
    ] * 2
    assert hub.downloads() == sorted(model())


def test_space_is_checked_for_the_total_before_anything_is_written(online, hub):
    hub.publish("t/m", caches.sharded(3))
    hub.claimed_size = shutil.disk_usage(online.home).free // 2
    error = online("pull", "t/m").error
    assert (error["type"], online.cache.exists()) == ("insufficient_disk", False)
    assert error["needed_bytes"] > error["free_bytes"] > hub.claimed_size
    hub.claimed_size = 2**60
    planned = online("pull", "t/m", "--dry-run").one
    assert [planned[key] for key in ("fits", "fits_disk", "fits_memory")] == [False] * 3


def test_a_killed_pull_is_unhealthy_and_a_rerun_fetches_only_the_rest(online, hub):
    with stalled_pull(online, hub) as process:
        assert online("rm", "--force", "t/m").error["type"] == "model_in_use"
        assert online("pull", "t/m", "--timeout", "0.5").error["type"] == "model_in_use"
        assert online("prune", "--force").ok == []
        process.kill()
    assert online("health", "t/m").data[0]["health"] == "unhealthy"
    assert "download has not finished" in online("pack", "t/m", "-o", "p.tar").error["message"]
    hub.downloads()
    assert (online("pull", "t/m").one["action"], hub.downloads()) == ("downloaded", [WEIGHTS])
    assert online("health", "--deep", "t/m").one["warnings"][0]["code"] == "partial_download"
    assert online("prune", "--force").one["kind"] == "partial_download"


def test_files_that_a_killed_pull_had_not_hashed_are_hashed_by_the_rerun(online, hub):
    with stalled_pull(online, hub) as process:
        process.kill()
    caches.flip(next(online.cache.glob("*/snapshots/*/tokenizer_config.json")))
    hub.downloads()
    assert online("pull", "t/m").status == 0
    assert hub.downloads() == [WEIGHTS, "tokenizer_config.json"]


def test_a_signal_ends_it_at_once_and_leaves_no_partial_file(online, hub):
    with stalled_pull(online, hub) as process:
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), process.stdout.read()) == (143, b"")
    assert list(online.cache.rglob("*.incomplete")) == []


def test_waiting_for_the_lock_of_another_downloader_is_bounded(online, hub):
    etag = caches.etag(WEIGHTS, model(2)[WEIGHTS])
    lock = online.cache / f".locks/models--t--m/{etag}.lock"
    with mishaps.held(lock):
        error = online("pull", "t/m", "--timeout", "1").error
    assert (error["type"], error["file"]) == ("model_in_use", str(lock))
    assert online("pull", "t/m").status == 0


def test_two_pulls_at_once_download_each_file_once(online, hub):
    ran = online.pipeline("mlxk-pull t/m & mlxk-pull t/m; wait")
    assert sorted(data["action"] for data in ran.ok) == ["downloaded", "unchanged"]
    assert hub.downloads() == sorted(model())


LARGE = model(3, 2**20)


def cut_off(online, hub, stop):
    """Stop a pull in the middle of its weights, and return the file that it leaves."""
    hub.publish("t/m", LARGE)
    etag = caches.etag(WEIGHTS, LARGE[WEIGHTS])
    partial = online.cache / f"models--t--m/blobs/{etag}.incomplete"
    with stalled_pull(online, hub) as process:
        wait_for(lambda: partial.exists() and partial.stat().st_size >= 2**19)
        # A small file keeps its partial name for a moment after it is whole.
        wait_for(lambda: all(etag in path.name for path in online.cache.rglob("*.incomplete")))
        process.send_signal(stop)
    return partial


def test_a_rerun_drops_the_partial_name_of_a_file_that_was_just_finished(online, hub):
    with stalled_pull(online, hub) as process:
        process.kill()
    blob = next(online.cache.glob("*/snapshots/*/config.json")).resolve()
    Path(f"{blob}.incomplete").unlink(missing_ok=True)
    Path(f"{blob}.incomplete").hardlink_to(blob)
    assert online("pull", "t/m").ok
    assert list(blob.parent.glob(f"{blob.name}*")) == [blob]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_rerun_continues_a_file_that_was_cut_off(online, hub, stop):
    kept = cut_off(online, hub, stop).stat().st_size
    assert online("prune", "--dry-run").one["freed_bytes"] == kept
    assert online("pull", "t/m").one["download_bytes"] == len(LARGE[WEIGHTS]) - kept
    assert hub.ranges == [kept]
    assert online("health", "--deep", "t/m").one["warnings"] == []


def test_a_transfer_that_never_gets_further_is_given_up(online, hub):
    hub.publish("t/m", {WEIGHTS: LARGE[WEIGHTS]})
    hub.fail("drop from the start", DOWNLOAD)
    assert "keeps breaking off" in online("pull", "t/m").error["message"]


def test_a_continued_file_with_the_wrong_hash_is_fetched_anew(online, hub):
    caches.flip(cut_off(online, hub, signal.SIGKILL))
    assert online("pull", "t/m").ok
    assert len(hub.ranges) == 1
    assert online("health", "--deep", "t/m").one["warnings"] == []


def test_bytes_that_arrived_before_a_network_error_are_kept(online, hub):
    hub.publish("t/m", {WEIGHTS: LARGE[WEIGHTS]})
    hub.fail("drop", DOWNLOAD, times=1)
    hub.fail(429, DOWNLOAD, times=1, headers={"Retry-After": 3600})
    assert online("pull", "t/m").error["type"] == "network_error"
    assert online("pull", "t/m").one["download_bytes"] == len(LARGE[WEIGHTS]) - 2**19


def test_bytes_that_arrived_before_a_token_expired_are_kept(online, hub):
    hub.publish("t/m", {WEIGHTS: LARGE[WEIGHTS]})
    hub.fail("drop", DOWNLOAD, times=1)
    hub.fail(403, DOWNLOAD, times=1)
    assert online("pull", "t/m").error["type"] == "access_denied"
    assert online("pull", "t/m").one["download_bytes"] == len(LARGE[WEIGHTS]) - 2**19


def test_a_long_rate_limit_fails_at_once_and_names_the_wait(online, hub):
    hub.fail(429, DOWNLOAD, headers={"RateLimit": '"api";r=0;t=240'})
    assert "240 s" in online("pull", "t/m", "--timeout", "3").error["message"]


def test_a_refusal_is_explained_by_its_real_cause(online, hub):
    caches.write_folder(online.home / "models/mine", model())
    hub.fail(401, "llama3.2|mine")
    hub.fail(404, "/tree/")
    bare, folder, listed = online("pull", "llama3.2", "models/mine", "t/m").errors
    assert (bare["type"], "mlxk-search llama3.2" in bare["message"]) == ("model_not_found", True)
    assert "write ./models/mine" in folder["message"]
    assert (listed["type"], "its file list" in listed["message"]) == ("network_error", True)


@pytest.mark.parametrize("command", ["clone models/mine", "gen models/mine -n hi"])
def test_a_folder_that_is_named_like_a_repository_is_not_fetched(online, hub, command):
    caches.write_folder(online.home / "models/mine", model())
    assert "write ./models/mine" in online(*command.split()).error["message"]
    assert hub.requests == []
