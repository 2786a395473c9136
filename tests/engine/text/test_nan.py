"""A model that computes NaN gives an error, however its tokens are picked."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mlxk.core.models.folder import open_folder
from mlxk.engine.options import EngineOptions
from support import tiny
from support.engines import answers, counted_engine, request, texts

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")

WAYS = [
    {},
    {"temperature": 1, "top_p": 0.9},
    {"choices": ["a", "b"]},
    {"choices": ["a", "b"], "temperature": 1},
    {"schema": {"type": "boolean"}},
    {"logprobs": 2},
]


@pytest.fixture
def model(tmp_path):
    """Whatever follows a Z is NaN."""
    weights = load_file(file := tiny.random_model(tmp_path) / "model.safetensors")
    weights["model.embed_tokens.weight"][tiny.token_id(tmp_path, "Z"), 3] = np.nan
    save_file(weights, file)
    return tmp_path


@pytest.mark.parametrize("width", [1, 8])
def test_each_such_job_fails(model, width):
    engine, _ = counted_engine(model, width=width)
    assert texts(engine, [request("a", choices=["b"])]) == ["b"]
    failed = answers(engine, [request("Z", **way) for way in WAYS])
    assert [failure.type for failure in failed] == ["model_unhealthy"] * len(WAYS)


def test_so_does_one_with_a_draft_or_with_nan_inside_a_choice(model, babbler):
    engine, _ = counted_engine(model, EngineOptions(draft_model=open_folder(babbler)), width=1)
    failed = answers(engine, [request("Z"), request("a", choices=["Za", "Zb"])])
    assert ["computes NaN" in failure.message for failure in failed] == [True, True]
