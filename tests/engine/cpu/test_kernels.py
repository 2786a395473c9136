"""Each variant of the CPU kernels that this machine can run gives MLX's own results.

The primitives raise an error for a case that they do not cover, so none passes on MLX's own code.
"""

import inspect
import sys

import mlx.core as mx
import numpy as np
import pytest

from support.kernels import QUANTIZATIONS, attention_cases, expected_product, stored, values

if sys.platform != "linux":
    pytest.skip("is for the Linux CPU", allow_module_level=True)

from mlxk.engine.cpu import _primitives as ours

FLOATS = [mx.float32, mx.float16, mx.bfloat16]
ROWS = (1, 2, 5, 7, 8, 17, 33, 101)


@pytest.fixture(autouse=True, params=ours.variants())
def variant(request):
    ours.use(request.param)
    yield request.param
    ours.use(ours.variants()[0])


def same(name, *args, module=mx.fast, tolerance=2e-5, **options):
    result = getattr(ours, name)(*args, **options)
    expected = inspect.unwrap(getattr(module, name))(*args, **options)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)


def check_product(weights, k):
    """Every row has the same bits as in the largest batch, and those are close to MLX's."""
    x, n = values(ROWS[-1], k), weights["w"].shape[0]
    whole = ours.linear(x, bias=values(n), **weights)
    expected, tolerance = expected_product(x, weights)
    np.testing.assert_allclose(whole, expected + values(n), atol=tolerance)
    for rows in ROWS:
        assert mx.array_equal(ours.linear(x[-rows:], bias=values(n), **weights), whole[-rows:])


@pytest.mark.parametrize("dtype", FLOATS)
def test_dense_products(dtype):
    for n, k in ((1, 1), (3, 47), (70, 64), (301, 1100)):
        check_product(stored(n, k, dtype), k)


@pytest.mark.parametrize("quantization", QUANTIZATIONS, ids=str)
def test_quantized_products(quantization):
    group = quantization[1]
    for (n, k), dtype in zip(((1, 32), (70, 9 * 32), (133, 1152)), FLOATS, strict=True):
        check_product(stored(n, k + -k % group, dtype, *quantization), k + -k % group)


@pytest.mark.parametrize("quantization", [(), ("affine", 64, 4), ("mxfp4", 32, 4)], ids=str)
def test_each_row_goes_to_its_experts(quantization):
    experts = [stored(21, 64, mx.bfloat16, *quantization, seed=seed) for seed in range(4)]
    arrays = [name for name, value in experts[0].items() if isinstance(value, mx.array)]
    stacked = experts[0] | {name: mx.stack([expert[name] for expert in experts]) for name in arrays}
    x, choices = values(9, 1, 1, 64), np.random.default_rng(0).integers(0, 3, (9, 2))
    result = ours.gathered_linear(x, indices=mx.array(choices), **stacked)
    expected = [[ours.linear(x[i, 0], **experts[e]) for e in row] for i, row in enumerate(choices)]
    assert result.tolist() == [[y.tolist() for y in row] for row in expected]


def test_strided_inputs_and_float16_results():
    x, w = values(40, 3, 2).T, values(40, 9).T
    np.testing.assert_allclose(ours.linear(x, w), x @ w.T, atol=1e-4)
    assert mx.array_equal(ours.linear(x, w, half=True), ours.linear(x, w).astype(mx.float16))
    assert mx.abs(ours.linear(x * 1e9, w, half=True)).max().item() == 65504


@pytest.mark.parametrize("rows", [1, 20])
def test_a_nan_reaches_the_result_of_its_own_row(rows):
    x = values(rows, 64)
    x[0, 5] = float("nan")
    result = ours.linear(x, **stored(4, 64, mx.float16, "affine", 64, 4))
    assert mx.isnan(result).tolist() == [[True] * 4] + [[False] * 4] * (rows - 1)


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_approx"])
def test_activations(name):
    with np.errstate(invalid="ignore"):
        for x in (values(1), values(3, 5, 37) * 4, mx.array([0, 1e-30, -90, 1e4, float("nan")])):
            exact, size = np.array(x, np.float64), np.abs(np.array(x, np.float64))
            expected = {
                "silu": exact * np.exp(np.minimum(exact, 0)) / (1 + np.exp(-size)),
                "gelu": x * (1 + mx.erf(x / 2**0.5)) / 2,
                "gelu_approx": x * (1 + mx.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
            }
            np.testing.assert_allclose(getattr(ours, name)(x), expected[name], 2e-5, 2e-5)


def test_softmax_and_norms():
    x, weight = values(2, 50, 7).swapaxes(1, 2) * 5 + 3, values(50)
    same("softmax", x, axis=-1, precise=True, module=mx)
    same("softmax", mx.array([[0, -float("inf"), 1e4], [1, float("nan"), 2]]), -1, module=mx)
    same("rms_norm", x, weight, 1e-5)
    same("rms_norm", x.astype(mx.float16), None, 1e-5, tolerance=2e-3)
    same("layer_norm", x, weight, weight, eps=0.5)
    same("layer_norm", x, None, None, eps=0.5)


@pytest.mark.parametrize("offset", [0, 70, mx.array(5), mx.array([-2, 40])])
def test_rope(offset):
    x = values(2, 5, 3, 44).swapaxes(1, 2)
    for turns in ({"base": 1e4}, {"base": None, "freqs": mx.arange(1, 21)}):
        for traditional in (False, True):
            options = {"traditional": traditional, "scale": 0.5, "offset": offset, **turns}
            same("rope", x, 40, **options)
            same("rope", x.astype(mx.float16), 40, **options, tolerance=5e-3)


def test_attention():
    for q, k, v, options in attention_cases():
        same("scaled_dot_product_attention", q, k, v, **options)


def test_attention_has_the_same_bits_with_padding_and_in_chunks():
    q, k = values(1, 6, 40, 64), values(1, 2, 40, 64).astype(mx.float16)
    whole = ours.scaled_dot_product_attention(q, k, k, scale=0.1, mask="causal")
    padded = mx.concatenate([k[:, :, :5], k], axis=2)
    last = ours.scaled_dot_product_attention(
        q[:, :, -1:], padded, padded, scale=0.1, mask=mx.arange(45) >= 5
    )
    assert mx.array_equal(last, whole[:, :, -1:])


def test_a_row_that_is_all_padding_stays_finite():
    x, nothing = values(1, 1, 2, 4), mx.zeros((2, 2), mx.bool_)
    assert mx.isfinite(ours.scaled_dot_product_attention(x, x, x, scale=1, mask=nothing)).all()


def test_arrays_that_do_not_fit_each_other_are_refused():
    weights = stored(4, 64, mx.float16, "affine", 64, 4)
    for wrong in ({"bits": 8}, {"group_size": 32}, {"biases": None}, {"bias": values(5)}):
        with pytest.raises(ValueError, match="CPU kernels need"):
            ours.linear(values(1, 64), **weights | wrong)
    with pytest.raises(ValueError, match="CPU kernels need"):
        ours.linear(values(1, 32), **weights)
