"""Writes the server's log, which is a line of JSON on stderr for each event.

A message may quote a prompt, so a request's error is logged by its type alone.
"""

import contextlib
import logging
import os
import time

from mlxk.core.progress import notices
from mlxk.output.envelope import encode


def log(event: str, **fields: object) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    with contextlib.suppress(OSError):
        os.write(2, encode({"time": now, "event": event, **fields}))


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log("warning", message=record.getMessage())


def log_warnings() -> None:
    """Send our own warnings and uvicorn's to the log."""
    notices.listener = lambda message: log("warning", message=message)
    logger = logging.getLogger("uvicorn")
    logger.handlers, logger.propagate = [_Warnings(logging.WARNING)], False
