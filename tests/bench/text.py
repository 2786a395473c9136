"""mlxk-gen with SmolLM2-135M-Instruct, beside stock mlx-lm and Ollama.

Every round has prompts of its own, so that nobody can answer from a cache of the round before.
"""

import itertools
import json
import random
import statistics
import sys

from bench import peers
from bench.timing import cost, race, report, timed
from support import real_models, tiny
from support.commands import as_bytes
from support.real_models import CHAT

_STOCK = """
import json, sys, time
from mlx_lm import load, stream_generate
model, tokenizer = load(sys.argv[1])
for job in map(json.loads, sys.stdin):
    messages = [{"role": "user", "content": job["prompt"]}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    *_, last = stream_generate(model, tokenizer, prompt, max_tokens=job["max_tokens"])
    print(json.dumps({"prompt": last.prompt_tps, "decode": last.generation_tps}), flush=True)
"""
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
INSTRUCTION = (
    "You are labelling customer reviews for a shop that sells things for the kitchen and the "
    "garden. Read the review below and decide whether the customer is pleased or displeased. "
    "A review is positive if the customer would buy the product again, recommends it, or praises "
    "its quality, price or delivery. A review is negative if the product broke, arrived late, "
    "was not as described, or if the customer wants the money back. Where a review holds both "
    "praise and blame, go by the overall impression that it leaves. Ignore spelling mistakes, "
    "and ignore remarks about other shops. Do not explain your decision and do not repeat the "
    "review. Answer with exactly one word, either positive or negative."
)
THINGS = ["kettle", "spade", "toaster", "lamp", "hose", "blender", "bench", "knife"]
OPINIONS = ["is wonderful, I love it", "broke at once, awful", "works very well", "is useless"]
_LABEL_SLOTS = 4
_numbers = itertools.count(100)


def stories(count):
    things = itertools.islice(itertools.cycle(THINGS), count)
    return [f"{next(_numbers)}. Write a long story about a {thing}." for thing in things]


def reviews(count):
    chance = random.Random(next(_numbers))
    return [
        f"The {chance.choice(THINGS)} of order {next(_numbers)} {chance.choice(OPINIONS)}."
        for _ in range(count)
    ]


def jobs(prompts, **settings):
    return [{"prompt": prompt} | settings for prompt in prompts]


def run(shell):
    folder = real_models.folder(CHAT)
    with (
        peers.co_process(shell, sys.executable, "-c", _STOCK, folder) as stock,
        peers.co_process(shell, "mlxk-gen", CHAT) as ours,
    ):
        for loading in (stock, ours):
            loading(jobs(["Hello"], max_tokens=2))
        one_stream(shell, stock)
        batch_with_start_up(shell, stock)
        if peers.OLLAMA:
            labels(shell, ours)
        else:
            print("Ollama is skipped: it is not on PATH, and BENCH_OLLAMA is not set")
    peak_memory(shell)


def one_stream(shell, stock):
    reading = {"ours": [], "stock": []}

    def note(name, prompt, decode):
        reading[name].append(prompt)
        return decode

    def our_turn():
        answer = ours(jobs(stories(1), max_tokens=32))[0]["data"]
        rate = answer["usage"]["prompt_tokens"] / answer["timing"]["first_token_seconds"]
        return note("ours", rate, answer["timing"]["tokens_per_second"])

    def stocks_turn():
        return note("stock", **stock(jobs(stories(1), max_tokens=32))[0])

    with peers.co_process(shell, "mlxk-gen", CHAT, "--no-prefix-cache") as ours:
        ours(jobs(["Hello"], max_tokens=2))
        decode = race({"ours": our_turn, "stock": stocks_turn})
    prompt = {name: statistics.median(rates) for name, rates in reading.items()}
    report("reading a 43-token prompt", prompt["ours"], "mlx-lm", prompt["stock"], "tokens/s")
    report("one stream, decoding", decode["ours"], "mlx-lm", decode["stock"], "tokens/s")


def batch_with_start_up(shell, stock):
    def ours():
        done = cost(shell, ["mlxk-gen", CHAT], as_bytes(jobs(stories(32), max_tokens=32)))
        answers = [json.loads(line)["data"] for line in done.stdout.splitlines()]
        assert sum(answer["usage"]["completion_tokens"] for answer in answers) == 32 * 32
        return done.seconds

    def scaled():
        return 32 * timed(lambda: stock(jobs(stories(1), max_tokens=32)))

    times = race({"ours": ours, "stock": scaled})
    peer = "mlx-lm one by one, loaded (one timed each round, times 32)"
    report("32 prompts × 32 tokens, with start-up", times["ours"], peer, times["stock"])


def labels(shell, ours):
    choices = ["positive", "negative"]

    def prompts():
        return [f"{INSTRUCTION}\n\n{review}" for review in reviews(200)]

    def ollamas_turn():
        replies = ollama(list(map(TEMPLATE.format, prompts())), 8, format={"enum": choices})
        assert all(json.loads(reply["response"]) in choices for reply in replies)

    def our_turn():
        assert all(r["data"]["text"] in choices for r in ours(jobs(prompts(), choices=choices)))

    # Ollama keeps the instruction once for each slot, so here it does best with few.
    with peers.ollama(shell, real_models.folder(CHAT), _LABEL_SLOTS) as ollama:
        times = {"ollama": timed(ollamas_turn)}  # once, since it takes over a minute
    times |= race({"ours": lambda: timed(our_turn)})
    job = "200 rows, one 150-token instruction, `--choices`"
    report(job, times["ours"], f"Ollama, {_LABEL_SLOTS} slots", times["ollama"])


def peak_memory(shell):
    model, chance, peaks = tiny.random_model(shell.home / "tiny"), random.Random(0), {}
    for count in (200, 2000):
        rows = [
            {"prompt": f"{n}" + "q" * chance.randint(1, 300), "max_tokens": chance.randint(1, 16)}
            for n in range(count)
        ]
        peaks[count] = cost(shell, ["mlxk-gen", model], as_bytes(rows)).peak_bytes / 1e6
    report("peak memory, 2,000 jobs (tiny model)", peaks[2000], "200", peaks[200], "MB")
