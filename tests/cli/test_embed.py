"""mlxk-embed."""

import json

import numpy as np
import pytest

from support import real_models
from support.commands import ROOT
from support.real_models import CHAT, EMBEDDER

EXPECTED = json.loads((ROOT / "tests/data/expected.json").read_text())["vectors"]


@pytest.fixture
def variant(workspaces, real_home, request):
    """MiniLM with some of its JSON files changed."""

    def make(changes):
        source, folder = real_models.folder(EMBEDDER), workspaces / request.node.name
        for file in (path for path in source.rglob("*") if path.is_file()):
            name = str(file.relative_to(source))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name in changes:
                (folder / name).write_text(json.dumps(json.loads(file.read_text()) | changes[name]))
            else:
                (folder / name).symlink_to(file)
        return folder

    return make


def vectors(ran):
    return np.array([result["embedding"] for result in ran.ok])


def test_vectors_agree_with_sentence_transformers_here_and_on_a_server(real, served):
    ran = real("embed", EMBEDDER, "--batch-size", 2, stdin="\r\n\r\n".join(EXPECTED))
    assert (vectors(ran) * list(EXPECTED.values())).sum(axis=1).min() > 0.9995
    assert [(r["text"], r["truncated"]) for r in ran.ok] == [(t, len(t) > 999) for t in EXPECTED]
    assert "truncated" in ran.stderr
    remote = served("embed", EMBEDDER, *EXPECTED)
    assert np.abs(vectors(remote) - vectors(ran)).max() < 1e-6
    assert [r | {"embedding": 0} for r in remote.ok] == [r | {"embedding": 0} for r in ran.ok]


def test_pictures_that_are_not_embedded_are_warned_of_once(real_served):
    jobs = [{"text": "a cat", "images": ["cat.jpg"]}] * 2
    ran = real_served("embed", EMBEDDER, stdin=jobs)
    assert (len(ran.ok), ran.stderr.count('not its "images"')) == (2, 1)
    assert "images" not in real_served("embed", EMBEDDER, "--no-job-options", stdin=jobs).stderr


def test_truncated_is_exact(real_served):
    texts = ["word " * 254, "word " * 255]  # 256 tokens fit, two markers among them
    assert [r["truncated"] for r in real_served("embed", EMBEDDER, *texts).ok] == [False, True]


def test_results_keep_input_order_and_a_bad_job_fails_alone(real_served):
    jobs = [{"id": n, "text": "a b " * (n * 7 % 5), "row": n} for n in range(30)]
    ran = real_served("embed", EMBEDDER, "--batch", stdin=jobs)
    assert [(r["data"] or r["error"])["id"] for r in ran.records] == list(range(30))
    assert [error["id"] for error in ran.errors] == list(range(0, 30, 5))
    assert ran.data[0]["input"] == {"row": 1}


def test_prompts_come_from_the_models_files(served, variant):
    prompts = {"prompts": {"query": "search: ", "document": "text: "}}
    model = variant({"config_sentence_transformers.json": prompts})
    runs = [served("embed", model, "a", *f) for f in ([], ["--query"], ["--instruct", "Find"])]
    written = served("embed", EMBEDDER, "text: a", "search: a", "Instruct: Find\nQuery:a")
    assert np.allclose(np.concatenate(list(map(vectors, runs))), vectors(written), atol=1e-5)


def test_pooling_and_length_come_from_the_models_files(served, variant):
    first = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    short = {"max_seq_length": 4}
    model = variant({"1_Pooling/config.json": first, "sentence_bert_config.json": short})
    ran = served("embed", model, "the cat", "the cat sits")
    assert [r["truncated"] for r in ran.ok] == [False, True]
    assert vectors(ran)[0] @ vectors(served("embed", EMBEDDER, "the cat"))[0] < 0.9


def test_an_answer_is_a_job_for_embed(real_served, babbler):
    ran = real_served.pipeline(f"mlxk-gen {babbler} q --max-tokens 5 | mlxk-embed {EMBEDDER}")
    assert len(ran.one["text"]) == 5


def test_a_text_model_is_refused_by_naming_its_tool(real):
    assert "mlxk-gen" in real("embed", CHAT, "a").error["message"]


def test_rows_files_templates_and_the_default_model(real_served, tmp_path):
    (tmp_path / "a.md").write_text("A cat.\n")
    default = {"MLXK_EMBED_MODEL": EMBEDDER}
    operands = real_served("embed", "-m", EMBEDDER, "A cat.", "a.md")
    assert operands.stderr.count("--input files") == 1
    runs = [
        real_served("embed", "--input", "files", stdin="a.md\n", env=default),
        real_served(
            "embed", "--input", "csv", stdin="id,text,instruct\n07,A cat.,x\n", env=default
        ),
        real_served("embed", "--template", "A {a}.", stdin=[{"a": "cat"}], env=default),
    ]
    assert [(run.one["id"], run.one["input"]) for run in runs] == [
        ("a.md", {"file": "a.md"}),
        ("07", {"instruct": "x"}),
        (1, {"a": "cat"}),
    ]
    assert np.allclose(np.concatenate(list(map(vectors, runs))), vectors(operands)[0], atol=1e-5)


def test_settings_that_were_added_to_a_result_are_told_to_be_idle(real_served):
    result = real_served("embed", EMBEDDER, "a cat").one | {"instruct": "Find", "query": True}
    ran = real_served("embed", EMBEDDER, stdin=[result] * 2)
    assert ran.stderr.count("jq '.data // . | {id,text,instruct,query}'") == 1


def test_a_prompt_beside_a_text_is_told_to_be_left_out(real_served):
    ran = real_served("embed", EMBEDDER, stdin=[{"prompt": "Why?", "text": "Tea"}] * 2)
    assert ran.stderr.count('"prompt" is not embedded') == 1


def test_fields_that_are_settings_elsewhere_are_warned_of(real_served):
    jobs = [{"text": "hi", "model": "other/model", "dimensions": 64, "instruct": "Find"}] * 2
    model, dimensions = real_served("embed", EMBEDDER, stdin=jobs).stderr.splitlines()
    assert (model.endswith("the flag -m"), dimensions.endswith("no such setting")) == (True, True)


def test_a_query_switch_in_another_form_is_warned_of(real_served):
    for query, is_told in (("true", True), (1, True), (True, False), ("Why?", False)):
        ran = real_served("embed", EMBEDDER, stdin=[{"text": "Tea", "query": query}])
        assert ('"query" is taken as data' in ran.stderr) == is_told


def test_a_table_that_is_read_as_lines_is_warned_of(real_served):
    ran = real_served("embed", EMBEDDER, stdin="id,text\r\n1,Tea\r\n")
    assert (len(ran.ok), "add --input csv" in ran.stderr) == (2, True)
