"""The cache's file locks. Only a held flock counts, so lock files are never deleted."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlxk.core.cache.repository import Repository
from mlxk.core.errors import Failure
from mlxk.core.fs.folders import entries

_OURS = "mlxk.lock"
_NO_FLOCK = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK)
_POLL = 0.05


def blob_lock(repository: Repository, etag: str) -> Path:
    """Return the lock file that huggingface_hub holds while it downloads this blob."""
    return _folder(repository) / f"{etag}.lock"


@contextmanager
def model_lock(repository: Repository, timeout: float = 0) -> Iterator[None]:
    """Keep our other tools from changing this model. Waits `timeout` seconds for them."""
    with holding(_folder(repository) / _OURS, repository.name, timeout):
        yield


@contextmanager
def holding(lock: Path, name: str | None, timeout: float = 0) -> Iterator[None]:
    """Hold `lock`, or raise model_in_use about the model `name`."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(lock, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        descriptor = None
    if descriptor is None:  # nobody holds a lock that cannot be made, and a full disk needs rm
        yield
        return
    try:
        deadline = time.monotonic() + max(timeout, 2 * _POLL)  # outlast another's `is_held`
        while not _take(descriptor, lock, fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                raise in_use(name, lock)
            time.sleep(_POLL)
        yield
    finally:
        os.close(descriptor)


def is_held(lock: Path) -> bool:
    try:
        descriptor = os.open(lock, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        return not _take(descriptor, lock, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def wait_until_free(lock: Path, name: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while is_held(lock):
        if time.monotonic() >= deadline:
            raise in_use(name, lock)
        time.sleep(_POLL)


def require_idle(repository: Repository, *, ours_too: bool) -> None:
    """Raise model_in_use if any process is downloading into this model."""
    for entry in entries(_folder(repository)):
        counts = entry.name.endswith(".lock") and (ours_too or entry.name != _OURS)
        if counts and is_held(Path(entry.path)):
            raise in_use(repository.name, Path(entry.path))


def in_use(name: str | None, lock: Path) -> Failure:
    message = f"another process is changing {name or 'the cache'} and holds {lock}; "
    return Failure("model_in_use", message + "run again when it ends", name=name, file=str(lock))


def _folder(repository: Repository) -> Path:
    return repository.path.parent / ".locks" / repository.path.name


def _take(descriptor: int, lock: Path, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return not os.path.exists(f"{lock}.soft")  # what huggingface_hub uses on such volumes
    return True
