"""One model's probes, in a process of their own so that a crash or a hang fails it alone."""

import signal
import subprocess
import sys
import time
from multiprocessing.connection import Pipe

from mlxk.core.models.folder import ModelFolder
from mlxk.engine.memory_plan import LoadOptions
from mlxk.operations.bench.findings import Findings, Probe


def findings(model: ModelFolder, options: LoadOptions, timeout: float) -> Findings:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.prober", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    deadline = time.monotonic() + timeout
    try:
        ours.send((model, options))
        while ours.poll(max(0, deadline - time.monotonic())):
            if (finding := ours.recv()) is None:
                return
            yield finding
        yield Probe("finishes", False, f"it was stopped after {timeout:g} s; see --timeout")
    except (EOFError, ConnectionError):
        status = process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        yield Probe("finishes", False, f"its process died: {cause}")
    finally:
        process.kill()
        process.wait()
        ours.close()
