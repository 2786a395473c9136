"""What mlxk-gen is to answer: its operand, its stdin, or both."""

import os
import select
import stat
from argparse import Namespace
from collections.abc import Iterator
from io import BufferedReader

from mlxk.cli.input.items import Input, Item
from mlxk.cli.input.jobs import sniff, stream_items
from mlxk.cli.input.lines import open_stdin
from mlxk.core.errors import Failure


def prompt_items(args: Namespace, *, sharded: bool) -> Iterator[Input]:
    """Usage errors are raised at once; stdin is read as the items are taken."""
    wants_jobs = args.input or args.template
    runs_alone = (args.prompt or args.image) and not wants_jobs
    if args.no_stdin and not runs_alone:
        raise Failure("usage", "-n needs a PROMPT or --image, and no --input or --template")
    if args.no_stdin or (runs_alone and os.isatty(0) and not sharded):
        return iter([Item({})])
    if sharded and not stat.S_ISREG(os.fstat(0).st_mode):
        if runs_alone and not select.select([0], [], [], 1)[0]:
            return iter([Item({})])
        message = (
            "mlx.launch never ends the input that it passes on; launch sh -c 'mlxk-gen … <FILE'"
        )
        raise Failure("usage", message)
    stdin = open_stdin("give a PROMPT, pipe in text or jobs, or talk with mlxk-chat")
    return _stdin_items(stdin, args.input, bool(runs_alone))


def _stdin_items(stdin: BufferedReader, form: str | None, runs_alone: bool) -> Iterator[Input]:
    head, is_records = (b"", False) if form else sniff(stdin)
    if runs_alone and not head.removeprefix(b"\xef\xbb\xbf").strip():
        yield Item({})
    else:
        guess = "records" if is_records else "text"
        yield from stream_items(stdin, head, form or guess, guessed=not form)
