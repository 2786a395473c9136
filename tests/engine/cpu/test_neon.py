"""The NEON kernels, cross-compiled and run under QEMU, give MLX's own results."""

import inspect
import runpy
import shutil
import struct
import subprocess

import mlx.core as mx
import numpy as np
import pytest

from support.commands import ROOT
from support.kernels import QUANTIZATIONS, attention_cases, expected_product, stored, values

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
TYPES = [mx.float32, mx.float16, mx.bfloat16]
MODES = [None, "affine", "mxfp4", "nvfp4", "mxfp8"]
BASE, CALLS_BYTES = 1 << 32, 1 << 16

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason="needs QEMU and g++ for ARM"
    ),
]


class Image:
    """The memory that run_kernels.cpp works on. The struct formats follow kernels.h."""

    def __init__(self):
        self.memory, self.calls, self.expected = bytearray(CALLS_BYTES), b"", []

    def put(self, data):
        if data is None:
            return 0
        if isinstance(data, mx.array):
            data = np.array(mx.contiguous(data).flatten().view(mx.uint8)).tobytes()
        address = BASE + len(self.memory)
        self.memory += data + bytes(-len(data) % 16)
        return address

    def result(self, expected, tolerance=2e-5):
        self.expected.append((len(self.memory), np.array(expected), tolerance))
        return self.put(bytes(expected.nbytes))

    def heads(self, x):
        if x is None:
            return bytes(48)
        strides = np.empty(x.shape, f"u{x.itemsize}").strides
        return struct.pack("Pi4l", self.put(x), x.dtype == mx.float16, *strides)

    def call(self, *numbers):
        self.calls += struct.pack("5l", *numbers, *[0] * (5 - len(numbers)))

    def run(self, program):
        self.memory[: len(self.calls)] = self.calls
        ran = subprocess.run(
            [EMULATOR, program], input=self.memory, capture_output=True, check=True
        )
        results = []
        for offset, expected, tolerance in self.expected:
            results.append(np.frombuffer(ran.stdout, expected.dtype, expected.size, offset))
            np.testing.assert_allclose(results[-1], expected.flatten(), 2e-5, tolerance)
        return results


def add_product(image, x, weights):
    w, scales = weights["w"], weights.get("scales")
    kind = next(
        (TYPES.index(a.dtype) for a in (w, scales) if a is not None and a.dtype in TYPES), 0
    )
    sizes = weights.get("bits", 0), weights.get("group_size", 1), w.shape[0], x.shape[1]
    arrays = map(image.put, (w, scales, weights.get("biases")))
    matrix = struct.pack("3P6i", *arrays, MODES.index(weights.get("mode")), kind, *sizes)
    y = image.result(*expected_product(x, weights))
    image.call(1, image.put(matrix + struct.pack("3P2i", image.put(x), 0, y, 0, len(x))))


def add_attention(image, q, k, v, options):
    expected = inspect.unwrap(mx.fast.scaled_dot_product_attention)(q, k, v, **options)
    mask, masking = options["mask"], 0
    if isinstance(mask, str):
        mask, masking = None, 1
    elif mask is not None:
        masking = 2 if mask.dtype == mx.bool_ else 3
        mask = mx.broadcast_to(mask, (*q.shape[:3], k.shape[2]))
    sizes = *q.shape[:2], k.shape[1], q.shape[2], *k.shape[2:], v.shape[3]
    sinks, y = image.put(options.get("sinks")), image.result(expected.swapaxes(1, 2))
    rest = struct.pack("i2P7if", masking, sinks, y, *sizes, options["scale"])
    image.call(2, image.put(b"".join(map(image.heads, (q, k, v, mask))) + rest))


def add_rows(image):
    x, weight, periods = values(2, 3, 5, 22), values(22), mx.arange(1.0, 11.0)
    turns = {"traditional": False, "base": None, "scale": 1.0, "offset": 7, "freqs": periods}
    y = image.result(inspect.unwrap(mx.fast.rope)(x, 20, **turns))
    arrays = image.put(mx.array([7, 7])), image.put(1 / periods), y
    image.call(3, image.put(image.heads(x) + struct.pack("3P5i?f", *arrays, *x.shape, 20, 0, 1)))
    y = image.result(inspect.unwrap(mx.fast.layer_norm)(x, weight, weight, 0.5))
    arrays = *map(image.put, (x, weight, weight)), y
    image.call(4, image.put(struct.pack("4Pili?f", *arrays, 0, 30, 22, True, 0.5)))
    for kind, expected in enumerate((x * mx.sigmoid(x), x * (1 + mx.erf(x / 2**0.5)) / 2)):
        image.call(5, kind, image.put(x), image.result(expected), x.size)
    image.call(6, image.put(x), image.result(inspect.unwrap(mx.softmax)(x, -1)), 30, 22)


@pytest.mark.parametrize("variant", ["neon", "neon_dotprod"])
def test_every_kernel(tmp_path, variant):
    units = runpy.run_path(str(ROOT / "setup.py"))["kernel_units"]("aarch64")
    source, flags = next(unit for unit in units if f"-DVARIANT={variant}" in unit[1])
    sources = source, source.with_name("pool.cpp"), "tests/engine/cpu/run_kernels.cpp"
    command = [COMPILER, "-static", f"-I{source.parent}", *flags, *sources, "-o", tmp_path / "run"]
    subprocess.run(command, cwd=ROOT, check=True)

    products, others = Image(), Image()
    formats = [(dtype,) for dtype in TYPES] + [(mx.bfloat16, *q) for q in QUANTIZATIONS]
    for dtype, *quantization in formats:
        k = 384 if quantization else 47
        for rows in (19, 1):
            add_product(products, values(19, k)[:rows], stored(71, k, dtype, *quantization))
    results = products.run(tmp_path / "run")
    for batched, alone in zip(results[::2], results[1::2], strict=True):
        assert (batched[:71] == alone).all()
    for case in attention_cases():
        add_attention(others, *case)
    add_rows(others)
    assert len(others.run(tmp_path / "run")) > 80
