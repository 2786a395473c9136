"""Interleaved runs, medians and peak memory."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
PEERS = os.environ.get("BENCH_PEERS")
"""A Python with the peers that need torch: faster-whisper and sentence-transformers."""

# A process's peak starts at its parent's size, so a small parent in between takes the reading.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Cost:
    seconds: float
    peak_bytes: int
    stdout: bytes


def cost(shell, command, stdin=b"", env=None):
    """Run one whole process, which must succeed."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *map(str, command)],
        input=stdin,
        capture_output=True,
        env=shell.env | {key: str(value) for key, value in (env or {}).items()},
        cwd=shell.home,
    )
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    seconds, peak = done.stderr.split()[-2:]
    return Cost(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024), done.stdout)


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def race(runners, rounds=ROUNDS):
    """The median of what each runner returns, taking them in turn."""
    results = [{name: runner() for name, runner in runners.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in runners}


def report(job, ours, peer, theirs, unit="s"):
    """One table row. The ratio is how many times as good ours is."""
    ratio = ours / theirs if unit.endswith("/s") else theirs / ours
    row = (job, f"{ours:.3g} {unit}", f"{peer}: {theirs:.3g} {unit}", f"{ratio:.2f}")
    print("| " + " | ".join(row) + " |", flush=True)
