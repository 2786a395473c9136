"""OpenBLAS under MLX on Linux. This must not import MLX, which has to be loaded after it."""

import ctypes
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_WITH_SMALL_KERNELS = (b"SkylakeX", b"Cooperlake", b"SapphireRapids")


@cache
def bind() -> str | None:
    """Load the C library ahead of MLX. Returns why that failed, if it did."""
    if sys.platform != "linux":
        return None
    else:
        ours, package = find_spec(f"{__package__}._native"), find_spec("scipy_openblas32")
        if not ours or not ours.origin:
            return "mlxk was installed without a C compiler; install one, then reinstall mlxk"
        if not package or not package.origin:
            return "scipy-openblas32 is not installed"
        openblas = ctypes.CDLL(str(Path(package.origin).parent / "lib" / "libscipy_openblas.so"))
        openblas.scipy_openblas_get_corename.restype = ctypes.c_char_p
        small = openblas.scipy_openblas_get_corename() in _WITH_SMALL_KERNELS
        library = ctypes.CDLL(ours.origin, mode=ctypes.RTLD_GLOBAL)
        library.mlxk_bind_blas(openblas.scipy_cblas_sgemm, openblas.scipy_cblas_sgemv, small)
        library.mlxk_start_threads(openblas.scipy_openblas_get_num_threads())
        openblas.scipy_openblas_set_num_threads(1)
        return None
