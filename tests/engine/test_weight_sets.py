"""A folder with two sets of weights runs the one that is meant, or is refused."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import tiny
from support.real_models import EMBEDDER, VISION, folder

WEIGHTS = "model.safetensors"
ASK = ["q", "-n", "--max-tokens", 8]


@pytest.fixture
def old(tmp_path):
    return load_file(tiny.random_model(tmp_path / "old", seed=1) / WEIGHTS)


@pytest.fixture
def twice(workspaces, tmp_path, babbler):
    """A copy of `babbler`, for a test to add another set to."""
    return shutil.copytree(babbler, workspaces / tmp_path.name)


def write_shards(model, tensors, count):
    places = {}
    for number in range(count):
        name = f"model-{number + 1:05}-of-{count:05}.safetensors"
        save_file(part := {key: tensors[key] for key in list(tensors)[number::count]}, model / name)
        places |= dict.fromkeys(part, name)
    return {"weight_map": places}


def test_backups_are_not_loaded_or_converted(served, mlxk, babbler, twice, old):
    # The directory's order decides which file a library would let win, so there are many.
    for name in ("model_old", "model copy", "model-backup", "model.bak", "model (1)", "model2"):
        save_file(old, twice / f"{name}.safetensors")
    ran, expected = served("gen", twice.name, *ASK), served("gen", babbler, *ASK).one["text"]
    assert ran.one["text"] == expected
    assert "as model.safetensors, and is not loaded" in ran.stderr
    assert [w["code"] for w in mlxk("health", twice).one["warnings"]] == ["duplicate_weights"]
    assert mlxk("convert", twice, "--dtype", "float32", "-o", "./new").status == 0
    new, meant = load_file(mlxk.home / "new" / WEIGHTS), load_file(babbler / WEIGHTS)
    assert all((new[name] == meant[name]).all() for name in meant)


@pytest.mark.parametrize(("new_count", "old_count"), [(2, 3), (3, 2)])
def test_the_index_chooses_between_shards(served, babbler, twice, old, new_count, old_count):
    index = write_shards(twice, load_file(twice / WEIGHTS), new_count)
    write_shards(twice, old, old_count)
    (twice / WEIGHTS).unlink()
    assert "keep one set of weights" in served("gen", twice.name, *ASK).error["message"]
    (twice / f"{WEIGHTS}.index.json").write_text(json.dumps(index))
    assert served("gen", twice.name, *ASK).one["text"] == served("gen", babbler, *ASK).one["text"]


def test_a_file_with_other_tensors_is_still_loaded(served, babbler, twice):
    tensors = load_file(twice / WEIGHTS)
    save_file({"lm_head.weight": tensors.pop("lm_head.weight")}, twice / "model-head.safetensors")
    save_file(tensors, twice / WEIGHTS)
    ran = served("gen", twice.name, *ASK)
    assert ran.one["text"] == served("gen", babbler, *ASK).one["text"]
    assert "not loaded" not in ran.stderr


@pytest.mark.parametrize(
    ("name", "tensor", "command", "field"),
    [
        (EMBEDDER, "embeddings.LayerNorm.weight", ["embed", "cat"], "embedding"),
        (VISION, "model.text_model.norm.weight", ["gen", *ASK], "text"),
    ],
)
def test_mlx_vlm_is_not_shown_a_backup(real_served, workspaces, name, tensor, command, field):
    copy = workspaces / f"backed-up-{field}"
    shutil.copytree(folder(name), copy, copy_function=os.symlink)
    size = {"embedding": 384, "text": 576}[field]
    for backup in ("backup", "old", "zz", "model_old"):
        save_file({tensor: np.zeros(size, np.float32)}, copy / f"{backup}.safetensors")
    tool, *args = command
    assert (
        real_served(tool, copy.name, *args).one[field] == real_served(tool, name, *args).one[field]
    )
