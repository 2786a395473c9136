"""The input of mlxk-transcribe: operands, jobs on stdin, or stdin as one recording."""

import os
import re
import select
import signal
from argparse import Namespace
from collections.abc import Iterable
from io import BufferedReader, RawIOBase
from typing import IO, cast

from mlxk.cli.input.items import Item
from mlxk.cli.input.jobs import Job, JobInput, as_jobs
from mlxk.cli.input.lines import open_stdin
from mlxk.cli.input.stdin import read_stdin
from mlxk.core.errors import Failure

_HINT = "name an audio file, or pipe one in"
_PIPE_BYTES = 65_536
_POLL_SECONDS = 0.1


class _Pipe(RawIOBase):
    """Reads `head` and then a pipe. After `stop`, it ends with what has already arrived."""

    def __init__(self, pipe: IO[bytes], head: bytes = b"") -> None:
        self.pipe, self._head = pipe, head
        self._left: int | None = None

    def stop(self) -> None:
        self._left = _PIPE_BYTES

    def read(self, size: int = -1) -> bytes:
        size = _PIPE_BYTES if size < 0 else size
        data, self._head = self._head[:size], self._head[size:]
        while size and not data:
            is_ready = select.select([self.pipe], [], [], _POLL_SECONDS)[0]
            if self._left is not None and (self._left <= 0 or not is_ready):
                break
            if is_ready and not (data := os.read(self.pipe.fileno(), size)):
                break
        if self._left is not None:
            self._left = self._left - len(data) if data else 0
        return data


class Recordings:
    """The jobs of one run. The one whose audio is stdin has no `file`.

    If the output is written as it comes, a pipe is live: Ctrl-C then ends the recording, and the
    run only once the rest has been written. A second Ctrl-C ends the run at once.
    """

    def __init__(self, args: Namespace, *, writes_as_it_comes: bool) -> None:
        self.is_interrupted = False
        self._follows_pipes = writes_as_it_comes
        self._stdin: IO[bytes] | None = None
        self._head = b""
        self._live: list[_Pipe] = []
        self.jobs = self._named(args) if args.files else self._piped(args)
        if self._stdin and args.resume:
            raise Failure("usage", "--resume knows recordings by name, and audio on stdin has none")
        if self._stdin and args.beside:
            cause = "--beside needs files, and stdin holds no jobs"
            raise Failure("usage", f"{cause}; for file names on stdin, say --input files")

    def _named(self, args: Namespace) -> Iterable[JobInput]:
        if args.input:
            raise Failure("usage", "--input describes stdin; leave it or the file operands out")
        if args.files.count("-") > 1:
            raise Failure("usage", "stdin (-) can be read only once")
        if "-" in args.files:
            self._keep(open_stdin(_HINT), b"")
        items = [Item({"file": None if file == "-" else file}) for file in args.files]
        return as_jobs(items, "file")

    def _piped(self, args: Namespace) -> Iterable[JobInput]:
        form = args.input or ("audio" if args.raw_rate else None)  # A sample may look like a {.
        stdin = read_stdin(form, default="audio", hint=_HINT)
        if stdin.form not in ("audio", "text"):
            return as_jobs(stdin._replace(guessed=False).items(), "file")
        self._keep(stdin.stream, stdin.head)
        return [Job(1, {"file": None})]

    def _keep(self, stream: BufferedReader, head: bytes) -> None:
        self._stdin, self._head = stream, head
        if stream.seekable():
            stream.seek(-len(head), os.SEEK_CUR)

    def name(self, job: Job) -> str | None:
        """Return the job's file, or None for stdin."""
        file = job.fields.get("file")
        if file is None and self._stdin:
            return None
        if not isinstance(file, str) or not file or "\0" in file:
            raise Failure("invalid_input", 'a job needs "file", the path of a recording')
        return file

    def open(self, file: str | None) -> tuple[IO[bytes], bool]:
        """Return the recording, and whether it is live."""
        if file and re.match(r"[a-zA-Z][\w+.-]*://", file) and not os.path.lexists(file):
            message = f"{file} is a URL, and only local files are read; pipe it in with curl"
            raise Failure("invalid_input", message, file=file)
        audio = open(file, "rb", buffering=0) if file else self._stdin  # noqa: SIM115
        assert audio
        if audio.seekable():
            return audio, False
        pipe = _Pipe(audio, b"" if file else self._head)
        if self._follows_pipes:
            self._live.append(pipe)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, self._interrupt)
        return cast(IO[bytes], pipe), self._follows_pipes

    def regular_file(self, audio: IO[bytes]) -> str | None:
        """Return the path of a recording that can be read again."""
        path = getattr(audio, "name", None)
        return path if isinstance(path, str) and os.path.isfile(path) else None

    def close(self, audio: object) -> None:
        if isinstance(audio, _Pipe):
            audio.stop()
            self._live = [pipe for pipe in self._live if pipe is not audio]
            audio = audio.pipe
        if audio is not self._stdin:
            cast(IO[bytes], audio).close()

    def raise_interrupt(self) -> None:
        """Raise the `KeyboardInterrupt` that was put off, if there is one."""
        if self.is_interrupted:
            raise KeyboardInterrupt

    def _interrupt(self, _number: int, _frame: object) -> None:
        if self.is_interrupted or not self._live:
            raise KeyboardInterrupt
        self.is_interrupted = True
        for pipe in self._live:
            pipe.stop()
