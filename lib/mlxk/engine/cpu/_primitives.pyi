"""The kernels as lazy MLX operations. Each raises ValueError for arguments that it cannot take."""

import mlx.core as mx

def variants() -> list[str]: ...
def use(name: str, /) -> None: ...
def linear(
    x: mx.array,
    w: mx.array,
    bias: mx.array | None = None,
    half: bool = False,
    scales: mx.array | None = None,
    biases: mx.array | None = None,
    group_size: int = 0,
    bits: int = 0,
    mode: str = "",
) -> mx.array: ...
def gathered_linear(
    x: mx.array,
    w: mx.array,
    indices: mx.array,
    scales: mx.array | None = None,
    biases: mx.array | None = None,
    group_size: int = 0,
    bits: int = 0,
    mode: str = "",
) -> mx.array: ...
def embedding(
    ids: mx.array,
    w: mx.array,
    scales: mx.array | None = None,
    biases: mx.array | None = None,
    group_size: int = 0,
    bits: int = 0,
    mode: str = "",
) -> mx.array: ...
def write_token(cache: mx.array, token: mx.array, position: mx.array, /) -> mx.array: ...

class Graph:
    def __init__(self, inputs: list[mx.array], output: mx.array, /) -> None: ...
    def __call__(self, inputs: list[mx.array], /) -> mx.array: ...

# These take the arguments of MLX's operators of the same names.
scaled_dot_product_attention = mx.fast.scaled_dot_product_attention
rope = mx.fast.rope
rms_norm = mx.fast.rms_norm
layer_norm = mx.fast.layer_norm
softmax = mx.softmax

def silu(x: mx.array, /) -> mx.array: ...
def gelu(x: mx.array, /) -> mx.array: ...
def gelu_approx(x: mx.array, /) -> mx.array: ...
