"""Finds or starts the private server of MLXK_SERVER=auto, on a Unix socket in a private folder.

A socket is named by a digest of all that shapes a server's answers: the installed code, the
model folders and the environment. After a change to any of them, a call starts another server.
"""

import fcntl
import os
import socket
import stat
import sys
from _blake2 import blake2b  # This is hashlib's own, without the time to load OpenSSL.
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlxk
from mlxk.core.cache.repository import cache_root
from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.core.fs.folders import state_home
from mlxk.core.models.folder import workspace_home

_IDLE_SECONDS = "300"
_LONGEST_PATH = 103  # macOS allows no more for a socket.
_LONGEST_BASE = _LONGEST_PATH - len("/mlxk-4294967295/0123456789ab.sock")
_SETTINGS = ("MLX_", "MLXK_CPU_", "OPENBLAS_", "OMP_", "PYTHONPATH", "HOME", "XDG_STATE_HOME")


def folder() -> Path:
    """Return the folder of this user's sockets, which nobody else may enter."""
    # XDG_RUNTIME_DIR outlives its folder in tmux after a logout, and is another user's after su.
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    if not os.access(base, os.W_OK):
        base = str(state_home())
        if len(os.fsencode(base)) > _LONGEST_BASE:
            base = os.environ.get("TMPDIR") or "/tmp"
    path = Path(os.path.abspath(base), f"mlxk-{os.getuid()}")
    path.mkdir(0o700, parents=True, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        message = f"{path} is not a private folder of yours; remove it, or set XDG_RUNTIME_DIR"
        raise Failure("access_denied", message, file=str(path))
    return path


def socket_path() -> Path:
    settings = sorted(pair for pair in _environment().items() if pair[0].startswith(_SETTINGS))
    identity = (sys.executable, _installation(), _model_folders(), settings, _idle_seconds())
    path = folder() / f"{blake2b(ascii(identity).encode(), digest_size=6).hexdigest()}.sock"
    if len(os.fsencode(path)) > _LONGEST_PATH:
        message = f"{path.parent} is too long a path for a socket; set a shorter XDG_RUNTIME_DIR"
        raise Failure("io_error", message, file=str(path.parent))
    return path


def _installation() -> list[tuple[str, int]]:
    """List what an upgrade changes: the folders of packages, and our code, if it is a checkout."""
    paths = [entry for entry in sys.path if entry.endswith("-packages") and os.path.isdir(entry)]
    times = [(path, os.stat(path).st_mtime_ns) for path in paths]
    package = os.path.dirname(mlxk.__file__)
    return sorted(times if os.path.dirname(package) in paths else [*times, *_file_times(package)])


def _file_times(folder: str) -> Iterator[tuple[str, int]]:
    for entry in os.scandir(folder):
        if not entry.is_dir():
            yield entry.path, entry.stat().st_mtime_ns
        elif entry.name != "__pycache__":
            yield from _file_times(entry.path)


def _model_folders() -> dict[str, str]:
    cache = os.path.abspath(cache_root())
    return {"HF_HUB_CACHE": cache, "MLXK_WORKSPACE_HOME": str(workspace_home())}


def _environment() -> dict[str, str]:
    return {**os.environ, **_model_folders(), "HF_HUB_OFFLINE": "1"}


def _idle_seconds() -> str:
    seconds = os.environ.get("MLXK_SERVER_IDLE") or _IDLE_SECONDS
    if not (seconds.isascii() and seconds.isdecimal() and int(seconds)):
        message = f"MLXK_SERVER_IDLE is a number of seconds, 1 or more, not {seconds:.80}"
        raise Failure("usage", message)
    return seconds


def connect(path: Path) -> socket.socket | None:
    """Connect to a server, if one listens at `path`."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def connect_or_start(path: Path) -> socket.socket:
    """A new server is handed an open socket, in which calls can wait while it starts."""
    if connection := connect(path):
        return connection
    require_extra("serve")
    with _locked():
        if connection := connect(path):
            return connection
        _remove_dead()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            listener.listen(1024)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(str(path))
            _start(listener, path.with_suffix(".log"))
        return connection


def _start(listener: socket.socket, log: Path) -> None:
    """Start a server in a session of its own, with none of the caller's descriptors."""
    import subprocess

    with log.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # The server holds this lock for as long as it lives.
        subprocess.Popen(
            [sys.executable, "-P", "-m", "mlxk.server.private", _idle_seconds()],
            stdin=listener.fileno(),
            stdout=file,
            stderr=file,
            cwd="/",
            env=_environment(),
            start_new_session=True,
        )


@contextmanager
def _locked() -> Iterator[None]:
    with (folder() / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _remove_dead() -> None:
    for path in folder().glob("*.sock"):
        if connection := connect(path):
            connection.close()
        else:
            path.with_suffix(".log").unlink(missing_ok=True)
            path.unlink(missing_ok=True)
