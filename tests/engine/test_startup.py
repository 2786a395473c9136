"""The quick import of Transformers leaves it as an ordinary import does."""

import os
import subprocess
import sys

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
