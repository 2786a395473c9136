"""Loads the compiled kernels. This must not import MLX, which has to be loaded after them."""

import ctypes
import math
import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

MLX_VERSION = "0.32.5"
"""The primitives use MLX's C++ interface, which changes with each version."""

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def setting() -> str:
    """MLXK_CPU_KERNELS: `off`, the name of a variant, or nothing for the fastest."""
    return os.environ.get("MLXK_CPU_KERNELS", "")


def is_wanted() -> bool:
    return sys.platform == "linux" and setting() != "off"


def is_built() -> bool:
    return all(find_spec(f"{__package__}.{name}") for name in ("_kernels", "_primitives"))


@cache
def load() -> str | None:
    """Load the library and start its threads. Returns why that failed, if it did."""
    ours, package = find_spec(f"{__package__}._kernels"), find_spec("scipy_openblas32")
    if not (is_built() and ours):
        remedy = "install g++ 11 or later and Python's headers, then reinstall mlxk"
        return f"mlxk was installed without a C++ compiler that could build its kernels; {remedy}"
    if not package or not package.origin:
        return "scipy-openblas32 is not installed"
    # OpenBLAS's threads, which we leave idle, would spin for a while and slow the start down.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    try:
        openblas = ctypes.CDLL(str(Path(package.origin).parent / "lib" / "libscipy_openblas.so"))
        library = ctypes.CDLL(ours.origin, mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        return f"the CPU kernels do not load ({error}); reinstall mlxk"
    library.mlxk_bind_blas(openblas.scipy_cblas_sgemm)
    # OpenBLAS's count honours the process's affinity and OPENBLAS_NUM_THREADS.
    library.mlxk_start_threads(within_quota(openblas.scipy_openblas_get_num_threads(), _CPU_QUOTA))
    openblas.scipy_openblas_set_num_threads(1)
    return None


def why_incompatible(mlx_version: str) -> str | None:
    """Why the primitives do not load into the MLX that is in this process, if they do not."""
    if mlx_version != MLX_VERSION:
        return f"the CPU kernels need mlx {MLX_VERSION}, not {mlx_version}; install that version"
    try:
        import_module(f"{__package__}._primitives")
    except ImportError as error:
        return f"the CPU kernels do not load ({error}); reinstall mlxk"
    return None


def within_quota(threads: int, quota_file: Path) -> int:
    """A container sees all of its host's cores, and is stalled if it uses more than its share."""
    try:
        quota, period = map(int, quota_file.read_text().split())
    except (OSError, ValueError):  # there is no such file, or the quota is "max"
        return threads
    return min(threads, math.ceil(quota / period))
