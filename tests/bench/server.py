"""mlxk-serve on loopback: warm calls, fairness, a long run of mixed traffic, and throughput."""

import http.client
import itertools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psutil

from bench import peers
from bench.text import stories
from bench.timing import cost, race, report, timed
from support import tiny
from support.commands import SPEECH
from support.real_models import CHAT, WHISPER, folder
from support.server import Server, eventually

REQUESTS = int(os.environ.get("BENCH_REQUESTS", 10_000))
PROMPT_TOKENS = int(os.environ.get("BENCH_PROMPT_TOKENS", 4_000))
CLIENTS = 64
LETTERS = "abcdefgh"


def run(shell):
    warm_call(shell)
    cold_start(shell)
    with Server(shell, "--model", CHAT) as server:
        longest_gap(server)
        throughputs(shell, server)
    mixed_traffic(shell)


def row(job, ours):
    print(f"| {job} | {ours} | | |", flush=True)


def warm_call(shell):
    overheads = []

    def ours():
        started = time.perf_counter()
        ran = shell("gen", CHAT, *stories(1), "-n", "--max-tokens", 1, env=auto)
        seconds = time.perf_counter() - started
        overheads.append(seconds - ran.one["timing"]["seconds"])
        return seconds

    with tempfile.TemporaryDirectory() as runtime, ollama_run(shell) as theirs:
        auto = {"MLXK_SERVER": "auto", "XDG_RUNTIME_DIR": runtime}
        try:
            first = ours()
            times = race({"ours": ours} | ({"ollama": theirs} if theirs else {}), rounds=31)
        finally:
            shell("serve", "--stop", env=auto)
    report("one token under auto", times["ours"], "its first call", first)
    row("of which outside the engine", f"{statistics.median(overheads[1:]):.3f} s")
    if theirs:
        report("one token under auto", times["ours"], "ollama run", times["ollama"])


def cold_start(shell):
    question, path = "What is the capital of France?", folder(CHAT)
    commands = {
        "ours": ["mlxk-gen", CHAT, question, "-n", "--max-tokens", 1],
        "stock": ["mlx_lm.generate", "--model", path, "--prompt", question, "--max-tokens", 1],
    }
    times = race({name: lambda c=c: cost(shell, c).seconds for name, c in commands.items()}, 9)
    report("cold start, one token", times["ours"], "mlx_lm.generate", times["stock"])


@contextmanager
def ollama_run(shell):
    """Gives a function that times `ollama run` for one token, or None without Ollama."""
    if not peers.OLLAMA:
        yield None
        return
    env = shell.env | {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "512"}

    def start(port):
        env["OLLAMA_HOST"] = f"127.0.0.1:{port}"
        return [peers.OLLAMA, "serve"], env

    def ollama(*args):
        options = {"cwd": copy, "env": env, "capture_output": True, "timeout": 120}
        subprocess.run([peers.OLLAMA, *args], input=b"", check=True, **options)

    copy = shutil.copytree(folder(CHAT), shell.home / "one-token")
    (copy / "Modelfile").write_text("FROM .\nPARAMETER num_predict 1\n")
    with peers.http_server(start):
        ollama("create", "one-token")
        ollama("run", "one-token", "Hello")
        yield lambda: timed(lambda: ollama("run", "one-token", *stories(1)))


def longest_gap(server):
    """One stream runs on while Whisper loads and transcribes, and a long prompt is read."""
    arrivals, done = [], threading.Event()
    counting = {"model": CHAT, "prompt": "1, 2, 3, 4, 5, 6,", "max_tokens": 4000, "stream": True}

    def listen():
        with server.http.stream("POST", "/v1/completions", json=counting) as response:
            for _ in filter(None, response.iter_lines()):
                arrivals.append(time.perf_counter())
                if done.is_set():
                    return
        raise AssertionError("the stream ended before the other requests")

    def transcribe():
        form = {"data": {"model": WHISPER}, "files": {"file": SPEECH.read_bytes()}}
        server.http.post("/v1/audio/transcriptions", **form).raise_for_status()

    with ThreadPoolExecutor() as pool:
        stream = pool.submit(listen)
        try:
            eventually(lambda: len(arrivals) > 5 or stream.done())
            loading = pool.submit(transcribe)
            reply = server.chat(CHAT, " word" * PROMPT_TOKENS, max_tokens=1).raise_for_status()
            loading.result()
        finally:
            done.set()
        stream.result()
    gap = max(later - earlier for earlier, later in itertools.pairwise(arrivals))
    tokens = reply.json()["usage"]["prompt_tokens"]
    row(f"longest gap in a stream, beside a load and {tokens:,} tokens", f"{gap:.2f} s")


def throughput(client, model, clients, tokens=32):
    bodies = [
        {"model": model, "messages": [{"role": "user", "content": story}], "max_tokens": tokens}
        for story in stories(clients)
    ]
    started = time.perf_counter()
    replies = peers.post_all(client, "/v1/chat/completions", bodies, clients)
    return sum(r["usage"]["completion_tokens"] for r in replies) / (time.perf_counter() - started)


def throughputs(shell, server):
    rates = race({n: lambda n=n: throughput(server.http, CHAT, n) for n in (1, 16)})
    report("16 clients × 32 tokens", rates[16], "one client", rates[1], "tokens/s")
    path = str(folder(CHAT))
    command = ["mlx_lm.server", "--model", path, "--port"]
    with peers.http_server(lambda port: ([*command, port], shell.env)) as stock:
        throughput(stock, path, 1, 1)
        # This is small and runs once, since mlx_lm.server is slow on a CPU.
        ours, theirs = throughput(server.http, CHAT, 4, 8), throughput(stock, path, 4, 8)
    report("4 clients × 8 tokens", ours, "mlx_lm.server", theirs, "tokens/s")


def one_request(address, number):
    """Every tenth asks for an endless stream and hangs up. The others can tell their own answer."""
    hangs_up = number % 10 == 0
    prompt = "." * (1 + number % 23) + ("q" if hangs_up else LETTERS[number % len(LETTERS)])
    body = {"model": "echo", "prompt": prompt, "max_tokens": 4000, "stream": hangs_up}
    with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        with connection.getresponse() as response:
            if response.status != 200:
                return "lost"
            if hangs_up:
                return "cancelled" if response.readline().startswith(b"data:") else "lost"
            reply = json.load(response)
    answer = reply["choices"][0]["text"], reply["usage"]["prompt_tokens"]
    return "right" if answer == (prompt[-1].upper(), 1 + len(prompt)) else "lost"


def mixed_traffic(shell):
    scripts = [["q", "la", "la"], *([letter, letter.upper()] for letter in LETTERS)]
    tiny.scripted_model(shell.home / "workspaces/echo", scripts, max_position_embeddings=8192)
    outcomes, sizes, part = Counter(), [], REQUESTS // 5
    with Server(shell, "--model", "echo") as server, ThreadPoolExecutor(CLIENTS) as clients:
        address, started = urlsplit(server.url).netloc, time.perf_counter()
        for first in range(0, 5 * part, part):
            outcomes.update(clients.map(one_request, [address] * part, range(first, first + part)))
            eventually(lambda: server.health()["requests"] == server.jobs() == 0)
            sizes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        rate = outcomes.total() / (time.perf_counter() - started)
    job = f"{outcomes.total():,} requests from {CLIENTS} clients (tiny model)"
    row(job, f"{outcomes['lost']} lost, {outcomes['cancelled']:,} cancelled, {rate:.0f}/s")
    report("memory after all of them", sizes[-1], "after a fifth", sizes[0], "MB")
