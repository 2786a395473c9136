"""Verdicts on damaged caches, and on odd ones that are sound. One cache holds every case."""

import hashlib
import io
import os
import shutil
import struct
import zipfile

import pytest

from support import caches, mishaps, real_models
from support.caches import add, as_json, index, model, overwrite, safetensors, sharded, without
from support.commands import Shell

WEIGHTS = "model.safetensors"
SECOND = "model-00002-of-00003.safetensors"
INDEX = "model.safetensors.index.json"
JINJA = "chat_template.jinja"
TWICE = as_json(dict.fromkeys("ab", {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}))
OVERLAPPING = len(TWICE).to_bytes(8, "little") + TWICE + bytes(4)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 4096\n"
BARE = without(model(), WEIGHTS)
WHISPER = {"config.json": as_json({"model_type": "whisper", "n_audio_ctx": 1500})}
SEEING = model(model_type="idefics3", vision_config={"hidden_size": 8})


def gguf():
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 1)
    header += struct.pack("<Q4sIIQ", 4, b"list", 9, 8, 2) + struct.pack("<Q1s", 1, b"a") * 2
    header += struct.pack("<Q1sIQIQ", 1, b"w", 1, 64, 0, 0)
    return header + bytes(-len(header) % 32 + 256)


def archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("w.npy", bytes(500))
    return buffer.getvalue()


def cached(files=None, then=None, **options):
    def build(cache, name):
        snapshot = add(cache, name, files or model(), **options)
        if then:
            then(snapshot)

    return build


def replaced(file, content, files=None, **options):
    return cached(files, lambda snapshot: overwrite(snapshot / file, content), **options)


def beside(path, content):
    return cached(then=lambda snapshot: caches.write(snapshot.parents[1] / path, content))


def relinked(target):
    def change(snapshot):
        (snapshot / WEIGHTS).unlink()
        (snapshot / WEIGHTS).symlink_to(target)

    return cached(then=change)


def litter(snapshot):
    home = snapshot.parents[1]
    for folder in (snapshot, home, home.parent, home / "refs", home / "blobs", snapshot.parent):
        for name in (".DS_Store", "._model.safetensors", "._main", "Thumbs.db"):
            (folder / name).write_bytes(b"\0\5\x16\7\xff\xfe")


def broken_old_revision(cache, name):
    (add(cache, name, model(1), refs=()) / WEIGHTS).resolve().unlink()
    add(cache, name, model(2))


def only_a_partial(cache, name):
    caches.write(caches.folder_of(cache, name) / "blobs/x.incomplete", b"half")


def renamed_blob(name_of):
    def change(snapshot):
        link = snapshot / "config.json"
        blob = link.resolve().rename(link.resolve().with_name(name_of(link.read_bytes())))
        link.unlink()
        link.symlink_to(blob)

    return cached(then=change)


def git_sha256(content):
    return hashlib.sha256(b"blob %d\0" % len(content) + content).hexdigest()


def flipped(file, **options):
    return cached(then=lambda snapshot: caches.flip(snapshot / file), **options)


ODD_NAMES = sharded(pattern="model.safetensors-{:05}-of-{:05}.safetensors")
ODD_SECOND = "model.safetensors-00002-of-00003.safetensors"
TEMPLATED = model() | {"chat_template.jinja": b"{{ messages }} and more"}
DAMAGED = {
    "truncated": (replaced(WEIGHTS, safetensors()[:-100]), "truncated", WEIGHTS),
    "cut-header": (replaced(WEIGHTS, safetensors()[:20]), "truncated", WEIGHTS),
    "one-byte": (replaced(WEIGHTS, b"x"), "truncated", WEIGHTS),
    "too-long": (replaced(WEIGHTS, safetensors() + b"more"), "size_mismatch", WEIGHTS),
    "empty": (replaced(WEIGHTS, b""), "empty_file", WEIGHTS),
    "zeros": (replaced(WEIGHTS, bytes(len(safetensors()))), "bad_header", WEIGHTS),
    "wrong-type": (replaced(WEIGHTS, safetensors().replace(b"F32", b"F16")), "bad_header", WEIGHTS),
    "overlap": (replaced(WEIGHTS, OVERLAPPING), "bad_header", WEIGHTS),
    "zeroed-template": (cached(model() | {JINJA: bytes(99)}), "empty_file", JINJA),
    "noise": (replaced(WEIGHTS, b"\xff" * 999), "bad_header", WEIGHTS),
    "pointer": (replaced(WEIGHTS, POINTER), "lfs_pointer", WEIGHTS),
    "html": (replaced(WEIGHTS, b"<!DOCTYPE html><title>502</title>"), "error_page", WEIGHTS),
    "api-error": (replaced("config.json", b'{"error":"no"}'), "error_page", "config.json"),
    "lost-blob": (relinked("../../blobs/gone"), "broken_link", WEIGHTS),
    "link-loop": (relinked(WEIGHTS), "broken_link", WEIGHTS),
    "link-to-folder": (relinked(".."), "missing_file", WEIGHTS),
    "lost-payload": (
        cached(model(77), lambda s: (s / WEIGHTS).resolve().unlink(), shared=True),
        *("broken_link", WEIGHTS),
    ),
    "no-weights": (cached(BARE), "missing_weights", WEIGHTS),
    "no-config": (cached(without(model(), "config.json")), "missing_file", "config.json"),
    "cut-config": (replaced("config.json", b'{"model_type": "ll'), "bad_json", "config.json"),
    "list-config": (replaced("config.json", b"[1]"), "bad_json", "config.json"),
    "no-tokenizer": (cached(without(model(), "tokenizer.json")), "missing_file", "tokenizer.json"),
    "blank-tokenizer": (replaced("tokenizer.json", b"{}"), "bad_json", "tokenizer.json"),
    "cut-tokenizer": (replaced("tokenizer.json", b'{"model": {'), "bad_json", "tokenizer.json"),
    "no-processor": (cached(SEEING), "missing_file", "preprocessor_config.json"),
    "lost-shard": (cached(without(sharded(), SECOND)), "missing_shard", SECOND),
    "lost-shard-no-index": (cached(without(sharded(), SECOND, INDEX)), "missing_shard", SECOND),
    "lost-odd-shard": (cached(without(ODD_NAMES, ODD_SECOND, INDEX)), "missing_shard", ODD_SECOND),
    "lost-unnumbered": (
        cached(model() | index([WEIGHTS, "vision.safetensors"])),
        *("missing_shard", "vision.safetensors"),
    ),
    "cut-shard": (replaced(SECOND, safetensors(2)[:-1], sharded()), "truncated", SECOND),
    "cut-gguf": (cached({"m.gguf": gguf()[:-1]}), "truncated", "m.gguf"),
    "not-gguf": (cached({"m.gguf": bytes(99)}), "bad_header", "m.gguf"),
    "cut-npz": (cached(WHISPER | {"weights.npz": archive()[:-30]}), "truncated", "weights.npz"),
    "cut-torch": (
        cached(BARE | {"pytorch_model.bin": archive()[:-30]}),
        *("truncated", "pytorch_model.bin"),
    ),
    "shorter-than-listed": (
        replaced("chat_template.jinja", b"{{ messages }}", TEMPLATED, tree=TEMPLATED),
        *("truncated", "chat_template.jinja"),
    ),
    "dangling-ref": (beside("refs/main", b"a" * 40), "no_snapshot", None),
    "no-snapshots": (cached(then=lambda s: shutil.rmtree(s.parent)), "no_snapshot", None),
    "empty-snapshot": (lambda cache, name: add(cache, name, {}), "no_snapshot", None),
    "only-a-partial": (only_a_partial, "no_snapshot", None),
}
ONLY_DEEP = {
    "other-blob": (
        cached(tree=model() | {"config.json": model()["config.json"][::-1]}),
        "config.json",
    ),
    "flipped": (flipped(WEIGHTS), WEIGHTS),
    "flipped-listed": (flipped(WEIGHTS, tree=model()), WEIGHTS),
    "flipped-shared": (flipped(WEIGHTS, files=model(78), shared=True), WEIGHTS),
    "flipped-no-links": (flipped(WEIGHTS, links=False, tree=model()), WEIGHTS),
    "flipped-small": (flipped("tokenizer_config.json"), "tokenizer_config.json"),
}
SOUND = {
    "plain": (cached(), None),
    "sharded": (cached(sharded()), None),
    "shards-no-index": (cached(without(sharded(), INDEX)), None),
    "odd-shard-names": (cached(ODD_NAMES), None),
    "stale-index": (cached(sharded(2) | index(list(sharded(5))[4:9])), "stale_index"),
    "index-over-one-file": (cached(model() | index([SECOND])), "stale_index"),
    "litter": (cached(then=litter), None),
    "ref-newline": (beside("refs/main", caches.commit_of(model()).encode() + b"\r\n"), None),
    "no-ref": (cached(refs=()), None),
    "leftover": (beside("blobs/abc.1234abcd.incomplete", b"half"), "partial_download"),
    "orphan": (beside("blobs/" + "a" * 64, b"old"), None),
    "broken-old-revision": (broken_old_revision, None),
    "filtered": (cached(tree=model() | {"pytorch_model.bin": b"x", "onnx/m.onnx": b"y"}), None),
    "broken-tree": (beside(f"trees/{caches.commit_of(model())}.json", b"{"), None),
    "no-links": (cached(links=False, tree=model()), None),
    "no-links-no-hashes": (cached(links=False), "unverified"),
    "shared": (cached(shared=True), None),
    "mirror-etag": (renamed_blob(lambda content: "etag-1"), "unverified"),
    "sha256-git": (renamed_blob(git_sha256), None),
    "gguf": (cached({"m.gguf": gguf()}), None),
    "npz": (cached(WHISPER | {"weights.npz": archive()}), None),
    "torch": (cached(BARE | {"pytorch_model.bin": archive()}), None),
    "invented-type": (cached(model(model_type="nonesuch")), None),
    "nan-config": (cached(model(limit=float("inf"), huge=10**30)), None),
    "sentencepiece": (cached(without(model(), "tokenizer.json") | {"tokenizer.model": b"x"}), None),
    "adapter": (
        cached({"adapter_config.json": b"{}", "adapters.safetensors": safetensors()}),
        None,
    ),
    "tokenizer-only": (cached(without(BARE, "config.json")), "no_weights"),
    "vision": (cached(SEEING | {"processor_config.json": b'{"image_processor": {}}'}), None),
    "empty-extras": (cached(model() | {"__init__.py": b"", "results.json": b"{}\n{}\n"}), None),
    "partial-in-a-name": (cached(model() | {"partial_notes.tmp": b"x"}), None),
    "changed-readme": (flipped("README.md"), "hash_mismatch"),
}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("health"))
    for case, (build, *_) in (DAMAGED | ONLY_DEEP | SOUND).items():
        build(shell.cache, f"t/{case}")
    return shell


def verdicts(shell, *flags):
    before = caches.state(shell.home)
    ran = shell("health", "--all", *flags)
    assert (ran.status, ran.errors, ran.stderr) == (1, [], "")
    assert caches.state(shell.home) == before
    return {data["name"].removeprefix("t/"): data for data in ran.data}


@pytest.fixture(scope="module")
def quick(shell):
    return verdicts(shell)


@pytest.fixture(scope="module")
def deep(shell):
    return verdicts(shell, "--deep")


def problems(data):
    assert (data["health"] == "unhealthy") == bool(data["problems"])
    return [(problem["code"], problem["file"]) for problem in data["problems"]]


@pytest.mark.parametrize("case", DAMAGED)
def test_damage_is_found_and_named(quick, deep, case):
    assert problems(quick[case]) == problems(deep[case]) == [DAMAGED[case][1:]]
    assert not quick[case]["runtime_compatible"]


@pytest.mark.parametrize("case", ONLY_DEEP)
def test_wrong_bytes_of_the_right_length_need_a_deep_check(quick, deep, case):
    assert (problems(quick[case]), quick[case]["checked"]) == ([], "quick")
    assert problems(deep[case]) == [("hash_mismatch", ONLY_DEEP[case][1])]


@pytest.mark.parametrize("case", SOUND)
def test_odd_but_sound_models_are_healthy(quick, deep, case):
    assert problems(quick[case]) == problems(deep[case]) == []
    assert {warning["code"] for warning in deep[case]["warnings"]} == {SOUND[case][1]} - {None}


def test_intact_is_separate_from_runnable(quick):
    assert (quick["plain"]["runtime_compatible"], quick["plain"]["reason"]) == (True, None)
    for case, word in {"gguf": "GGUF", "torch": "safetensors", "invented-type": "nonesuch"}.items():
        assert not quick[case]["runtime_compatible"]
        assert word in quick[case]["reason"]


def test_ls_and_show_cover_every_case(shell, quick):
    listed = shell("ls").ok
    assert [data["name"] for data in listed] == [data["name"] for data in quick.values()]
    assert len(shell("show", stdin=listed).ok) == len(listed)
    assert shell("ls", "--revisions", "--text").status == 0


def test_deep_checks_keep_the_order_of_their_input(shell):
    ran = shell("health", "--deep", stdin="t/sharded\nt/absent\n{broken\nt/plain\n")
    outcomes = [r["data"]["name"] if r["data"] else r["error"]["type"] for r in ran.records]
    assert outcomes == ["t/sharded", "model_not_found", "invalid_input", "t/plain"]


def test_a_deep_verdict_does_not_wait_for_more_input(shell):
    with shell.start("health", "--deep") as process:
        process.stdin.write(b"t/plain\n")
        process.stdin.flush()
        assert b'"healthy"' in process.stdout.readline()
    assert process.returncode == 0


def test_no_input_checks_nothing_and_all_takes_no_names(shell):
    assert shell("health").ok == []
    assert shell("health", "--all", "t/plain").error["type"] == "usage"


@pytest.mark.parametrize("locked", [WEIGHTS, ".", "../..", "../../blobs", "../../refs/main"])
def test_what_cannot_be_read_gets_an_error_and_no_verdict(mlxk, locked):
    path = (add(mlxk.cache, "t/a", model()) / locked).resolve()
    add(mlxk.cache, "t/b", model())
    path.chmod(0)
    try:
        checked = mishaps.unprivileged(mlxk, "health", "--all")
        listed = mishaps.unprivileged(mlxk, "ls")
    finally:
        path.chmod(0o700)
    assert (checked.error["type"], checked.error["name"]) == ("io_error", "t/a")
    assert [data["name"] for data in checked.data] == ["t/b"]
    assert [data["runtime_compatible"] for data in listed.ok] == [False, True]


def test_a_named_pipe_in_a_snapshot_is_not_opened(mlxk):
    os.mkfifo(add(mlxk.cache, "t/m", BARE) / WEIGHTS)
    assert problems(mlxk("health", "--deep", "t/m").data[0]) == [("missing_file", WEIGHTS)]


@pytest.mark.parametrize("name", ["adapters/0100_adapters.safetensors", f"checkpoint-9/{WEIGHTS}"])
def test_a_checkpoint_of_a_killed_training_run_leaves_its_workspace_healthy(mlxk, name):
    caches.write_folder(mlxk.home / "mine", model() | {name: safetensors()[:-9]})
    (warning,) = mlxk("health", "./mine").one["warnings"]
    assert (warning["code"], warning["file"]) == ("truncated", name)


def test_a_workspace_may_have_an_at_sign_in_its_name(mlxk):
    caches.write_folder(mlxk.home / "workspaces/mine@home", model())
    assert mlxk("health", "--all").one["name"] == "mine@home"


def test_the_real_models_are_healthy_and_runnable(real):
    checked = real("health", *real_models.ALL).ok
    assert [(data["warnings"], data["reason"]) for data in checked] == [([], None)] * len(
        real_models.ALL
    )
    assert real("health", "--deep", real_models.EMBEDDER).one["warnings"] == []


def test_an_empty_ref_is_warned_of(mlxk):
    (caches.add(mlxk.cache, "t/m", caches.model()).parents[1] / "refs/main").write_bytes(b"")
    assert [warning["code"] for warning in mlxk("health", "t/m").one["warnings"]] == ["bad_ref"]


def test_a_revision_that_is_chosen_without_its_ref_is_warned_of(mlxk):
    caches.add(mlxk.cache, "t/m", caches.model(1), days_old=9)
    newest = caches.add(mlxk.cache, "t/m", caches.model(2))
    (newest.parents[1] / "refs/main").write_bytes(b"")
    assert "may not be its main revision" in mlxk("pack", "t/m").stderr
    (newest.parents[1] / "refs/main").unlink()
    assert "may not be its main revision" in mlxk("pack", "t/m").stderr
    assert [warning["code"] for warning in mlxk("health", "t/m").one["warnings"]] == ["bad_ref"]
    assert "main revision" not in mlxk("pack", f"t/m@{newest.name}").stderr


def test_a_folder_that_holds_models_is_not_passed_as_one(mlxk):
    snapshot = caches.add(mlxk.cache, "t/m", caches.model())
    ran = mlxk("health", snapshot.parents[1], mlxk.cache, mlxk.cache.parent)
    assert ["is a folder of a cache" in error["message"] for error in ran.errors] == [True] * 3
    caches.write_folder(mlxk.home / "w", caches.model())
    assert mlxk("health", "w/model.safetensors").error["message"].endswith("write ./w")
    assert "subfolders" in mlxk("health", snapshot.parent).one["warnings"][0]["message"]


def test_pull_says_that_it_cannot_repair_a_workspace(mlxk):
    (mlxk.home / "workspaces/mine").mkdir(parents=True)
    assert "mine is damaged" in mlxk.pipeline("mlxk-health --all | mlxk-pull").stderr


def test_an_index_is_compared_with_the_tensors_in_its_shards(mlxk):
    whole = caches.sharded(3)
    one, two, three = sorted(name for name in whole if "-of-" in name)
    places = {"tensor1": one, "tensor2": two, "tensor3": three}

    def indexed(mapping, **config):
        index = {"model.safetensors.index.json": caches.as_json({"weight_map": mapping})}
        return whole | index | {"config.json": caches.as_json(caches.CONFIG | config)}

    cases = {
        "lacking": indexed(places | {"lm_head.weight": two}),
        "foreign-shard": whole | {two: caches.safetensors(9)},
        "moved": indexed(places | {"tensor1": two, "tensor2": one}),
        "renamed": indexed({f"model.{tensor}": shard for tensor, shard in places.items()}),
        "tied": indexed(places | {"lm_head.weight": two}, tie_word_embeddings=True),
    }
    for name, files in cases.items():
        caches.add(mlxk.cache, f"t/{name}", files)
    found = [
        (data["health"], [(f["code"], f["file"]) for f in data["problems"] + data["warnings"]])
        for data in mlxk("health", *(f"t/{name}" for name in cases)).data
    ]
    stale = ("healthy", [("stale_index", "model.safetensors.index.json")])
    assert found == [("unhealthy", [("missing_tensor", two)])] * 2 + [stale] * 3


def layers(*numbers, form="model.layers.{}.mlp.weight"):
    return [form.format(number) for number in numbers]


def three_layer_model(stored):
    entry = {"dtype": "F32", "shape": [1]}
    header = as_json(
        {t: entry | {"data_offsets": [4 * n, 4 * n + 4]} for n, t in enumerate(stored)}
    )
    weights = len(header).to_bytes(8, "little") + header + bytes(4 * len(stored))
    return model(num_hidden_layers=3) | {WEIGHTS: weights}


@pytest.mark.parametrize(
    ("stored", "warnings"),
    [
        (layers(0, 1), ["missing_layer"]),
        (layers(0, 2, form="language_model.model.layers.{}.weight"), ["missing_layer"]),
        (layers(0, 1, 2) + layers(0, form="vision_tower.encoder.layers.{}.weight"), []),
    ],
)
def test_a_lost_layer_is_warned_of_without_an_index(mlxk, tmp_path, stored, warnings):
    (tmp_path / "w").mkdir()
    for name, content in three_layer_model(stored).items():
        (tmp_path / "w" / name).write_bytes(content)
    assert [warning["code"] for warning in mlxk("health", "./w").one["warnings"]] == warnings


def test_a_stale_index_does_not_hide_a_lost_layer_or_tensor(mlxk):
    def stale(stored, named):
        mapping = as_json({"weight_map": dict.fromkeys(named, SECOND)})
        return three_layer_model(stored) | {INDEX: mapping}

    whole, tower = layers(0, 1, 2), layers(0, 1, 2, form="vision.blocks.{}.weight")
    experts = layers(0, 1, 2, form="model.layers.1.mlp.experts.{}.weight")
    norms = layers(0, 1, 2, form="model.layers.{}.k_norm.weight")
    sharing = caches.CONFIG | {"num_hidden_layers": 3, "num_kv_shared_layers": 1}
    cases = {
        "last-lost": stale(layers(0, 1), whole),
        "middle-lost": stale(layers(0, 2) + tower, whole + tower),
        "one-lost": stale(whole + norms[1:], whole + norms),
        "shared": stale(whole + norms[:2], whole + norms) | {"config.json": as_json(sharing)},
        "same": stale(whole, whole),
        "renamed": stale([f"language_model.{name}" for name in whole], whole),
        "fused": stale([*whole, "model.layers.1.mlp.switch_mlp.weight"], whole + experts),
        "dropped": stale(whole, [*whole, *tower, "lm_head.weight"]),
        "draft-layer": stale(whole, layers(0, 1, 2, 3)),
        "quantized": stale(whole + layers(0, 1, 2, form="model.layers.{}.mlp.scales"), whole),
    }
    for name, files in cases.items():
        add(mlxk.cache, f"t/{name}", files)
    found = [
        (data["health"], [f["code"] for f in data["problems"] + data["warnings"]])
        for data in mlxk("health", *(f"t/{name}" for name in cases)).data
    ]
    assert found == [("unhealthy", ["missing_tensor"])] * 3 + [("healthy", ["stale_index"])] * 7


def test_speech_and_embedding_models_need_the_files_of_their_family(mlxk):
    bare = caches.without(caches.model(), "tokenizer.json")
    ctc = {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"]}
    modules = [{"type": kind, "path": f"{n}_{kind}"} for n, kind in enumerate(["Encoder", "Dense"])]
    dense = {"modules.json": caches.as_json(modules)}
    cases = {
        "t/ctc": bare | {"config.json": caches.as_json(ctc), "vocab.json": b"{}"},
        "t/mute": bare | {"config.json": caches.as_json(ctc)},
        "t/dense": caches.model(model_type="bert") | dense,
    }
    for name, files in cases.items():
        caches.add(mlxk.cache, name, files)
    checked = mlxk("health", *cases).data
    missing = [[problem["file"] for problem in data["problems"]] for data in checked]
    assert missing == [[], ["vocab.json"], ["1_Dense/model.safetensors"]]
    assert (checked[0]["model_type"], checked[0]["capabilities"]) == ("audio", ["audio"])


def test_a_snapshot_named_by_its_path_is_hashed(mlxk):
    snapshot = caches.add(mlxk.cache, "t/m", caches.model())
    assert mlxk("health", "--deep", snapshot).one["warnings"] == []
    caches.flip(snapshot / "model.safetensors")
    (checked,) = mlxk("health", "--deep", snapshot).data
    assert [problem["code"] for problem in checked["problems"]] == ["hash_mismatch"]


def test_rot_is_found_through_links_to_a_snapshots_links(mlxk):
    snapshot, mine = add(mlxk.cache, "t/m", model()), mlxk.home / "mine"
    caches.flip(snapshot / WEIGHTS)
    mine.mkdir()
    for file in snapshot.iterdir():
        (mine / file.name).symlink_to(file)
    (problem,) = mlxk("health", "--deep", mine).data[0]["problems"]
    assert problem["code"] == "hash_mismatch"
    assert mlxk("clone", mine, "./copy").error["type"] == "model_unhealthy"


def test_a_damaged_file_of_the_users_own_is_not_sent_for_repair(mlxk):
    snapshot = caches.add(mlxk.cache, "t/m", model(), tree=model())
    caches.write(snapshot / "adapters/adapters.safetensors", b"cut")
    assert "not from the hub" in mlxk("gen", "t/m", "-n", "Hi").error["message"]


@pytest.mark.parametrize(("name", "hint"), [("~/x", "only a shell"), ("a/b/c", "relative path")])
def test_a_name_that_the_hub_would_refuse_is_not_sent_there(mlxk, name, hint):
    assert hint in mlxk("health", name).error["message"]


def test_a_check_of_all_models_says_when_there_are_none(mlxk):
    ran = mlxk("health", "--all")
    assert (ran.ok, f"no model to check, in {mlxk.cache}" in ran.stderr) == ([], True)


def test_a_hub_folder_as_hf_home_is_named(mlxk):
    caches.add(mlxk.cache.parent, "t/m", model())
    assert "HF_HUB_CACHE" in mlxk("health", "t/m").error["message"]
    assert "HF_HUB_CACHE" in mlxk("health", "--all").stderr
    assert "HF_HUB_CACHE" in mlxk("ls").stderr
