"""mlxk-chat: a conversation on a terminal."""

import os
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from mlxk.cli import generation_options
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.text.request import Completion
from mlxk.operations.chat import Conversation
from mlxk.output.streams import complain
from mlxk.output.wording import printable

_LEAVE = ("/exit", "/quit", "exit", "quit")


def parser() -> Parser:
    examples = [
        "mlxk-chat HuggingFaceTB/SmolLM2-135M-Instruct",
        "mlxk-chat SmolLM2 --system 'Answer in one sentence.' --temperature 0.7",
    ]
    parser = Parser("chat", "Talk with a model on a terminal.", examples, records=False)
    generation_options.add_generation(parser)
    return parser


def _read_line(args: Namespace) -> str:
    """`input` edits lines only when the process's own stdout and stderr are the terminal."""
    quiet = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    os.dup2(args.stdout.descriptor, 1)
    try:
        return input("> ").encode(errors="replace").decode().strip()
    finally:
        os.dup2(2, 1)
        sys.stdout, sys.stderr = quiet


def _answer(args: Namespace, conversation: Conversation, question: str) -> None:
    """Ctrl-C takes effect between two steps, where the engine's state is whole."""
    pressed: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    dim = "{}" if os.environ.get("NO_COLOR") else "\x1b[2m{}\x1b[0m"
    last = None
    try:
        for last in conversation.ask(question):
            if pressed:
                break
            if not isinstance(last, Completion):
                thought = last.reasoning and dim.format(printable(last.reasoning))
                args.stdout.write((thought + printable(last.text)).encode())
    finally:
        signal.signal(signal.SIGINT, usual)
        args.stdout.write(b"\n" if last else b"")
    if isinstance(last, Completion) and last.finish_reason == "length":
        notices.warning("the answer was cut off by --max-tokens or the model's context")


def work(args: Namespace) -> Iterator[Any]:
    if not (os.isatty(0) and args.stdout.isatty()):
        raise Failure("usage", "mlxk-chat needs a terminal; in a pipe, use mlxk-gen")
    import readline  # gives `input` its editing and history

    if "libedit" not in str(readline.__doc__):  # macOS's has no such setting
        readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines are one turn
    generation_options.check_engine_flags(args)
    settings = generation_options.settings_of(vars(args))
    model = generation_options.start(args, batch_size=1)
    conversation = Conversation(model.engine, settings, args.system)
    keys = "Ctrl-C stops an answer, /clear forgets, Ctrl-D leaves."
    args.stdout.write(f"{printable(model.name)}. {keys}\n".encode(errors="replace"))
    while True:
        try:
            if (question := _read_line(args)) in _LEAVE:
                return iter(())
            if question == "/clear":
                conversation.clear()
            elif re.fullmatch(r"/\w+", question):
                args.stdout.write(f"{keys}\n".encode())
            elif question:
                _answer(args, conversation, question)
        except Failure as failure:
            hint = "; /clear starts over" if failure.type == "context_overflow" else ""
            complain("mlxk-chat", failure.message + hint)
        except KeyboardInterrupt:
            args.stdout.write(b"\n")
        except EOFError:
            args.stdout.write(b"\n")
            return iter(())


def main(argv: list[str] | None = None) -> int:
    return run(Tool("chat", parser, work), argv)
