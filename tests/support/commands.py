"""Running the real commands in a home of their own."""

import json
import os
import pty
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path(sys.executable).parent
SPEECH = ROOT / "tests" / "data" / "speech.wav"

_USERS_SETTINGS = ("HF_", "HUGGINGFACE_", "TRANSFORMERS_", "MLXK_", "XDG_", "NO_COLOR")


def isolated(home):
    """An environment in which nothing leads to the user's cache, token, server or hub."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(_USERS_SETTINGS)}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile mlxk anew
    return kept | {
        "HOME": str(home),
        "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}",
        "HF_HOME": str(home / "hf"),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "MLXK_WORKSPACE_HOME": str(home / "workspaces"),
        "XDG_RUNTIME_DIR": str(home),
    }


@dataclass
class Ran:
    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self):
        return self.stdout.decode()

    @property
    def records(self):
        records = [json.loads(line) for line in self.stdout.split(b"\n") if line]
        assert all(list(r) == ["status", "command", "data", "error"] for r in records)
        return records

    @property
    def data(self):
        """The data of the successes, whatever else happened."""
        return [r["data"] for r in self.records if r["status"] == "success"]

    @property
    def errors(self):
        return [r["error"] for r in self.records if r["status"] == "error"]

    @property
    def ok(self):
        """The data of a run that must have gone well."""
        assert self.status == 0, self.stderr
        return self.data

    @property
    def one(self):
        (data,) = self.ok
        return data

    @property
    def error(self):
        """The only error of a run that must have failed."""
        (error,) = self.errors
        assert self.status == (2 if error["type"] == "usage" else 1), self.stderr
        return error


def as_bytes(stdin):
    """Bytes, text, or a list that becomes JSON Lines."""
    if isinstance(stdin, list):
        stdin = "".join(json.dumps(item) + "\n" for item in stdin)
    return stdin.encode() if isinstance(stdin, str) else stdin


class Shell:
    """`shell("ls", "--json")` runs mlxk-ls. In `env`, None unsets a variable."""

    def __init__(self, home, **env):
        self.home = home
        self.env = isolated(home) | env

    @property
    def cache(self):
        return Path(self.env["HF_HOME"]) / "hub"

    def __call__(self, tool, *args, stdin=b"", env=None):
        return self.run([f"mlxk-{tool}", *args], stdin=stdin, env=env)

    def pipeline(self, script, stdin=b"", env=None):
        return self.run(["bash", "-o", "pipefail", "-c", script], stdin=stdin, env=env)

    def run(self, command, stdin=b"", env=None):
        options = self._options(env) | {"capture_output": True, "timeout": 300}
        done = subprocess.run(list(map(str, command)), input=as_bytes(stdin), **options)
        return Ran(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    def start(self, tool, *args, env=None, **streams):
        """A running tool, with pipes for the streams not given."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        return subprocess.Popen([f"mlxk-{tool}", *map(str, args)], **pipes, **self._options(env))

    def on_terminal(self, tool, *args, typed=b"", columns=80, env=None, **streams):
        """Run with a terminal for the streams not given. `stdout` is all that it showed."""
        import termios

        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs) | streams
        process = self.start(tool, *args, env={"TERM": "xterm"} | (env or {}), **streams)
        os.close(theirs)
        os.write(ours, typed)
        shown = b""
        try:
            while more := os.read(ours, 65536):
                shown += more
        except OSError:  # Linux reports the end of a terminal as an error
            pass
        os.close(ours)
        return Ran(process.wait(), shown.replace(b"\r\n", b"\n"), "")

    def _options(self, env):
        merged = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        return {"env": merged, "cwd": self.home}
