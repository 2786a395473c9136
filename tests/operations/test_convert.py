"""mlxk-convert on tiny models. test_convert_real.py has the published ones."""

import json
import os
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from support import tiny
from support.caches import flip
from support.real_models import WHISPER
from support.transfers import (
    INDEX,
    MANIFEST,
    contents,
    names_in,
    put_in_cache,
    shard_with_stale_index,
)


@pytest.fixture
def model(tmp_path):
    return tiny.random_model(tmp_path / "tiny")


def config(folder):
    return json.loads((folder / "config.json").read_text())


def configure(folder, **settings):
    (folder / "config.json").write_text(json.dumps(config(folder) | settings))


def dtypes(folder):
    with safe_open(folder / "model.safetensors", "np") as file:
        return {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118


def test_a_piped_record_becomes_a_workspace_that_pipes_on(mlxk, model):
    commit = put_in_cache(mlxk, "org/tiny", model).name
    cache = contents(mlxk.cache)
    ran = mlxk.pipeline("mlxk-ls | mlxk-convert --quantize 4 | tee made | mlxk-health --deep")
    assert (ran.one["health"], ran.one["warnings"], ran.stderr) == ("healthy", [], "")
    made = json.loads((mlxk.home / "made").read_text())["data"]
    assert (made["name"], made["action"]) == ("tiny-4bit", "converted")
    assert made["source"] == made["origin"] == f"org/tiny@{commit}"
    assert made["quantization"] == {"bits": 4, "group_size": 64, "mode": "affine"}
    assert contents(mlxk.cache) == cache
    result = mlxk.home / "workspaces/tiny-4bit"
    assert (result / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()

    # "tin" now matches the result as well, and still means the source.
    assert mlxk("convert", "tin", "-q", 4).one == made | {"action": "unchanged"}
    assert mlxk("convert", "org/tiny", "-q", 8, "-o", result).error["type"] == "target_exists"
    flip(result / "model.safetensors")
    assert mlxk("convert", "org/tiny", "-q", 4).error["type"] == "target_exists"


def test_dequantizing_gives_the_weights_back_and_the_manifest_has_both_steps(mlxk, model):
    before = contents(model)
    script = "mlxk-convert ./tiny -q 8 --q-group-size 32 | mlxk-convert --dequantize -o back"
    assert mlxk.pipeline(script).one["quantization"] is None
    back = mlxk.home / "back"
    first, last = (load_file(folder / "model.safetensors") for folder in (model, back))
    assert first.keys() == last.keys()
    name = "model.layers.1.mlp.up_proj.weight"
    assert 0 < np.abs(first[name] - last[name]).max() < 0.01
    steps = json.loads((back / MANIFEST).read_text())["steps"]
    assert [(step["source"], step["settings"]) for step in steps] == [
        (str(model), {"bits": 8, "group_size": 32, "mode": "affine"}),
        ("tiny-8bit-g32", {"dequantize": True}),
    ]
    assert contents(model) == before


def test_a_mode_with_a_dtype(mlxk, model):
    configure(model, torch_dtype="float32")
    made = mlxk("convert", model, "--mode", "mxfp4", "--dtype", "bfloat16").one
    assert made["name"] == "tiny-mxfp4-bfloat16"
    assert made["quantization"] == {"bits": 4, "group_size": 32, "mode": "mxfp4"}
    result = mlxk.home / "workspaces" / made["name"]
    assert set(dtypes(result).values()) == {"U32", "U8", "BF16"}
    assert config(result)["torch_dtype"] == "bfloat16"


def test_a_mixed_recipe_gives_some_layers_more_bits(mlxk, model):
    assert mlxk("convert", model, "--recipe", "mixed_3_6", "-o", "out").ok
    layers = config(mlxk.home / "out")["quantization"]
    assert layers["lm_head"]["bits"] == 6
    assert layers["model.layers.0.self_attn.q_proj"]["bits"] == 3


def test_what_cannot_be_converted_whole_is_refused_before_writing(mlxk, tmp_path):
    blind = tiny.random_model(tmp_path / "blind")
    weights = load_file(blind / "model.safetensors")
    save_file(weights | {"vision_tower.weight": np.ones(4, "f")}, blind / "model.safetensors")
    tiny.random_model(tmp_path / "narrow")
    tiny.random_model(tmp_path / "unknown", model_type="no_such_type")
    (tiny.random_model(tmp_path / "embedder") / "modules.json").write_text("[]")
    os.truncate(tiny.random_model(tmp_path / "cut") / "model.safetensors", 50_000)
    coded = tiny.random_model(tmp_path / "coded", model_file="own.py")
    (coded / "own.py").write_text("open('ran', 'w')")
    flip(put_in_cache(mlxk, "org/rotten", tmp_path / "narrow") / "model.safetensors")
    expected = {
        "./blind": ("unsupported_model", "vision_tower"),
        "./narrow": ("unsupported_model", "smaller --group-size"),
        "./unknown": ("unsupported_model", "no_such_type"),
        "./embedder": ("unsupported_model", "embedding model"),
        "./cut": ("model_unhealthy", "model.safetensors"),
        "./coded": ("remote_code_refused", "--trust-remote-code"),
        "org/absent": ("model_not_found", "mlxk-pull"),
    }
    ran = mlxk("convert", *expected, "-q", 4, "--group-size", 128)
    for error, (kind, words) in zip(ran.errors, expected.values(), strict=True):
        assert error["type"] == kind and words in error["message"]
    assert mlxk("convert", "org/rotten", "--repair-index").error["type"] == "model_unhealthy"
    assert names_in(tmp_path / "workspaces") == []
    assert not (tmp_path / "ran").exists()


def test_whisper_has_no_mixed_recipe(real):
    error = real("convert", WHISPER, "--recipe", "mixed_4_6").error
    assert error["type"] == "unsupported_model" and "--recipe" in error["message"]


def test_trusted_code_is_run_and_carried_over(mlxk, model):
    configure(model, model_file="own.py", model_type="own")
    (model / "own.py").write_text("from mlx_lm.models.llama import Model, ModelArgs\n")
    before = contents(model)
    assert mlxk("convert", model, "-q", 4, "--trust-remote-code", "-o", "out").ok
    assert contents(mlxk.home / "out").keys() == {*before, INDEX, MANIFEST}
    assert contents(model) == before


def test_files_that_are_not_copied_are_named(mlxk, model):
    for name in ("head.onnx", "labels.npy"):
        (model / name).write_bytes(b"the user's")
    ran = mlxk("convert", model, "-q", 4, "-o", "out")
    assert "are not copied: head.onnx\n" in ran.stderr
    assert (mlxk.home / "out/labels.npy").exists()


def test_a_stale_index_is_repaired(mlxk, model):
    places = shard_with_stale_index(model)
    (model / "extra").mkdir()
    (model / "extra/notes.txt").write_text("kept")
    before = contents(model)
    assert [w["code"] for w in mlxk("health", model).one["warnings"]] == ["stale_index"]
    checked = mlxk.pipeline(
        "mlxk-convert ./tiny --repair-index -o ./fixed | mlxk-health --deep"
    ).one
    assert (checked["health"], checked["warnings"]) == ("healthy", [])
    fixed = contents(mlxk.home / "fixed")
    assert json.loads(fixed.pop(INDEX))["weight_map"] == places
    assert all(fixed[name] == before[name] for name in before.keys() - {INDEX})
    assert contents(model) == before


def test_an_edited_source_is_not_taken_for_the_one_converted_before(mlxk, model):
    command = ("convert", model, "--repair-index", "-o", "out")
    assert [mlxk(*command).one["action"] for _ in range(2)] == ["converted", "unchanged"]
    flip(model / "model.safetensors")
    assert mlxk(*command).error["type"] == "target_exists"


def test_an_index_is_not_made_for_a_tensor_in_two_shards(mlxk, model):
    shard_with_stale_index(model)
    first, second = sorted(model.glob("*.safetensors"))
    save_file(load_file(first) | load_file(second), second)
    assert "both hold" in mlxk("convert", model, "--repair-index").error["message"]


def test_neither_the_source_nor_the_cache_nor_other_files_are_a_target(mlxk, model):
    snapshot = put_in_cache(mlxk, "org/tiny", model)
    (mlxk.home / "link").symlink_to(mlxk.cache)
    (mlxk.home / "papers").mkdir()
    (mlxk.home / "papers/thesis").write_text("the only copy")
    before = contents(mlxk.home)
    for target, kind in {
        "tiny": "target_exists",
        "tiny/inner": "invalid_input",
        snapshot: "invalid_input",
        "link/new": "invalid_input",
        "papers": "target_exists",
        "papers/thesis": "target_exists",
    }.items():
        assert mlxk("convert", model, "--repair-index", "-o", target).error["type"] == kind
    assert contents(mlxk.home) == before


def test_a_failed_save_leaves_nothing_in_the_way_of_the_next_run(mlxk, model):
    limit = "import os, resource as r, sys; r.setrlimit(r.RLIMIT_FSIZE, (30000, 30000))"
    limited = [sys.executable, "-c", f"{limit}; os.execvp('mlxk-convert', sys.argv)"]
    error = mlxk.run([*limited, model, "-q", 8]).error
    assert (error["type"], error["file"]) == ("io_error", "model.safetensors")
    assert names_in(mlxk.home / "workspaces") == []


def test_large_weights_are_cut_into_shards_that_the_index_names(tmp_path, model, monkeypatch):
    from mlxk.core.models.names import ModelName
    from mlxk.engine.convert import shards
    from mlxk.engine.convert.recipe import Recipe
    from mlxk.operations.convert import convert

    class Gigabytes:  # mlx-lm takes whole gigabytes, and shifts them to get bytes
        def __lshift__(self, _):
            return 150_000

    monkeypatch.setattr(shards.make_shards, "__defaults__", (Gigabytes(),))
    out = convert(ModelName(str(model)), Recipe(), str(tmp_path / "out")).path
    stored = {path.name: load_file(path) for path in out.glob("*.safetensors")}
    places = json.loads((out / INDEX).read_text())["weight_map"]
    assert sorted(stored) == [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
    for name, tensor in load_file(model / "model.safetensors").items():
        assert np.array_equal(stored[places[name]][name], tensor)


@pytest.mark.parametrize(
    "flags",
    [
        "--quantize 7",
        "--group-size 32",
        "--quantize 4 --group-size 48",
        "--quantize 4 --dequantize",
        "--quantize 4 --repair-index",
        "--quantize 8 --mode mxfp4",
        "--quantize 4 --recipe mixed_2_6",
        "./other -o out",
    ],
)
def test_flags_that_could_have_no_effect_are_refused(mlxk, flags):
    assert mlxk("convert", "./tiny", *flags.split()).error["type"] == "usage"


def test_weights_that_are_or_become_no_numbers_are_named(mlxk, model):
    def plant(value):
        weights = load_file(model / "model.safetensors")
        weights["lm_head.weight"][5, 5] = value
        save_file(weights, model / "model.safetensors")

    plant(-99_840)
    error = mlxk("convert", model, "--dtype", "float16", "-o", "half").error
    assert "lm_head.weight is too large for float16" in error["message"]
    assert not (mlxk.home / "half").exists()
    plant(np.nan)
    assert "lm_head.weight of" in mlxk("convert", model, "-q", 4, "-o", "packed").stderr
