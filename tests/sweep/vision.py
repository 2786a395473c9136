"""Runs a vision model through every kind of schedule, against mlx-vlm's `generate_step`."""

import random

import mlx.core as mx
from mlx_vlm.generate import generate_step

from mlxk.engine.text import padding
from mlxk.engine.text.engine import Limits
from mlxk.engine.text.prompt import PromptBuilder
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.engine.text.sequence import SequenceFactory
from mlxk.engine.text.vision_engine import vision_engine
from mlxk.engine.text.vision_runner import BATCHED, VisionRunner
from sweep import vision_models
from sweep.text import vocabulary, words
from sweep.verdict import Stock, Verdict, drive, judge
from sweep.vision_models import IMAGE, START

_ANSWER = 6


class Job(tuple):
    """The seed of an image, or None, and the tokens after it. It stands in for a request."""

    audio = ()

    @property
    def images(self):
        return self[0] is not None


def inputs_of(name, job):
    seed, after = job
    count, inputs = vision_models.image_inputs(name, seed) if job.images else (0, {})
    ids = mx.array([[40, 41, *[START] * job.images, *[IMAGE] * count, *after]])
    if name == "gemma4":  # these let an image's tokens see each other
        inputs["mm_token_type_ids"] = (ids == IMAGE).astype(mx.int32)
    return inputs | {"input_ids": ids, "attention_mask": mx.ones_like(ids)}


class Media:
    """Stands in for the processor, which is mlx-vlm's own in either case."""

    def __init__(self, name):
        self.name, self.answers = name, {}

    def prepare(self, key, job):
        inputs, prompts = inputs_of(self.name, job), PromptBuilder(vocabulary(), None, None, None)
        tokens = inputs["input_ids"][0].tolist()
        self.answers[key] = prompts.answer("", tokens, SamplingParams(max_tokens=_ANSWER))
        return SequenceFactory(vocabulary()).make(key, self.answers[key]), inputs


def _generate(name, model, job):
    inputs = inputs_of(name, job)
    ids, pixels = inputs.pop("input_ids"), inputs.pop("pixel_values", None)
    mask = inputs.pop("attention_mask")
    return generate_step(ids, model, pixels, mask, max_tokens=_ANSWER, temperature=0, **inputs)


def check(name, bits):
    def logits(model):
        return mx.stack([scores for _, scores in _generate(name, model, Job((0, (50,))))][:1])

    config = vision_models.config_of(name)
    return judge(lambda: vision_models.build(config, bits), lambda m: _check(name, m), logits)


def _check(name, model):
    stock, verdict = Stock(lambda job: _generate(name, model, job)), Verdict()
    chance, media = random.Random(0), Media(name)
    same = [Job((seed, (50, 51))) for seed in (0, 3, 6)]
    mixed = [Job((seed, words(chance, n))) for seed, n in ((1, 1), (None, 9), (2, 14), (None, 2))]
    rounds = {"alone": same[:1], "ragged": mixed + same, "cancel": mixed}
    for schedule, jobs in (rounds | {"random": chance.choices(mixed + same, k=7)}).items():
        limits = Limits(4, None, 2**30, 0 if schedule == "random" else 1)
        engine = vision_engine(model, media, limits, name)
        for key, job in drive(engine, jobs, schedule, verdict, chance):
            verdict.compare(schedule, media.answers[key], stock, job)
    verdict.batching = padding.batching(VisionRunner(model)) if name in BATCHED else "none"
    verdict.sensitive = len({tuple(stock.tokens(job)) for job in same}) > 1
    return verdict
