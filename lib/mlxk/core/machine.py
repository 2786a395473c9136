"""Describes the hardware and the libraries for a report, without identifying the machine."""

import os
import platform
import re
import resource
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from mlxk import __version__

_LIBRARIES = ("mlx", "mlx-lm", "mlx-vlm", "mlx-whisper", "mlx-audio", "transformers")


def hardware() -> dict[str, str | int | None]:
    return {
        "system": platform.system(),
        "architecture": platform.machine(),
        "processor": _processor(),
        "cores": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


def _processor() -> str | None:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    else:
        found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return found[1] if found else None


def versions() -> dict[str, str]:
    installed = {n: d.version for n in _LIBRARIES for d in metadata.distributions(name=n)}
    return {"mlxk": __version__, "python": platform.python_version(), **installed}


def peak_resident_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
