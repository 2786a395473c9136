"""Decides what stdin holds, for every tool that runs a model, and reads it as items."""

import codecs
import os
import re
import select
import stat
from argparse import Namespace
from collections.abc import Iterable, Iterator
from io import BufferedReader
from typing import NamedTuple

from mlxk.cli.input.items import Input, Item, read_items
from mlxk.cli.input.lines import MAX_BYTES, decode, numbered_lines, open_stdin, require_text
from mlxk.core.errors import Failure
from mlxk.core.progress import notices

# This matches an array of objects or strings, JSON Lines under one line of something else, or
# what jq writes with --seq or when it finds nothing.
_NEARLY_RECORDS = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*\{\s*"|\[\s*"[^"]*"\s*,\s*"|[#`/].*\n\{"|(?:\[\]|null)\s*\Z'
    rb'|\x1e[{"])'
)


class Stdin(NamedTuple):
    """Piped input and its form. `head` is what was read from `stream` to guess the form."""

    form: str
    stream: BufferedReader
    head: bytes = b""
    guessed: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether the search for something to guess from reached the end of the input."""
        return self.guessed and not self.head.removeprefix(codecs.BOM_UTF8).strip()

    def items(self, template: str | None = None) -> Iterator[Input]:
        """Read the items as they arrive."""
        if self.form == "csv":
            yield from self._rows(template)
            return
        if self.guessed and self.form != "records" and _NEARLY_RECORDS.match(self.head):
            notices.warning(
                f"stdin looks like JSON but is read as {self.form}; for jobs say --input records"
            )
        readers = {"text": self._text, "lines": self._lines, "files": self._files}
        yield from readers.get(self.form, self._records)()

    def _text(self) -> Iterator[Input]:
        data = self.head + self.stream.read(max(0, MAX_BYTES + 1 - len(self.head)))
        require_text(data)
        try:
            if (text := decode(data, "stdin")).strip():
                _warn_if_record(text)
                yield Item(text.strip("\n"))
        except Failure as failure:
            yield failure

    def _lines(self) -> Iterator[Input]:
        for number, line in numbered_lines(self.stream, self.head):
            try:
                if (text := decode(line, f"line {number}", line=number)).strip():
                    _warn_if_record(text)
                    yield Item(text, number)
            except Failure as failure:
                yield failure

    def _records(self) -> Iterator[Input]:
        hint = "; if stdin is not JSON records, say --input text or --input lines" * self.guessed
        for item in read_items(numbered_lines(self.stream, self.head)):
            if isinstance(item, Item) and item.plain:
                message = f"line {item.line} is not JSON: it opens no object or string{hint}"
                yield Failure("invalid_input", message, line=item.line)
            elif isinstance(item, Failure):
                yield Failure(item.type, item.message + hint, **item.details)
            else:
                yield item

    def _rows(self, template: str | None) -> Iterator[Input]:
        from mlxk.cli.input.tables import read_rows
        from mlxk.operations.template import template_fields

        names = template_fields(template or "")
        for row in read_rows(self.stream, names if len(names) == 1 else ()):
            yield row if isinstance(row, Failure) else Item(row.cells, row.line, is_row=True)

    def _files(self) -> Iterator[Input]:
        head = b""
        while not re.search(rb"[\0\n]", head) and (more := self.stream.read1()):
            head += more
        require_text(head)
        paths = numbered_lines(self.stream, head)
        if b"\0" in head:
            paths = enumerate(_up_to_nul(self.stream, head), 1)
        for number, path in paths:
            if path.strip():
                yield Item(dict.fromkeys(("id", "file"), os.fsdecode(path)), number)


def _warn_if_record(text: str) -> None:
    if text.startswith(('{"status":"success","command":', '{"status":"error","command":')):
        effect = "the model gets their JSON, errors too; for their texts, leave out --input"
        notices.warning_once(f"stdin holds records of mlxk, and {effect}")


def _up_to_nul(stream: BufferedReader, data: bytes) -> Iterator[bytes]:
    while True:
        *paths, data = data.split(b"\0")
        yield from paths
        if not (more := stream.read1()):
            yield data
            return
        data += more


def read_stdin(form: str | None, *, default: str, hint: str) -> Stdin:
    """Stdin holds the `form` that --input names, else records if it begins with {, else `default`.

    A terminal is a usage error, whose message ends in `hint`.
    """
    stream = open_stdin(hint)
    if form:
        return Stdin(form, stream)
    head = start = b""
    while len(head) <= MAX_BYTES and (more := stream.read1()):
        head += more
        start = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if start and not codecs.BOM_UTF8.startswith(head):
            break
    return Stdin("records" if start.startswith(b"{") else default, stream, head, guessed=True)


def prompt_items(args: Namespace, *, sharded: bool) -> Iterable[Input]:
    """Read the input of mlxk-gen. A prompt that runs alone is one item without fields."""
    wants_jobs = args.input or args.template or args.join
    runs_alone = (args.prompt or args.image or args.audio) and not wants_jobs
    if args.no_stdin and wants_jobs:
        raise Failure("usage", "-n reads no stdin, so leave out --input, --template and --join")
    if args.no_stdin and not runs_alone:
        cause = f"{args.model!r:.80} is taken as the model, and -n finds nothing to ask it"
        raise Failure("usage", f"{cause}; write mlxk-gen -n MODEL PROMPT, or -p PROMPT")
    if args.no_stdin or (runs_alone and os.isatty(0) and not sharded):
        return [Item({})]
    if sharded and not stat.S_ISREG(os.fstat(0).st_mode):
        if runs_alone and not select.select([0], [], [], 1)[0]:
            return [Item({})]
        message = (
            "mlx.launch never ends the input that it passes on; launch sh -c 'mlxk-gen … <FILE'"
        )
        raise Failure("usage", message)
    hint = "give a PROMPT, pipe in text or jobs, or talk with mlxk-chat"
    hint = "to ask the PROMPT alone, say -n" if runs_alone else hint
    stdin = read_stdin(args.input, default="text", hint=hint)
    if not (runs_alone and stdin.is_blank):
        return stdin.items(args.template)
    if not stat.S_ISCHR(os.fstat(0).st_mode):  # /dev/null is how cron and scripts say "no input".
        notices.warning("stdin was empty, so the prompt runs alone; -n says so")
    return [Item({})]
