"""The embedding and rerank engines, against the values of sentence-transformers."""

import json
import os
import re
import shutil

import numpy as np
import pytest

from mlxk.core.errors import Failure
from mlxk.core.models.compatibility import why_not_runnable
from mlxk.core.models.folder import open_folder
from mlxk.core.workspace.manifest import MANIFEST
from mlxk.engine.embedding.request import EmbeddingRequest
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from mlxk.engine.scheduler import stream
from support import caches, real_models
from support.commands import ROOT
from support.dense import list_modules, with_dense_modules

REFERENCE = json.loads((ROOT / "tests/data/ranking.json").read_text())


@pytest.fixture
def dense(real_home, tmp_path):
    return with_dense_modules(real_models.folder(real_models.EMBEDDER), tmp_path / "dense")


@pytest.fixture(scope="module")
def embed(real_home):
    engine = load_engine(open_folder(real_models.folder(real_models.EMBEDDER)), EngineOptions())
    return lambda *args, **options: next(stream(engine, EmbeddingRequest(*args, **options)))


def test_dense_modules_are_applied_as_sentence_transformers_applies_them(dense):
    assert why_not_runnable(open_folder(dense)) is None
    engine = load_engine(open_folder(dense), EngineOptions())
    vectors = [next(stream(engine, EmbeddingRequest(text))).values for text in REFERENCE["texts"]]
    assert np.abs(np.array(vectors) - REFERENCE["dense_vectors"]).max() < 1e-4


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


CANNOT_APPLY = {
    "LayerNorm": lambda f: list_modules(f, "1_Pooling", "2_Dense", "3_LayerNorm"),
    "Mish": lambda f: change(f / "2_Dense/config.json", activation_function="torch.nn.Mish"),
    "weightedmean": lambda f: change(f / "1_Pooling/config.json", pooling_mode="weightedmean"),
    r"cls\+mean": lambda f: change(f / "1_Pooling/config.json", pooling_mode_cls_token=True),
    "prompt": lambda f: change(f / "1_Pooling/config.json", include_prompt=False),
    "each token": lambda f: list_modules(f, "2_Dense"),
    "3_Dense/model.safetensors": lambda f: (f / "3_Dense/model.safetensors").unlink(),
    "no modules.json": lambda f: (f / "modules.json").unlink(),
}


@pytest.mark.parametrize("cause", CANNOT_APPLY)
def test_a_listing_and_a_load_refuse_the_same_models(dense, cause):
    CANNOT_APPLY[cause](dense)
    with pytest.raises(Failure, match=cause):
        load_engine(open_folder(dense), EngineOptions())
    assert re.search(cause, why_not_runnable(open_folder(dense)))


def test_a_token_array_gives_the_vector_of_its_text(embed):
    assert np.allclose(embed("", tokens=[101, 7592, 102]).values, embed("hello").values)
    for tokens in ([], [30522], [-1]):
        with pytest.raises(Failure, match="0 to 30521"):
            embed("", tokens=tokens)


def test_dimensions_give_the_start_of_the_vector_at_unit_length(embed):
    start = embed("hello").values[:16]
    assert np.allclose(embed("hello", dimensions=16).values, start / np.linalg.norm(start))
    with pytest.raises(Failure, match="1 to 384"):
        embed("hello", dimensions=385)


def test_a_model_with_dense_modules_is_shown_as_runnable_and_embeds(real_served, workspaces):
    folder = with_dense_modules(real_models.folder(real_models.EMBEDDER), workspaces / "dense")
    assert real_served("show", folder).one["runtime_compatible"]
    vector = real_served("embed", folder, REFERENCE["texts"][0]).one["embedding"]
    assert vector == pytest.approx(REFERENCE["dense_vectors"][0], abs=1e-4)


def test_an_absent_pooling_config_is_a_warning_unless_a_workspace_has_lost_it(real, tmp_path):
    folder, name = tmp_path / "copy", "1_Pooling/config.json"
    assert real("clone", real_models.EMBEDDER, folder).ok
    (folder / name).unlink()
    checked = real("health", folder).data[0]
    assert (checked["health"], checked["warnings"]) == ("unhealthy", [])
    assert [(p["code"], p["file"]) for p in checked["problems"]] == [("missing_file", name)]
    assert f"{name} is missing" in real("embed", folder, "hello").error["message"]
    assert f"{name} is missing" in real("clone", folder, tmp_path / "again").error["message"]

    (folder / MANIFEST).unlink()
    assert [w["code"] for w in real("health", folder).one["warnings"]] == ["no_pooling"]
    embedded = real("embed", folder, "hello")
    assert len(embedded.one["embedding"]) == 384
    assert f"{name} is missing, so mean pooling is assumed" in embedded.stderr

    for lost in ("modules.json", "sentence_bert_config.json"):
        (folder / lost).unlink()
    warnings = real("embed", folder, "hello").stderr
    assert "pooling is assumed" in warnings and "which may be too many" in warnings


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (real_models.EMBEDDER, "sentence_bert_config.json"),
        (real_models.VISION, "preprocessor_config.json"),
    ],
)
def test_a_usual_file_that_an_unlisted_model_lacks_is_a_warning(real_home, mlxk, name, file):
    folder = real_models.folder(name)
    snapshot = caches.add(mlxk.cache, "t/m", {})
    shutil.copytree(folder, snapshot, copy_function=os.symlink, dirs_exist_ok=True)
    assert mlxk("health", "t/m").one["warnings"] == []
    (snapshot / file).unlink()
    (warning,) = mlxk("health", "t/m").one["warnings"]
    assert (warning["code"], warning["file"]) == ("maybe_missing", file)
    if name == real_models.EMBEDDER:
        assert f"{file} is missing" in mlxk("embed", "t/m", "hello").stderr


def test_weights_that_end_in_zeros_are_unverified_and_give_no_vector(real, tmp_path):
    folder = shutil.copytree(real_models.folder(real_models.EMBEDDER), tmp_path / "copy")
    size = (weights := folder / "model.safetensors").stat().st_size
    for length in (2 * size // 3, size):
        os.truncate(weights, length)
    assert [w["code"] for w in real("health", "--deep", folder).one["warnings"]] == ["unverified"]
    assert real("embed", folder, "hello").error["type"] == "model_unhealthy"


def test_length_settings_that_a_pull_left_out_are_told(real_home, mlxk):
    folder = real_models.folder(real_models.EMBEDDER)
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    caches.add(mlxk.cache, "t/m", caches.without(files, "sentence_bert_config.json"), tree=files)
    assert "which may be too many" in mlxk("embed", "t/m", "hello").stderr
    assert [found["code"] for found in mlxk("health", "t/m").one["warnings"]] == ["maybe_missing"]


def test_a_modules_folder_may_be_a_link(real):
    (real.home / "linked").mkdir()
    for path in real_models.folder(real_models.EMBEDDER).iterdir():
        (real.home / "linked" / path.name).symlink_to(path)
    assert real("health", "./linked").one["warnings"] == []
    assert "is a link to a folder" in real("pack", "./linked", "-o", "p.tar").error["message"]
