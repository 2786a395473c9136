"""A running mlxk-serve on a free loopback port."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2


def eventually(condition, seconds=120):
    """The first true value of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return value


def untimed(ran):
    """What a run did, without the timings that differ between runs."""
    return (
        ran.status,
        ran.stderr,
        [r | {"data": (r["data"] or {}) | {"timing": 0}} for r in ran.records],
    )


class Server:
    def __init__(self, shell, *args, env=None):
        with tempfile.NamedTemporaryFile(dir=shell.home, suffix=".log", delete=False) as self._log:
            self.process = shell.start(
                "serve", "--port", 0, *args, env=env, stdout=subprocess.DEVNULL, stderr=self._log
            )
        eventually(lambda: self.process.poll() is not None or self.events("listening"))
        self.url = self.events("listening")[0]["url"]
        self.http = httpx2.Client(base_url=self.url, timeout=300, trust_env=False)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def events(self, name):
        lines = map(json.loads, self.log.split("\n")[:-1])
        return [line for line in lines if line["event"] == name]

    def health(self):
        return self.http.get("/health").json()

    def jobs(self):
        return sum(model["jobs"] for model in self.health()["loaded"])

    def chat(self, model, text, **parameters):
        body = {"model": model, "messages": [{"role": "user", "content": text}]} | parameters
        return self.http.post("/v1/chat/completions", json=body)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.process.wait()
