"""The exceptions that cross layers, and the error types of mlxk-records(5)."""

import errno
import os
from typing import Any, Literal

ErrorType = Literal[
    "usage",
    "invalid_input",
    "model_not_found",
    "ambiguous_match",
    "hash_not_found",
    "model_unhealthy",
    "unsupported_model",
    "remote_code_refused",
    "context_overflow",
    "insufficient_memory",
    "insufficient_disk",
    "access_denied",
    "network_error",
    "model_in_use",
    "target_exists",
    "confirmation_required",
    "io_error",
    "internal_error",
]


_LONGEST_MESSAGE = 4000


def shortened(text: str, limit: int = 200) -> str:
    """Leave out the middle of a text that is too long to quote."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"


class Failure(Exception):
    """An error a user can act on. The message gives the cause and the remedy."""

    def __init__(self, type: ErrorType, message: str, **details: object) -> None:
        message = shortened(message, _LONGEST_MESSAGE)  # it may quote any input
        super().__init__(message)
        self.type = type
        self.message = message
        self.details: dict[str, Any] = {k: v for k, v in details.items() if v is not None}

    def about(self, **details: object) -> "Failure":
        """Return the same failure, with those of `details` that it does not have yet."""
        located = Failure(self.type, self.message, **(details | self.details))
        located.__cause__ = self.__cause__ or self
        return located

    def fields(self) -> dict[str, object]:
        return {"type": self.type, "message": self.message, **self.details}


class DamagedFile(ValueError):
    """A file breaks its own format. The message completes a sentence that starts with its name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def as_failure(error: Exception) -> Failure:
    """Turn any exception into a `Failure` with the right type."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError):
        failure = _from_system(error)
    elif isinstance(error, MemoryError):
        failure = Failure("insufficient_memory", "ran out of memory; try a smaller model or batch")
    else:
        cause = f"{type(error).__name__}: {error}"
        failure = Failure("internal_error", f"{cause} (--debug shows the traceback)")
    failure.__cause__ = error
    return failure


def _from_system(error: OSError) -> Failure:
    file = None if error.filename is None else str(error.filename)
    cause = error.strerror or str(error)
    message = f"{file}: {cause}" if file else cause
    if error.errno == errno.EEXIST and file and not os.path.isdir(file):
        message += ", and is not a folder"
    if error.errno == errno.EISDIR:
        message += ", and a file is needed"
    if file == "":
        message = "a file's name is empty; is a shell variable unset?"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure("insufficient_disk", f"{message}; free some space and run again", file=file)
    return Failure("io_error", message, file=file)
