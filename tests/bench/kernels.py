"""The CPU kernels beside Ollama, for two sizes of SmolLM2, each in bfloat16 and at 4 bits.

BENCH_SIZES=135M runs one size.
"""

import itertools
import json
import os

from bench import peers
from bench.text import TEMPLATE, jobs, stories
from bench.timing import cost, race, report, timed
from support import real_models
from support.commands import as_bytes

SIZES = os.environ.get("BENCH_SIZES", "135M 1.7B").split()
_numbers = itertools.count(1000)


def model(shell, size, bits=None):
    """The folder of SmolLM2 in this size, which is downloaded and converted once."""
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    home = real_models.HOME if name in real_models.ALL else peers.LARGE
    folder = real_models.folder(name, real_models.fetch([name], home))
    if not bits:
        return folder
    converted = peers.LARGE / f"smollm2-{size.lower()}-{bits}bit"
    if not converted.exists():
        cost(shell, ["mlxk-convert", folder, "--quantize", bits, "-o", converted])
    return converted


def long_prompt():
    """About 260 tokens, which share no start with an earlier prompt."""
    opening = str(next(_numbers))[::-1]
    return f"{opening} " + "The committee met on Tuesday and moved the launch to March. " * 21


def run(shell):
    if not peers.OLLAMA:
        print("Ollama is skipped: it is not on PATH, and BENCH_OLLAMA is not set")
        return
    for size, bits in itertools.product(SIZES, (None, 4)):
        label, folder = f"{size}, {'4 bits' if bits else 'bfloat16'}", model(shell, size, bits)
        with peers.co_process(shell, "mlxk-gen", folder) as ours:
            ours(jobs(["Hello"], max_tokens=2))
            with peers.ollama(shell, model(shell, size), 1, bits) as ollama:
                decoding(label, ours, ollama)
                reading(label, ours, ollama)
            with peers.ollama(shell, model(shell, size), 32, bits) as ollama:
                batch(label, ours, ollama)
        memory(shell, label, folder)


def decoding(label, ours, ollama):
    def our_turn():
        timing = ours(jobs(stories(1), max_tokens=32))[0]["data"]["timing"]
        return timing["tokens_per_second"]

    def ollamas_turn():
        (reply,) = ollama([TEMPLATE.format(*stories(1))], 32)
        return reply["eval_count"] / reply["eval_duration"] * 1e9

    rates = race({"ours": our_turn, "ollama": ollamas_turn}, 5)
    report(f"{label}: one stream", rates["ours"], "Ollama", rates["ollama"], "tokens/s")


def reading(label, ours, ollama):
    def our_turn():
        answer = ours(jobs([long_prompt()], raw=True, max_tokens=1))[0]["data"]
        return answer["usage"]["prompt_tokens"] / answer["timing"]["first_token_seconds"]

    def ollamas_turn():
        (reply,) = ollama([long_prompt()], 1)
        return reply["prompt_eval_count"] / reply["prompt_eval_duration"] * 1e9

    rates = race({"ours": our_turn, "ollama": ollamas_turn})
    report(f"{label}: prompt", rates["ours"], "Ollama", rates["ollama"], "tokens/s")


def batch(label, ours, ollama):
    def our_turn():
        return timed(lambda: ours(jobs(stories(32), max_tokens=32)))

    def ollamas_turn():
        return timed(lambda: ollama(list(map(TEMPLATE.format, stories(32))), 32))

    times = race({"ours": our_turn, "ollama": ollamas_turn})
    report(f"{label}: 32 jobs × 32 tokens", times["ours"], "Ollama", times["ollama"])


def memory(shell, label, folder):
    stdin = as_bytes(jobs([long_prompt()], max_tokens=32))
    peak = cost(shell, ["mlxk-gen", folder], stdin).peak_bytes / 1e6
    weights = sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 1e6
    estimate = json.loads(cost(shell, ["mlxk-show", folder]).stdout)["data"]["memory_bytes"] / 1e6
    sizes = f"weights: {weights:.0f} MB; mlxk-show: {estimate:.0f} MB"
    print(f"| {label}: peak memory | {peak:.0f} MB | {sizes} | |", flush=True)
