"""Copies of an embedding model with other modules after its pooling."""

import json

import numpy as np
from safetensors.numpy import save_file

_TANH, _IDENTITY = "torch.nn.modules.activation.Tanh", "torch.nn.modules.linear.Identity"
_LAYERS = {"2_Dense": (384, 32, True, _TANH), "3_Dense": (32, 8, False, _IDENTITY)}


def with_dense_modules(source, folder):
    """Make MiniLM with two seeded Dense modules, which give vectors of 8 numbers."""
    folder.mkdir()
    for path in source.iterdir():
        if path.is_file() and path.name != "modules.json":
            (folder / path.name).symlink_to(path)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_bytes((source / "1_Pooling/config.json").read_bytes())
    random = np.random.RandomState(0)
    for name, (inputs, outputs, bias, activation) in _LAYERS.items():
        (folder / name).mkdir()
        config = {"in_features": inputs, "out_features": outputs, "bias": bias}
        config["activation_function"] = activation
        (folder / name / "config.json").write_text(json.dumps(config))
        shapes = {"linear.weight": (outputs, inputs)} | ({"linear.bias": outputs} if bias else {})
        weights = {key: random.normal(0, 0.2, shape).astype("f") for key, shape in shapes.items()}
        save_file(weights, folder / name / "model.safetensors")
    list_modules(folder, "1_Pooling", *_LAYERS, "4_Normalize")
    return folder


def list_modules(folder, *paths):
    """Write a modules.json of the encoder and then `paths`, each named for its class."""
    types = {"": "Transformer"} | {path: path.partition("_")[2] for path in paths}
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{type}"}
        for n, (path, type) in enumerate(types.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
