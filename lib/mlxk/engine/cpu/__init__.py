"""The engines' kernels for a Linux CPU. None of this is used on Metal or CUDA.

MLX's Linux wheel multiplies 16-bit and quantized weights in scalar code on one thread. Two
libraries, which setup.py compiles at installation, take that work over:

- `kernels/` is `_kernels`: products, attention and the row operators for each instruction set, the
  thread pool, and the forwarder to OpenBLAS. It knows nothing of MLX. `library.py` loads it.
- `primitives/` is `_primitives`, which wraps each kernel as an MLX primitive.

`layers.py` swaps the layers of a loaded model, and `operators.py` replaces the functions of MLX
that models call directly. `decode_graph.py` replays a captured decoding step. If MLX gains
fast CPU kernels, this package can go as a whole.
"""
