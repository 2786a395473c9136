"""mlxk-chat holds a conversation on a terminal."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import closing

from mlxk.cli import generation_options, options
from mlxk.cli.chat_commands import KEYS, LEAVE, as_question, obey
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure, as_failure
from mlxk.core.models.names import ModelName
from mlxk.core.progress import notices
from mlxk.engine.text.request import Completion
from mlxk.operations.chat import Attachments, Conversation
from mlxk.operations.chat_session import SessionFile
from mlxk.output.streams import complain
from mlxk.output.wording import printable


def parser() -> Parser:
    examples = [
        "mlxk-chat HuggingFaceTB/SmolLM2-135M-Instruct",
        "mlxk-chat SmolLM2 --system 'Answer in one sentence.' --temperature 0.7",
        "mlxk-chat SmolLM2 --file report.pdf --session report.json",
    ]
    parser = Parser("chat", "Talk with a model on a terminal.", examples, records=False)
    generation_options.add_generation(parser)
    add = parser.add_argument_group("conversation").add_argument
    add("--session", metavar="FILE", help="continue the conversation in FILE, and save it there")
    help = "attach a document, image or recording to the first question (repeatable)"
    add("--file", "--image", action="append", metavar="FILE", help=help)
    add("--max-image-size", type=int, metavar="PIXELS", help="bound the longer side, and the tiles")
    add("--no-tiling", action="store_true", help="read each image as one tile; much faster")
    parser.set_defaults(batch_size=1)
    return parser


def _read_line(args: Namespace) -> str:
    """`input` edits lines only when the process's own stdout and stderr are the terminal."""
    quiet = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    os.dup2(args.stdout.descriptor, 1)
    try:
        line = input("> ").encode(errors="replace").decode()
        is_pasted = "\n" in line.strip()  # Then the first line's indent belongs to the others'.
        return line.rstrip().lstrip("\n") if is_pasted else line.strip()
    finally:
        os.dup2(2, 1)
        sys.stdout, sys.stderr = quiet


def _say(args: Namespace, text: str) -> None:
    args.stdout.write(f"{printable(text)}\n".encode(errors="replace"))


def _answer(args: Namespace, conversation: Conversation, question: str) -> None:
    """Ctrl-C takes effect between two steps, where the engine's state is whole."""
    pressed: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    dim = "{}" if os.environ.get("NO_COLOR") else "\x1b[2m{}\x1b[0m"
    last, shown, earlier = None, "", len(conversation.turns)
    try:
        with closing(conversation.ask(question)) as events:
            for last in events:
                if pressed:
                    break
                if not isinstance(last, Completion):
                    thought = last.reasoning and dim.format(printable(last.reasoning))
                    args.stdout.write((thought + printable(last.text, shown)).encode())
                    shown = last.text or shown
    finally:
        signal.signal(signal.SIGINT, usual)
        args.stdout.write(b"\n" if last else b"")
    if isinstance(last, Completion) and last.finish_reason == "length":
        notices.warning("the answer was cut off by --max-tokens or the model's context")
    if len(conversation.turns) == earlier:
        waiting = (
            "" if conversation.attachments == Attachments() else "; its files go with the next"
        )
        _say(args, f"There was no answer, so the question is not kept{waiting}.")


def _open(args: Namespace, session: SessionFile | None) -> Conversation:
    saved = session and session.read()
    if saved and args.model is None and args.model_flag is None:
        args.model = saved.model
    if options.choose_model(args, "MLXK_GEN_MODEL", []):
        raise Failure("usage", "name the model once, as MODEL or with -m")
    generation_options.check_engine_flags(args)
    settings = generation_options.settings_of(vars(args))
    attachments = Attachments()
    for path in args.file or ():
        attachments.add(path)
    turns = saved.turns if saved else []
    has_media = bool(attachments.images) or any(turn.images or turn.audio for turn in turns)
    model = generation_options.open_text_model(args, has_media=has_media)
    system = saved.system if saved and args.system is None else args.system
    conversation = Conversation(model.engine, settings, system)
    conversation.attachments, conversation.turns = attachments, turns
    revision = ModelName.parse(args.model).revision
    args.model = f"{model.name}@{revision}" if revision else model.name  # The session keeps this.
    _say(args, f"{model.name}. {KEYS}")
    if saved and saved.model != args.model:
        _say(args, f"The session changes from {saved.model} to {args.model}.")
    if saved and saved.system and saved.system != system:
        _say(args, f"--system replaces the session's system prompt, which was:\n{saved.system}")
    if turns:
        _say(args, f"The conversation so far ends with:\n{turns[-1].answer}")
    return conversation


def work(args: Namespace) -> Iterable[Outcome]:
    if not (os.isatty(0) and args.stdout.isatty()):
        raise Failure("usage", "mlxk-chat needs a terminal; in a pipe, use mlxk-gen")
    import readline  # This gives `input` its editing and history.

    if "libedit" not in str(readline.__doc__):  # The one of macOS has no such setting.
        readline.parse_and_bind("set enable-bracketed-paste on")  # Pasted lines are one turn.
    session = None if args.session is None else SessionFile(args.session)
    conversation = _open(args, session)
    while True:
        try:
            if session:
                session.write(args.model, conversation)
        except (Failure, OSError) as error:
            complain("mlxk-chat", f"the session is not saved: {as_failure(error).message}")
        try:
            if (line := _read_line(args)).lower() in LEAVE:
                break
            if reply := obey(conversation, line):
                _say(args, reply)
            elif line:
                _answer(args, conversation, as_question(conversation, line))
        except (Failure, OSError) as error:
            failure = as_failure(error)
            is_full = failure.type == "context_overflow" and conversation.turns
            hint = "; if earlier turns fill it, /clear forgets them" if is_full else ""
            complain("mlxk-chat", failure.message + hint)
        except KeyboardInterrupt:
            _say(args, "")
        except EOFError:
            _say(args, "")
            break
    if conversation.attachments != Attachments():
        notices.warning("no question followed the last attached files, so they were not sent")
    if session:
        session.write(args.model, conversation)  # What is still not saved fails the run.
    return ()


def main(argv: list[str] | None = None) -> int:
    return run(Tool("chat", parser, work), argv)
