"""Listing and showing models, and selecting those that can go."""

import json
import os
import re
import sys
import time

import pytest

from support import caches, real_models, tiny
from support.caches import add, model, without

MB = 1_000_000


def names(ran):
    return [data["name"] for data in ran.ok]


def test_a_missing_cache_is_an_empty_list(mlxk):
    assert mlxk("ls").ok == mlxk("health", "--all").ok == mlxk("prune", "--force").ok == []
    assert list(mlxk.home.iterdir()) == []


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"HF_HOME": "~/elsewhere"},
        {"HF_HUB_CACHE": "$HOME/only", "HF_HOME": "~/ignored"},
        {"HUGGINGFACE_HUB_CACHE": "relative"},
        {"XDG_CACHE_HOME": "~/xdg"},
    ],
    ids=str,
)
def test_the_cache_is_where_the_library_has_it(mlxk, setting):
    env = {"HF_HOME": None} | setting
    code = "from huggingface_hub import constants; print(constants.HF_HUB_CACHE)"
    add(mlxk.home / mlxk.run([sys.executable, "-c", code], env=env).text.strip(), "t/m", model())
    assert names(mlxk("ls", env=env)) == ["t/m"]


def test_a_listing_that_a_slip_leaves_empty_says_so(mlxk):
    add(mlxk.cache, "t/m", model())
    assert names(mlxk("ls", "hf.co/t/m")) == ["t/m"]
    assert "say --revisions" in mlxk("ls", "t/m@main").stderr
    assert f"lie in {mlxk.cache}," in mlxk("ls", env={"HF_HUB_CACHE": mlxk.cache.parent}).stderr


def test_a_linked_cache_works_and_data_sets_are_not_models(mlxk):
    add(mlxk.home / "disk", "t/m", model(), shared=True)
    (mlxk.home / "disk" / "datasets--t--d").mkdir()
    mlxk.cache.parent.mkdir()
    mlxk.cache.symlink_to(mlxk.home / "disk")
    assert mlxk("ls").one["size_bytes"] == sum(map(len, model().values()))


def test_a_damaged_model_is_listed_with_the_bytes_it_still_takes(mlxk):
    snapshot = add(mlxk.cache, "t/m", model())
    (snapshot / "model.safetensors").resolve().unlink()
    caches.write(snapshot.parents[1] / "blobs/x.incomplete", bytes(1000))
    listed = mlxk("ls").one
    rest = without(model(), "model.safetensors")
    assert listed["size_bytes"] == 1000 + sum(map(len, rest.values()))
    assert "model.safetensors" in listed["reason"]


def test_hostile_configs_hide_nothing(mlxk):
    configs = [
        {"model_type": "\ud800"},
        {"model_type": ["llama"], "architectures": 7},
        {"max_position_embeddings": 10**40, "quantization": {"bits": 10**40, "mode": {}}},
        {"model_type": "../../x\x1b[2J", "quantization": "yes", "text_config": 3},
    ]
    for number, config in enumerate(configs):
        add(mlxk.cache, f"t/m{number}", model(**config))
    assert len(mlxk.pipeline("mlxk-ls | mlxk-health | mlxk-show").ok) == len(configs)
    assert "\x1b" not in mlxk.pipeline("mlxk-ls | mlxk-show --text").text


def test_patterns_and_orders(mlxk):
    for name, size, age in [("b/Large", 9000, 9), ("a/small", 40, 5), ("C/small-2", 4000, 1)]:
        add(mlxk.cache, name, model(size=size), days_old=age)
    assert names(mlxk("ls")) == ["a/small", "b/Large", "C/small-2"]
    assert names(mlxk("ls", "LARGE")) == ["b/Large"]
    assert names(mlxk("ls", "s*l")) == names(mlxk("ls", "a/*")) == ["a/small"]
    assert names(mlxk("ls", "--sort", "size")) == ["b/Large", "C/small-2", "a/small"]
    assert names(mlxk("ls", "--sort", "modified")) == ["C/small-2", "a/small", "b/Large"]


def test_revisions(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=("v1", "refs/pr/1")).name
    new = add(mlxk.cache, "t/m", model(2)).name
    listed = {d["hash"]: (d["scope"], d["refs"]) for d in mlxk("ls", "--revisions").ok}
    assert listed == {old: ("revision", ["refs/pr/1", "v1"]), new: ("revision", ["main"])}
    whole = mlxk("ls").one
    assert (whole["hash"], whole["scope"]) == (new, "model")
    assert whole["size_bytes"] == caches.disk_use(mlxk.cache / "models--t--m/blobs")


def test_unused_counts_any_revision_and_spares_workspaces_and_kept_models(mlxk):
    for name in ("t/old", "t/kept", "t/mixed"):
        add(mlxk.cache, name, model(), days_old=40)
    add(mlxk.cache, "t/mixed", model(1), refs=("v2",), days_old=2)
    add(mlxk.cache, "t/new", model(), days_old=29)
    caches.backdate(caches.write_folder(mlxk.home / "workspaces/mine", model()), 99)
    (mlxk.home / "keep").write_text("# ours\nt/kept\n")
    assert names(mlxk("ls", "--unused", "30d", "--keep", "keep")) == ["t/old"]


@pytest.mark.parametrize("part", ["", "blobs"])
def test_a_model_on_another_disk_is_no_part_of_the_budget(mlxk, part):
    add(mlxk.cache, "t/here", model(1), days_old=9)
    budget = mlxk("ls").one["size_bytes"]
    moved = add(mlxk.cache, "t/moved", model(2), days_old=20).parents[1] / part
    moved.symlink_to(moved.rename(mlxk.home / "disk"))
    assert mlxk("ls", "--over-budget", budget).ok == []
    assert names(mlxk("ls", "--over-budget", 0)) == ["t/here"]


def test_only_an_engine_moves_last_used(mlxk):
    folder = tiny.random_model(mlxk.home / "tiny")
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    add(mlxk.cache, "t/m", files, days_old=40)
    add(mlxk.cache, "t/a", model(), days_old=1)
    assert mlxk.pipeline("mlxk-ls | mlxk-health --deep | mlxk-show").status == 0
    assert mlxk("ls", "--unused", "30d").one["last_used"] is None
    assert mlxk("gen", "t/m", "-n", "hi", "--max-tokens", "1").status == 0
    assert mlxk("ls", "--unused", "30d").ok == []
    assert names(mlxk("ls", "--sort", "used")) == ["t/m", "t/a"]


@pytest.mark.parametrize("way", ["path", "link", "links", "blobs"])
@pytest.mark.parametrize("is_writable", [True, False])
def test_the_use_of_a_folder_is_a_use_of_the_revision_behind_it(mlxk, babbler, way, is_writable):
    files = {path.name: path.read_bytes() for path in babbler.iterdir()}
    snapshot = add(mlxk.cache, "t/m", files, refs=())
    add(mlxk.cache, "t/m", model())
    if not is_writable:
        (snapshot.parents[1] / ".mlxk").touch()  # This keeps root from writing a mark too.
    folder = snapshot if way == "path" else mlxk.home / "mine"
    if way == "link":
        folder.symlink_to(snapshot)
    elif way != "path":
        folder.mkdir()
        for file in snapshot.iterdir():
            (folder / file.name).symlink_to(file.resolve() if way == "blobs" else file)
    assert mlxk("ls").one["last_used"] is None
    assert mlxk("gen", folder).ok == []
    used = {data["hash"] for data in mlxk("ls", "--revisions").ok if data["last_used"]}
    assert (snapshot.name in used, len(used)) == (True, 2 if way == "blobs" else 1)
    assert mlxk("ls").one["last_used"]


def test_a_run_whose_jobs_are_all_done_is_a_use(mlxk):
    folder = tiny.random_model(mlxk.home / "workspaces/tiny")
    command, used = ["gen", folder, "-n", "hi", "--max-tokens", 1, "--resume", "out"], []
    for answers in (1, 0):
        assert len(mlxk(*command).ok) == answers
        for mark in mlxk.home.rglob(".used"):
            used.append(mark.stat().st_mtime > 0)
            os.utime(mark, (0, 0))
    assert used == [True, True]


def test_over_budget_counts_shared_bytes_once_and_frees_them_with_their_last_user(mlxk):
    for name, seed, age in [("t/new", 3, 1), ("t/twin2", 1, 5), ("t/own", 2, 7), ("t/twin", 1, 9)]:
        add(mlxk.cache, name, model(seed, MB), shared=True, days_old=age)
    assert mlxk("ls", "--over-budget", "3.1M").ok == []
    assert names(mlxk("ls", "--over-budget", "2.1M")) == ["t/twin", "t/own"]
    assert names(mlxk("ls", "--over-budget", "1.1M")) == ["t/twin", "t/own", "t/twin2"]
    (mlxk.home / "keep").write_text('"t/own"\n')
    kept = mlxk("ls", "--over-budget", "2.1M", "--keep", "keep")
    assert (names(kept), kept.stderr) == (["t/twin", "t/twin2"], "")
    assert "exceed the budget" in mlxk("ls", "--over-budget", "0.5M", "--keep", "keep").stderr


def test_a_partial_download_is_use_and_goes_with_the_last_revision(mlxk):
    blobs = add(mlxk.cache, "t/old", model(1), days_old=90).parents[1] / "blobs"
    add(mlxk.cache, "t/new", model(2, MB), days_old=1)
    caches.write(blobs / f"{'9' * 64}.incomplete", bytes(MB))
    assert mlxk("ls", "--unused", "30d").ok == []
    caches.backdate(blobs, 90)
    assert names(mlxk("ls", "--unused", "30d")) == ["t/old"]
    assert names(mlxk("ls", "--revisions", "--over-budget", "1.5M")) == ["t/old"]


def test_over_budget_by_revision(mlxk):
    oldest = add(mlxk.cache, "t/m", model(1, MB), refs=())
    add(mlxk.cache, "t/m", model(2, MB), days_old=1)
    caches.backdate(oldest, 9)
    assert mlxk("ls", "--revisions", "--over-budget", "1.5M").one["hash"] == oldest.name


@pytest.mark.parametrize(
    "content",
    [
        b'{"name": "t/m"',
        b"t/m # ours\n",
        b"t/*\n",
        "t/m\n".encode("utf-16"),
        json.dumps({"status": "error", "command": "list", "data": None, "error": {}}).encode(),
    ],
)
def test_a_keep_file_that_cannot_be_read_in_full_stops_the_tool(mlxk, content):
    add(mlxk.cache, "t/m", model())
    (mlxk.home / "keep").write_bytes(content)
    ran = mlxk("ls", "--unused", "0", "--keep", "keep")
    assert (ran.error["type"], ran.error["file"], ran.data) == ("invalid_input", "keep", [])


def test_the_real_models_are_told_apart(real):
    listed = {data["name"]: (data["model_type"], data["capabilities"]) for data in real("ls").ok}
    assert listed[real_models.CHAT] == ("chat", ["text-generation", "chat"])
    assert listed[real_models.VISION] == ("chat", ["text-generation", "chat", "vision"])
    assert listed[real_models.BASE] == ("base", ["text-generation"])
    assert listed[real_models.WHISPER] == ("audio", ["audio", "audio-translate-en"])
    assert listed[real_models.EMBEDDER] == ("embedding", ["embeddings"])


def test_show_a_real_model(real):
    shown = real("show", "smollm2", "--memory-limit", "1G").one
    assert (shown["parameters"], shown["context_length"]) == (134_515_008, 8192)
    assert (shown["license"], shown["config"]["model_type"]) == ("apache-2.0", "llama")
    assert {"name": "model.safetensors", "size_bytes": 269_060_552} in shown["files"]
    assert [revision["refs"] for revision in shown["revisions"]] == [["main"]]
    kv_cache, runtime = 1024 * 2 * 30 * 3 * 64 * 2, 170_000_000
    assert (shown["memory_bytes"], shown["fits"]) == (269_060_552 + kv_cache + runtime, True)
    text = real("show", "smollm2", "--memory-limit", "100M", "--text").text
    assert "does not fit in 100.0 MB" in text
    assert "134,515,008" in text


def test_show_gives_no_estimate_from_part_of_the_weights(mlxk):
    add(mlxk.cache, "t/m", without(caches.sharded(), "model-00002-of-00003.safetensors"))
    shown = mlxk("show", "t/m").one
    assert (shown["parameters"], shown["memory_bytes"], shown["fits"]) == (None, None, None)


def test_names_resolve_from_strict_to_loose(mlxk):
    for name in ("T/Model", "mlx-community/model", "t/model-2"):
        add(mlxk.cache, name, model())
    found = mlxk("show", "t/model", "model", "el-2")
    assert names(found) == ["T/Model", "mlx-community/model", "t/model-2"]
    missed = mlxk("show", "mod", "t/mod", "T/Model@abcd").errors
    assert [e["type"] for e in missed] == ["ambiguous_match", "model_not_found", "hash_not_found"]


@pytest.mark.parametrize("flags", [("--unused", "30"), ("--over-budget", "200")])
def test_a_forgotten_unit_selects_nothing(mlxk, flags):
    assert "needs a unit" in mlxk("ls", *flags).error["message"]


@pytest.mark.parametrize("place", ["hf", "workspaces"])
def test_models_on_an_unplugged_disk_are_not_taken_for_none(mlxk, place):
    (mlxk.home / place).symlink_to(mlxk.home / "unplugged")
    for command in (["ls"], ["health", "--all"]):
        assert mlxk(*command).error["type"] == "io_error"


def test_a_model_that_another_program_reads_is_not_unused(mlxk):
    for file in ("model.safetensors", "tokenizer.json", "classifier.joblib"):
        read = add(mlxk.cache, f"t/{file}", {file: b"1"} | model(1), days_old=40) / file
        os.utime(read, (time.time(), read.stat().st_mtime))
    add(mlxk.cache, "t/idle", model(2), days_old=39)
    assert mlxk.pipeline("mlxk-ls | mlxk-show | mlxk-health --deep").ok  # none of these is a use
    assert names(mlxk("ls", "--unused", "30d")) == ["t/idle"]
    assert names(mlxk("ls", "--over-budget", "15k")) == ["t/idle"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "names no model"),
        ("# nothing yet\n\n", "names no model"),
        ("openai/wisper-tiny\n", "but openai/whisper-tiny is"),
        ('"opnai/whisper-tiny"\n', "but openai/whisper-tiny is"),
        ("openai/whisper\n", "but openai/whisper-tiny is"),
        ("openai/*\n", "patterns are not read"),
        ("openai/whisper-tiny # speech\n", "a line of its own"),
        ("whipser\n", "but openai/whisper-tiny is"),
        ("/old/disk/models--openai--whisper-tiny/snapshots\n", "but openai/whisper-tiny is"),
        ("openai/whisper-tiny@mian\n", "but openai/whisper-tiny@main is"),
    ],
)
def test_a_keep_file_that_would_protect_too_little_stops_the_deletion(mlxk, content, words):
    add(mlxk.cache, "openai/whisper-tiny", model(), days_old=40)
    (mlxk.home / "keep").write_text(content)
    assert words in mlxk.pipeline("mlxk-ls --unused 30d --keep keep | mlxk-rm -f").error["message"]
    assert (mlxk.cache / "models--openai--whisper-tiny").exists()


def test_a_comment_in_a_keep_file_ends_at_a_carriage_return(mlxk):
    for name in ("t/m", "t/other"):
        add(mlxk.cache, name, model())
    (mlxk.home / "keep").write_bytes(b"# lines that end in CR\rt/m\r")
    assert names(mlxk("ls", "--unused", "0", "--keep", "keep")) == ["t/other"]


def test_a_keep_file_may_name_models_of_other_machines(mlxk):
    for name in ("org/qwen-4b", "org/llama-1b", "org/gemma"):
        add(mlxk.cache, name, model())
    lines = ["https://hf.co/org/qwen-4b", "org/qwen-8b", "org/mistral", '{"name":"org/llama-3b"}']
    (mlxk.home / "keep").write_text("\n".join(lines))
    ran = mlxk("ls", "--keep", "keep")
    assert names(ran) == ["org/gemma", "org/llama-1b"]
    assert re.findall(r"org/\S+", ran.stderr) == ["org/qwen-8b", "org/mistral"]


def test_a_kept_path_protects_the_models_that_it_lies_in_or_holds(mlxk):
    weights = add(mlxk.cache, "t/kept", model(1), shared=True) / "model.safetensors"
    add(mlxk.cache, "t/other", model(2))
    for path, exposed in ((weights, ["t/other"]), (mlxk.cache, [])):
        (mlxk.home / "keep").write_text(json.dumps(str(path)))
        ran = mlxk("ls", "--keep", "keep")
        assert (names(ran), ran.stderr) == (exposed, "")


def test_hub_urls_are_names(mlxk):
    old = add(mlxk.cache, "t/m", model(1), refs=("refs/pr/1",)).name
    new = add(mlxk.cache, "t/m", model(2)).name
    urls = {
        "https://huggingface.co/t/m": new,
        "hf.co/t/m/": new,
        "https://huggingface.co/t/m.git": new,
        "https://www.huggingface.co/t/m?library=mlx#usage": new,
        "https://huggingface.co/t/m/tree/refs%2Fpr%2F1": old,
        f"huggingface.co/t/m/commit/{old}": old,
        f"hf.co/t/m@{old[:8]}": old,
    }
    assert [data["hash"] for data in mlxk("health", *urls).ok] == list(urls.values())
    wrong = ["hf.co/datasets/t/m", "hf.co/t/m/blob/main/README.md", "hf.co/../m", "hf.co/m"]
    types = [error["type"] for error in mlxk("show", *wrong).errors]
    assert types == ["invalid_input"] * 3 + ["model_not_found"]


def test_a_huge_name_is_not_echoed(mlxk):
    huge = "x" * 2**20
    ran = mlxk("show", stdin=[huge, {"name": huge}, {"name": "t/m", "hash": huge}])
    assert [error["type"] for error in ran.errors] == ["invalid_input"] * 3
    assert len(ran.stdout) + len(ran.stderr) < 3000


def test_capabilities_follow_the_template_and_not_the_vocabulary(mlxk):
    templates = {
        "qwen": "{% if tools %}<tool_call>{{ tool_call.name }}{% endif %}<think>",
        "llama": '<|start_header_id|>{% for t in tools %}"parameters": {% endfor %}',
        "old-llama": "<|start_header_id|>",
        "apriel": '{% if tools %}<tool_call>"name"<tool_calls>{% endif %}',
        "harmony": "<|channel|>analysis",
        "r1": "<think><\uff5ctool\u2581calls\u2581begin\uff5c>",
    }
    for name, template in templates.items():
        settings = {"chat_template": template, "added_tokens": ["<think>", "[TOOL_CALLS]"]}
        add(mlxk.cache, f"t/{name}", model() | {"tokenizer_config.json": caches.as_json(settings)})
    add(mlxk.cache, "t/mistral", model() | {"chat_template.jinja": b"[TOOL_CALLS]"})
    assert {data["name"]: data["capabilities"][2:] for data in mlxk("ls").ok} == {
        "t/qwen": ["tools", "reasoning"],
        "t/llama": ["tools"],
        "t/old-llama": [],
        "t/apriel": [],
        "t/harmony": ["tools", "reasoning"],
        "t/r1": ["reasoning"],
        "t/mistral": ["tools"],
    }


def test_a_reranker_is_listed_as_one_and_needs_its_tokenizer(mlxk):
    config = {"model_type": "bert", "architectures": ["BertForSequenceClassification"]}
    files = model(**config, num_labels=1)
    add(mlxk.cache, "t/bare", caches.without(files, "tokenizer.json"))
    add(mlxk.cache, "t/whole", files)
    bare, whole = mlxk("health", "--all").data
    assert (whole["model_type"], whole["capabilities"]) == ("reranker", ["rerank"])
    assert (bare["health"], whole["health"]) == ("unhealthy", "healthy")


@pytest.mark.parametrize("used", [0, 1])
def test_a_shared_vocabulary_does_not_hide_which_revision_was_used(mlxk, used):
    revisions = [add(mlxk.cache, "t/m", model(seed), days_old=200) for seed in (1, 2)]
    for name, age in (("model.safetensors", 60), ("tokenizer.json", 30)):
        path = revisions[used] / name
        os.utime(path, (time.time() - age, path.stat().st_mtime))
    listed = mlxk("ls", "--revisions", "--over-budget", "6000").one
    assert listed["hash"] == revisions[1 - used].name
