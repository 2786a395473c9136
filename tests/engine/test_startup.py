"""The quick import of Transformers leaves it as an ordinary import does."""

import os
import subprocess
import sys

from mlx_lm import tokenizer_utils, utils

from mlxk.engine.startup import quick_tokenizer_load
from support import real_models

_EXPORTS = """
import transformers.models
from transformers.utils import import_utils
for package in (transformers, transformers.models):
    print(sorted(package._class_to_module.items()), sorted(package._object_missing_backend))
print(import_utils.fetch__all__.__module__, transformers.AutoTokenizer)
"""
_QUICK = "from mlxk.engine.startup import import_transformers; import_transformers()"


def test_the_quick_import_gives_the_same_exports_and_leaves_nothing_patched():
    quick, usual = (
        subprocess.check_output(
            [sys.executable, "-c", start + _EXPORTS], env=os.environ | {"PYTHONHASHSEED": "0"}
        )
        for start in (_QUICK, "")
    )
    assert b"LlamaConfig" in quick
    assert quick == usual


def test_the_quick_load_gives_the_same_tokenizer_and_leaves_nothing_patched(real_home):
    names, path = dict(vars(tokenizer_utils)), real_models.folder(real_models.CHAT)
    with quick_tokenizer_load():
        quick = utils.load_tokenizer(path)
    assert vars(tokenizer_utils) == names
    assert quick.get_vocab() is not quick.get_vocab()
    usual, parts = utils.load_tokenizer(path), {"_tokenizer": None, "_detokenizer": None}
    assert vars(quick) | parts == vars(usual) | parts
    assert quick.backend_tokenizer.to_str() == usual.backend_tokenizer.to_str()
    assert type(quick.detokenizer) is not type(usual.detokenizer)
