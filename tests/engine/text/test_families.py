"""A dozen families that differ in kind give the stock libraries' answers. `make sweep` has all."""

import random

import pytest

from mlxk.core.models.compatibility import why_not_runnable
from mlxk.engine import device
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from support.engines import answers, request
from sweep import embedding, text, text_models, vision
from sweep.verdict import Verdict, drive


@pytest.mark.parametrize(
    ("module", "name", "bits", "batching"),
    [
        (text, "qwen3", 4, "all"),
        (text, "mixtral", 16, "all"),
        (text, "gemma3_text", 4, "all"),
        (text, "gpt_oss", 16, "all"),
        (text, "deepseek_v3", 16, "all"),
        (text, "lfm2", 4, "all"),
        (text, "qwen3_5", 16, "all"),
        (text, "mamba", 16, "decoding"),
        (text, "gemma2", 16, "none"),
        (vision, "qwen2_5_vl", 4, "all"),
        (vision, "gemma4", 16, "all"),
        (vision, "paligemma", 16, "none"),
        (embedding, "modernbert", 16, "all"),
        (embedding, "qwen3", 4, "all"),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_a_family_gives_the_stock_answers(module, name, bits, batching):
    verdict = module.check(name, bits)
    assert (verdict.problems, verdict.batching) == ([], batching)


@pytest.mark.parametrize("name", ["gemma3_text", "gpt_oss"])
def test_a_sliding_window_takes_ragged_prompts_around_the_length_of_a_chunk(name):
    device.materialize(model := text_models.build(name, 16))
    chance, verdict, stock = random.Random(0), Verdict(), text.stock_for(model)
    jobs = [(text.words(chance, length), 3) for length in (514, 509, 513)]
    engine, begun = text.engine_for(model, prefix_bytes=0)
    for key, (prompt, _) in drive(engine, jobs, "ragged", verdict, chance):
        verdict.compare("ragged", begun[key], stock, prompt)
    assert (verdict.faults, verdict.same + verdict.ties) == ([], 3)


@pytest.mark.parametrize("name", ["gemma3_text", "mamba"])
def test_a_cache_that_cannot_be_trimmed_still_serves_the_next_turn(tmp_path, name):
    engine = load_engine(text_models.write(tmp_path, name), EngineOptions())
    answers(engine, [request("x" * 100)])
    (second,) = answers(engine, [request("x" * 100, "not what the model wrote", "and?")])
    assert second.cached_tokens > 80


def test_a_model_that_the_search_of_mlx_lms_source_misses_still_loads(tmp_path, monkeypatch):
    monkeypatch.setattr("mlxk.core.models.architectures.text_module", lambda *_: None)
    model = text_models.write(tmp_path, "llama")
    assert "has no model_type llama" in why_not_runnable(model)
    (answer,) = answers(load_engine(model, EngineOptions()), [request("a", max_tokens=1)])
    assert answer.completion_tokens == 1
