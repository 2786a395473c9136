"""Inputs for the CPU kernels, and the results that MLX gives for them."""

import itertools

import mlx.core as mx
import numpy as np

QUANTIZATIONS = [
    *(("affine", group, bits) for bits in (4, 8) for group in (32, 64, 128)),
    *(("affine", 64, 2), ("affine", 32, 3), ("affine", 128, 5), ("affine", 64, 6)),
    *(("mxfp4", 32, 4), ("nvfp4", 16, 4), ("mxfp8", 32, 8)),
]


def values(*shape, seed=0):
    return mx.array(np.random.default_rng([seed, *shape]).normal(size=shape), mx.float32)


def stored(n, k, dtype, mode=None, group_size=None, bits=None, *, seed=1):
    """A random matrix, as the keywords of the `linear` primitive."""
    w = values(n, k, seed=seed).astype(dtype)
    if mode is None:
        return {"w": w}
    packed = zip(("w", "scales", "biases"), mx.quantize(w, group_size, bits, mode), strict=False)
    return dict(packed) | {"group_size": group_size, "bits": bits, "mode": mode}


def expected_product(x, weights):
    """MLX's product in float32, and how far a kernel may be from it."""
    w, rounding = weights["w"], 1e-5
    if weights.get("mode") == "affine":
        wide = {name: weights[name].astype(mx.float32) for name in ("scales", "biases")}
        w = mx.dequantize(w, **wide, group_size=weights["group_size"], bits=weights["bits"])
        rounding = 0.04 if weights["bits"] == 4 else rounding  # x has 8 bits there
    elif "mode" in weights:
        w = mx.dequantize(w, weights["scales"], mode=weights["mode"], dtype=mx.float32)
    elif w.dtype == mx.bfloat16:
        rounding = 0.012  # one variant rounds x to bfloat16
    return x @ w.astype(mx.float32).T, rounding * x.shape[-1] ** 0.5


def attention_cases():
    """Queries, keys, values and options, in shapes that leave every tile ragged."""
    for length, groups, width in itertools.product((1, 5), (1, 2, 6), (8, 72)):
        dtype = mx.float16 if groups == 2 else mx.float32
        q = values(2, length, 6, width).swapaxes(1, 2)
        k = values(2, groups, 30, width).astype(dtype)[:, :, :23]
        v = values(2, groups, 23, width + 4).astype(dtype)
        padding = mx.arange(23) >= mx.array([0, 3])[:, None, None, None]
        holes = values(length, 23) > 0
        for mask in (
            None,
            "causal",
            padding,
            holes,
            values(length, 23),
            mx.where(padding, 0, -3e38),
        ):
            yield q, k, v, {"scale": 0.3, "mask": mask}
        yield q, k, v, {"scale": 0.3, "mask": "causal", "sinks": values(6)}
