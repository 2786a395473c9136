"""mlxk-chat, on a terminal."""

import contextlib
import json
import os
import pty
import readline
import signal

import pytest
from PIL import Image

from mlxk.operations.chat import Attachments
from mlxk.operations.chat_session import SessionFile
from support import caches
from support.real_models import VISION
from support.server import eventually
from support.tiny import ECHO


class Terminal:
    def __init__(self, shell, *args):
        self._ours, theirs = pty.openpty()
        os.set_blocking(self._ours, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = shell.start("chat", *args, env={"TERM": "xterm"}, **streams)
        os.close(theirs)
        self._shown = b""

    def until(self, text):
        """What was shown before `text`."""

        def seen():
            with contextlib.suppress(BlockingIOError):
                self._shown += os.read(self._ours, 65536)
            return text in self._shown

        eventually(seen)
        before, _, self._shown = self._shown.partition(text)
        return before

    def type(self, keys):
        before = self.until(b"> ")
        os.write(self._ours, keys)
        return before


def test_a_conversation(mlxk, scripted):
    count = "{{ 'z' if messages[-1].content == 'loop' else messages | length }}"
    model = scripted(["1", "first"], ["3", "second"], ["z", "la", "la"], template=ECHO + count)
    terminal = Terminal(mlxk, model, "--max-tokens", 4000)
    terminal.type(b"hello\n")
    assert b"first" in terminal.type(b"\x1b[A\n")
    recalled = terminal.type(b"loop\n")
    assert b"hello" in recalled
    assert b"second" in recalled
    terminal.until(b"lalala")
    terminal.process.send_signal(signal.SIGINT)
    assert b"cut off" not in terminal.type(b"/clear\n")
    terminal.type(b"again\n")
    assert b"first" in terminal.type(b"\x04")
    assert terminal.process.wait() == 0


def test_through_a_server_with_a_system_prompt(served, scripted):
    model = scripted(["f", "with system"], template=ECHO + "{{ messages[0].content }}")
    terminal = Terminal(served, model, "--system", "Be brief")
    terminal.type(b"hello\n")
    assert b"with system" in terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0


def test_a_comment_of_code_is_sent_as_typed(served, scripted, tmp_path):
    terminal = Terminal(served, scripted(["q", "a"], template=ECHO + "q"), "--session", "talk.json")
    for line in (b"// one", b"/// two", b"//-three", b"/exit"):
        terminal.type(line + b"\n")
    assert terminal.process.wait() == 0
    turns = json.loads((tmp_path / "talk.json").read_text())["turns"]
    assert [turn["question"] for turn in turns] == ["// one", "/// two", "/-three"]


@pytest.mark.skipif("libedit" in readline.__doc__, reason="needs GNU readline")
def test_pasted_code_keeps_its_indent(served, scripted, tmp_path):
    terminal = Terminal(served, scripted(["q", "a"], template=ECHO + "q"), "--session", "talk.json")
    terminal.type(b"\x1b[200~  a()\r  b()\r\x1b[201~\n")
    terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0
    (turn,) = json.loads((tmp_path / "talk.json").read_text())["turns"]
    assert turn["question"] == "  a()\n  b()"


def test_a_file_that_is_attached_twice_is_sent_once(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Monday")
    (attachments := Attachments()).add(str(notes))
    attachments.add(str(notes))
    assert attachments.texts == [f"[{notes}]\nMonday"]


def test_a_pipe_is_sent_to_gen(mlxk):
    assert "mlxk-gen" in mlxk("chat", "m").error["message"]


@pytest.mark.skipif("libedit" in readline.__doc__, reason="needs GNU readline")
def test_a_paste_is_one_turn_and_an_unknown_command_none(served, scripted):
    terminal = Terminal(served, scripted(["a", "first line"], ["b", "last line"]))
    for slip in (
        b"/clear.",
        b"/clear/",
        b"/ clear",
        b"/file=a/b",
        b"/file/a/b",
        b"\\clear",
        b":quit",
    ):
        terminal.type(slip + b"\n")
        assert b"Nothing was sent" in terminal.until(b"Ctrl-D leaves")
    terminal.type(b"/helpa\n")
    assert b"Ctrl-D" in terminal.type(b"\x1b[200~a\rb\x1b[201~\n")
    assert b"first line" not in terminal.until(b"last line")
    terminal.process.kill()


def test_a_session_keeps_turns_files_and_the_model(served, scripted, tmp_path):
    count = "{{ messages | length if 'noted' in messages[0].content else 0 }}"
    model = scripted(["1", "first"], ["3", "second"], ["0", "no file"], template=ECHO + count)
    (tmp_path / "my notes.txt").write_text("noted")
    terminal = Terminal(served, model, "--session", "talk.json")
    terminal.type(b"/fil my notes.txt\n")
    assert b"Nothing was sent" in terminal.type(b"/file 'my notes.txt'\n")
    terminal.type(b"//etc is what?\n")
    assert b"first" in terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0
    terminal = Terminal(served, "--session", "talk.json")
    assert b"first" in terminal.type(b"and?\n")
    assert b"second" in terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0
    terminal = Terminal(served, scripted(["q", "a"]), "--session", "talk.json")
    terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0
    saved = json.loads((tmp_path / "talk.json").read_text())
    assert saved["model"].endswith(model.name)
    questions = [turn["question"] for turn in saved["turns"]]
    assert (saved["version"], questions) == (1, ["[my notes.txt]\nnoted\n\n/etc is what?", "and?"])


def test_a_file_waits_until_a_question_is_answered(served, scripted, tmp_path):
    last = "{% set last = messages[-1].content %}"
    template = last + "{{ 'e' if 'hush' in last else 1 if 'noted' in last else 0 }}"
    model = scripted(["e", " "], ["1", "with file"], ["0", "without"], template=ECHO + template)
    (tmp_path / "notes.txt").write_text("noted")
    terminal = Terminal(served, model, "--file", "notes.txt")
    terminal.type(b"hush\n")
    assert b"not kept; its files go with the next" in terminal.type(b"and?\n")
    assert b"with file" in terminal.type(b"and?\n")
    assert b"without" in terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0


def test_files_that_were_not_sent_are_told_of(served, babbler, tmp_path):
    (tmp_path / "a.txt").write_text("noted")
    terminal = Terminal(served, babbler, "--max-tokens", 1)
    terminal.type(b"Summarise /file a.txt\n")
    assert b"a file's name only" in terminal.type(b"/file 'a.txt' what is this?\n")
    assert b"one path by themselves" in terminal.type(b"/file a.txt\n")
    terminal.type(b"/exit\n")
    terminal.until(b"were not sent")
    assert terminal.process.wait() == 0


def test_a_file_in_a_question_is_warned_of_until_it_is_attached(served, babbler, tmp_path):
    (tmp_path / "a.txt").write_text("noted")
    terminal = Terminal(served, babbler, "--max-tokens", 1)
    terminal.type(b"Summarise ./a.txt\n")
    assert b"a file's name only" in terminal.type(b"/file *.txt\n")
    assert b"not a URL or pattern" in terminal.type(b"/file a.txt\n")
    terminal.type(b"Summarise ./a.txt\n")
    (tmp_path / "v2").mkdir()
    (tmp_path / "v2/a.txt").write_text("revised")
    assert b"a file's name only" not in terminal.type(b"Compare it with v2/a.txt\n")
    assert b"a file's name only" in terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0


def test_a_session_keeps_the_revision_that_was_named(real_served, real_home, tmp_path):
    (snapshot,) = caches.folder_of(real_home / "hub", VISION).glob("snapshots/*")
    terminal = Terminal(real_served, name := f"{VISION}@{snapshot.name}", "--session", "talk.json")
    terminal.type(b"/exit\n")
    assert terminal.process.wait() == 0
    assert SessionFile(str(tmp_path / "talk.json")).read().model == name


def test_a_new_system_prompt_is_told_and_saved_at_once(served, babbler, tmp_path):
    for system in ("Old", "New"):
        terminal = Terminal(served, babbler, "--session", "talk.json", "--system", system)
        assert (b"--system replaces" in terminal.type(b"/exit\n")) == (system == "New")
        assert terminal.process.wait() == 0
    assert SessionFile(str(tmp_path / "talk.json")).read().system == "New"


def test_another_file_is_never_taken_for_a_session(mlxk, tmp_path):
    (tmp_path / "package.json").write_text('{"version": 1}')
    ran = mlxk.on_terminal("chat", "m", "--session", "package.json")
    assert (ran.status, "no session" in ran.text) == (1, True)
    assert (tmp_path / "package.json").read_text() == '{"version": 1}'


def test_an_image_stays_in_a_saved_conversation(real_served, tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "a.png")
    flags = ["--session", "talk.json", "--max-tokens", 1, "--no-tiling"]
    terminal = Terminal(real_served, VISION, *flags, "--image", "a.png")
    terminal.type(b"What color is the image? Answer in one word.\n")
    assert b"red" in terminal.type(b"/exit\n").lower()
    assert terminal.process.wait() == 0
    (turn,) = SessionFile(str(tmp_path / "talk.json")).read().turns
    assert turn.images[0].content == (tmp_path / "a.png").read_bytes()
