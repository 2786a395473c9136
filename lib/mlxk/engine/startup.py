"""Shortens the start of a model that needs Transformers, most of which is spent on imports."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import weight_files

if TYPE_CHECKING:
    from transformers import AutoTokenizer

_BLOCK = 4 * 2**20
_lock = threading.Lock()

_Wrapper = Callable[..., object]


def warm_up(model: ModelFolder) -> None:
    """Import Transformers, and meanwhile read the model's weights into the system's file cache."""
    with _lock:
        if "transformers" not in sys.modules:
            with _reading_ahead([model.path / name for name in weight_files(model)]):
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
        with _wrapping("transformers.utils.import_utils", _QUICKER):
            spec.loader.exec_module(package)
            import_module("transformers.models")
    except BaseException:
        del sys.modules["transformers"]
        raise


@contextmanager
def _wrapping(module: str, wrappers: Mapping[str, _Wrapper]) -> Iterator[None]:
    """Wrap some of a module's names for the length of a block. One that it lacks is passed over."""
    names = vars(import_module(module))
    with ExitStack() as undo:
        for name, wrap in wrappers.items():
            if usual := names.get(name):
                undo.callback(names.__setitem__, name, usual)
                names[name] = wrap(usual)
        yield


def _from_exports_on(parse: Callable[[str], object]) -> Callable[[str], object]:
    return lambda source: parse(source[source.rfind("\n__all__") + 1 :])


def _by_folder(scan: Callable[[str], object]) -> Callable[[str], object]:
    """The scan remembers its results, but is asked for one folder under two names."""
    return lambda path: scan(os.fspath(path).removesuffix(f"{os.sep}__init__.py"))


_QUICKER: dict[str, _Wrapper] = {
    "fetch__all__": _from_exports_on,
    "create_import_structure_from_path": _by_folder,
}


@contextmanager
def quick_tokenizer_load() -> Iterator[None]:
    """Spare mlx-lm's loader, in this block, the passes over a vocabulary that we have no use for.

    It would copy the vocabulary three times, and build the table of a detokenizer that we never
    call. For a large vocabulary that takes longer than reading the tokenizer.
    """
    with _lock, ExitStack() as undo:

        def with_one_vocabulary(usual: type["AutoTokenizer"]) -> object:
            def from_pretrained(path: Path, **options: object) -> object:
                tokenizer = usual.from_pretrained(path, **options)
                tokenizer.get_vocab = cache(tokenizer.get_vocab)
                undo.callback(delattr, tokenizer, "get_vocab")
                return tokenizer

            return SimpleNamespace(from_pretrained=from_pretrained)

        tables = ("_is_bpe_decoder", "_is_spm_decoder", "_is_spm_decoder_no_space")
        wrappers: dict[str, _Wrapper] = dict.fromkeys(tables, lambda _: lambda _: False)
        with _wrapping("mlx_lm.tokenizer_utils", wrappers | {"AutoTokenizer": with_one_vocabulary}):
            yield
