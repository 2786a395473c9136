"""Runs a tool by the pipe contract: signals, a clean stdout, error records and the exit status."""

import gc
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

from mlxk.cli.parser import Parser
from mlxk.cli.sink import Form, Outcome, Sink
from mlxk.core.errors import Failure, as_failure
from mlxk.core.progress import notices
from mlxk.output.streams import OutputStream, ReaderGone, claim_stdout, complain


class Tool(NamedTuple):
    """`work` yields results (dataclasses), `Failure`s, `Relayed` records and `Streamed` text.

    Beside the flags, its namespace holds `form`, `stdout` (the real one) and `resume_file` (the
    --resume file, if any). Where `raw` is true the tool writes `stdout` itself, and records don't.
    """

    command: str
    parser: Callable[[], Parser]
    work: Callable[[Namespace], Iterable[Outcome]]
    raw: Callable[[Namespace], bool] = lambda args: False
    resumes: bool = True


class Terminated(BaseException):
    """SIGTERM or SIGHUP, raised like `KeyboardInterrupt` so that clean-up code runs."""


def run(tool: Tool, argv: list[str] | None) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup keeps its effect
            signal.signal(number, _terminate)
    try:
        status = _run(tool, sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Terminated as stop:
        status = 128 + stop.args[0]
    except ReaderGone:
        status = 128 + signal.SIGPIPE
    # Clean-up has run and nothing is buffered. Python's own shutdown would wait for a library's
    # worker threads, and takes long beside a short run; it matters only to libraries' exit hooks.
    if status > 128 or "atexit" not in sys.modules:
        os._exit(status)
    if mlx := sys.modules.get("mlx.core"):
        mlx.synchronize()  # A step that was queued ahead would crash while the libraries unload.
    gc.freeze()  # collecting the engines' modules at exit takes longer than a short answer
    return status


def _terminate(number: int, _frame: object) -> None:
    raise Terminated(number)


def _run(tool: Tool, argv: list[str]) -> int:
    parser = tool.parser()
    if not _is_open(1):
        complain(parser.prog, "cannot write the results: stdout is closed")
        return 1
    for descriptor in (0, 2):  # Otherwise the next file that is opened would take their place.
        if not _is_open(descriptor):
            os.open(os.devnull, os.O_WRONLY)
    try:
        args = parser.parse(argv)
    except Failure as failure:
        form = _form("--json" in argv, "--text" in argv and "--json" not in argv)
        return _write([failure], Sink(parser.prog, tool.command, OutputStream(), form))
    except OSError as error:  # This comes from --help or --version.
        complain(parser.prog, f"cannot write the results: {as_failure(error).message}")
        return 1
    form = _form(getattr(args, "json", False), getattr(args, "text", False))
    args.form = "raw" if tool.raw(args) else form
    args.stdout = claim_stdout(quiet=not args.debug)
    notices.listener = lambda message: complain(parser.prog, message)
    for flag in sorted(args.repeated_flags):
        notices.warning(f"{flag} is given more than once, and only its last value counts")
    sink = Sink(parser.prog, tool.command, args.stdout, args.form, debug=args.debug)
    outcomes = _outcomes(tool, args, sink)
    try:
        return _write(outcomes, sink)
    finally:
        outcomes.close()


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


def _form(json: bool, text: bool) -> Form:
    return "human" if text or (os.isatty(1) and not json) else "records"


def _outcomes(tool: Tool, args: Namespace, sink: Sink) -> Generator[Outcome, None, None]:
    try:
        resume = getattr(args, "resume", None) if tool.resumes else None
        args.resume_file = None if resume is None else sink.open_resume_file(resume)
        yield from tool.work(args)
    except Exception as error:
        yield as_failure(error)


def _write(outcomes: Iterable[Outcome], sink: Sink) -> int:
    try:
        try:
            for outcome in outcomes:
                sink.put(outcome)
        finally:
            sink.close()
    except Exception as error:  # stdout or the resume file cannot be written
        complain(sink.program, f"cannot write the results: {as_failure(error).message}")
        return 1
    return sink.status
