"""mlxk-rank."""

import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from mlxk.cli.input.vector_filter import VectorFilter
from mlxk.core.cache.repository import Repository
from mlxk.operations import rank
from mlxk.output.envelope import encode
from support.commands import ROOT
from support.real_models import CHAT, EMBEDDER, RERANKER

REFERENCE = json.loads((ROOT / "tests/data/ranking.json").read_text())
QUERY, TEXTS = REFERENCE["query"], REFERENCE["texts"]


def assert_ranked_as(ran, method, tolerance):
    expected = sorted(enumerate(REFERENCE[method], 1), key=lambda entry: -entry[1])
    assert [(r["rank"], r["id"]) for r in ran.ok] == list(enumerate((id for id, _ in expected), 1))
    assert [r["score"] for r in ran.ok] == pytest.approx([s for _, s in expected], abs=tolerance)
    assert all("embedding" not in r and r["text"] == TEXTS[r["id"] - 1].strip() for r in ran.ok)


@pytest.fixture
def vectors(real_served):
    return real_served("embed", EMBEDDER, *map(str.strip, TEXTS)).records


def test_stored_vectors_score_as_in_sentence_transformers(real, real_served, vectors):
    assert_ranked_as(real("rank", QUERY, stdin=vectors), "cosine", 1e-4)
    ran = real_served("rank", QUERY, stdin=vectors, env={"MLXK_EMBED_MODEL": "another"})
    assert_ranked_as(ran, "cosine", 1e-4)
    assert real_served("rank", QUERY, "--top", 2, stdin=vectors).ok == ran.ok[:2]
    assert ran.records[0]["command"] == "rank"


def test_top_reports_what_it_passes_over_and_keeps_the_best(real_served, vectors):
    chance = np.random.default_rng(14)
    data = vectors[0]["data"]
    rows = [chance.normal(size=384).tolist() for _ in range(60)] + [[0] * 384, ["a"] * 384]
    records = [vectors[0] | {"data": data | {"id": n, "embedding": v}} for n, v in enumerate(rows)]
    lines = b"".join(map(encode, records))  # as compact as mlxk-embed writes them
    best, every = (real_served("rank", QUERY, *top, stdin=lines) for top in (["--top", 3], []))
    assert best.data == every.data[:3]
    assert [(error["id"], error["line"]) for error in best.errors] == [(60, 61), (61, 62)]
    records[0]["data"]["hash"] = "f" * 40
    assert real_served("rank", QUERY, "--top", 1, stdin=lines + encode(records[0])).data == []


def test_the_rows_of_a_table_are_ranked_by_a_template(real_served):
    options = ["-m", EMBEDDER, "--input", "csv", "--template", "{pet}", "--top", 1]
    row = real_served("rank", "a puppy", *options, stdin="id;pet\n007;cat\n008;dog\n").one
    assert (row["id"], row["pet"]) == ("008", "dog")


def test_texts_are_embedded_by_the_default_model(real_served):
    lines = "\n".join(map(str.strip, TEXTS))
    ran = real_served("rank", QUERY, stdin=lines, env={"MLXK_EMBED_MODEL": EMBEDDER})
    assert_ranked_as(ran, "cosine", 1e-4)
    assert "beginning: 1" in ran.stderr


@pytest.mark.parametrize("model", [EMBEDDER, RERANKER])
def test_names_of_files_are_warned_of_once(real_served, tmp_path, model):
    (tmp_path / "a.txt").write_text("A cat.")
    ran = real_served("rank", "-m", model, "cats", stdin="a dog\na.txt\na.txt\n")
    assert (len(ran.ok), ran.stderr.count("--input files")) == (3, 1)


def test_a_cross_encoder_scores_as_in_sentence_transformers(real_served, vectors):
    ran = real_served("rank", "-m", RERANKER, QUERY, stdin=vectors)
    assert_ranked_as(ran, "cross_encoder", 2e-3)
    refused = real_served("rank", "-m", RERANKER, "--duplicates", stdin=vectors).error
    assert "give an embedding model" in refused["message"]


def test_vectors_of_another_model_give_no_ranking(real_served, vectors):
    other = vectors[0]["data"] | {"model": "org/other", "hash": "f" * 40}
    for options, stdin in (([], [*vectors, other]), (["-m", EMBEDDER], [other])):
        ran = real_served("rank", QUERY, *options, stdin=stdin)
        assert "org/other" in ran.error["message"]
        assert ran.data == []


def test_a_folder_that_changed_since_it_made_the_vectors_gives_a_warning(real, tmp_path):
    folder = tmp_path / "embedder"
    assert real("clone", EMBEDDER, folder).ok
    index = real("embed", folder, "A cat.").stdout
    assert "another vector" not in real("rank", "cat", stdin=index).stderr
    pooling = {"word_embedding_dimension": 384, "pooling_mode_cls_token": True}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    assert "another vector for record 1" in real("rank", "cat", stdin=index).stderr


def test_vectors_from_before_a_repair_give_a_warning(mlxk, real_home):
    home = f"hub/models--{EMBEDDER.replace('/', '--')}"
    shutil.copytree(real_home / home, copy := mlxk.cache.parent / home, symlinks=True)
    data = mlxk("embed", EMBEDDER, "A cat.").one
    Repository(EMBEDDER, copy).note_repair(data["hash"])
    rotted = data | {"embedding": data["embedding"][::-1]}
    warned = ["another vector" in mlxk("rank", "cat", stdin=[d]).stderr for d in (data, rotted)]
    assert warned == [False, True]


@pytest.mark.parametrize("job", [{"text": "A cat."}, {"id": "a", "text": "A cat.", "tag": 1}])
def test_a_vector_that_the_cached_model_no_longer_gives_is_warned_of(real_served, job):
    data = real_served("embed", EMBEDDER, stdin=[job]).one
    rotted, edited = data | {"embedding": data["embedding"][::-1]}, data | {"text": "A title"}
    runs = (real_served("rank", "cat", stdin=[record]) for record in (data, rotted, edited))
    assert ["mlxk-health --deep" in ran.stderr for ran in runs] == [False, True, False]


def test_a_wrong_model_is_refused_even_without_input(real):
    assert "mlxk-gen" in real("rank", "-m", CHAT, QUERY).error["message"]
    assert real("rank", "-m", "absent", QUERY).error["type"] == "model_not_found"
    assert real("rank", "-m", RERANKER, QUERY).ok == []


def test_duplicates_need_no_model_and_a_bad_record_fails_alone(mlxk):
    rows = {"a": [3, 0], "b": [0, 1], "c": [1, 0.1], "d": [1, 0], "e": [0, 0], "f": ["1", 0]}
    upstream = {"status": "error", "command": "embed", "data": None, "error": {"id": "g"}}
    stdin = [{"id": id, "embedding": vector} for id, vector in rows.items()] + [upstream]
    ran = mlxk("rank", "--duplicates", stdin=stdin)
    pairs = [("".join(pair["ids"]), round(pair["score"], 3)) for pair in ran.data]
    assert pairs == [("ad", 1), ("ac", 0.995), ("cd", 0.995)]
    assert (ran.status, [error["id"] for error in ran.errors]) == (1, ["e", "f", "g"])
    assert mlxk("rank", "--duplicates", 1, "--text", stdin=stdin).text == "1.000  a  d\n"


def test_pairs_are_found_across_the_blocks_of_a_large_matrix():
    vectors = np.random.default_rng(14).normal(size=(3000, 64)).astype(np.float32)
    vectors[[2999, 1501]] = vectors[[0, 1500]]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert [pair[1:] for pair in rank.similar_pairs(list(vectors), 1)] == [(0, 2999), (1500, 1501)]


@pytest.mark.parametrize("args", [[], ["q"], ["q", "--duplicates"], ["--duplicates", "95"]])
def test_usage_errors(mlxk, args):
    assert mlxk("rank", *args, stdin="a line").error["type"] == "usage"


def test_fields_of_the_user_that_a_ranking_replaces_are_named(real_served):
    table = "text,score,rank,embedding\nA cat,5,captain,yes\nA dog,4,mate,no\n"
    ran = real_served("rank", "-m", EMBEDDER, "cat", "--input", "csv", stdin=table)
    assert [ran.stderr.count(f'own "{n}"') for n in ("score", "rank", "embedding")] == [1, 1, 1]
    assert real_served("rank", "-m", EMBEDDER, "dog", stdin=ran.records).stderr == ""


@pytest.mark.parametrize("model", [EMBEDDER, RERANKER])
def test_a_prompt_beside_a_text_is_not_scored(real_served, model):
    jobs = [{"prompt": "Write about a cat.", "text": "The invoice is overdue."}]
    ran = real_served("rank", "-m", model, "cat", stdin=[*jobs, {"text": jobs[0]["text"]}])
    first, second = ran.ok
    assert first["score"] == pytest.approx(second["score"], abs=1e-4)
    assert '"prompt" is not embedded' in ran.stderr


@pytest.mark.parametrize("flags", [[QUERY, "--top", 1], ["--duplicates"]])
def test_stored_vectors_of_truncated_texts_are_counted(real_served, vectors, flags):
    assert "beginning: 1" in real_served("rank", *flags, stdin=vectors).stderr


def test_a_ranked_column_that_becomes_a_setting_is_warned_of(real_served):
    table = "text,system,instruct\nA cat,Linux,sit\n"
    ranked = real_served("rank", "-m", EMBEDDER, "cat", "--input", "csv", stdin=table).records
    assert "as settings: system" in real_served("gen", CHAT, "--max-tokens", 1, stdin=ranked).stderr
    assert '"instruct" is taken as a setting' in real_served("embed", EMBEDDER, stdin=ranked).stderr


def test_texts_that_the_model_cannot_read_are_warned_of(real_served):
    lines = f"Review: 😍\n{'An order of John. ' * 5}{'ฉันรักแมว' * 5}\nA cat.\n"
    embedded = real_served("embed", EMBEDDER, stdin=lines)
    assert [data.get("unreadable") for data in embedded.ok] == [True, True, None]
    for ran in (
        embedded,
        real_served("rank", "--duplicates", stdin=embedded.records),
        real_served("rank", "ฉันรักแมว", stdin=embedded.records[2:]),
        real_served("rank", "-m", RERANKER, "good", stdin=lines),
    ):
        assert ran.stderr.count("cannot tell those apart") == 1


def test_a_query_that_is_cut_off_is_warned_of(real_served, vectors):
    assert "tokens of the query" in real_served("rank", "cat " * 300, stdin=vectors[:1]).stderr


def test_a_template_keeps_the_model_of_an_index(real_served, vectors):
    assert real_served("rank", QUERY, "--template", "{text}", stdin=vectors[:1]).one["rank"] == 1


def test_a_users_field_does_not_set_the_exit_status(real_served):
    record = {"text": "A cat.", "health": "unhealthy"}
    assert real_served("rank", "-m", EMBEDDER, "cat", stdin=[record]).status == 0


def test_a_template_without_a_files_content_is_warned_of(real_served):
    (real_served.home / "a.txt").write_text("A cat.")
    ran = real_served("embed", EMBEDDER, "--input", "files", "--template", "{file}", stdin="a.txt")
    assert "content is unread" in ran.stderr
    blank = real_served("embed", EMBEDDER, "--template", "passage: {text}", stdin=[{"text": ""}])
    assert "all blank" in blank.stderr


def test_a_ranked_row_is_no_record_whatever_its_columns(real_served):
    table = "text,status,command,error\nA cat,error,ls,boom\n"
    ranked = real_served("rank", "-m", EMBEDDER, "cat", "--input", "csv", stdin=table)
    assert "A cat" in real_served("fmt", stdin=ranked.stdout).text


def test_the_filter_spares_the_reader_what_cannot_rank(vectors):
    best, other, cut = (vectors[n]["data"] | {"truncated": n == 2} for n in range(3))
    content = b"".join(encode(vectors[0] | {"data": data}) for data in (best, other, cut))
    head, _, rest = content.partition(b"\n")
    stdin = SimpleNamespace(form="records", head=head + b"\n", stream=io.BytesIO(rest))
    vector_filter = VectorFilter(stdin, 1)
    vector_filter.aim(rank.unit_vector(best["embedding"]), rank.VectorSpace.of(best))
    assert [item.value["id"] for item in vector_filter.items()] == [best["id"], cut["id"]]
