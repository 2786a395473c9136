"""The only importer of MLX and the libraries built on it.

OpenBLAS must be in the process before MLX is, so importing any engine binds it first.
"""

from mlxk.core.engine.cpu.blas import bind

bind()
