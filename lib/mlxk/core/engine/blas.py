"""OpenBLAS under MLX on Linux, where its wheel bundles the far slower reference BLAS."""

import ctypes
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def bind() -> str | None:
    """Load the forwarder of _blas.c ahead of MLX. Returns why that failed, if it did."""
    if sys.platform != "linux":
        return None
    else:
        forwarder = find_spec(f"{__package__}._blas")
        if not forwarder or not forwarder.origin:
            return "mlxk was installed without a C compiler; install one, then reinstall mlxk"
        package = find_spec("scipy_openblas32")
        if not package or not package.origin:
            return "scipy-openblas32 is not installed"
        openblas = ctypes.CDLL(str(Path(package.origin).parent / "lib" / "libscipy_openblas.so"))
        library = ctypes.CDLL(forwarder.origin, mode=ctypes.RTLD_GLOBAL)
        library.mlxk_bind_blas(openblas.scipy_cblas_sgemm, openblas.scipy_cblas_sgemv)
        return None
