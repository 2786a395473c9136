"""How far the CPU kernels move a model's distribution, beside what quantizing its weights does.

The reference is MLX's own float32 product, on the weights as `mx.dequantize` gives them.
"""

import json
import sys

from bench.kernels import SIZES, model
from bench.text import INSTRUCTION
from bench.timing import cost

_MEASURE = """
import json, sys
from pathlib import Path
from mlxk.engine import device
import mlx.core as mx
from mlx_lm import utils

def logprobs(model):
    logits = model(tokens)[0].astype(mx.float32)
    mx.eval(result := logits - mx.logsumexp(logits, axis=-1, keepdims=True))
    return result

def reference(folder):
    model, _ = utils.load_model(folder, lazy=True)
    model.set_dtype(mx.float32)
    return logprobs(utils.dequantize_model(model))

def ours(folder):
    model, _ = utils.load_model(folder, lazy=True)
    device.materialize(model)
    return logprobs(model)

def divergence(p, q):
    return (mx.exp(p) * (p - q)).sum(-1).mean().item()

folders = list(map(Path, sys.argv[1:]))
tokens = mx.array([utils.load_tokenizer(folders[0]).encode(sys.stdin.read())])
stock = list(map(reference, folders))  # first, since the kernels replace some of MLX's functions
pairs = zip(stock, folders)
print(json.dumps([[divergence(p, ours(f)), divergence(stock[0], p)] for p, f in pairs]))
"""


def run(shell):
    for size in SIZES:
        widths = (None, 8, 4) if size == "135M" else (None, 4)
        folders = [model(shell, size, bits) for bits in widths]
        done = cost(shell, [sys.executable, "-c", _MEASURE, *folders], INSTRUCTION.encode())
        for bits, (kernels, quantizing) in zip(widths, json.loads(done.stdout), strict=True):
            label = f"{size}, {f'{bits} bits' if bits else 'bfloat16'}"
            share = f"{quantizing:.2g} | {kernels / quantizing:.2g}" if bits else "| "
            print(f"| {label} | {kernels:.2g} | {share} |", flush=True)
