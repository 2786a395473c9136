"""Whether one file is whole, as far as its own format can tell."""

import json
import re
from typing import BinaryIO

import orjson

from mlxk.core.health.findings import DamagedFile
from mlxk.core.models import file_roles

_HEAD = 256
_LARGE_JSON = 2**18
_ERROR_PAGE = re.compile(
    rb'\s*(?:<!doctype html|<html[\s>]|<\?xml[^>]*>\s*<Error>|\{\s*"error"\s*:\s*"'
    rb"|(?:Entry|Repository|Revision) not found|Invalid username or password|Access to model )",
    re.IGNORECASE,
)
_NEVER_EMPTY = ("tokenizer.model", "spiece.model", "vocab.txt", "chat_template.jinja")


def is_parsed(name: str) -> bool:
    return name.rpartition("/")[2] in file_roles.SETTINGS


def check_content(path: str, name: str, length: int, *, length_confirmed: bool) -> None:
    """Raises `DamagedFile`. Megabytes of JSON are not parsed if the hub confirms their length."""
    weights, parsed = file_roles.is_weights(name), is_parsed(name)
    with open(path, "rb") as file:
        head = file.read(_HEAD)
        file.seek(0)
        vital = weights or parsed or name in _NEVER_EMPTY
        if not length and vital and (parsed or not length_confirmed):
            raise DamagedFile("empty_file", "is empty")
        if head.startswith(b"version https://git-lfs.github.com/spec/") and length < 1024:
            raise DamagedFile("lfs_pointer", "is a Git LFS pointer, not the file it stands for")
        if (vital or name == "merges.txt") and _ERROR_PAGE.match(head):
            raise DamagedFile("error_page", "is a server's error page")
        if parsed:
            _check_json(file, name, skim=length_confirmed and length > _LARGE_JSON)
        elif weights and length:
            _check_weights(file, name, head, length)


def _check_json(file: BinaryIO, name: str, *, skim: bool) -> None:
    if skim:
        start = file.read(_HEAD).lstrip()
        file.seek(-_HEAD, 2)
        if start.startswith(b"{") and file.read().rstrip().endswith(b"}"):
            return
        file.seek(0)
    content = file.read()
    try:
        value = orjson.loads(content)
    except ValueError:
        try:  # the loaders' parser also takes NaN and lone surrogates
            value = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise DamagedFile("bad_json", f"is not valid JSON ({error})") from None
    if name in ("config.json", "tokenizer.json") and not isinstance(value, dict):
        raise DamagedFile("bad_json", "does not hold a JSON object")


def _check_weights(file: BinaryIO, name: str, head: bytes, length: int) -> None:
    if name.endswith(".safetensors"):
        from mlxk.core.models.safetensors import read_header

        read_header(file, length)
    elif name.endswith(".gguf"):
        from mlxk.core.health.gguf import check_gguf

        check_gguf(file, length)
    elif name.endswith(".npz") or head.startswith(b"PK\3\4"):  # PyTorch's files are zips too
        import zipfile

        try:
            zipfile.ZipFile(file).close()
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
            code = "truncated" if head.startswith(b"PK") else "bad_header"
            raise DamagedFile(code, "is not a whole zip archive") from None
