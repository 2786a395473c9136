"""mlxk-gen: its input forms, its options, and the real models."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import caches, tiny
from support.commands import ROOT
from support.real_models import BASE, CHAT, EMBEDDER, WHISPER

EXPECTED = json.loads((ROOT / "tests/data/expected.json").read_text())
SAMPLED = ["--temperature", 1.5, "--seed", 1]


@pytest.fixture
def text(served, babbler):
    def answer(*args, stdin=b""):
        return served("gen", babbler, "--max-tokens", 24, *args, stdin=stdin).one["text"]

    return answer


@pytest.mark.parametrize(("model", "kind"), [(CHAT, "chat"), (BASE, "base")])
def test_greedy_answers_equal_those_of_transformers(real, model, kind):
    jobs = [{"prompt": prompt} for prompt in EXPECTED[kind]]
    answers = real("gen", model, "--max-tokens", 24, stdin=jobs).ok
    assert [answer["text"] for answer in answers] == list(EXPECTED[kind].values())


def test_the_record(real_served):
    ran = real_served(
        "gen", CHAT, stdin=[{"id": "a", "prompt": "What is the capital of France?", "n": 1}]
    )
    answer = ran.one
    assert answer.pop("timing")["seconds"] > 0
    assert answer.pop("fingerprint")
    assert len(answer.pop("hash")) == 40
    assert answer == {
        "id": "a",
        "model": CHAT,
        "text": "The capital of France is Paris.",
        "input": {"prompt": "What is the capital of France?", "n": 1},
        "finish_reason": "stop",
        "usage": {"prompt_tokens": 37, "completion_tokens": 8},
    }
    assert ran.stderr == ""


def test_every_way_to_give_one_prompt(text):
    whole = text("Say\n\nthis")
    assert whole != text("Say")
    assert text("--prompt", "Say\n\nthis") == whole
    assert text("Say", stdin="this\n") == whole
    assert text("-", stdin=b"\xef\xbb\xbfSay\r\n\r\nthis\r\n") == whole
    assert text("Say", stdin=[{"text": "this"}]) == whole
    assert text("Say", "--input", "lines", stdin="this\n") == whole
    assert text("--template", "Say\n\n{a.b}", stdin=[{"a": {"b": "this"}}]) == whole
    assert text(stdin=[{"messages": [{"role": "user", "content": "Say\n\nthis"}]}]) == whole
    assert text("Say\n\nthis", "-n", stdin="ignored") == whole


def test_a_template_substitutes_once_and_its_fields_are_data(text):
    job = {"a": "{stop}", "stop": "x"}
    assert text("--template", '{a} {stop} {{a}} {"k": 1}', stdin=[job]) == text(
        '{stop} x {a} {"k": 1}'
    )


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ([], {"system": "Be brief", "max_tokens": 3, "repetition_penalty": 5.0}),
        (SAMPLED, {"temperature": 5.0, "seed": 2, "top_p": 0.2, "top_k": 2, "min_p": 0.7}),
    ],
)
def test_a_setting_takes_effect_as_a_flag_and_in_a_job(served, babbler, text, base, settings):
    jobs = [{"prompt": "q"}] + [{"prompt": "q", name: value} for name, value in settings.items()]
    plain, *in_jobs = served("gen", babbler, "--max-tokens", 24, *base, stdin=jobs).ok
    for (name, value), in_job in zip(settings.items(), in_jobs, strict=True):
        flagged = text("q", *base, f"--{name.replace('_', '-')}", value)
        assert plain["text"] != flagged == in_job["text"], name


def test_triple_braces_put_a_value_in_braces(text):
    assert text("--template", "{{{a}}} {{a}}", stdin=[{"a": "x"}]) == text("{x} {a}")


def test_a_field_with_signs_in_its_name_is_never_missing_in_silence(served, babbler):
    jobs = [{"dc:title": "Cats", "body": "b"}, {"body": "b"}]
    run = ["gen", babbler, "--choices", "a,b", "--template"]
    ran = served(*run, "{dc:title} {body}", stdin=jobs)
    assert (len(ran.ok), ran.stderr.count("{dc:title} is not filled in")) == (2, 1)
    alone = served(*run, "{dc:title}", stdin=jobs)
    assert ([data["id"] for data in alone.data], alone.error["id"]) == ([1], 2)


def test_a_template_that_gets_a_tools_field_for_the_jobs_own_is_told(served, babbler):
    first = served("gen", babbler, "--choices", "a", stdin=[{"text": "q", "model": "Civic"}])
    for template, is_told in (("{model} {text}", True), ("{input.model} {text}", False)):
        ran = served("gen", babbler, "--template", template, "--choices", "a", stdin=first.stdout)
        assert ("as in {input.model}" in ran.stderr) == is_told


def test_reasoning_that_never_ends_is_named_as_the_cause_of_an_empty_answer(served, scripted):
    ran = served("gen", scripted(["q", "<think>", "four"]), "q")
    assert (ran.one["reasoning"], 'it wrote is in "reasoning"' in ran.stderr) == ("four", True)


def test_choices_that_replace_the_flags_are_warned_of(served, babbler):
    ran = served("gen", babbler, "--choices", "a,b", stdin=[{"text": "q", "choices": ["x", "y"]}])
    assert (ran.one["text"] in "xy", "replace the flag's" in ran.stderr) == (True, True)


def test_a_prompt_in_the_place_of_the_default_model_is_told(mlxk):
    ran = mlxk("gen", "What is it?", env={"MLXK_GEN_MODEL": "t/m"})
    assert (ran.error["type"], 'put -m "$MLXK_GEN_MODEL"' in ran.stderr) == (
        "model_not_found",
        True,
    )


def test_an_empty_schema_that_replaces_the_flags_is_warned_of(served, babbler, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"type":"boolean"}')
    flags = "--schema", str(schema), "--max-tokens", "1"
    ran = served("gen", babbler, *flags, stdin=[{"text": "q", "schema": {}}])
    assert "replaces the flag's" in ran.stderr


def test_braces_that_miss_their_field_are_told_once(served, babbler):
    template = '{body} {tags[0]} { body } {.body} {"body": 1} {yes|no} {row["body"]} {} {tags'
    jobs = [{"body.b": "y", "body": "x", "tags": ["p"]}] * 2
    ran = served("gen", babbler, "--template", template, "--choices", "a", stdin=jobs)
    assert (len(ran.ok), ran.stderr.count("is not filled in")) == (2, 6)
    assert "{} is not filled in; name a field" in ran.stderr
    assert '{row["body"]} is not filled in; write {body}' in ran.stderr
    assert "{tags lacks its }" in ran.stderr
    assert "{tags[0]} is not filled in; a template cannot pick" in ran.stderr
    assert "{.body} is not filled in; the field is {body}" in ran.stderr
    nested = [{"a": {"b": "x"}, "c": "y"}]
    ran = served("gen", babbler, "--template", "{ a.b } {c}", "--choices", "a", stdin=nested)
    assert "the field is {a.b}" in ran.stderr
    assert "into a list" in served("gen", babbler, "--template", "{tags.0}", stdin=jobs).stderr
    assert "text is null" in served("gen", babbler, "Say", stdin=[{"text": None}]).stderr
    for spaced in ("On {{ body }}", "On {body }", "On {{.body}}"):
        ran = served("gen", babbler, "--template", spaced, stdin=jobs[:1])
        assert "write it as {body}" in ran.error["message"]


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--choices", "a;b"], "only one choice"),
        (["--choice", "a,b"], "only one choice"),
        (["--choices", "a\uff0cb,c"], "only at ASCII commas"),
        (["--choices", "a\nb,c"], "only at ASCII commas"),
        (["--choices", "1,000,2,000"], "repeats a choice"),
        (["--choices", '["a","b"]'], 'one choice is ["a"'),
    ],
)
def test_choices_that_were_not_split_as_meant_are_told(served, babbler, flags, warning):
    assert warning in served("gen", babbler, "q", "-n", *flags).stderr


def test_a_lost_chat_template_and_an_empty_answer_are_told(mlxk, tmp_path):
    folder = tiny.scripted_model(tmp_path / "m", [], template=None)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    caches.add(mlxk.cache, "t/base", files)
    caches.add(mlxk.cache, "t/m-Instruct", files)
    caches.add(mlxk.cache, "t/m", caches.without(files, "tokenizer_config.json"))
    template = {"chat_template.jinja": b"{{ bos_token }}"}
    caches.add(mlxk.cache, "t/bos", caches.without(files, "tokenizer_config.json") | template)
    checked = mlxk("health", "t/base", "t/m-Instruct", "t/m", "t/bos").ok
    codes = [[warning["code"] for warning in data["warnings"]] for data in checked]
    assert codes == [[], *[["no_chat_template"]] * 3]
    ran = mlxk("gen", "t/m-Instruct", "q")
    assert (ran.one["text"], "has no chat template" in ran.stderr) == ("", True)
    assert "answer is empty" in ran.stderr
    assert "has no chat template" in mlxk("clone", "t/m-Instruct", "./mine").stderr
    mlxk.pipeline("mlxk-pack t/m-Instruct | HF_HOME=far mlxk-unpack")
    copies = mlxk("health", "./mine", "t/m-Instruct", env={"HF_HOME": "far"}).ok
    assert [data["warnings"][0]["code"] for data in copies] == ["no_chat_template"] * 2


def test_raw_skips_the_template(text):
    assert text("q", "--raw") == text("q", "--no-chat-template") != text("q")


def test_seeds_repeat_whatever_is_beside_them_and_no_seed_varies(served, babbler, text):
    jobs = [{"prompt": "q", "seed": seed} for seed in (1, 2, 1, None, None, None)]
    flags = ["--temperature", 1.5, "--max-tokens", 24]
    texts = [answer["text"] for answer in served("gen", babbler, *flags, stdin=jobs).ok]
    assert texts[0] == texts[2] == text("q", *SAMPLED)
    assert len(set(texts)) == 5


def test_a_bad_row_fails_alone_and_keeps_its_id(served, babbler):
    rows = b'{"prompt":"a"}\n{"id":"x","prompt":7}\n{"prompt":"\xff"}\n'
    rows += '{"id":0,"text":"“b”"}\n'.encode()
    ran = served("gen", babbler, "--max-tokens", 1, stdin=rows, env={"LC_ALL": "C"})
    assert [(r["data"] or r["error"])["id"] for r in ran.records] == [1, "x", 3, 0]
    assert [(e["type"], e["line"]) for e in ran.errors] == [("invalid_input", n) for n in (2, 3)]
    assert ran.status == 1


@pytest.mark.parametrize(
    ("model", "kind", "remedy"),
    [
        ("no/such-model", "model_not_found", "mlxk-pull no/such-model"),
        (WHISPER, "unsupported_model", "mlxk-transcribe"),
        (EMBEDDER, "unsupported_model", "mlxk-embed"),
    ],
)
def test_a_model_that_cannot_load_fails_the_run_once(real, model, kind, remedy):
    error = real("gen", model, stdin=[{"prompt": "a"}] * 3).error
    assert error["type"] == kind
    assert remedy in error["message"]


def test_truncated_weights_are_refused_by_name(mlxk, tmp_path):
    weights = tiny.random_model(tmp_path / "m") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    error = mlxk("gen", "./m", "q").error
    assert error["type"] == "model_unhealthy"
    assert "model.safetensors" in error["message"]


@pytest.mark.parametrize("flags", [[], ["--input", "text", "Say"], ["--template", "{a}"]])
def test_empty_input_is_no_jobs(mlxk, babbler, flags):
    assert mlxk("gen", babbler, *flags).ok == []


@pytest.mark.parametrize("command", [["gen"], ["embed"], ["transcribe", "--input", "lines", "-m"]])
def test_a_model_that_cannot_be_found_is_an_error_even_without_jobs(mlxk, command):
    assert mlxk(*command, "a question").error["type"] == "model_not_found"


def test_text_that_looks_like_records_names_the_flag(served, babbler, text):
    assert "--input text" in served("gen", babbler, stdin="{curly} prose").error["message"]
    assert text("--input", "text", stdin="{curly} prose") == text("{curly} prose")


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-tokens", "0"],
        ["--temperature", "nan"],
        ["--choices", "a,,b"],
        ["--choices", "a", "--stop", "b"],
        ["--schema", "missing.json"],
        ["--template", "no fields"],
        ["--adapter", "missing"],
        ["--prompt", "twice"],
        ["-m", "both-operands-are-prompts"],
        ["--logprobs", "21"],
        ["-n", "--join"],
        ["--num-draft-tokens", "2"],
        ["--kv-bits", "8", "--max-kv-size", "64"],
        ["--server", "http://127.0.0.1:1", "--kv-bits", "8"],
        ["--server", "http://127.0.0.1:1", "--memory-limit", "1G"],
        ["--server", "localhost"],
    ],
)
def test_usage_errors(mlxk, flags):
    assert mlxk("gen", "m", "q", *flags).error["type"] == "usage"


def test_a_co_process_gets_each_answer_before_it_asks_again(mlxk, babbler):
    with mlxk.start("gen", babbler, "--max-tokens", 2) as process:
        for number in range(3):
            process.stdin.write(b'{"id":%d,"prompt":"q"}\n' % number)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["data"]["id"] == number
        process.terminate()
        assert (process.wait(), process.stdout.read()) == (143, b"")


def test_n_never_waits_for_an_idle_pipe(served, babbler):
    with served.start("gen", babbler, "q", "-n", "--max-tokens", 1) as process:
        assert process.wait(timeout=120) == 0


@pytest.mark.parametrize(("flags", "streams"), [([], True), (["--no-stream"], False)])
def test_text_streams_unless_told_not_to(served, babbler, flags, streams):
    with served.start("gen", babbler, "q", "-n", "--text", "--max-tokens", 400, *flags) as process:
        assert process.stdout.read1().endswith(b"\n") != streams
        process.kill()


def test_an_adapter_changes_the_answer(mlxk, tmp_path, babbler, text):
    layer, random = "model.layers.1.mlp.down_proj", np.random.default_rng(0)
    shapes = {f"{layer}.lora_a": (64, 2), f"{layer}.lora_b": (2, 64)}
    weights = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    save_file(weights, tmp_path / "adapters.safetensors")
    lora = {"rank": 2, "scale": 1.0, "dropout": 0.0, "keys": ["mlp.down_proj"]}
    config = {"num_layers": 1, "lora_parameters": lora}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    assert mlxk("gen", babbler, "q", "--max-tokens", 24, "--adapter", ".").one["text"] != text("q")
    command = ["gen", babbler, "q", "--max-tokens", 1, "--adapter", "."]
    (tmp_path / "adapter_config.json").write_text(json.dumps(config | {"num_layers": 2}))
    assert "lacks model.layers.0.mlp.down_proj.lora_a" in mlxk(*command).stderr
    for cause in ("it lacks", "it has no tensors"):
        weights.popitem()
        save_file(weights, tmp_path / "adapters.safetensors")
        assert cause in mlxk(*command).error["message"]


@pytest.mark.parametrize(
    ("file", "remedy"), [("adapters", "--adapter"), ("adapter_model", "with PEFT")]
)
def test_an_adapter_that_is_not_applied_is_told(mlxk, tmp_path, file, remedy):
    (adapter := tmp_path / "adapter").mkdir()
    save_file({"a.lora_a": np.zeros((2, 2), "f4")}, adapter / f"{file}.safetensors")
    (adapter / "adapter_config.json").write_text('{"r": 2}')
    assert remedy in mlxk("gen", adapter, "-n", "q").error["message"]
    model = shutil.copytree(adapter, tiny.random_model(tmp_path / "m"), dirs_exist_ok=True)
    ran = mlxk("gen", model, "-n", "q", "--choices", "a")
    assert ran.ok and "that is not applied" in ran.stderr and remedy in ran.stderr
    if file == "adapter_model":
        assert remedy in mlxk("gen", model, "-n", "q", "--adapter", adapter).error["message"]
        assert "that is not applied" in mlxk("convert", model, "-q", 8, "-o", "./out").stderr


def test_a_tokenizer_of_another_size_is_warned_of(mlxk, tmp_path):
    model = tiny.random_model(tmp_path / "m")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    size = json.loads((model / "config.json").read_text())["vocab_size"]
    tokenizer["model"]["vocab"] |= {f"word{n}": n for n in range(size, 2 * size)}
    tokenizer["model"]["vocab"] |= {t["content"]: t["id"] for t in tokenizer["added_tokens"]}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "may be another model's" in mlxk("gen", model, "-n", "q", "--choices", "a").stderr


def test_slips_in_choices_and_sampling_name_their_cause(served, babbler):
    assert "--choices yes,no" in served("gen", babbler, "q", "--choices", "a,").error["message"]
    assert "--choice ' a'" in served("gen", babbler, "q", "--choice", " a").error["message"]
    ran = served("gen", babbler, "--choices", "a", stdin=[{"prompt": "q", "top_k": 4}])
    assert ran.ok and "change nothing without a temperature" in ran.stderr


def test_a_misplaced_property_with_the_name_of_a_note_is_warned_of(served, babbler):
    schema = {"type": "object", "title": {"type": "string"}, "description": "A book"}
    ran = served("gen", babbler, stdin=[{"prompt": "q", "schema": schema, "max_tokens": 1}])
    assert ('"title" in the schema is not' in ran.stderr, '"description"' in ran.stderr) == (1, 0)


def test_a_table_under_a_template_names_the_flag(served, babbler):
    ran = served("gen", babbler, "--template", "On {q}", stdin="id,q\n1,cats\n")
    assert "add --input csv" in ran.error["message"]


def test_a_models_code_runs_only_when_trusted(mlxk, tmp_path):
    model, marker = tiny.random_model(tmp_path / "m", model_file="own.py"), tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w')\nfrom mlx_lm.models.llama import Model, ModelArgs\n"
    (model / "own.py").write_text(code)
    jobs = [{"prompt": "y", "max_tokens": 1}] * 2
    assert mlxk("gen", model, stdin=jobs).error["type"] == "remote_code_refused"
    assert not marker.exists()
    assert len(mlxk("gen", model, "--trust-remote-code", stdin=jobs).ok) == 2
    assert marker.exists()


def test_a_tokenizers_code_is_neither_run_nor_asked_about(mlxk, tmp_path):
    model, marker = tiny.random_model(tmp_path / "m"), tmp_path / "ran"
    (model / "own.py").write_text(f"open({str(marker)!r}, 'w')")
    own = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}
    (model / "tokenizer_config.json").write_text(json.dumps(own))
    ran = mlxk("gen", model, "--input", "lines", "--max-tokens", 1, stdin="y\ny\n")
    assert len(ran.data) == 2 or ran.error["type"] == "remote_code_refused"
    assert not marker.exists()


def test_a_progress_bar_on_a_terminal(served, babbler, tmp_path):
    # Quick work gets no bar, so the last job comes a while after the second answer.
    slowly = "echo q; echo q; until [ $(wc -l < out) = 2 ]; do sleep 0.05; done; sleep 0.4; echo q"
    with (
        open(tmp_path / "out", "w") as out,
        subprocess.Popen(["sh", "-c", slowly], stdout=subprocess.PIPE, cwd=tmp_path) as jobs,
    ):
        flags = ["--input", "lines", "--max-tokens", 1]
        ran = served.on_terminal("gen", babbler, *flags, stdin=jobs.stdout, stdout=out)
        jobs.kill()
    assert "done: 3 jobs" in ran.text


@pytest.mark.parametrize(
    ("stdin", "remedy"),
    [
        ('[\n {"text": "a"}]', "--input records"),
        ('# rows\n{"text": "a"}', "--input records"),
        ('{"text": "a", "image": "b"}\n' * 2, '"images"'),
        ('{"text": "a", "top-k": 1}', '"top_k"'),
    ],
)
def test_a_likely_mistake_is_warned_of_once(served, babbler, stdin, remedy):
    assert served("gen", babbler, "--choices", "a", stdin=stdin).stderr.count(remedy) == 1


def test_the_model_may_come_from_a_flag_or_the_environment(mlxk, served, babbler, text):
    flags, default = ["--max-tokens", 24], {"MLXK_GEN_MODEL": babbler}
    whole = text("q")
    assert (
        served("gen", "-m", babbler, "q", *flags, env={"MLXK_GEN_MODEL": "x"}).one["text"] == whole
    )
    assert served("gen", "-p", "q", *flags, env=default).one["text"] == whole
    assert served("gen", "a question", env=default).error["type"] == "model_not_found"
    assert "though MLXK_GEN_MODEL is set" in mlxk("gen", "Summarise", env=default).stderr
    assert "MLXK_GEN_MODEL" in served("gen", "-p", "q").error["message"]


def test_n_with_one_operand_says_that_it_is_the_model(mlxk):
    assert "'Why?' is taken as the model" in mlxk("gen", "-n", "Why?").error["message"]
    assert "name the model before it" in mlxk("gen", "Explain TCP/IP").error["message"]


def test_a_file_or_a_missing_subfolder_as_the_model_is_named(mlxk):
    (mlxk.home / "notes.txt").touch()
    assert "is a file" in mlxk("gen", "notes.txt", "-n", "q").error["message"]
    (mlxk.home / "models").mkdir()
    assert "the folder models here lacks it" in mlxk("health", "models/q").error["message"]


def test_an_empty_pipe_is_warned_of_and_dev_null_is_not(served, babbler):
    command = f"mlxk-gen {babbler} q --choices a"
    piped, cron = served.pipeline(f"true | {command}"), served.pipeline(f"{command} </dev/null")
    assert (piped.one["text"], "empty" in piped.stderr) == ("a", True)
    assert (cron.one["text"], cron.stderr) == ("a", "")


def test_fields_taken_as_settings_are_named_and_can_be_data(served, babbler, text):
    job = {"body": "q", "system": "Linux", "temperature": "mild"}
    ran = served("gen", babbler, "--template", "{body}", stdin=[job] * 2)
    assert ran.stderr.count("settings: system, temperature; if they are data") == 1
    assert len(ran.errors) == 2
    assert text("--template", "{body}", "--no-job-options", stdin=[job]) == text("q")


def test_choices_may_hold_commas_and_come_with_probabilities(served, babbler):
    choices = ["--choice", "Paris, Texas", "--choice", "Rome", "--choices", "x,y"]
    answer = served("gen", babbler, "q", *choices).one
    assert answer["probabilities"].keys() == {"Paris, Texas", "Rome", "x", "y"}
    assert sum(answer["probabilities"].values()) == pytest.approx(1, abs=1e-4)
    assert answer["probability"] == answer["probabilities"][answer["text"]]


def test_logprobs_come_for_each_token(served, babbler):
    answer = served("gen", babbler, "q", "--max-tokens", 3, "--logprobs", 2).one
    assert [len(token["top"]) for token in answer["logprobs"]] == [2, 2, 2]
    assert all(t["logprob"] == t["top"][0]["logprob"] < 0 for t in answer["logprobs"])


def test_engine_flags_reach_the_engine_and_the_fingerprint(mlxk, served, babbler):
    command = ["gen", babbler, "a long question " * 4, "--max-tokens", 24]
    plain = served(*command).one
    mlxk.env["MLXK_WORKSPACE_HOME"] = babbler.parent  # The model then has the server's name for it.
    ran = mlxk(*command, "--max-kv-size", 16)
    forgetful = ran.one
    assert "--max-kv-size keeps 16" in ran.stderr
    assert forgetful["text"] != plain["text"]
    assert forgetful["fingerprint"] != plain["fingerprint"]
    drafted = mlxk(*command, "--draft-model", babbler).one
    assert (drafted["text"], drafted["fingerprint"]) == (plain["text"], plain["fingerprint"])
    assert mlxk(*command, "--draft-model", "missing").error["type"] == "model_not_found"


def test_a_setting_that_is_added_to_a_result_is_warned_of(served, babbler):
    result = served("gen", babbler, "q", "-n", "--choices", "a,b", "--logprobs", 1).one
    command = ["gen", babbler, "--choices", "a,b"]
    assert served(*command, stdin=[result]).stderr == ""
    for added in ({"prompt": "Why?"}, {"choices": ["c"]}, {"images": ["a.jpg"]}):
        assert f"tool's result: {min(added)}" in served(*command, stdin=[result | added]).stderr
