"""mlxk-split."""

import os
import random
import sys
from functools import cache

import pytest
from tokenizers import Tokenizer

from mlxk.operations.documents import Block, read_text
from mlxk.operations.passages import Splitter
from support import real_models
from support.commands import ROOT
from support.documents import docx, pdf
from support.real_models import BASE, EMBEDDER

HTML = """<!doctype html><title>Menu</title>
<style>p {color: red}</style><script>hidden()</script>
<h1>Caf&eacute;</h1>

<p>Tea <a href="/tea">costs</a> two_euros.</p>
<ul>
  <li>Milk is free of charge.</li>
</ul>"""


def write(home, files):
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(content.encode() if isinstance(content, str) else content)


@cache
def tokenizer_of(model):
    tokenizer = Tokenizer.from_file(str(real_models.folder(model) / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def test_every_format_gives_its_text_and_its_place(mlxk):
    files = {
        "d/a.md": "\ufeff# One\r\n\r\nRed is a hue.\r\n\r\n# Two\r\n\r\nBlue is too.\r\n",
        "d/b.html": HTML,
        "d/c.pdf": pdf("Page one.", "", "Page three\nends."),
        "d/sub/d.docx": docx("Fish & chips.", table=("cod", "7")),
    }
    write(mlxk.home, files)
    ran = mlxk("split", "./d/", "--tokens", 12)
    assert [(p["id"], p.get("line"), p.get("page"), p["text"]) for p in ran.ok[:6]] == [
        ("d/a.md#1", 1, None, "# One\n\nRed is a hue."),
        ("d/a.md#2", 5, None, "# Two\n\nBlue is too."),
        ("d/b.html#1", 1, None, "Menu"),
        ("d/b.html#2", 3, None, "# Café\n\nTea costs two_euros."),
        ("d/b.html#3", 7, None, "* Milk is free of charge."),
        ("d/c.pdf#1", None, 1, "Page one."),
    ]
    assert (ran.ok[6]["page"], ran.ok[6]["text"]) == (3, "Page three\nends.")
    assert {(p["file"], p["root"]) for p in ran.ok[7:]} == {("d/sub/d.docx", "d")}
    assert ran.stderr == ""
    text = read_text(str(mlxk.home / "d/sub/d.docx"))
    assert text.startswith("Fish & chips.") and "| cod | 7 |" in text


def test_html_may_omit_its_end_tags(tmp_path):
    write(tmp_path, {"a.html": "<p>Red.\r\n" * 1100 + "<table><tr><td>cod<td>7</table>"})
    text = read_text(str(tmp_path / "a.html"))
    assert text.count("Red.\n\n") == 1100 and text.endswith("| cod | 7 |")
    write(tmp_path, {"a.xhtml": '<html><script src="a.js"/><p>Red.</p></html>'})
    assert read_text(str(tmp_path / "a.xhtml")) == "Red."


@pytest.mark.parametrize(
    "content", [pdf("Red."), docx("Red."), "<html><p>Red.", "Red.\n"], ids=range(4)
)
def test_stdin_is_a_document_of_any_format(mlxk, content):
    passage = mlxk("split", stdin=content).one
    assert (passage["id"], passage["text"]) == ("stdin#1", "Red.")


def test_records_are_split_by_their_text_and_errors_pass(mlxk):
    error = {"status": "error", "command": "gen", "data": None, "error": {"message": "no"}}
    ran = mlxk(
        "split", "--tokens", 3, stdin=[{"id": 1, "file": "a.wav", "text": "A b. C d."}, error]
    )
    assert [(p["id"], p["text"]) for p in ran.data] == [("a.wav#1", "A b."), ("a.wav#2", "C d.")]
    assert (ran.status, ran.records[-1]) == (1, error)


def test_a_list_of_paths_is_read_on_request_and_else_warned_of(mlxk):
    write(mlxk.home, {"a b.txt": "Red."})
    assert mlxk("split", "--input", "files", stdin="./a b.txt\0").one["id"] == "a b.txt#1"
    assert "--input files" in mlxk("split", stdin="a b.txt\n").stderr


def test_an_unreadable_file_fails_alone_and_names_the_cause(mlxk):
    causes = {"d/cut.pdf": "as PDF", "d/old.txt": "line 2", "d/scan.pdf": "OCR", "d/x.docx": "DOCX"}
    files = {"d/cut.pdf": pdf("a")[:99], "d/old.txt": b"a\ncaf\xe9", "d/scan.pdf": pdf(None)}
    write(mlxk.home, files | {"d/x.docx": "text", "d/y.pdf": pdf("Kept.", None)})
    ran = mlxk("split", "d", "gone.txt")
    causes["gone.txt"] = "No such file"
    assert [error["file"] for error in ran.errors] == list(causes)
    assert all(causes[error["file"]] in error["message"] for error in ran.errors)
    assert (ran.status, [p["text"] for p in ran.data]) == (1, ["Kept."])
    assert ["--exclude" in error["message"] for error in ran.errors] == [True] * 4 + [False]
    assert "d/y.pdf has pages with only pictures (2)" in ran.stderr


def test_a_folder_gives_only_its_documents(mlxk):
    index = '{"status":"success","command":"embed"}\n'
    left = {".git/config": "a", "~$a.docx": "a", "a.png": b"\x89PNG\0", "index.jsonl": index}
    write(mlxk.home / "d", left | {"build/a.txt": "a", "empty.txt": "", "app.ts": "let a"})
    os.mkfifo(mlxk.home / "d/pipe")
    (mlxk.home / "d/loop").symlink_to(".")
    ran = mlxk("split", "d", "--exclude", "build/")
    assert ran.one["id"] == "d/app.ts#1"
    assert "not documents: 2" in ran.stderr
    assert "not followed: 1, such as d/loop" in ran.stderr
    assert "files that have no text: 1, such as d/empty.txt" in ran.stderr


@pytest.mark.parametrize("pattern", ["d/priv", "./d/priv/s.txt", "./priv", "priv/"])
def test_a_path_may_be_excluded_as_it_is_shown(mlxk, pattern):
    write(mlxk.home / "d", {"a.txt": "Red.", "priv/s.txt": "Blue."})
    assert mlxk("split", "d", "--exclude", pattern).one["id"] == "d/a.txt#1"


def test_a_named_file_is_read_though_it_is_excluded_and_that_is_told(mlxk):
    write(mlxk.home, {"a.txt": "Red."})
    assert "a named file is read" in mlxk("split", "a.txt", "--exclude", "a*").stderr


def test_another_programs_reply_is_no_index(mlxk):
    write(mlxk.home / "d", {"reply.json": '{"status":"success","command":"deploy"}'})
    assert mlxk("split", "d").one["id"] == "d/reply.json#1"


def test_a_listed_file_without_text_is_named(mlxk):
    write(mlxk.home, {"a.md": "Red.", "b.html": "<html><script>a</script></html>"})
    ran = mlxk("split", "--input", "files", stdin="a.md\nb.html\n")
    assert (ran.one["id"], ran.stderr.count("\n")) == ("a.md#1", 1)
    assert "b.html has no text, so it gives no passage; an index keeps" in ran.stderr


def test_paths_that_overlap_give_each_passage_once(mlxk):
    write(mlxk.home / "d", {"a.md": "Red.", "sub/b.md": "Blue.", "sub/__init__.py": ""})
    for ran in (mlxk.pipeline("find d | mlxk-split --input files"), mlxk("split", "d/sub", "./d")):
        assert (sorted(p["id"] for p in ran.ok), ran.stderr) == (["d/a.md#1", "d/sub/b.md#1"], "")


@pytest.mark.skipif(sys.platform == "darwin", reason="APFS allows no such name")
def test_a_name_that_is_not_utf8_is_warned_of(mlxk):
    write(mlxk.home / "d", {"a.md": "\ufffd"})
    assert mlxk("split", "d").stderr == ""
    write(mlxk.home / "d", {os.fsdecode(b"caf\xe9.md"): "Red."})
    assert "rename d/caf\\xe9.md" in mlxk("split", "d").stderr


@pytest.mark.parametrize("markdown", [False, True])
def test_no_text_is_lost_and_every_line_number_is_right(markdown):
    chance = random.Random(14)
    parts = [
        "word ",
        "Größe ",
        "東京",
        "End. ",
        "\n",
        "\n\n",
        "# ",
        "- ",
        "```\n",
        "    ",
        "|",
        "x" * 90,
    ]
    for _ in range(60):
        text = "".join(chance.choices(parts, k=200))
        size = chance.choice([50, 700, 10**6])
        blocks = [Block(text[n : n + size], markdown) for n in range(0, len(text), size)]
        position = 0
        for chunk in Splitter(None, chance.randint(4, 60), 0).split(blocks):
            start = text.index(chunk.text, position)
            assert not text[position:start].strip()
            assert chunk.line == text.count("\n", 0, start) + 1
            position = start + len(chunk.text)
        assert not text[position:].strip()


def test_a_heading_stays_with_the_start_of_a_long_section():
    block = Block("# A\n\n## B\n\nc d e\n\nf g h i j k\n\n## L\n\nm", markdown=True)
    assert next(Splitter(None, 8, 0).split([block])).text == "# A\n\n## B\n\nc d e"


def test_overlap_repeats_the_end_of_a_passage(mlxk):
    ran = mlxk("split", "--tokens", 6, "--overlap", 3, stdin="A b. C d. E f.")
    assert [p["text"] for p in ran.ok] == ["A b. C d.", "C d. E f."]
    assert mlxk("split", "--tokens", 6, "--overlap", 6, stdin="a").error["type"] == "usage"


@pytest.mark.parametrize(
    ("model", "options", "most"),
    [(EMBEDDER, [], 256), (EMBEDDER, ["--model", EMBEDDER], 256), (BASE, ["--model", BASE], 512)],
)
def test_passages_fit_the_model_and_no_mlx_is_imported(real, model, options, most):
    tokenizer = tokenizer_of(model)
    code = "import sys; from mlxk.cli.tools.split import main; sys.exit(main())"
    files = [ROOT / "README.md", ROOT / "man/mlxk.7", __file__]
    ran = real.run([sys.executable, "-X", "importtime", "-c", code, *options, *files])
    assert most * 0.7 < max(len(tokenizer.encode(p["text"])) for p in ran.ok) <= most
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "semantic_text_splitter" in imported
    assert not imported & {"mlx", "mlx.core", "transformers"}


@pytest.mark.parametrize(
    "sentence",
    [
        "Der Vermieter muss die Nebenkosten binnen zwölf Monaten schriftlich abrechnen. ",
        "De verhuurder moet de bijkomende kosten binnen twaalf maanden schriftelijk afrekenen. ",
        "Wynajmujący musi rozliczyć koszty dodatkowe na piśmie w ciągu dwunastu miesięcy. ",
        "Pemilik rumah harus menghitung biaya tambahan secara tertulis dalam dua belas bulan. ",
    ],
    ids=["de", "nl", "pl", "id"],
)
def test_the_default_size_suits_an_english_embedder_in_other_languages(real_home, sentence):
    chunks = Splitter(None, None, 0).split([Block(sentence * 30)])
    assert 150 < max(len(tokenizer_of(EMBEDDER).encode(chunk.text)) for chunk in chunks) <= 256


def test_passages_longer_than_the_model_reads_are_refused(real):
    assert "254" in real("split", "--model", EMBEDDER, "--tokens", 255, stdin="a").error["message"]


def test_a_record_without_text_is_named(mlxk):
    ran = mlxk("split", stdin=[{"id": "a.wav", "text": ""}, {"id": "b.wav", "text": "Hello"}])
    assert (ran.one["id"], "a.wav has no text" in ran.stderr) == ("b.wav#1", True)


def test_a_superscript_does_not_merge_into_its_number(mlxk):
    write(mlxk.home, {"a.html": "<p>Take 10<sup>3</sup> units.</p>"})
    assert mlxk("split", "a.html").one["text"] == "Take 10^3^ units."


def test_a_transcripts_warning_is_recalled(mlxk):
    transcript = {"id": 1, "text": "Hello", "segments": [], "warnings": ["it is cut off"]}
    assert "it is cut off" in mlxk("split", stdin=[transcript]).stderr


def test_segments_get_ids_of_their_own_and_other_shared_names_are_warned_of(mlxk):
    segment = {"id": 1, "file": "a.wav", "text": "Hi.", "fingerprint": "f"}
    ran = mlxk("split", stdin=[segment | {"start": start} for start in (0.0, 2.5)])
    assert ([data["id"] for data in ran.ok], ran.stderr) == (["a.wav@0.0#1", "a.wav@2.5#1"], "")
    assert "share ids" in mlxk("split", stdin=[{"file": "a", "text": "Hi."}] * 2).stderr


def test_an_empty_folder_promises_older_passages_only_for_excluded_files(mlxk):
    write(mlxk.home, {"notes/a.txt": "\n"})
    assert "keeps" not in mlxk("split", "notes").stderr
    assert "keeps any older ones" in mlxk("split", "notes", "--exclude", "a.txt").stderr


def test_only_our_own_records_are_left_out_of_a_folder(mlxk):
    ours = '{"status":"success","command":"list","data":{},"error":null}' + " " * 9000 + "\n"
    files = {"index": ours * 2, "notes.md": f"{ours}Why?", "tickets": '{"status":"error","id":1}'}
    write(mlxk.home, {f"n/{name}": text for name, text in files.items()})
    assert {data["file"] for data in mlxk("split", "n").ok} == {"n/notes.md", "n/tickets"}
