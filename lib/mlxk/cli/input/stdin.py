"""Decides what stdin holds, for every tool that runs a model, and reads it as items."""

import codecs
import os
import select
import stat
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedReader

from mlxk.cli.input.items import Input, Item
from mlxk.cli.input.jobs import sniff, stream_items
from mlxk.cli.input.lines import open_stdin
from mlxk.core.errors import Failure


@dataclass(frozen=True)
class Stdin:
    """Piped input and its form. `head` is what was read from `stream` to guess the form."""

    form: str
    stream: BufferedReader
    head: bytes = b""
    guessed: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether the search for something to guess from reached the end of the input."""
        return self.guessed and not self.head.removeprefix(codecs.BOM_UTF8).strip()

    def items(self) -> Iterator[Input]:
        """Read the items as they arrive."""
        return stream_items(self.stream, self.head, self.form, self.guessed)


def read_stdin(form: str | None, *, default: str, hint: str) -> Stdin:
    """Stdin holds the `form` that --input names, else records if it begins with {, else `default`.

    A terminal is a usage error, whose message ends in `hint`.
    """
    stream = open_stdin(hint)
    if form:
        return Stdin(form, stream)
    head, is_records = sniff(stream)
    return Stdin("records" if is_records else default, stream, head, guessed=True)


def prompt_items(args: Namespace, *, sharded: bool) -> Iterable[Input]:
    """The input of mlxk-gen. A prompt that runs alone is one item without fields."""
    wants_jobs = args.input or args.template
    runs_alone = (args.prompt or args.image) and not wants_jobs
    if args.no_stdin and not runs_alone:
        raise Failure("usage", "-n needs a PROMPT or --image, and no --input or --template")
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
    stdin = read_stdin(args.input, default="text", hint=hint)
    return [Item({})] if runs_alone and stdin.is_blank else stdin.items()
