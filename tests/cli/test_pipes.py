"""The pipe contract that all tools share, seen through mlxk-show and mlxk-fmt."""

import json
import os
import random
import signal

import pytest

from support import tiny

UPSTREAM = {
    "status": "error",
    "command": "ls",
    "data": None,
    "error": {"type": "io_error", "name": "a"},
}


@pytest.fixture
def show(mlxk, tmp_path):
    for name in ("a", "7b-model"):
        tiny.random_model(tmp_path / "workspaces" / name)
    return lambda stdin: mlxk("show", stdin=stdin)


def names(ran):
    return [model["name"] for model in ran.data]


@pytest.mark.parametrize(
    "stdin",
    [
        "a\n7b-model",
        '"a"\n"7b-model"\n',
        '["a", {"name": "7b-model"}]',
        '{"name":"a"}{"name":"7b-model"}',
        '{\n  "name": "a",\n  "note": "x\u2028y }"\n}\n[\n  "7b-model"\n]\n',
        '\ufeffa\r\n\r\n  \r\n\ufeff{"name": "7b-model"}\r\n',
    ],
)
def test_every_form_of_input(show, stdin):
    ran = show(stdin)
    assert (names(ran), ran.status, ran.stderr) == (["a", "7b-model"], 0, "")


@pytest.mark.parametrize("stdin", ["", "\n\n", "[]", "\ufeff"])
def test_empty_input_is_nothing(show, stdin):
    assert show(stdin).ok == []


@pytest.mark.parametrize(
    "bad",
    [
        "null",
        '{"name": "a"',
        '{"name": oops}',
        '{\n  "x": oops,\n  "inner": {\n    "name": "a"\n  },\n  "list": [\n    "a"\n  ]\n}',
        '{\n  "x": "open,\n  "inner":\n  {"name": "a"}\n}',
        "[" * 200 + '"a"' + "]" * 200,
    ],
)
def test_a_bad_item_fails_alone_and_nothing_in_it_is_an_item(show, bad):
    ran = show(f"7b-model\n{bad}\n7b-model\n")
    assert names(ran) == ["7b-model"] * 2
    assert (ran.error["type"], ran.error["line"] in (2, 3)) == ("invalid_input", True)
    assert ran.stderr.count("\n") == 1


def test_a_record_over_the_limit_is_refused_and_the_next_is_read(show):
    ran = show(b'"' + b"x" * 65 * 2**20 + b'"\na\n')
    assert names(ran) == ["a"]
    assert "64 MiB" in ran.error["message"]


def test_noise_never_crashes_or_breaks_the_envelope(show):
    chance = random.Random(0)
    pieces = [*(bytes([b]) for b in b'{}[]",: \n\n\\\0\xff1'), b'"name"', b"null", b'"status"']
    ran = show(b"".join(chance.choices(pieces, k=20_000)))
    assert len(ran.errors) > 100
    assert {error["type"] for error in ran.errors} <= {
        "invalid_input",
        "model_not_found",
        "ambiguous_match",
    }


@pytest.mark.parametrize(
    "command", ["show", "health", "pull", "rm -f", "gen m", "embed m", "transcribe", "bench"]
)
def test_an_error_from_upstream_is_passed_on_unchanged(mlxk, command):
    ran = mlxk(*command.split(), stdin=[UPSTREAM])
    assert (ran.records, ran.status) == ([UPSTREAM], 1)


@pytest.mark.parametrize(
    "command", ["show", "rm", "gen m", "embed m", "transcribe", "fmt", "bench"]
)
def test_a_terminal_as_input_is_a_usage_error(mlxk, command):
    ran = mlxk.on_terminal(*command.split())
    assert (ran.status, ran.text.count("\n")) == (2, 1)


def test_a_usage_error_is_a_record_and_flags_are_never_abbreviated(mlxk):
    assert mlxk("health", "--de").error["type"] == "usage"


def test_a_value_that_looks_like_a_flag_is_told_how_to_be_written(mlxk):
    assert "--choices=VALUE" in mlxk("gen", "m", "--choices", "-1,0,1").stderr


def test_a_reader_that_leaves_ends_it_silently(mlxk, show):
    reader, writer = os.pipe()
    os.close(reader)
    with mlxk.start("show", "a", stdout=writer) as process:
        assert (process.wait(), process.stderr.read()) == (141, b"")
    os.close(writer)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_each_item_is_answered_as_it_arrives_and_a_signal_ends_it(mlxk, show, number):
    with mlxk.start("show") as process:
        process.stdin.write(b"a\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["data"]["name"] == "a"
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (128 + number, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_a_failure(mlxk, show):
    ran = mlxk.pipeline("mlxk-show a > /dev/full")
    assert (ran.status, "No space" in ran.stderr) == (1, True)


def test_the_three_ways_to_the_human_view_agree(mlxk, show):
    table = mlxk("ls", "--text").text
    assert table.startswith("NAME")
    assert mlxk.pipeline("mlxk-ls | jq | mlxk-fmt").text == table
    assert mlxk.pipeline("mlxk-ls | jq .data | mlxk-fmt").text == table
    assert mlxk.on_terminal("ls", columns=200, env={"NO_COLOR": "1"}).text == table
    assert len(mlxk.on_terminal("ls", "--json").records) == 2


def test_a_table_fits_the_terminal(mlxk, show):
    lines = mlxk.on_terminal("ls", columns=30, env={"NO_COLOR": "1"}).text.splitlines()
    assert len(lines) == 3
    assert max(map(len, lines)) <= 30


def test_fmt_shows_any_object_without_its_control_codes(mlxk):
    ran = mlxk("fmt", stdin=[{"name": "a\x1b]0;x\x07", "total_bytes": 2500}, UPSTREAM])
    assert ran.text.split() == ["NAME", "TOTAL_BYTES", "a\ufffd]0;x\ufffd", "2.5", "kB"]
    assert ran.status == 1


def test_a_part_of_a_name_never_wins_over_a_model_folder_of_that_name(show, tmp_path):
    tiny.random_model(tmp_path / "7b")
    assert show("7b").error["matches"] == ["7b-model", "./7b"]


def test_lines_may_end_in_a_carriage_return_alone(show):
    assert names(show('a\r"7b-model"\r\r{"name": "a"}\r')) == ["a", "7b-model", "a"]


def test_a_record_with_too_many_values_is_refused_but_a_text_of_commas_is_not(show):
    many, commas = b"[" + b"{}," * 3_000_000 + b"{}]", b"," * 6_000_000
    ran = show(many + b'\n{"name": "a", "note": "' + commas + b'"}\n')
    assert names(ran) == ["a"]
    assert "5,000,000 values" in ran.error["message"]


@pytest.mark.parametrize(
    "command", ["mlxk-ls >&-", "mlxk-ls --help >/dev/full", "mlxk-ls --version >/dev/full"]
)
def test_a_closed_or_full_stdout_is_one_line_and_a_failure(mlxk, command):
    if "/dev/full" in command and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    ran = mlxk.pipeline(command)
    assert (ran.status, ran.stderr.count("\n"), "cannot write" in ran.stderr) == (1, 1, True)


def test_a_closed_stderr_never_reaches_the_records(mlxk, show):
    ran = mlxk.pipeline("mlxk-show missing a 2>&-")
    assert [record["status"] for record in ran.records] == ["error", "success"]


def test_fmt_labels_the_answers_of_a_batch_but_not_a_lone_one(mlxk):
    answers = [{"id": id, "text": "a\nb", "finish_reason": "stop"} for id in ("x", 2**70)]
    assert mlxk("fmt", stdin=answers).text == f"x\ta\n\tb\n{2**70}\ta\n\tb\n"
    assert mlxk("fmt", stdin=answers[:1]).text == "a\nb\n"


def test_a_pdf_is_refused_whole(show):
    assert "a PDF file" in show(b"%PDF-1.4\na\n\xe2\xe3\n").error["message"]
