"""Tiny Whisper models that the real engine loads, and that say what a script tells them to."""

import json

import numpy as np
from safetensors.numpy import save_file

import mlxk.engine.device  # noqa: F401  (it must come before any import of MLX)

WIDTH = 64
GREETING = [0.0, " Hello", " there", ".", 1.5, 1.52, " Good", "bye", "!", 3.0]


def _vocabulary(english):
    from mlx_whisper.tokenizer import get_tokenizer

    return get_tokenizer(not english).encoding


def _blank(vocabulary, encoder_layers):
    """A model whose layers add nothing to the residual stream."""
    from mlx.utils import tree_flatten
    from mlx_whisper.whisper import ModelDimensions, Whisper

    config = {"n_mels": 80, "n_vocab": vocabulary, "n_audio_ctx": 1500, "n_text_ctx": 448}
    for side, layers in (("audio", encoder_layers), ("text", 1)):
        config |= {f"n_{side}_state": WIDTH, f"n_{side}_head": 1, f"n_{side}_layer": layers}
    weights = {
        name: np.full(tensor.shape, "ln" in name and name.endswith("weight"), np.float32)
        for name, tensor in tree_flatten(Whisper(ModelDimensions(**config)).parameters())
        if name != "alignment_heads"
    }
    return weights, config | {"model_type": "whisper"}


def scripted_whisper(folder, script=GREETING, *, others=(), english=False, encoder_layers=1):
    """A Whisper whose next token depends on the last one alone, whatever it hears.

    A script holds seconds and single tokens (text or bytes), each followed by the next; the last,
    unless it came before, ends the window. Each of `others` starts with the token that leads to it.
    """
    encoding = _vocabulary(english)

    def number(piece):
        return encoding.encode_single_token(f"<|{piece:.2f}|>" if type(piece) is float else piece)

    start = "<|startoftranscript|>"
    first = [start, *script] if english else [start, "<|en|>", "<|transcribe|>", *script]
    following = {}
    for chain in (*others, first):
        numbers = [*map(number, chain), encoding.eot_token]
        for token, successor in zip(numbers, numbers[1:], strict=False):
            following.setdefault(token, successor)
    channels = {token: n for n, token in enumerate({*following, *following.values()})}
    weights, config = _blank(encoding.n_vocab, encoder_layers)
    weights["decoder.ln.weight"] *= 8
    for token, channel in channels.items():
        weights["decoder.token_embedding.weight"][token, channel] = 1
        weights["decoder.blocks.0.mlp1.weight"][channel, channel] = 1
        if token in following:
            weights["decoder.blocks.0.mlp2.weight"][channels[following[token]], channel] = 10
    # Random attention between text and audio, so that there is something to time words by.
    random = np.random.default_rng(0)
    for part in ("query", "key"):
        weights[f"decoder.blocks.0.cross_attn.{part}.weight"] += random.normal(0, 0.2, (WIDTH,) * 2)
    folder.mkdir(parents=True)
    save_file(weights, folder / "weights.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder
