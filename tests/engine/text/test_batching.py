"""Batching and the prefix cache never change an answer, and do save the work."""

import random

import mlx.core as mx
import pytest

from mlxk.engine import device
from mlxk.engine.text import padding
from mlxk.engine.text.model_runner import ModelRunner
from mlxk.engine.text.request import GenerationRequest
from mlxk.engine.text.sampling_params import SamplingParams
from mlxk.operations.chat import Conversation
from support.engines import answers, counted_engine, request
from support.real_models import CHAT
from sweep.text_models import build


def jobs(count):
    chance = random.Random(0)
    openings = ["", "An instruction that is shared. ", "An instruction that differs. "]
    return [
        {
            "prompt": chance.choice(openings) + "".join(chance.choices("abc ", k=length)) + "?",
            "max_tokens": chance.randint(1, 12),
        }
        for length in chance.choices([0, 3, 12, 70, 600], [2, 4, 4, 4, 1], k=count)
    ]


def test_answers_are_the_same_batched_and_alone_with_and_without_the_prefix_cache(mlxk, babbler):
    def texts(*flags):
        return [a["text"] for a in mlxk("gen", babbler, *flags, stdin=jobs(50)).ok]

    alone = texts("--batch-size", 1, "--no-prefix-cache")
    assert len(set(alone)) > 25
    assert texts("--batch-size", 7) == alone
    assert texts("--batch-size", 1) == alone


def test_a_real_model_answers_alike_alone_and_batched(real_served):
    rows = [{"prompt": p} for p in ("Hi", "Name a fruit.", "What is the largest ocean on Earth?")]
    runs = [
        real_served("gen", CHAT, "--max-tokens", 8, "--batch-size", n, stdin=rows) for n in (1, 3)
    ]
    assert [a["text"] for a in runs[0].ok] == [a["text"] for a in runs[1].ok]


@pytest.mark.parametrize("name", sorted(padding.PROVEN))
def test_architectures_that_are_spared_the_trial_would_pass_it(name):
    assert padding.batching(ModelRunner(build(name.replace("mistral", "llama"), 16))) == "all"


def test_the_trial_catches_a_model_that_ignores_the_padding_mask(monkeypatch):
    monkeypatch.setattr("mlx_lm.models.llama.create_attention_mask", lambda *_, **__: "causal")
    assert padding.batching(ModelRunner(build("llama", 16))) == "none"


@pytest.mark.skipif(not device.has_kernels(), reason="only these kernels give the same bits")
@pytest.mark.parametrize("bits", [16, 4])
@pytest.mark.parametrize("name", sorted(padding.PROVEN - {"mistral"}))
def test_a_last_token_has_the_same_logits_in_its_prompts_pass_as_in_its_own(name, bits):
    device.materialize(model := build(name, bits))
    runner, tokens = ModelRunner(model), mx.arange(10, 17)[None]
    whole, apart = runner.make_cache(), runner.make_cache()
    runner(tokens[:, :-1], apart)
    assert mx.array_equal(runner.last_logits(tokens, whole), runner(tokens[:, -1:], apart)[:, -1])
    assert runner(tokens, whole).shape[:2] == tokens.shape


@pytest.mark.skipif(not device.has_kernels(), reason="only these kernels give the same bits")
def test_a_short_turn_takes_one_pass_and_has_the_logprobs_of_a_batch(babbler):
    asked = [request(text, max_tokens=1, logprobs=3) for text in ("abc", "xyz")]
    together = answers(counted_engine(babbler)[0], asked)
    engine, counted = counted_engine(babbler, prefix_bytes=0)
    alone = [answers(engine, [each])[0] for each in asked]
    assert counted.passes == [(1, answer.prompt_tokens) for answer in alone]
    assert [answer.logprobs for answer in alone] == [answer.logprobs for answer in together]


def passes(folder, **bounds):
    engine, counted = counted_engine(folder, **bounds)
    for key in range(8):
        message = {"role": "user", "content": "x" * 100 + str(key)}
        engine.submit(key, GenerationRequest([message], SamplingParams(max_tokens=2)))
    done = 0
    while done < 8:
        done += sum(hasattr(event, "finish_reason") for _, event in engine.step())
    return counted


def test_a_shared_prefix_is_read_once(babbler):
    assert passes(babbler).tokens < 150
    assert passes(babbler, prefix_bytes=0).tokens > 800


@pytest.mark.parametrize(("bounds", "rows"), [({}, 8), ({"width": 3}, 3), ({"kv_tokens": 250}, 2)])
def test_the_batch_is_as_wide_as_its_size_and_memory_allow(babbler, bounds, rows):
    assert max(shape[0] for shape in passes(babbler, **bounds).passes) == rows


def test_a_conversation_reads_only_what_is_new(babbler):
    engine, counted = counted_engine(babbler, width=1)
    conversation = Conversation(engine, SamplingParams(max_tokens=4), None)
    list(conversation.ask("x" * 300))
    counted.passes.clear()
    assert list(conversation.ask("y"))[-1].prompt_tokens > 300
    assert counted.tokens < 15
