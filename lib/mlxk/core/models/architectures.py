"""Finds out which architectures the installed libraries have, without importing them.

Importing takes seconds, so listings search the libraries' source instead. That is a good guess
and no more: use it to label a model, never to refuse one.
"""

import ast
import os
import re
from functools import cache
from importlib.util import find_spec

from mlxk.core.fs.folders import read_bytes

_TEXT, _VISION = "mlx_lm", "mlx_vlm"


def text_module(model_type: str, classes: list[str]) -> str | None:
    if _defines_model(_TEXT, model_type):
        return model_type
    special = _table(_TEXT, "utils.py", "MODEL_ARCHITECTURE_REMAPPING")
    usual = _table(_TEXT, "utils.py", "MODEL_REMAPPING").get(model_type, model_type)
    module = next((special[model_type, c] for c in classes if (model_type, c) in special), usual)
    return module if _defines_model(_TEXT, module) else None


def vision_module(model_type: str) -> str | None:
    name = model_type.lower()
    module = _table(_VISION, "utils.py", "MODEL_REMAPPING").get(name, name)
    return module if module in _modules(_VISION) else None


def embedding_module(model_type: str) -> str | None:
    name = model_type.lower()
    renamed = _table(_VISION, "embedding_loader.py", "EMBEDDING_MODEL_REMAPPING").get(name, name)
    module = vision_module(renamed)
    return module if module and re.search("bert|embedding|bidirec", module) else None


@cache
def _home(package: str) -> str | None:
    spec = find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


@cache
def _modules(package: str) -> frozenset[str]:
    home = _home(package)
    return frozenset(os.listdir(f"{home}/models") if home else ())


@cache
def _defines_model(package: str, module: str) -> bool:
    """The folder also holds helpers, such as cache.py and base.py."""
    if f"{module}.py" not in _modules(package):
        return False
    source = read_bytes(f"{_home(package)}/models/{module}.py")
    return b"class Model(" in source or bool(re.search(rb"import .*\bModel\b|\nModel =", source))


@cache
def _table(package: str, file: str, name: str) -> dict[str | tuple[str, str], str]:
    home = _home(package)
    source = read_bytes(f"{home}/{file}").decode() if home else ""
    found = re.search(rf"\n{name} = (\{{.*?\n\}})", source, re.DOTALL)
    return dict(ast.literal_eval(found[1])) if found else {}
