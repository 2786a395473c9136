"""MLXK_SERVER=auto: a private server that is started, reused and ended without being minded."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
import pytest

from support import caches, tiny
from support.commands import SPEECH, Shell
from support.hub import Hub
from support.server import eventually, untimed
from support.whisper import scripted_whisper

LOCAL = {"MLXK_SERVER": None}


@pytest.fixture(scope="module")
def auto(tmp_path_factory):
    """The tests share one server, and each must cope with finding it running or not."""
    # A socket's path is limited to about 100 bytes, which pytest's folders can exceed.
    with tempfile.TemporaryDirectory() as runtime:
        shell = Shell(tmp_path_factory.mktemp("auto"), MLXK_SERVER="auto", XDG_RUNTIME_DIR=runtime)
        tiny.scripted_model(shell.home / "greeter", [["q", "hello"]])
        yield shell
        shell("serve", "--stop")


def servers(shell):
    return shell("serve", "--status").ok


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_twenty_first_calls_start_one_server_that_keeps_none_of_their_descriptors(auto):
    auto("serve", "--stop")
    # Each pipeline ends only when all holders have closed stdout, stderr and descriptor 7.
    call = "mlxk-gen ./greeter q -n --text 2>&1 7>&1 | sort"
    ran = auto.pipeline(f"for n in $(seq 20); do {call} & done; wait")
    assert ran.text.split() == ["hello"] * 20
    (server,) = servers(auto)
    assert server["models"] == [str(auto.home / "greeter")]
    log = [json.loads(line)["event"] for line in Path(server["log"]).read_text().splitlines()]
    assert log == ["listening", "loaded"]
    assert Path(server["socket"]).parent.stat().st_mode & 0o777 == 0o700
    assert os.getsid(server["pid"]) == server["pid"]


def test_records_errors_and_statuses_are_those_of_a_local_run(auto):
    tiny.random_model(auto.home / "babbler")
    scripted_whisper(auto.home / "whisper")
    (tiny.random_model(auto.home / "broken") / "model.safetensors").write_bytes(b"rot")
    tiny.random_model(auto.home / "coded", model_file="own.py").joinpath("own.py").touch()
    jobs = [{"prompt": "q"}, {"prompt": "q" * 5000}, {"prompt": "qq", "temperature": 1, "seed": 1}]
    statuses = []
    for command in (
        ["gen", "./babbler", "--max-tokens", 5],
        ["gen", "./broken"],
        ["gen", "./coded"],
        ["gen", "./whisper"],
        ["gen", "no/such"],
        ["transcribe", "-m", "./whisper", SPEECH],
    ):
        ran = auto(*command, stdin=jobs)
        assert untimed(ran) == untimed(auto(*command, stdin=jobs, env=LOCAL))
        statuses.append(ran.status)
    assert statuses == [1, 1, 1, 1, 1, 0]
    assert {str(auto.home / "babbler"), str(auto.home / "whisper")} <= {*servers(auto)[0]["models"]}


def test_an_option_about_loading_takes_effect(auto):
    error = auto("gen", "./greeter", "q", "--memory-limit", "1k").error
    assert (error["type"], error["available_bytes"]) == ("insufficient_memory", 1000)
    assert "--memory-limit allows no more" in error["message"]


def test_a_download_a_pull_and_a_removal_show_in_the_next_call(auto, tmp_path):
    with Hub() as hub:
        for word in ("old", "newer"):
            files = files_of(tiny.scripted_model(tmp_path / word, [["q", word]]))
            commit = hub.publish("t/m", files)
            if word == "newer":
                assert auto("pull", "t/m", env=hub.env).ok
            answer = auto("gen", "t/m", "q", env=hub.env).one
            assert (answer["text"], answer["hash"]) == (word, commit)
    assert auto("rm", "-f", "t/m").ok
    assert auto("gen", "t/m", "q").error["type"] == "model_not_found"
    eventually(lambda: "t/m" not in servers(auto)[0]["models"])


def test_an_interrupt_cancels_the_job_and_a_crash_is_an_error_only_for_its_own_call(auto):
    tiny.scripted_model(auto.home / "endless", [["q", "la", "la"]], max_position_embeddings=10**6)
    command = ["gen", "./endless", "q", "-n", "--text", "--max-tokens", 10**6]
    with auto.start(*command) as client:
        client.stdout.read(2)
        client.send_signal(signal.SIGINT)
        assert client.wait() == 130
    eventually(lambda: servers(auto)[0]["requests"] == 0)
    (crashed,) = servers(auto)
    with auto.start(*command) as client:
        client.stdout.read(2)
        os.kill(crashed["pid"], signal.SIGKILL)
        assert crashed["log"] in client.communicate()[1].decode()
        assert client.returncode == 1
    assert auto("gen", "./greeter", "q").one["text"] == "hello"


def test_a_running_filter_outlives_a_stop(auto):
    with auto.start("gen", "./greeter") as client:
        for _ in range(2):
            client.stdin.write(b'{"prompt": "q"}\n')
            client.stdin.flush()
            assert json.loads(client.stdout.readline())["data"]["text"] == "hello"
            stopped = auto("serve", "--stop").one
            assert (stopped["state"], servers(auto)) == ("stopped", [])
            eventually(lambda: has_exited(stopped["pid"]))  # noqa: B023


def test_another_cache_gets_its_own_server_which_exits_when_idle(auto, tmp_path):
    other = tiny.scripted_model(tmp_path / "other", [["q", "other"]])
    caches.add(auto.home / "relative/hub", "t/other", files_of(other))
    env = {"HF_HOME": "relative", "MLXK_SERVER_IDLE": 2}
    with auto.start("gen", "t/other", env=env) as client:
        client.stdin.write(b'{"prompt": "q"}\n')
        client.stdin.flush()
        (server,) = eventually(lambda: [s for s in servers(auto) if "relative" in s["cache"]])
        assert json.loads(client.communicate()[0])["data"]["text"] == "other"
    eventually(lambda: has_exited(server["pid"]))


def test_an_upgrade_or_another_cache_changes_the_socket(auto, tmp_path):
    import mlxk

    copy = shutil.copytree(Path(mlxk.__file__).parent, tmp_path / "mlxk")
    code = "from mlxk.engine.remote.auto import socket_path; print(socket_path())"

    def path(**env):
        return auto.run(["python", "-c", code], env={"PYTHONPATH": tmp_path} | env).text

    before = path()
    assert path(PWD="/elsewhere") == before != path(HF_HOME=tmp_path)
    assert path(MLXK_CPU_KERNELS="off") != path(MLXK_CPU_KERNELS="")
    (copy / "engine/base.py").touch()
    assert path().strip().endswith(".sock")
    assert path() != before


def test_a_runtime_folder_that_is_gone_is_passed_over(auto, tmp_path):
    env = {"XDG_RUNTIME_DIR": tmp_path / "gone", "TMPDIR": tmp_path}
    with tempfile.TemporaryDirectory(dir="/tmp") as state:
        assert auto("serve", "--status", env=env | {"XDG_STATE_HOME": state}).status == 0
        assert os.listdir(f"{state}/mlxk") == [f"mlxk-{os.getuid()}"]
    too_long = {"XDG_STATE_HOME": tmp_path / ("x" * 100)}
    assert auto("serve", "--status", env=env | too_long).status == 0
    assert (tmp_path / f"mlxk-{os.getuid()}").is_dir()


def test_what_it_refuses(auto, tmp_path):
    (shared := tmp_path / f"mlxk-{os.getuid()}").mkdir()
    shared.chmod(0o777)
    ask = ["gen", "./greeter", "q"]
    assert auto(*ask, env={"XDG_RUNTIME_DIR": tmp_path}).error["type"] == "access_denied"
    assert "MLXK_SERVER_IDLE" in auto(*ask, env={"MLXK_SERVER_IDLE": "soon"}).error["message"]
    assert "drop --port" in auto("serve", "--stop", "--port", 9).error["message"]
