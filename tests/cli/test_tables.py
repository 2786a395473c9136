"""Tables as spreadsheets save them, and mlxk-fmt's CSV and subtitles."""

import csv
import io
import os
import random

import pytest

from mlxk.cli.input.tables import Row, read_rows

TABLE = [
    ["id", "body", "amount"],
    ["007", 'She said "no"; twice,\nand left', "1,50"],
    ["8", "Grüße, 東京", ""],
    ["9", "plain", "2,00"],
]
CELLS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]


def saved(rows, delimiter=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue().replace("\n", end).encode()


def read(data):
    rows = read_rows(io.BytesIO(data))
    return [row.cells if isinstance(row, Row) else row.message for row in rows]


LAYOUTS = {
    "clean": TABLE,
    "title": [["Tickets, March; all"], *TABLE],
    "padded title": [["Tickets", "", ""], ["Exported", "2026-01-31", ""], [""] * 3, *TABLE],
    "empty rows": [[], TABLE[0], [], TABLE[1], [""] * 3, *TABLE[2:], [""] * 3],
    "empty columns": [["", *row, "", ""] for row in TABLE],
    "spaced header": [[f" {name} " for name in TABLE[0]], *TABLE[1:]],
    "short row": [*TABLE[:2], TABLE[2][:2], TABLE[3]],
    "repeated header": [*TABLE[:2], TABLE[0], *TABLE[2:]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_way_to_save_a_table_gives_the_same_cells(layout):
    for delimiter in ",;\t":
        for end, start in (("\n", b""), ("\r\n", b"\xef\xbb\xbf"), ("\r", b"")):
            for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
                data = start + saved(LAYOUTS[layout], delimiter, end, quoting=quoting)
                assert read(data) == CELLS, data


def test_random_tables_come_back_cell_for_cell():
    chance = random.Random(14)
    for _ in range(400):
        names = [f"col {n}" for n in range(chance.randint(2, 5))]
        rows = [
            [
                str(n),
                *("".join(chance.choices('ab ,;\t"\n', k=chance.randrange(8))) for _ in names[1:]),
            ]
            for n in range(chance.choice([1, 2, 5, 80]))
        ]
        data = saved([names, *rows], chance.choice(",;\t"))
        assert read(data) == [dict(zip(names, row, strict=True)) for row in rows], data


@pytest.mark.parametrize(
    ("data", "cells"),
    [
        (b"text\nhi, you\nno, thanks\n", [{"text": "hi, you"}, {"text": "no, thanks"}]),
        (b'body\n"a, b"\nc\n', [{"body": "a, b"}, {"body": "c"}]),
        (b",text\n0,a\n", [{"column_1": "0", "text": "a"}]),
        (
            b"text,,\na,b,c\nd,e,f\n",
            [{"text": t, "column_2": u, "column_3": v} for t, u, v in ("abc", "def")],
        ),
        (b"sep=;\na;b\n1;2\n", [{"a": "1", "b": "2"}]),
        (b'a, b\n1, "x, y"\n', [{"a": "1", "b": "x, y"}]),
        (b"```csv\na,b\n1,2\n```\n", [{"a": "1", "b": "2"}]),
        (b"a,b\n1,2\nb,a\n4,3\n", [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]),
        (b"a,b\n", []),
        (b"\n\n", []),
        (b"", []),
    ],
)
def test_small_tables(data, cells):
    assert read(data) == cells


@pytest.mark.parametrize(
    ("data", "cause", "good"),
    [
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16", 0),
        (b"PK\3\4\0\0", "workbook", 0),
        (b'{"id":1,"text":"a"}\n', "JSON, not a table", 0),
        (b'[\n  {\n    "text": "a"\n  }\n]\n', "JSON, not a table", 0),
        (b"a,a\n1,2\n", "2 columns named 'a'", 0),
        ("a,b\n1,café\n2,tea\n".encode("cp1252"), "line 2 is not UTF-8", 1),
        (b"a,b\n1,x\0\n2,z\n", "line 2", 1),
        (b"a,b\n1,x, y\n2,z\n", "line 2 has 3 cells", 1),
        (b'text\n"Hi," she said\nb\n', "the row's end expected", 1),
        (b'a,b\n1,x\n2,"open\n3,z\n', "lines 3-4", 1),
    ],
)
def test_a_bad_table_names_the_cause_and_keeps_its_good_rows(data, cause, good):
    (message,) = [row for row in read(data) if isinstance(row, str)]
    assert cause in message
    assert len(read(data)) == good + 1


def test_a_row_with_a_cell_too_many_fails_under_its_own_id(served, babbler):
    ran = served("gen", babbler, "--input", "csv", "--max-tokens", 1, stdin="id,text\n2,a\n7,b,c\n")
    assert ran.error["id"] == "7"


def test_a_lone_column_that_the_template_names_is_no_title(served, babbler):
    flags = ("--input", "csv", "--template", "{tags}", "--choices", "a")
    ran = served("gen", babbler, *flags, stdin="tags\nred;big\nblue;small\n")
    assert [data["input"]["tags"] for data in ran.data] == ["red;big", "blue;small"]


def test_a_second_header_in_another_case_orders_its_own_rows():
    assert read(b"id,who,body\n1,a,b\nID,Body, Who\n2,b,a\n")[1:] == [
        {"id": "2", "who": "a", "body": "b"}
    ]


@pytest.mark.parametrize(
    ("row", "is_told"), [("id,text,client", True), ("key,Text,who", True), ("2,a,text", False)]
)
def test_a_second_header_with_other_columns_is_told(served, babbler, row, is_told):
    table = f"id,who,text\n1,a,b\n{row}\n"
    ran = served("gen", babbler, "--input", "csv", "--choices", "a", stdin=table)
    assert ("line 3 looks like a header" in ran.stderr) == is_told


@pytest.mark.parametrize(
    "table",
    [
        "id,text\n1,Good\ntext,key\nBad,2\n",
        "name,text,stars\nbob,Good,5\nstars,author,Review (en)\n1,sue,Bad\n",
        "text,2025\nGood,1\ntext,2026\nBad,2\n",
        "text\nGood\nid,text\n7,Bad\n",
        "text,id\na,1\ntext;id\nb, c;2\n",
        "kind,text\nnote,a\ntext,b\ntext,c\n",
    ],
)
def test_one_shared_name_is_told_once(served, babbler, table):
    ran = served("gen", babbler, "--input", "csv", "--choices", "a", stdin=table)
    assert ran.stderr.count("looks like a header") == ran.stderr.count("line 3 looks") == 1


def test_a_row_with_the_fields_of_a_result_is_a_job(served, babbler):
    table = "model,hash,text,input,prompt\na,b,c,d,e\n"
    ran = served("gen", babbler, "--input", "csv", "--choices", "a", stdin=table)
    assert ran.ok and "a tool's result" not in ran.stderr


def test_stray_quotes_that_merge_rows_of_tabs_give_a_warning(served, babbler):
    def run(table):
        return served("gen", babbler, "--input", "csv", "--max-tokens", 1, stdin=table)

    merged = run('id\ttext\n1\t"so he said\n2\tmore\n3\tit is 12"\n4\tlast\n')
    assert [data["id"] for data in merged.data] == ["1", "4"]
    assert "lines 2-4 look like separate rows" in merged.stderr
    assert "separate rows" not in run('id\ttext\n1\t"two\nlines"\n').stderr


def test_a_row_is_read_while_the_writer_still_runs():
    ours, theirs = os.pipe()
    os.write(theirs, b"id,body\n1,a\n")
    with open(ours, "rb") as pipe:
        assert next(read_rows(pipe)) == Row({"id": "1", "body": "a"}, 2)
    os.close(theirs)


def record(command="gen", **data):
    return {"status": "success", "command": command, "data": data, "error": None}


def answer(id, text, input, **more):
    return record(id=id, model="m", hash=None, text=text, input=input, finish_reason="stop", **more)


def table(ran):
    return list(csv.reader(io.StringIO(ran.text)))


def test_csv_has_the_inputs_columns_then_the_answers_and_keeps_a_failed_row(mlxk):
    error = {"type": "invalid_input", "message": "too long", "id": 1, "input": {"b": "x", "a": "y"}}
    records = [
        {"status": "error", "command": "gen", "data": None, "error": error},
        answer("007", "bug", {"b": 'one,\n"two"', "a": "ü"}, probability=0.5),
        answer(3, "{}", {"b": "", "a": "", "answer": "mine"}, json={"a": [1], "error": True}),
    ]
    ran = mlxk("fmt", "--csv", stdin=records)
    assert table(ran) == [
        ["id", "b", "a", "answer", "answer_2", "probability", "a_2", "error_2", "error"],
        ["1", "x", "y", "", "", "", "", "", "too long"],
        ["007", 'one,\n"two"', "ü", "", "bug", "0.5", "", "", ""],
        ["3", "", "", "mine", "{}", "", "[1]", "true", ""],
    ]
    assert ran.status == 1
    assert "too long" in ran.stderr


def test_csv_keeps_the_fields_that_were_added_to_a_result(mlxk):
    ran = mlxk("fmt", "--csv", stdin=[answer(1, "bug", {}, gold="task", answer="mine")])
    assert table(ran) == [
        ["id", "answer", "gold", "answer_2", "error"],
        ["1", "bug", "task", "mine", ""],
    ]


def test_csv_of_a_chain_has_the_first_columns_and_every_answer(mlxk):
    result = answer(1, "bug", {"body": "It fails"}, probability=0.5)["data"]
    for text in ("urgent", "Sorry"):
        del result["id"]
        result = answer(1, text, result)["data"]
    assert table(mlxk("fmt", "--csv", stdin=[record(**result)])) == [
        ["id", "body", "answer", "probability", "answer_2", "answer_3", "error"],
        ["1", "It fails", "bug", "0.5", "urgent", "Sorry", ""],
    ]


def test_csv_of_a_chain_gives_each_column_one_meaning(mlxk):
    firsts = [answer(1, "model's", fields)["data"] for fields in ({}, {"answer": "given"})]
    assert table(mlxk("fmt", "--csv", stdin=[answer(1, "last", first) for first in firsts])) == [
        ["id", "answer", "answer_2", "answer_3", "error"],
        ["1", "", "model's", "last", ""],
        ["1", "given", "model's", "last", ""],
    ]


def test_csv_of_an_embedded_answer_has_the_first_columns(mlxk):
    first = answer(1, "bug", {"body": "It fails"})["data"]
    vector = record("embed", id=first.pop("id"), text=first.pop("text"), input=first)
    assert table(mlxk("fmt", "--csv", stdin=[vector]))[0] == ["id", "body", "text", "error"]


def test_csv_has_a_json_string_without_its_quotes(mlxk):
    assert table(mlxk("fmt", "--csv", stdin=[answer(1, '"bug"', {}, json="bug")]))[1][1] == "bug"


def test_csv_leaves_no_formula_and_no_control_code(mlxk):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    texts = [*formulas, "-5", "+1.5", "a=b", "\r=1", "\x1b[2J"]
    ran = mlxk("fmt", "--csv", stdin=[answer(1, text, {"=name": text}) for text in texts])
    header, *rows = table(ran)
    safe = [f"'{text}" for text in formulas] + ["-5", "+1.5", "a=b", "'\n=1", "\ufffd[2J"]
    assert header[1] == "'=name"
    assert [row[1:3] for row in rows] == [[text, text] for text in safe]


@pytest.mark.parametrize("flags", [[], ["--csv"]])
def test_results_that_are_incomplete_are_counted_on_stderr(mlxk, flags):
    whole = answer(1, "all", {})
    cut = record(**whole["data"] | {"id": 2, "finish_reason": "length"})
    heard = record("transcribe", id=3, text="", segments=[], warnings=["it is cut off"])
    assert mlxk("fmt", *flags, stdin=[whole]).stderr == ""
    assert "incomplete: 2; the first is 2" in mlxk("fmt", *flags, stdin=[whole, cut, heard]).stderr


def test_csv_of_nothing_is_nothing(mlxk):
    ran = mlxk("fmt", "--csv")
    assert (ran.status, ran.stdout) == (0, b"")


def test_a_batch_of_answers_is_shown_with_its_ids(mlxk):
    shown = mlxk("fmt", stdin=[answer("first", "yes", {}), answer("second", "no", {})]).text
    assert sorted(["no", "second", "yes", "first"], key=shown.index) == [
        "first",
        "yes",
        "second",
        "no",
    ]


def test_subtitles_are_the_same_from_a_transcript_and_from_its_segments(mlxk):
    words = [{"word": "Good", "start": 3.5, "end": 4}, {"word": "bye.", "start": 4, "end": 5}]
    segments = [
        {"start": 0, "end": 1.5, "text": "a < b"},
        {"start": 3, "end": 6, "text": "Good bye.", "words": words},
    ]
    whole = record("transcribe", id=1, file="a.wav", segments=segments)
    parts = [record("transcribe", id=1, file="a.wav", **segment) for segment in segments]
    srt = (
        "1\n00:00:00,000 --> 00:00:01,500\na < b\n\n2\n00:00:03,500 --> 00:00:05,000\nGood bye.\n\n"
    )
    assert mlxk("fmt", "--srt", stdin=parts).text == srt
    moved = record("transcribe", **segments[1] | {"start": 4, "end": 7})
    assert "00:00:04,000 --> 00:00:07,000" in mlxk("fmt", "--srt", stdin=[moved]).text
    twice = mlxk("fmt", "--srt", stdin=[whole, whole])
    assert (twice.text, twice.status) == (srt, 1)
    assert "one recording" in twice.stderr
    assert mlxk("fmt", "--vtt", stdin=parts).text.startswith("WEBVTT\n\n00:00:00.000 --> ")
    assert "mlxk-transcribe" in mlxk("fmt", "--vtt", stdin=[answer(1, "a", {})]).stderr


@pytest.mark.parametrize(
    ("table", "hint"), [("id|text\n1|A cat\n", "and tabs"), ("1,A cat\n2,A dog\n", "header first")]
)
def test_a_missing_column_names_the_likely_cause(mlxk, table, hint):
    assert hint in mlxk("embed", "m", "--input", "csv", stdin=table).error["message"]


@pytest.mark.parametrize(
    ("table", "is_told"), [("text,\na, and more\n", True), (",text\n0,a\n", False)]
)
def test_cells_in_a_column_without_a_name_are_told(served, babbler, table, is_told):
    ran = served("gen", babbler, "--input", "csv", "--choices", "a", stdin=table)
    assert ran.ok and ("without a name" in ran.stderr) == is_told


@pytest.mark.parametrize("more", [{"embedding": [1.0]}, {"rank": 1}])
def test_an_embedded_text_is_no_answer(mlxk, more):
    embedded = {"model": "e", "hash": None, "text": "dog", "input": {}, **more}
    rows = table(mlxk("fmt", "--csv", stdin=[answer(1, "yes", embedded)]))
    assert rows == [["id", "text", "answer", "error"], ["1", "dog", "yes", ""]]


def test_a_segment_out_of_order_gets_no_false_time(mlxk):
    times = [(6, 9), (3, 6), (8.8, 12)]
    parts = [record("transcribe", id=1, start=start, end=end, text="Hi.") for start, end in times]
    ran = mlxk("fmt", "--srt", stdin=parts)
    assert (ran.status, ran.text.count("-->")) == (1, 2)
    assert "at 3.0 s comes after a later one" in ran.stderr


@pytest.mark.parametrize(("text", "differs"), [("A bill.", True), ("An\ninvoice.", False)])
@pytest.mark.parametrize("command", [("fmt", "--srt"), ("split",)])
def test_a_correction_of_half_a_transcript_is_warned_of(mlxk, command, text, differs):
    segments = [{"start": 0, "end": 1, "text": "An"}, {"start": 1, "end": 2, "text": "invoice."}]
    ran = mlxk(*command, stdin=[record("transcribe", text=text, segments=segments)])
    assert ('differs from "segments"' in ran.stderr) == differs
