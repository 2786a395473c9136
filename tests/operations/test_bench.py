"""mlxk-bench, which is also the live end-to-end suite: it runs real models of every kind."""

import getpass
import json
import shutil
import socket

import pytest

from support import real_models, tiny
from support.commands import ROOT

FIRST_FORMAT = ROOT / "tests/data/formats/report-1.jsonl"


def failed(report):
    return {probe["name"] for probe in report["probes"] if not probe["passed"]}


def test_a_real_model_of_every_kind_passes(real, tmp_path):
    names = {*real_models.ALL} - {real_models.WHISPER_BASE}
    ran = real.pipeline("mlxk-ls | grep -v whisper-base | mlxk-bench --save")
    assert {r["name"]: r["reason"] for r in ran.data} == dict.fromkeys(names)
    assert (ran.status, ran.stderr, {r["verdict"] for r in ran.data}) == (0, "", {"pass"})
    for report in ran.data:
        assert report["hash"] == real_models.folder(report["name"]).name
        assert report["measurements"]["peak_memory_bytes"] > 10**8
        assert any(name.endswith("_per_second") for name in report["measurements"])
    (chat,) = (report for report in ran.data if report["name"] == real_models.CHAT)
    assert real("show", real_models.CHAT).one["reports"] == [chat]
    assert "tokens/s" in real("show", real_models.CHAT, "--text").text
    assert real("fmt", stdin=ran.stdout).text.count(" pass ") == len(names)


def test_models_broken_on_purpose_each_fail_alone(mlxk, tmp_path):
    def model(name, *tokens, **options):
        return tiny.scripted_model(tmp_path / name, [["?", *tokens]], **options)

    undeclared = {"special": ["<|im_end|>"], "template": "{# <|im_end|> #}" + tiny.ECHO}
    broken = {
        model("endless", "Paris", " la", " la"): {"ends_turn"},
        model("wrong end", "Paris", "<|im_end|>", **undeclared): {"ends_turn"},
        model("leaking", "Paris", "<|eot|>"): {"no_leaks"},
        model("leaking special", "Paris", "<|user|>"): {"no_leaks"},
        model("wrong answer", "Rome"): {"answers"},
        model("crashing", model_file="own.py"): {"finishes"},
        model("misshapen", num_hidden_layers=2): {"loads"},
        model("sound", "Paris"): set(),
    }
    (tmp_path / "crashing" / "own.py").write_text("import os; os.kill(os.getpid(), 9)")
    ran = mlxk("bench", "--trust-remote-code", *broken)
    assert (list(map(failed, ran.data)), ran.status) == (list(broken.values()), 1)
    assert [report["verdict"] for report in ran.data] == ["fail"] * 7 + ["pass"]
    assert [report["name"] for report in ran.data] == [path.name for path in broken]
    for private in (str(tmp_path), socket.gethostname(), getpass.getuser()):
        assert f'{private}"' not in ran.text and f"{private}/" not in ran.text


def test_a_model_that_takes_too_long_fails(mlxk, babbler):
    assert failed(mlxk("bench", babbler, "--timeout", "0.01s").data[0]) == {"finishes"}


def test_a_model_that_does_not_fit_is_skipped_and_not_saved(mlxk, babbler):
    report = mlxk("bench", babbler, "--memory-limit", "1k", "--save").one
    assert (report["verdict"], "MB are available" in report["reason"]) == ("skipped", True)
    assert mlxk("show", babbler).one["reports"] == []


def test_a_folders_reports_lapse_when_it_changes(mlxk, babbler, tmp_path):
    weights = shutil.copytree(babbler, tmp_path / "m") / "model.safetensors"
    weights.write_bytes(b"")
    assert failed(mlxk("bench", "./m", "--save").data[0]) == {"loads"}
    assert len(mlxk("show", "./m").one["reports"]) == 1
    shutil.copy(babbler / weights.name, weights)
    assert mlxk("show", "./m").one["reports"] == []


def test_import_merges_the_first_format_without_duplicates(real, tmp_path):
    assert real("bench", "--import", FIRST_FORMAT).one["action"] == "imported"
    again = real.pipeline(f"jq -S . {FIRST_FORMAT} | mlxk-bench --import -")
    assert again.one["action"] == "unchanged"
    report = json.loads(FIRST_FORMAT.read_text())
    assert real("show", report["name"]).one["reports"] == [report]
    assert real("bench", "--import", "-", stdin=[report | {"verdict": "fail"}]).status == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"report_version": 2}, "upgrade"),
        ({"report_version": None}, "no report"),
        ({"probes": 1}, "probes"),
    ],
)
def test_import_refuses_what_is_no_report_of_ours(mlxk, change, cause):
    report = json.loads(FIRST_FORMAT.read_text())
    ran = mlxk("bench", "--import", "-", stdin=[report | change, report])
    assert (cause in ran.error["message"], len(ran.data)) == (True, 1)
