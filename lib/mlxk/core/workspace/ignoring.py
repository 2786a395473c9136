"""Files that a model's owner keeps from the hub."""

from unicodedata import normalize

from pathspec import GitIgnoreSpec

from mlxk.core.errors import Failure
from mlxk.core.models.folder import ModelFolder

OURS = ".hfignore"
_THE_HUBS = ".gitignore"  # the hub would drop these files from a commit without a word
_SECRETS = (".env", ".env.*")


def ignored_files(model: ModelFolder, names: list[str]) -> list[str]:
    specs = [_patterns(model, file) for file in (OURS, _THE_HUBS)]
    specs.append(GitIgnoreSpec.from_lines(_SECRETS))
    # macOS may store a name in another Unicode form than an editor writes its pattern in.
    return [n for n in names if any(spec.match_file(normalize("NFC", n)) for spec in specs)]


def _patterns(model: ModelFolder, file: str) -> GitIgnoreSpec:
    """A file that cannot be understood is an error: it may be what keeps a secret at home."""
    try:
        if file in model.files and not model.files[file]:
            raise ValueError("it is a link to a file that is gone")
        text = model.read(file).decode("utf-8-sig")
        if "\0" in text:
            raise ValueError("it holds NUL bytes, as UTF-16 does")
        return GitIgnoreSpec.from_lines(normalize("NFC", text).splitlines())
    except ValueError as error:
        message = f"{file} of {model.name} is unusable ({error}); save its patterns as UTF-8"
        raise Failure("invalid_input", message, name=model.name, file=file) from error
