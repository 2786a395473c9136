"""Shortens the start of a model that needs Transformers, most of which is spent on imports."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module, metadata
from importlib.util import find_spec, module_from_spec
from pathlib import Path

from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder

_BLOCK = 4 * 2**20
_lock = threading.Lock()


def warm_up(model: ModelFolder) -> None:
    """Import Transformers, and meanwhile read the model's weights into the system's file cache."""
    with _lock:
        if "transformers" not in sys.modules:
            with _reading_ahead([model.path / name for name in traits.weight_files(model)]):
                import_transformers()


@contextmanager
def _reading_ahead(files: list[Path]) -> Iterator[None]:
    stopped = threading.Event()

    def read() -> None:
        block = bytearray(_BLOCK)
        for path in files:
            with suppress(OSError), open(path, "rb", buffering=0) as file:  # loading reports it
                while not stopped.is_set() and file.readinto(block):
                    pass

    threading.Thread(target=read, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def import_transformers() -> None:
    """Import Transformers, with the same result as an `import` statement, a second sooner.

    To list its exports, the package reads the source of all its models twice, line by line. For
    the length of this call it reads them once, and only from `__all__` on. That means loading its
    `import_utils` before its `__init__`, which is then run as usual.
    """
    spec = find_spec("transformers")
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'transformers'")
    package = sys.modules["transformers"] = module_from_spec(spec)
    vars(package)["__version__"] = metadata.version("transformers")
    # mlx-lm and mlx-vlm quieten it in this way too, when they are the first to import it.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        names = vars(import_module("transformers.utils.import_utils"))
        with ExitStack() as undo:
            for name, quicker in _QUICKER.items():
                if usual := names.get(name):
                    undo.callback(names.__setitem__, name, usual)
                    names[name] = quicker(usual)
            spec.loader.exec_module(package)
            import_module("transformers.models")
    except BaseException:
        del sys.modules["transformers"]
        raise


def _from_exports_on(parse: Callable[[str], object]) -> Callable[[str], object]:
    return lambda source: parse(source[source.rfind("\n__all__") + 1 :])


def _by_folder(scan: Callable[[str], object]) -> Callable[[str], object]:
    """The scan remembers its results, but is asked for one folder under two names."""
    return lambda path: scan(os.fspath(path).removesuffix(f"{os.sep}__init__.py"))


_QUICKER = {"fetch__all__": _from_exports_on, "create_import_structure_from_path": _by_folder}
