"""Tiny text models that the real engine loads: random ones, and ones that follow a script."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

SPECIAL = ["<s>", "</s>", "<|user|>", "<|system|>", "<|assistant|>", "<|tool|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
ECHO = (
    "{{ tools | length if tools }}{% for m in messages %}"
    "{% for c in m.tool_calls or () %}{{ c.function.arguments }}{% endfor %}{{ m.content }}"
    "{% endfor %}"
)
"""A template that ends on the user's last character, which then picks a script."""


def _byte_names():
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in plain]
    return {byte: chr(byte) for byte in plain} | {b: chr(256 + i) for i, b in enumerate(moved)}


_NAMES = _byte_names()


def _name(piece):
    return "".join(_NAMES[b] for b in (piece.encode() if isinstance(piece, str) else piece))


def write_tokenizer(folder, pieces=(), special=(), template=TEMPLATE):
    """One token a byte, and one for each of `pieces`. It adds <s>. Returns the vocabulary."""
    special = [*SPECIAL, *special]
    names = dict.fromkeys([*special, *_NAMES.values(), *map(_name, pieces)])
    vocabulary = {name: number for number, name in enumerate(names)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, special=True) for token in special])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "TokenizersBackend", "bos_token": "<s>", "eos_token": "</s>"}
    config |= {"chat_template": template} if template else {}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return vocabulary


def _llama(vocabulary, width, layers, fill):
    shapes = {"model.embed_tokens": (vocabulary, width), "lm_head": (vocabulary, width)}
    norms = ["model.norm"]
    for layer in (f"model.layers.{number}" for number in range(layers)):
        shapes |= {f"{layer}.self_attn.{part}_proj": (width, width) for part in "qkvo"}
        shapes |= {f"{layer}.mlp.{part}_proj": (64, width) for part in ("gate", "up")}
        shapes[f"{layer}.mlp.down_proj"] = (width, 64)
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    weights = {f"{name}.weight": fill(shape).astype(np.float32) for name, shape in shapes.items()}
    weights |= {f"{name}.weight": np.ones(width, np.float32) for name in norms}
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": width,
        "intermediate_size": 64,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "rms_norm_eps": 1e-5,
        "vocab_size": vocabulary,
        "tie_word_embeddings": False,
        "max_position_embeddings": 4096,
    }
    return weights, config


def _save(folder, weights, config):
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def random_model(folder, *, seed=0, template=TEMPLATE, **config):
    """A Llama that writes printable ASCII, depends on its whole prompt, and never stops."""
    vocabulary = write_tokenizer(folder, template=template)
    random = np.random.default_rng(seed)
    weights, base = _llama(len(vocabulary), 64, 2, lambda shape: random.normal(0, 0.25, shape))
    silent = [number for name, number in vocabulary.items() if not (len(name) == 1 and name < "~")]
    # A constant channel in the residual stream lets the head bias those tokens away.
    for name, weight in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight[0] = 0
    weights["model.embed_tokens.weight"][:, 0] = 1
    weights["lm_head.weight"][:, 0] = 0
    weights["lm_head.weight"][silent, 0] = -1000
    return _save(folder, weights, base | config)


def scripted_model(folder, scripts, *, special=(), template=ECHO, **config):
    """A Llama whose next token depends on the last one alone.

    Each script is a list of tokens (text or bytes), and each token is followed by the next in its
    list. Any other token is followed by </s>.
    """
    vocabulary = write_tokenizer(folder, [p for s in scripts for p in s], special, template)
    size = len(vocabulary)
    weights, base = _llama(size, size + -size % 64, 1, np.zeros)
    following = dict.fromkeys(range(size), vocabulary["</s>"])
    for script in scripts:
        numbers = [vocabulary[_name(piece)] for piece in script]
        following |= dict(zip(numbers, numbers[1:], strict=False))
    for token, successor in following.items():
        weights["model.embed_tokens.weight"][token, token] = 1
        weights["lm_head.weight"][successor, token] = 1
    return _save(folder, weights, base | config)


def token_id(folder, piece):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(_name(piece))
