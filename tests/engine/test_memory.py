"""Planning memory before a model is loaded."""

import json

import pytest

from mlxk.core.models.folder import open_folder
from mlxk.core.models.kv_cache import KVCacheSize, kv_cache_size
from mlxk.core.models.memory import Footprint, container_room
from mlxk.engine import device
from mlxk.engine.memory_plan import fit
from support.real_models import CHAT, EMBEDDER

SIZES = Footprint(parameters=500_000, stored=1_000_000, kv_cache=KVCacheSize(20), runtime=50_000)


@pytest.mark.parametrize(("tool", "model"), [("gen", CHAT), ("embed", EMBEDDER)])
def test_too_little_memory_is_refused_with_both_figures(real, tool, model):
    error = real(tool, model, "q", "--memory-limit", "50M").error
    assert (error["type"], error["available_bytes"]) == ("insufficient_memory", 50_000_000)
    assert error["needed_bytes"] > 80_000_000


def test_force_overrides(mlxk, babbler):
    assert mlxk("gen", babbler, "q", "--max-tokens", 1, "--memory-limit", "1k", "-f").one["text"]


def test_the_batch_narrows_before_a_model_is_refused(babbler):
    ample, tight = (
        fit(open_folder(babbler), SIZES, room, force=False) for room in (10**9, 1_100_000)
    )
    assert (tight.needed_bytes, tight.model_bytes) == (1_070_480, 1_020_480)
    assert ample.kv_tokens > 1000 * tight.kv_tokens


HEADS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}


@pytest.mark.parametrize(
    ("config", "values"),
    [
        ({"model_type": "llama"}, 12 * 64 * 1000),
        ({"model_type": "deepseek_v3", **LATENT}, 12 * 576 * 1000),
        ({"model_type": "deepseek_v2", **LATENT}, 12 * 8 * 320 * 1000),
        ({"sliding_window": 100, "sliding_window_pattern": 6}, 64 * (2 * 1000 + 10 * 100)),
        (
            {"sliding_window": 100, "layer_types": ["sliding_attention", "full_attention"]},
            64 * 1100,
        ),
        ({"layer_types": ["linear_attention", "conv", "mamba", "attention"]}, 64 * 1000),
        ({"full_attention_interval": 4}, 3 * 64 * 1000),
        ({"hybrid_override_pattern": "M-M*-M*"}, 2 * 64 * 1000),
        ({"model_type": "mamba2"}, 0),
    ],
)
def test_the_kv_cache_of_each_kind_of_layer(tmp_path, config, values):
    (tmp_path / "config.json").write_text(json.dumps(HEADS | config))
    assert kv_cache_size(open_folder(tmp_path), 2).of(1000) == 2 * values


def test_a_sliding_window_leaves_room_for_more_tokens():
    size = KVCacheSize(full=1, sliding=9, window=10)
    assert (size.tokens_in(1000), size.tokens_in(10_000)) == (100, 10_000 - 32 * 10 * 9)


METAL = {"max_recommended_working_set_size": 12 * 2**30, "device_name": "Apple M2"}


def test_metal_wires_its_working_set_and_keeps_mlxs_buffer_cache():
    assert device.limits(METAL) == device.Limits(wired=12 * 2**30, buffer_cache=None)
    assert device.limits({}).wired is None
    assert device.limits({}).buffer_cache


def test_the_room_on_metal_is_what_its_working_set_has_left():
    assert device.room(METAL, 2**30) == 11 * 2**30


def test_a_containers_limit_counts_and_its_page_cache_does_not(tmp_path):
    (group := tmp_path / "box").mkdir()
    for name, content in {"max": "1000", "current": "700", "stat": "inactive_file 200"}.items():
        (group / f"memory.{name}").write_text(content)
    (tmp_path / "cgroup").write_text("0::/box/task\n")
    assert container_room(tmp_path / "cgroup", tmp_path) == [500]
