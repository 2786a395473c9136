"""Embeds ragged texts in one batch, against mlx-vlm's own model on each text alone."""

import importlib
import json
import tempfile
from pathlib import Path

import mlx.core as mx
import numpy as np
from mlx_vlm.embedding_loader import EMBEDDING_MODEL_REMAPPING, load_embedding_model
from tokenizers import Tokenizer

from mlxk.core.models.folder import open_folder
from mlxk.engine.embedding.request import EmbeddingRequest
from mlxk.engine.load import load_engine
from mlxk.engine.options import EngineOptions
from support import tiny
from sweep.text_configs import OWN, SMALL
from sweep.text_models import randomized
from sweep.verdict import Verdict

FAMILIES = {
    "bert": {},
    "gemma3_text": {"use_bidirectional_attention": True},
    "lfm2": OWN["lfm2"],
    "llama_bidirec": {},
    "ministral3": OWN["ministral3"],
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2},
    "qwen3": {},
    "xlm-roberta": {},
}
_TEXTS = ["a", "short", "a text that is longer than the window", "of middling length"]
_LEAST_COSINE = 0.995


def _write(folder, name, bits):
    module = importlib.import_module(f"mlx_vlm.models.{EMBEDDING_MODEL_REMAPPING.get(name, name)}")
    config = SMALL | FAMILIES[name] | {"model_type": name}
    mx.random.seed(0)
    model = randomized(module.Model(module.ModelConfig.from_dict(config)), bits)
    tiny.write_tokenizer(folder, template=None)
    model.save_weights(str(folder / "model.safetensors"))
    config |= {"quantization": {"group_size": 32, "bits": 4}} if bits == 4 else {}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "config_sentence_transformers.json").write_text("{}")


def check(name, bits):
    with tempfile.TemporaryDirectory() as home:
        _write(folder := Path(home), name, bits)
        engine = load_engine(open_folder(folder), EngineOptions())
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        stock = load_embedding_model(folder)
    stock.set_dtype(mx.float32)
    for key, text in enumerate(_TEXTS):
        engine.submit(key, EmbeddingRequest(text))
    results, verdict, vectors = dict(engine.step()), Verdict(), []
    for key, text in enumerate(_TEXTS):
        ids = mx.array([tokenizer.encode(text).ids])
        vectors.append(np.array(stock(ids, attention_mask=mx.ones_like(ids)).text_embeds[0]))
        if (cosine := float(vectors[-1] @ results[key].values)) > _LEAST_COSINE:
            verdict.same += 1
        else:
            verdict.faults.append(f"a cosine of {cosine:.3f}")
    verdict.sensitive = float(vectors[0] @ vectors[2]) < _LEAST_COSINE
    return verdict
