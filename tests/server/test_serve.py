"""mlxk-serve as a process: its guards, its queue, its models, and --server."""

import contextlib
import json
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mlxk.core.errors import Failure
from mlxk.core.models.folder import open_folder
from mlxk.engine.base import stamp_of
from mlxk.engine.options import EngineOptions
from mlxk.engine.tasks import GENERATE
from mlxk.operations.load import identify_model
from support import tiny
from support.commands import SPEECH
from support.real_models import EMBEDDER, WHISPER
from support.server import Server, eventually, untimed
from support.whisper import scripted_whisper

ENDLESS = {"max_tokens": 10**6}


@pytest.fixture
def endless(tmp_path):
    folder = tmp_path / "workspaces" / "endless"
    return tiny.scripted_model(folder, [["q", "la", "la"]], max_position_embeddings=10**6).name


@contextlib.contextmanager
def hanging_up(server, model, **parameters):
    """A request whose client leaves at the end of the block."""
    messages = [{"role": "user", "content": "qq"}]
    body = json.dumps({"model": model, "messages": messages} | parameters)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        yield


def test_gen_gives_the_same_records_here_and_on_a_server(mlxk, served, workspaces, babbler):
    jobs = [{"id": n, "prompt": "q" * n, "seed": n, "temperature": n % 2} for n in range(50)]
    jobs += [{"id": 50, "prompt": "q" * 5000}]
    jobs += [{"id": 51, "prompt": "q", "schema": {"type": "boolean"}}]
    command = ["gen", "babbler", "--max-tokens", 6, "--system", "Be brief"]
    local = mlxk(*command, stdin=jobs, env={"MLXK_WORKSPACE_HOME": workspaces})
    assert untimed(served(*command, stdin=jobs)) == untimed(local)
    assert (len(local.data), len(local.errors)) == (50, 2)


def test_transcribe_gives_the_same_records_here_and_on_a_server(real, served, tmp_path):
    (tmp_path / "notes.txt").write_text("no audio")
    command = ["transcribe", "-m", WHISPER, "-", "notes.txt", SPEECH]
    local = real(*command, stdin=SPEECH.read_bytes())
    assert untimed(served(*command, stdin=SPEECH.read_bytes())) == untimed(local)
    assert (len(local.data), len(local.errors)) == (2, 1)


def test_a_bad_language_is_a_usage_error_here_and_on_a_server(mlxk, served, workspaces):
    model = scripted_whisper(workspaces / "picky-whisper").name
    command = ["transcribe", "-m", model, "--language", "klingon", SPEECH, SPEECH]
    local = mlxk(*command, env={"MLXK_WORKSPACE_HOME": workspaces})
    assert untimed(served(*command)) == untimed(local)
    assert local.error["type"] == "usage"


def test_a_model_is_identified_without_being_loaded(server, scripted):
    def identify():
        return identify_model(GENERATE, folder.name, EngineOptions(), server=server.url)

    folder = scripted(["q", "old"])
    before = identify()
    assert before.stamp == stamp_of(open_folder(folder))
    (folder / "README.md").write_text("A note changes no answer.")
    assert identify() == before
    scripted(["q", "newer"])
    assert identify().stamp != before.stamp
    assert folder.name not in [line["model"] for line in server.events("loaded")]
    with pytest.raises(Failure, match="has no model no/such"):
        identify_model(GENERATE, "no/such", EngineOptions(), server=server.url)


def test_no_error_advises_a_flag_that_its_client_lacks(server, served, workspaces):
    tiny.random_model(workspaces / "own-code", model_file="own.py").joinpath("own.py").touch()
    expected = "own-code needs to run its own code; a server never runs a model's code"
    assert server.chat("own-code", "q").json()["error"]["message"] == expected
    assert served("gen", "own-code", "q").error["message"] == expected
    reply = server.http.post("/v1/embeddings", json={"model": "own-code", "input": "a"})
    assert reply.json()["error"]["message"] == "own-code is a text model"
    assert served("embed", "own-code", "a").error["message"].endswith("; use mlxk-gen")


def test_metrics(server, scripted):
    model = scripted(["q", "a", "b"]).name
    usage = server.chat(model, "qqq").json()["usage"]
    eventually(lambda: server.jobs() == 0)
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["mlxk_prompt_tokens_total", model] == usage["prompt_tokens"] == 3
    assert values["mlxk_generation_tokens_total", model] == usage["completion_tokens"]
    assert values["mlxk_time_to_first_token_seconds_count", model] == 1
    assert (
        values["mlxk_jobs_running", model] == values["mlxk_cached_prompt_tokens_total", model] == 0
    )
    assert values["mlxk_requests_total", "/v1/chat/completions", "200"] >= 1


def test_an_alias_names_a_folder_and_a_model_that_fails_to_load_harms_no_other(mlxk, tmp_path):
    tiny.scripted_model(tmp_path / "greeter", [["q", "hello"]])
    tiny.random_model(tmp_path / "workspaces" / "misfit", hidden_size=32, num_hidden_layers=1)
    with Server(mlxk, "--alias", "gpt-4o=./greeter") as server, ThreadPoolExecutor() as pool:
        replies = list(pool.map(server.chat, ["misfit", "gpt-4o"] * 3, "q" * 6))
        assert [reply.status_code for reply in replies] == [400, 200] * 3
        assert replies[1].json()["choices"][0]["message"]["content"] == "hello"
        assert server.http.get("/v1/models/gpt-4o").json()["id"] == "gpt-4o"
        assert mlxk("gen", "gpt-4o", "q", "--server", server.url).one["text"] == "hello"


def test_a_client_imports_no_engine(served, babbler):
    ran = served("gen", babbler, "q", "--max-tokens", 1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.one["text"]
    assert imported & {"orjson", "mlx", "numpy", "transformers", "huggingface_hub"} == {"orjson"}
    assert "mlxk.engine.load" not in imported  # It would be a third of a warm call's time.


@pytest.mark.parametrize(
    "command", [["gen", "m", "q"], ["embed", "m", "q"], ["transcribe", SPEECH]]
)
def test_an_unreachable_server_is_a_network_error(mlxk, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert mlxk(*command, "--server", url).error["type"] == "network_error"


@pytest.mark.parametrize("header", [{"Host": "evil.example"}, {"Origin": "https://evil.example"}])
def test_web_pages_are_refused(server, header):
    response = server.http.get("/v1/models", headers=header)
    assert (response.status_code, response.json()["error"]["code"]) == (403, "access_denied")
    assert "access-control-allow-origin" not in response.headers


def test_a_request_cannot_reach_a_path_a_url_or_a_models_code(server, workspaces, tmp_path):
    outside = tiny.random_model(tmp_path / "outside")
    for name in (str(outside), f"{workspaces}/../{outside.parent.name}/outside", "x/../../outside"):
        assert server.chat(name, "q").status_code == 404
    with socket.create_server(("127.0.0.1", 0)) as bait:
        for url in (f"http://127.0.0.1:{bait.getsockname()[1]}/", str(SPEECH), f"file://{SPEECH}"):
            part = {"type": "image_url", "image_url": {"url": url}}
            assert server.chat("babbler", [part]).json()["error"]["param"] == "image_url"
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    coded = tiny.random_model(workspaces / "coded", model_file="own.py")
    (coded / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert server.chat("coded", "q").json()["error"]["code"] == "remote_code_refused"
    assert not (tmp_path / "ran").exists()


def test_the_log_has_the_request_id_and_no_prompt(server, babbler):
    responses = [server.chat("babbler", "secret", max_tokens=1), server.chat("babbler", ["secret"])]
    ids = [response.headers["x-request-id"] for response in responses]
    eventually(lambda: all(id in server.log for id in ids))
    lines = {line["request_id"]: line for line in server.events("request")}
    assert [(lines[id]["status"], lines[id].get("error")) for id in ids] == [
        (200, None),
        (400, "invalid_input"),
    ]
    assert "secret" not in server.log


def test_it_refuses_to_start(mlxk, server):
    assert "MLXK_API_KEY" in mlxk("serve", "--host", "0.0.0.0").error["message"]
    assert "--port" in mlxk("serve", "--port", urlsplit(server.url).port).error["message"]
    assert mlxk("serve", "--port", 0, "--model", "no/such").error["type"] == "model_not_found"
    assert mlxk("serve", "--port", 0, "--alias", "a=no/such").error["type"] == "model_not_found"
    assert "NAME=MODEL" in mlxk("serve", "--alias", "gpt-4o").error["message"]
    assert "two models" in mlxk("serve", "--alias", "a=b", "--alias", "a=c").error["message"]
    assert "needs --model" in mlxk("serve", "--port", 0, "--draft-model", "m").error["message"]
    assert mlxk("serve", "--kv-bits", 8, "--max-kv-size", 16).error["type"] == "usage"


def test_key_cors_hosts_and_sizes(mlxk):
    flags = ["--cors", "https://app.example", "--allow-host", "box", "--max-body", "1k"]
    with Server(mlxk, *flags, "--max-audio", "2k", env={"MLXK_API_KEY": "sésame€"}) as server:
        assert server.health() == {"status": "healthy"}
        assert mlxk("gen", "m", "q", "--server", server.url).error["type"] == "access_denied"
        keyed = {"MLXK_API_KEY": "sésame€", "MLXK_SERVER": server.url}
        assert mlxk("gen", "m", "q", env=keyed).error["type"] == "model_not_found"
        server.http.headers = {"Authorization": "Bearer sésame€".encode()}
        page = server.http.get(
            "/v1/models", headers={"Origin": "https://app.example", "Host": "box"}
        )
        assert page.headers["access-control-allow-origin"] == "https://app.example"
        assert page.status_code == 200
        assert server.chat("m", "q" * 1000).status_code == 413
        chunked = server.http.post("/v1/embeddings", content=iter([b" " * 600] * 2))
        assert "--max-body" in chunked.json()["error"]["message"]
        upload = server.http.post("/v1/audio/transcriptions", files={"file": b"x" * 3000})
        assert "--max-audio" in upload.json()["error"]["message"]
        assert "same€" not in server.log
        server.http.headers = {}
        for key, status in [("sésame€", 200), ("sesame", 401), ("", 401)]:
            response = server.http.get("/metrics", headers={"x-api-key": key.encode()})
            assert response.status_code == status


def test_the_queue_is_bounded_a_hang_up_frees_it_and_sigterm_drains(mlxk, endless):
    with Server(mlxk, "--model", endless, "--max-queue", 2) as server:
        with hanging_up(server, endless, **ENDLESS):
            with hanging_up(server, endless, **ENDLESS, stream=True):
                eventually(lambda: server.jobs() == 2)
                refused = server.chat(endless, "q")
                assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            eventually(lambda: server.jobs() == 1)
            jobs, flags = [{"prompt": "qq"}] * 3, ["--server", server.url, "--max-tokens", 2]
            assert len(mlxk("gen", endless, *flags, stdin=jobs).ok) == 3  # it waits its turn
        eventually(lambda: server.jobs() == 0)
        assert [line["status"] for line in server.events("request")].count(499) == 2
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(server.chat, None, "q", max_tokens=500)
            eventually(server.jobs)
            server.process.terminate()
            assert reply.result().json()["usage"]["completion_tokens"] == 500
        assert server.process.wait() == 0
        socket.create_server(("127.0.0.1", urlsplit(server.url).port)).close()


def test_a_second_signal_cuts_requests_off_with_an_error(mlxk, endless):
    with Server(mlxk) as server, ThreadPoolExecutor() as pool:
        replies = [
            pool.submit(server.chat, endless, "qq", **ENDLESS, stream=s) for s in (False, True)
        ]
        eventually(lambda: server.jobs() == 2)
        server.process.terminate()
        eventually(lambda: server.events("stopping"))
        server.process.terminate()
        whole, streamed = (reply.result() for reply in replies)
        assert (whole.status_code, whole.json()["error"]["code"]) == (503, "network_error")
        assert streamed.text.endswith(f"data: {whole.text}\n")
        assert (server.process.wait(), server.events("warning")) == (143, [])


def test_texts_that_are_too_large_only_together_go_in_smaller_groups(real):
    with Server(real, "--max-body", "1k") as server:
        texts = ["a" * 300] * 9 + ["b" * 1000]
        ran = real("embed", EMBEDDER, "--server", server.url, *texts)
        assert (len(ran.data), ran.error["id"]) == (9, 10)


def test_a_server_that_dies_in_mid_answer_is_no_success(mlxk, endless):
    with Server(mlxk, "--batch-size", 1) as server:
        flags = ["-n", "--server", server.url, "--max-tokens", 10**6]
        with mlxk.start("gen", endless, "q", *flags) as client:
            eventually(server.jobs)
            server.process.kill()
            assert json.loads(client.stdout.read())["error"]["type"] == "network_error"
            assert client.wait() == 1


def test_models_come_and_go_within_the_memory_limit(mlxk, tmp_path):
    for seed, name in enumerate("abc"):  # each needs 1.4 MB with its KV cache
        tiny.random_model(tmp_path / "workspaces" / name, seed=seed)
    with Server(mlxk, "--memory-limit", "3500k", "--idle-timeout", "4s") as server:
        texts = [server.chat(name, "q", max_tokens=9).json()["choices"] for name in "abac"]
        assert texts[0] == texts[2] != texts[1]
        assert [line["model"] for line in server.events("loaded")] == ["a", "b", "c"]
        eventually(lambda: len(server.events("unloaded")) == 3)
        gone = [(line["model"], line["reason"]) for line in server.events("unloaded")]
        assert gone == [("b", "memory"), ("a", "idle"), ("c", "idle")]


def test_the_kv_cache_is_bounded_as_in_a_local_run(mlxk, babbler):
    command, bound = ["gen", babbler, "q" * 40, "--max-tokens", 40], ["--max-kv-size", 16]
    with Server(mlxk, "--model", babbler, *bound) as server:
        remote = [*command, "--server", server.url, "--resume", "out"]
        ran = mlxk(*remote)
        assert ran.one["text"] == mlxk(*command, *bound).one["text"]
        assert "--max-kv-size keeps 16" in ran.stderr
        assert mlxk(*remote).ok == []
    assert len(mlxk(*command, "--resume", "out").ok) == 1


def test_a_draft_model_is_only_for_the_preloaded_ones(mlxk, babbler, tmp_path):
    stranger = tiny.scripted_model(tmp_path / "stranger", [["q", "hello"]], special=["<x>"])
    flags = ["--draft-model", babbler, "--model"]
    assert "other tokens" in mlxk("serve", "--port", 0, *flags, stranger).error["message"]
    with Server(mlxk, *flags, babbler, "--alias", f"stranger={stranger}") as server:
        assert server.chat(None, "q", max_tokens=9).json()["usage"]["completion_tokens"] == 9
        assert server.chat("stranger", "q").json()["choices"][0]["message"]["content"] == "hello"


def test_a_replaced_workspace_is_loaded_again(server, scripted):
    for word in ("old", "new", "newer"):
        for file in (model := scripted(["q", word])).iterdir():
            os.utime(file, (1, 1))  # A Nix store gives every file this time.
        reply = server.chat(model.name, "q").json()
        assert reply["choices"][0]["message"]["content"] == word


MALFORMED = [b"", b"{", b"[]", b"\xff", b'{"model":7}', b'{"model":"babbler","messages":[{}]}']
MALFORMED += [b'{"messages":' + b"[" * 900 + b"]" * 900 + b"}", b'{"model":"babbler","n":1e9}']
PATHS = ["/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/audio/translations"]
PATHS += ["/mlxk/v1/generate?model=babbler", "/mlxk/v1/transcribe?options=1", "/nowhere"]


@pytest.fixture
def fresh_server(mlxk, workspaces):
    with Server(mlxk, env={"MLXK_WORKSPACE_HOME": workspaces}) as server:
        yield server


def test_mixed_traffic_gets_no_5xx_and_no_wrong_answer_and_memory_levels_off(fresh_server, babbler):
    server = fresh_server  # The memory of the shared one moves with the models of other tests.

    def client(number):
        chance = random.Random(number)
        prompt, kind = "q" * chance.randint(1, 200), chance.random()
        if kind < 0.15:
            response = server.http.post(chance.choice(PATHS), content=chance.choice(MALFORMED))
            assert response.status_code < 500
        elif kind < 0.3:
            with hanging_up(server, "babbler", stream=kind < 0.22):
                server.health()
        else:
            reply = server.chat("babbler", prompt, choices=[f"for {number}"]).json()
            assert reply["choices"][0]["message"]["content"] == f"for {number}"
            assert reply["usage"]["prompt_tokens"] == len(prompt) + 4

    sizes = []
    with ThreadPoolExecutor(32) as clients:
        for start in range(0, 1500, 300):
            list(clients.map(client, range(start, start + 300)))
            eventually(lambda: server.health()["requests"] == server.jobs() == 0)
            sizes.append(psutil.Process(server.process.pid).memory_info().rss)
    lines = server.events("request")
    assert [
        line for line in lines if line["status"] >= 500 or line.get("error") == "internal_error"
    ] == []
    # MLX's cache of freed buffers takes up to 64 MiB, and how soon it fills depends on timing.
    assert min(sizes[-2:]) - sizes[0] < (64 + 24) * 2**20
