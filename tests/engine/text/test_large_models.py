"""The options for large models: a quantized or bounded KV cache, and a draft model."""

import mlx.core as mx
import pytest
from mlx_lm.generate import generate_step

from mlxk.core.errors import Failure
from mlxk.core.models.folder import open_folder
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from support import tiny
from support.engines import counted_engine, request, texts
from sweep.text_models import write

REQUESTS = [request("a question", max_tokens=24), request("q", temperature=1, seed=3, max_tokens=9)]


def test_a_draft_model_saves_passes_and_never_changes_an_answer(babbler, tmp_path):
    expected = texts(counted_engine(babbler)[0], REQUESTS)
    for draft, most in ((babbler, 9), (tiny.random_model(tmp_path, seed=1), 26)):
        options = EngineOptions(draft_model=open_folder(draft))
        engine, counted = counted_engine(babbler, options, width=1)
        assert texts(engine, REQUESTS[:1]) == expected[:1]
        assert len(counted.passes) < most
        assert (1, 4) in counted.passes
        assert texts(engine, REQUESTS) == expected


def test_drafting_ends_where_a_window_slides(tmp_path):
    model = write(tmp_path, "gemma3_text")
    requests = [request("a", raw=True, max_tokens=16)]
    engines = [load_engine(model, EngineOptions(draft_model=draft)) for draft in (model, None)]
    assert texts(engines[0], requests) == texts(engines[1], requests)


def test_a_quantized_cache_gives_mlx_lms_tokens(tmp_path):
    folder = tiny.random_model(tmp_path, num_attention_heads=2)
    engine, counted = counted_engine(folder, EngineOptions(kv_bits=8))
    (text,) = texts(engine, [request("a", raw=True, max_tokens=12)])
    assert {layer.bits for layer in counted.cache} == {8}
    prompt = mx.array([0, tiny.token_id(folder, "a")])
    settings = {"kv_bits": 8, "kv_group_size": 32, "quantized_kv_start": 0, "max_tokens": 12}
    stock = [token for token, _ in generate_step(prompt, counted.wrapped, **settings)]
    assert [tiny.token_id(folder, letter) for letter in text] == stock


def test_a_bounded_cache_stays_bounded_and_lets_a_longer_prompt_fit(babbler):
    engine, counted = counted_engine(babbler, EngineOptions(max_kv_size=32), kv_tokens=600)
    short = [request("hi"), request("hello")]
    assert texts(engine, short) == texts(counted_engine(babbler)[0], short)
    assert texts(engine, [request("x" * 700)])[0]
    assert {layer.keys.shape[2] for layer in counted.cache} == {32}


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("mamba", {"max_kv_size": 64}, "no ordinary attention"),
        ("gpt_oss", {"kv_bits": 8}, "--kv-bits does not work"),
        ("llama", {"kv_bits": 8, "max_kv_size": 64}, "not both"),
        ("mamba", {"draft_model": None}, "recurrent"),
    ],
)
def test_an_option_that_a_model_cannot_honour_is_refused(tmp_path, name, options, cause):
    model = write(tmp_path, name)
    with pytest.raises(Failure, match=cause):
        load_engine(model, EngineOptions(**{key: value or model for key, value in options.items()}))


def test_a_draft_model_with_other_tokens_is_refused(babbler, tmp_path):
    draft = tiny.scripted_model(tmp_path, [["a", "b"]], special=["<x>"])
    with pytest.raises(Failure, match="other tokens"):
        load_engine(open_folder(babbler), EngineOptions(draft_model=open_folder(draft)))
