"""The tuned CPU path gives MLX's own results. These tests also fail if MLX stops taking it."""

import sys

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

from mlxk.engine import device

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not device.on_cpu(), reason="is for the Linux CPU"
)


def values(*shape, spread=1.0):
    return mx.array(np.random.default_rng(len(shape)).normal(0, spread, shape), mx.float32)


def same(operator, *args, **options):
    ours, stock = operator(*args, **options), operator.__wrapped__(*args, **options)
    assert (ours.shape, ours.dtype) == (stock.shape, stock.dtype)
    np.testing.assert_allclose(ours, stock, rtol=2e-5, atol=2e-5)


def test_it_is_active():
    assert device.why_untuned() is None


_PRODUCTS = """
import itertools, numpy as np
from mlxk.engine import device
import mlx.core as mx
random = np.random.default_rng(0)
for m, n, k in itertools.product((1, 2, 9, 33, 65, 700), (1, 47, 601), (1, 64, 1100)):
    for flip_a, flip_b in itertools.product((False, True), repeat=2):
        a, b, c = (random.normal(size=s).astype("f4") for s in ((m, k), (k, n), (m, n)))
        ours = [mx.array(x.T.copy()).T if f else mx.array(x) for x, f in ((a, flip_a), (b, flip_b))]
        result = mx.addmm(mx.array(c), *ours, 0.5, 2.0)
        np.testing.assert_allclose(result, 0.5 * a @ b + 2 * c, atol=1e-3)
print("all agree")
"""


@pytest.mark.parametrize("kernels", [{}, {"OPENBLAS_CORETYPE": "Nehalem"}])
def test_products_of_every_shape_on_all_cores(mlxk, kernels):
    ran = mlxk.run([sys.executable, "-c", _PRODUCTS], env=kernels | {"OPENBLAS_NUM_THREADS": None})
    assert ran.text == "all agree\n", ran.stderr


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_approx"])
@pytest.mark.parametrize("shape", [(1,), (3, 5, 37), (400, 200)])
def test_activations(name, shape):
    same(getattr(nn, name), values(*shape, spread=4))
    same(getattr(nn, name), mx.array([0, 1e-30, -90, 90, -1e4, 1e4, float("nan")]))


def test_softmax_and_norms():
    x, weight = values(2, 50, 7, spread=5).swapaxes(1, 2) + 3, values(50)
    same(mx.softmax, x, axis=-1, precise=True)
    same(mx.softmax, mx.array([[0, -float("inf"), 1e4], [1, float("nan"), 2]]), -1)
    same(mx.fast.rms_norm, x, weight, 1e-5)
    same(mx.fast.layer_norm, x, weight, weight, eps=0.5)


@pytest.mark.parametrize("offset", [0, 70, mx.array(5), mx.array([-2, 40])])
@pytest.mark.parametrize("turns", [{"base": 1e4}, {"base": None, "freqs": mx.arange(1, 9)}])
def test_rope(offset, turns):
    same(
        mx.fast.rope, values(2, 3, 5, 16), 16, traditional=False, scale=0.5, offset=offset, **turns
    )


@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_attention(length, groups):
    q, k, v = values(2, 6, length, 8), values(2, groups, 9, 8) + 1, values(2, groups, 9, 4)
    padding = mx.arange(9) >= mx.array([0, 3])[:, None, None, None]
    for mask in (None, "causal", padding, values(length, 9), mx.where(padding, 0.0, -3e38)):
        same(mx.fast.scaled_dot_product_attention, q, k, v, scale=0.3, mask=mask)


def test_a_row_that_is_all_padding_stays_finite():
    x, nothing = values(1, 1, 2, 4), mx.zeros((2, 2), mx.bool_)
    assert mx.isfinite(mx.fast.scaled_dot_product_attention(x, x, x, scale=1, mask=nothing)).all()


def test_other_cases_are_left_to_mlx():
    x = values(2, 3, 5, 16)
    same(mx.softmax, x, axis=1)
    same(mx.softmax, x)
    same(mx.fast.rms_norm, x, None, 1e-5)
    same(nn.silu, x.astype(mx.float16))
    same(mx.fast.rope, x, 8, traditional=True, base=1e4, scale=1, offset=1)
    same(mx.fast.scaled_dot_product_attention, x, x, x, scale=1, sinks=values(3))
    same(mx.softmax, x, -1, stream=mx.cpu)
