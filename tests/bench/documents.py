"""Ranking a large index, and how reading tables and splitting documents scale."""

import csv
import random
import sys

import numpy as np
import orjson

from bench.timing import cost, race
from support.commands import ROOT
from support.real_models import EMBEDDER, folder
from support.server import Server

_WORDS = (ROOT / "README.md").read_text().split()
_READ_TABLE = """
import sys
from mlxk.cli.input.tables import read_rows
print(sum(1 for _ in read_rows(open(sys.argv[1], "rb"))))
"""


def prose(chance, words):
    return " ".join(chance.choices(_WORDS, k=words))


def write_index(path, count):
    """Records as mlxk-embed writes them for passages, with random unit vectors."""
    chance, numbers = random.Random(0), np.random.default_rng(0)
    model = {"model": EMBEDDER, "hash": folder(EMBEDDER).name}
    texts = [prose(chance, 100) for _ in range(100)]
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    with open(path, "wb") as file:
        for n in range(count):
            vector = numbers.standard_normal(384, np.float32)
            data = {"id": f"a.md#{n + 1}", **model, "text": texts[n % 100]}
            data["input"] = {"file": "a.md", "line": n + 1}
            data |= {"embedding": vector / np.linalg.norm(vector), "truncated": False}
            record = {"status": "success", "command": "embed", "data": data, "error": None}
            file.write(orjson.dumps(record, option=options))


def write_rows(home, count):
    """The same rows as a table, as answers and as paragraphs."""
    chance = random.Random(0)
    bodies = [prose(chance, 30) for _ in range(count)]
    with open(home / f"{count}.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "body"), *enumerate(bodies)])
    answer = {"model": "m", "hash": None, "text": "bug", "finish_reason": "stop"}
    answers = (answer | {"id": n, "input": {"body": body}} for n, body in enumerate(bodies))
    (home / f"{count}.jsonl").write_bytes(b"\n".join(map(orjson.dumps, answers)))
    (home / f"{count}.txt").write_text("\n\n".join(bodies))


def measure(shell, commands):
    """Print the median time and the highest peak of each shell command."""
    peaks = dict.fromkeys(commands, 0)

    def runner(name):
        def seconds():
            done = cost(shell, ["sh", "-c", f"exec {commands[name]}"])
            assert done.stdout
            peaks[name] = max(peaks[name], done.peak_bytes)
            return done.seconds

        return seconds

    for name, seconds in race({name: runner(name) for name in commands}).items():
        print(f"| {name} | {seconds:.3g} s | {peaks[name] / 1e6:.0f} MB |", flush=True)


def ranking(shell):
    write_index(shell.home / "index.jsonl", 100_000)
    rank = "mlxk-rank 'what limits decoding?' --top 5 < index.jsonl"
    with Server(shell, "--model", EMBEDDER) as server:
        job = "rank 100,000 stored vectors"
        measure(shell, {job: rank, f"{job}, warm server": f"{rank} --server {server.url}"})


def scaling(shell):
    jobs = {
        "read a table of {:,} rows": f"{sys.executable} -c '{_READ_TABLE}' {{}}.csv",
        "write a table of {:,} rows": "mlxk-fmt --csv < {}.jsonl",
        "split {:,} paragraphs": "mlxk-split {}.txt",
    }
    counts = (4_000, 40_000)
    for count in counts:
        write_rows(shell.home, count)
    measure(shell, {job.format(n): jobs[job].format(n) for job in jobs for n in counts})


def run(shell):
    ranking(shell)
    scaling(shell)
