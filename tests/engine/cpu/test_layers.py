"""A loaded model runs on the CPU kernels, with its weights as they are stored."""

import copy
import importlib
import io
import re
import sys
import tomllib

import mlx.core as mx
import mlx.nn as nn
import pytest
from mlx.utils import tree_flatten
from mlx_lm.models.cache import make_prompt_cache

from mlxk.engine import device
from mlxk.engine.cpu import library
from support.commands import ROOT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not device.on_cpu(), reason="is for the Linux CPU"
)

CONFIG = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 16}
CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5}
CONFIG |= {"vocab_size": 300, "max_position_embeddings": 512, "rope_theta": 1e4}
CONFIG |= {"tie_word_embeddings": True, "num_local_experts": 4, "num_experts_per_tok": 2}
PROMPT = mx.array([[5, 17, 299, 4, 80, 81, 9, 1, 200]])


def loaded(family, bits=None):
    module = importlib.import_module(f"mlx_lm.models.{family}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(CONFIG | {"model_type": family}))
    model.set_dtype(mx.bfloat16)
    if bits:
        nn.quantize(model, bits=bits)
    stored = size(model)
    device.materialize(model)
    return model, stored


def size(model):
    return sum(array.nbytes for _, array in tree_flatten(model.parameters()))


def primitives(array):
    mx.export_to_dot(graph := io.StringIO(), array)
    return set(re.findall(r'label ="(\w+)"', graph.getvalue()))


@pytest.mark.parametrize("bits", [None, 4, 6])
@pytest.mark.parametrize("family", ["qwen3", "mixtral"])
def test_every_product_runs_on_a_kernel_and_no_weight_is_widened(family, bits):
    model, stored = loaded(family, bits)
    used = primitives(model(PROMPT, cache=(cache := make_prompt_cache(model))))
    ours = {"Embedding", "Linear", "Norm", "Rope", "Attention", "Activation"}
    ours |= {"GatheredLinear", "Softmax"} if family == "mixtral" else set()
    assert {name.removeprefix("Mlxk") for name in used if "Mlxk" in name} == ours
    assert [name for name in used if re.search("Matmul|MM", name)] == []
    assert size(model) < 1.03 * stored
    assert (cache[0].keys.dtype, cache[0].values.dtype) == (mx.float16, mx.float16)


@pytest.mark.parametrize("bits", [None, 3, 4])
def test_an_embedding_gives_its_stored_rows(bits):
    layer, ids = nn.Embedding(300, 64), mx.array([[0, 299], [-1, 7]])
    layer.set_dtype(mx.float16)
    layer = layer.to_quantized(bits=bits) if bits else layer
    expected = layer(ids)
    device.materialize(layer)
    assert mx.allclose(layer(ids), expected, atol=1e-3 if bits else 0)


@pytest.mark.parametrize("bits", [None, 4])
def test_logits_have_the_same_bits_alone_batched_and_token_by_token(bits):
    model, _ = loaded("qwen3", bits)
    alone, cache = model(PROMPT), make_prompt_cache(model)
    assert mx.array_equal(model(mx.concatenate([PROMPT[:, ::-1], PROMPT] * 2))[1:2], alone)
    steps = [model(PROMPT[:, i : i + 1], cache=cache) for i in range(PROMPT.size)]
    assert mx.array_equal(mx.concatenate(steps, axis=1), alone)


class Counted:
    def __init__(self, model):
        self.model, self.calls = model, 0

    def __call__(self, tokens, cache):
        self.calls += 1
        return self.model(tokens, cache=cache)


def decoded(forward, cache, tokens):
    return mx.concatenate([forward(mx.array([[token]]), cache=cache) for token in tokens])


@pytest.mark.parametrize(("family", "calls"), [("llama", 3), ("qwen3", 3), ("mixtral", 141)])
def test_a_captured_graph_gives_the_models_own_logits(family, calls):
    model, _ = loaded(family, 4)
    expected = decoded(model, make_prompt_cache(model), range(140))
    counted = Counted(model)
    result = decoded(device.decoder(counted), make_prompt_cache(model), range(140))
    assert mx.array_equal(result, expected)
    assert counted.calls == calls  # a plain step, and a capture for each size of the cache


def test_a_captured_graph_never_writes_into_a_copy_of_its_cache():
    model, _ = loaded("llama")
    forward, cache = device.decoder(model), make_prompt_cache(model)
    decoded(forward, cache, range(8))
    kept = copy.deepcopy(cache)
    for layer in cache:
        layer.trim(5)
    decoded(forward, cache, range(100, 110))
    expected = decoded(model, make_prompt_cache(model), range(9))[-1:]
    assert mx.array_equal(decoded(model, kept, [8]), expected)


def test_a_model_that_reads_its_position_in_python_is_not_captured():
    model, _ = loaded("llama")

    def scaled(tokens, cache):
        return model(tokens, cache=cache) * float(mx.array(cache[0].offset).item() > 4)

    assert decoded(device.decoder(scaled), make_prompt_cache(model), range(8))[-1].any()


def test_the_kernels_can_be_chosen_or_turned_off(mlxk, babbler):
    def answer(setting):
        return mlxk("gen", babbler, "q", "--max-tokens", 8, env={"MLXK_CPU_KERNELS": setting})

    stock = answer("off")
    assert (stock.one["text"], "slower" in stock.stderr) == (answer("portable").one["text"], False)
    assert "portable" in answer("fast").error["message"]


def test_the_build_and_the_check_at_run_time_name_the_same_mlx():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    pin = f"mlx[cpu]=={library.MLX_VERSION}; sys_platform == 'linux'"
    assert pin in project["build-system"]["requires"]
    assert pin in project["project"]["dependencies"]
    assert device.why_untuned() is None
    assert "0.1.0" in library.why_incompatible("0.1.0")


@pytest.mark.parametrize(("quota", "threads"), [("max 100000", 8), ("250000 100000", 3)])
def test_threads_keep_to_a_containers_quota(tmp_path, quota, threads):
    (tmp_path / "cpu.max").write_text(quota)
    assert library.within_quota(8, tmp_path / "cpu.max") == threads
