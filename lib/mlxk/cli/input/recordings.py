"""The input of mlxk-transcribe: operands, jobs on stdin, or stdin as one recording."""

import os
import re
import select
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from io import BufferedReader, RawIOBase
from typing import IO, Any, cast

from mlxk.cli.input.items import Item
from mlxk.cli.input.jobs import Job, JobInput, as_jobs
from mlxk.cli.input.lines import open_stdin
from mlxk.cli.input.stdin import read_stdin
from mlxk.core.errors import Failure

_HINT = "name an audio file, or pipe one in"


class _Rejoined(RawIOBase):
    """A pipe with the bytes that were taken from it put back."""

    def __init__(self, head: bytes, descriptor: int) -> None:
        self._head, self._descriptor = head, descriptor

    def readinto(self, buffer: Any) -> int:
        data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        if not data:
            select.select([self._descriptor], [], [])  # the pipe may be non-blocking
            data = os.read(self._descriptor, len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Recordings:
    """The jobs of one run. One whose audio is stdin has no `file`."""

    def __init__(self, args: Namespace) -> None:
        self._stdin: IO[bytes] | None = None
        self.jobs = self._named(args) if args.files else self._piped(args)
        if self._stdin and args.resume:
            raise Failure("usage", "--resume knows recordings by name, and audio on stdin has none")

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
        stdin = read_stdin(args.input, default="audio", hint=_HINT)
        if stdin.form not in ("audio", "text"):
            return as_jobs(replace(stdin, guessed=False).items(), "file")
        self._keep(stdin.stream, stdin.head)
        return [Job(1, {"file": None})]

    def _keep(self, stream: BufferedReader, head: bytes) -> None:
        if stream.seekable():
            stream.seek(-len(head), os.SEEK_CUR)
            self._stdin = stream
        else:
            self._stdin = cast(IO[bytes], _Rejoined(head, stream.fileno()))

    def name(self, job: Job) -> str | None:
        """The job's file, or None for stdin."""
        file = job.fields.get("file")
        if file is None and self._stdin:
            return None
        if not isinstance(file, str) or not file or "\0" in file:
            raise Failure("invalid_input", 'a job needs "file", the path of a recording')
        return file

    def open(self, file: str | None) -> IO[bytes]:
        if file is None:
            assert self._stdin
            return self._stdin
        if re.match(r"[a-zA-Z][\w+.-]*://", file) and not os.path.lexists(file):
            message = f"{file} is a URL, and only local files are read; pipe it in with curl"
            raise Failure("invalid_input", message, file=file)
        return open(file, "rb", buffering=0)

    def is_file(self, audio: IO[bytes]) -> bool:
        return audio is not self._stdin and audio.seekable()

    def close(self, audio: IO[bytes]) -> None:
        if audio is not self._stdin:
            audio.close()
