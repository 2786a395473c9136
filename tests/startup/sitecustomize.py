"""Spares each command that the tests start the slowest part of importing Transformers.

On import, Transformers reads some 3,400 of its own source files to learn which names they export.
The answer depends only on what is installed, so it is kept on disk, as bytecode is. conftest.py
puts this folder on PYTHONPATH. The benchmarks and the product never use it.
"""

import os
import sys


def _remembered(scan):
    import hashlib
    import pickle

    def remembered(module_path, prefix=None):
        source = (os.fspath(module_path), os.stat(module_path).st_mtime_ns, prefix)
        name = f"transformers-{hashlib.sha256(repr(source).encode()).hexdigest()[:16]}.pickle"
        path = os.path.join(os.path.dirname(__file__), "__pycache__", name)
        if os.path.exists(path):
            with open(path, "rb") as file:
                return pickle.load(file)
        structure = scan(module_path, prefix)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(f"{path}.{os.getpid()}", "wb") as file:
            pickle.dump(structure, file)
        os.replace(file.name, path)
        return structure

    return remembered


class _Finder:
    """Wraps the scan as soon as its module has run, which is before Transformers calls it."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "transformers.utils.import_utils":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_wrap(module):
            execute(module)
            module.define_import_structure = _remembered(module.define_import_structure)

        spec.loader.exec_module = execute_and_wrap
        return spec


sys.meta_path.insert(0, _Finder)
