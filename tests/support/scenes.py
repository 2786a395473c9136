"""The loopback hub and small caches, for bats: `python -m support.scenes VERB ARG...`."""

import os
import sys
from pathlib import Path

from support import caches


def serve():
    """Print the hub's address, then obey each line of stdin and answer it with one."""
    from support.hub import Hub

    with Hub() as hub:
        print(hub.env["HF_ENDPOINT"], flush=True)
        for line in sys.stdin:
            print(_obey(hub, *line.split()), flush=True)


def _obey(hub, order, *args):
    if order == "publish":
        return hub.publish(args[0], caches.model(int(args[1])))
    if order == "downloads":
        return " ".join(hub.downloads())
    if order == "await-stall":
        return hub.stalled.wait(120)
    if order == "spoil-weights":
        kind = int(args[0]) if args[0].isdecimal() else args[0]
        times = int(args[1]) if args[1:] else float("inf")
        return hub.fail(
            kind,
            "GET .*/resolve/.*safetensors",
            times,
            {"Retry-After": 3600} if kind == 429 else {},
        )
    if order == "outgrow-disk":
        hub.claimed_size = 2**60
        return None
    assert order == "recover"
    hub.faults, hub.claimed_size = [], None
    return None


def cache(*models):
    """Each of `models` is NAME:SEED:DAYS_OLD, and becomes the current revision."""
    for name, seed, days in (model.split(":") for model in models):
        files = caches.model(int(seed))
        caches.add(Path(os.environ["HF_HOME"], "hub"), name, files, days_old=int(days))


if __name__ == "__main__":
    {"serve": serve, "cache": cache}[sys.argv[1]](*sys.argv[2:])
