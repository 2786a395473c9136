"""Processes that stay loaded between the rounds of a race."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2

from support import real_models
from support.server import eventually

OLLAMA = os.environ.get("BENCH_OLLAMA") or shutil.which("ollama")
LARGE = real_models.HOME.with_name("large")
"""Keeps the models that only benchmarks need, and the conversions, between runs."""
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextlib.contextmanager
def co_process(shell, *command):
    """Gives a function from a list of jobs to their lines of JSON."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=shell.env, text=True, **pipes) as process:

        def write(jobs):
            process.stdin.write("".join(json.dumps(job) + "\n" for job in jobs))
            process.stdin.flush()

        def ask(jobs):
            threading.Thread(target=write, args=(jobs,)).start()
            return [json.loads(process.stdout.readline()) for _ in jobs]

        yield ask


@contextlib.contextmanager
def http_server(start):
    """`start` takes a free loopback port and gives the command and its environment."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, env = start(port)
    url = f"http://127.0.0.1:{port}"

    def answers():
        with contextlib.suppress(httpx2.TransportError):
            return client.get("/")

    with (
        subprocess.Popen(list(map(str, command)), env=env, **_QUIET) as process,
        httpx2.Client(base_url=url, timeout=900, trust_env=False) as client,
    ):
        try:
            eventually(answers)
            yield client
        finally:
            process.terminate()


def post_all(client, path, bodies, at_once):
    def post(body):
        return client.post(path, json=body).raise_for_status().json()

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(post, bodies))


@contextlib.contextmanager
def ollama(shell, folder, slots, bits=None):
    """Gives a function from templated prompts to Ollama's greedy replies.

    Ollama imports the model in `folder` once, and for 4 `bits` quantizes it in its default way.
    """
    size = folder.parents[1].name.split("--")[-1].removesuffix("-Instruct").lower()
    name = f"{size}-{'4bit' if bits else 'bf16'}"
    env = shell.env | {"OLLAMA_NO_CLOUD": "1", "OLLAMA_NUM_PARALLEL": str(slots)}
    env |= {"OLLAMA_KEEP_ALIVE": "1h", "OLLAMA_CONTEXT_LENGTH": "512"}
    env |= {"OLLAMA_MODELS": str(LARGE / "ollama")}

    def start(port):
        env["OLLAMA_HOST"] = f"127.0.0.1:{port}"
        return [OLLAMA, "serve"], env

    def ask(prompts, tokens, **more):
        options = {"temperature": 0, "repeat_penalty": 1, "num_predict": tokens}
        body = {"model": name, "raw": True, "stream": False, "options": options} | more
        return post_all(client, "/api/generate", [body | {"prompt": p} for p in prompts], slots)

    with http_server(start) as client:
        if client.post("/api/show", json={"model": name}).is_error:
            copy = shutil.copytree(folder, shell.home / name, dirs_exist_ok=True)
            (copy / "Modelfile").write_text("FROM .\n")
            command = [OLLAMA, "create", name, *(["-q", "q4_K_M"] if bits else [])]
            subprocess.run(command, cwd=copy, env=env, check=True, **_QUIET)
        ask(["Hello"], 1)
        yield ask
