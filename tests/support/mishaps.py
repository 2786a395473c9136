"""Running a real tool while its system calls go wrong, or without root's way past permissions."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support.commands import Ran

_HOOKED = """
import errno, itertools, os, signal, sys
steps = itertools.count()
def hook(event, args):
    if {condition}:
        {mishap}
sys.addaudithook(hook)
from mlxk.cli.tools.{tool} import main
sys.exit(main())
"""


def _hooked(tool, args, condition, mishap):
    code = _HOOKED.format(tool=tool, condition=condition, mishap=mishap)
    return [sys.executable, "-c", code, *args]


def killed_at(step, tool, *args):
    """The command, killed just before its deletion or rename number `step`."""
    changes = "event in ('os.remove', 'os.rename', 'os.rmdir') and '.pyc' not in str(args[0])"
    condition = f"{changes} and next(steps) == {step}"
    return _hooked(tool, args, condition, "os.kill(os.getpid(), signal.SIGKILL)")


@contextmanager
def paused(shell, condition, tool, *args):
    """Stop the command at its first audit event that meets `condition`.

    Yields a function that lets it go on, and returns how it ran.
    """
    stop = "os.write(2, b'.'); os.read(0, 1)"
    command = _hooked(tool, args, f"{condition} and next(steps) == 0", stop)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=shell.env, cwd=shell.home, bufsize=0, **pipes) as process:
        assert process.stderr.read(1) == b"."

        def resume():
            stdout, stderr = process.communicate(b".")
            return Ran(process.returncode, stdout, stderr.decode())

        yield resume


def disk_full_at(path_part, tool, *args):
    """The command, with no space to create a file or folder whose path holds `path_part`."""
    creates = "(event == 'os.mkdir' or event == 'open' and args[2] & os.O_CREAT)"
    mishap = "raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), args[0])"
    return _hooked(tool, args, f"{creates} and {path_part!r} in str(args[0])", mishap)


def unprivileged(shell, tool, *args):
    """Run the tool so that file permissions bind it."""
    if os.geteuid():
        return shell(tool, *args)
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    if not shutil.which("setpriv") or shell.run([*prefix, "true"]).status:
        pytest.skip("root reads everything, and setpriv cannot change that here")
    return shell.run([*prefix, f"mlxk-{tool}", *args])


@contextmanager
def held(lock):
    lock.parent.mkdir(parents=True, exist_ok=True)
    with open(lock, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
