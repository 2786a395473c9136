"""The tuned path for a Linux CPU. None of it is used on Metal or CUDA.

MLX's Linux wheel has the reference BLAS and scalar element-wise code, on one thread. The C files
here are one shared library, loaded with ctypes, that takes that work over:

- `products.c` gives MLX's matrix products to OpenBLAS; `blas.py` binds it.
- `rows.c` has activations, softmax, norms and RoPE in vector code; `operators.py` puts them in.
- `pool.c` spreads both over the cores.
"""
