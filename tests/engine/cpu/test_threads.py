"""The thread pool changes no result. Other tests run on one thread, so these start a process."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="is for the Linux CPU")

_BLAS = """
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
_KERNELS = """
import zlib, numpy as np
from concurrent.futures import ThreadPoolExecutor
from mlxk.engine import device
import mlx.core as mx
from mlxk.engine.cpu import _primitives as ours
from support.kernels import stored, values

def checksums(_):
    q, formats = values(2, 8, 200, 64), [(), ("affine", 64, 4), ("affine", 64, 8)]
    weights = [stored(700, 512, mx.bfloat16, *quantization) for quantization in formats]
    results = [ours.linear(values(m, 512), **w) for m in (1, 5, 130) * 5 for w in weights]
    results += [ours.scaled_dot_product_attention(q, q, q, scale=0.1, mask="causal"), ours.silu(q)]
    results += [ours.rope(q, 64, traditional=False, base=1e4, scale=1, offset=0)]
    results += [ours.rms_norm(q, None, 1e-5), ours.softmax(q, -1)]
    return [zlib.crc32(np.array(result).tobytes()) for result in results]

with ThreadPoolExecutor(2) as streams:  # as two models of a server do
    print(*streams.map(checksums, range(2)), sep="\\n")
"""


def test_blas_products_of_every_shape_on_all_cores(mlxk):
    ran = mlxk.run([sys.executable, "-c", _BLAS], env={"OPENBLAS_NUM_THREADS": None})
    assert ran.text == "all agree\n", ran.stderr


def test_kernels_give_the_same_bits_on_one_thread_and_on_all(mlxk, pytestconfig):
    lines = []
    for threads in (1, None):
        env = {"OPENBLAS_NUM_THREADS": threads, "PYTHONPATH": pytestconfig.rootpath / "tests"}
        lines += mlxk.run([sys.executable, "-c", _KERNELS], env=env).text.splitlines()
    assert lines == [lines[0]] * 4
