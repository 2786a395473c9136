"""Runs a text model through every kind of schedule, against mlx-lm's `generate_step`."""

import random
import tempfile
from functools import cache
from pathlib import Path

import mlx.core as mx
from mlx_lm.generate import generate_step
from mlx_lm.utils import load_tokenizer

from mlxk.core.models.folder import open_folder
from mlxk.engine.text import padding
from mlxk.engine.text.engine import Limits, TextEngine
from mlxk.engine.text.model_runner import ModelRunner
from mlxk.engine.text.prompt import PromptBuilder
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.sequence import SequenceFactory
from mlxk.engine.text.vocabulary import Vocabulary
from support import tiny
from sweep import text_models
from sweep.verdict import Stock, Verdict, drive, judge

_LONGEST_ANSWER = 6


@cache
def vocabulary():
    """A vocabulary with no end token, so that every answer runs to its limit."""
    with tempfile.TemporaryDirectory() as name:
        tiny.write_tokenizer(folder := Path(name))
        found = Vocabulary(load_tokenizer(folder), open_folder(folder))
    found.ends = set()
    return found


def engine_for(model, **limits):
    """An engine whose requests are (tokens, limit), and the answers that it has begun, by key."""
    prompts, answers = PromptBuilder(vocabulary(), None, None, None), {}
    factory = SequenceFactory(vocabulary())

    def make_sequence(key, request):
        answers[key] = prompts.answer("", list(request[0]), SamplingParams(max_tokens=request[1]))
        return factory.make(key, answers[key])

    limits = Limits(**{"width": 4, "kv_tokens": None, "prefix_bytes": 2**30} | limits)
    return TextEngine(ModelRunner(model), make_sequence, limits), answers


def stock_for(model):
    return Stock(lambda prompt: generate_step(mx.array(prompt), model, max_tokens=_LONGEST_ANSWER))


def words(chance, count):
    return tuple(chance.randrange(40, 130) for _ in range(count))


def check(name, bits):
    def logits(model):
        runner = ModelRunner(model)
        return runner(mx.array([words(random.Random(0), 12)]), runner.make_cache())[..., :320]

    return judge(lambda: text_models.build(name, bits), _check, logits)


def _check(model):
    """The window of the models is 8 tokens, so most prompts and answers go past it."""
    stock, verdict, chance = stock_for(model), Verdict(), random.Random(0)
    ragged = [words(chance, count) for count in (1, 2, 3, 7, 12, 35)]
    openings = words(chance, 6), words(chance, 11)
    shared = [start + words(chance, count - 1) + (50,) for start in openings for count in (2, 5)]
    turns = [(*p, *stock.tokens(p)[:4], *words(chance, 3)) for p in (ragged[2], ragged[-1])]

    def run(schedule, rounds, **limits):
        engine, answers = engine_for(model, **limits)
        for prompts in rounds:
            jobs = [(prompt, _LONGEST_ANSWER - 2 * (i % 3)) for i, prompt in enumerate(prompts)]
            for key, (prompt, _) in drive(engine, jobs, schedule, verdict, chance):
                verdict.compare(schedule, answers[key], stock, prompt)

    run("alone", [ragged[2::3], turns], width=1)
    run("ragged", [ragged], width=8, prefix_bytes=0)
    run("prefix", [shared[:2], shared[2:], [ragged[2], ragged[-1]], turns, shared[1::2]])
    run("cancel", [ragged[2:5]])
    run("random", [chance.choices(ragged + shared + turns, k=8)], prefill_seconds=0)
    verdict.batching = padding.batching(ModelRunner(model))
    verdict.sensitive = len({tuple(stock.tokens(prompt)) for prompt in shared}) > 1
    return verdict
