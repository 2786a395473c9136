"""Checks one file as far as its own format allows."""

import json
import math
import mmap
import re
import struct
from typing import BinaryIO

import orjson

from mlxk.core.errors import DamagedFile
from mlxk.core.fs.folders import inspecting
from mlxk.core.models import file_roles
from mlxk.core.models.safetensors import check_layout, read_header

_HEAD = 256
_LARGE_JSON = 2**18
_ERROR_PAGE = re.compile(
    rb'\s*(?:<!doctype html|<html[\s>]|<\?xml[^>]*>\s*<Error>|\{\s*"error"\s*:\s*"'
    rb"|(?:Entry|Repository|Revision) not found|Invalid username or password|Access to model )",
    re.IGNORECASE,
)
_NEVER_EMPTY = ("tokenizer.model", "spiece.model", "vocab.txt", file_roles.TEMPLATE)


def is_parsed(name: str) -> bool:
    return name.rpartition("/")[2] in file_roles.SETTINGS


def check_content(path: str, name: str, length: int, *, length_confirmed: bool) -> None:
    """Raise `DamagedFile` if the file is broken. Large JSON of a confirmed length is skimmed."""
    weights, parsed = file_roles.is_weights(name), is_parsed(name)
    with inspecting(path) as file:
        head = file.read(_HEAD)
        file.seek(0)
        vital = weights or parsed or name in _NEVER_EMPTY
        if not length and vital and (parsed or not length_confirmed):
            raise DamagedFile("empty_file", "is empty")
        if name in _NEVER_EMPTY and head and not head.strip(b"\0"):
            raise DamagedFile("empty_file", "starts with nothing but zeros")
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
    if name in ("config.json", "tokenizer.json", "tokenizer_config.json") and not isinstance(
        value, dict
    ):
        raise DamagedFile("bad_json", "does not hold a JSON object")
    if name == "tokenizer.json" and not value:
        raise DamagedFile("bad_json", "holds no vocabulary")


def _check_weights(file: BinaryIO, name: str, head: bytes, length: int) -> None:
    if name.endswith(".safetensors"):
        check_layout(read_header(file, length))
    elif name.endswith(".gguf"):
        check_gguf(file, length)
    elif name.endswith(".npz") or head.startswith(b"PK\3\4"):  # PyTorch's files are zips too
        import zipfile

        try:
            zipfile.ZipFile(file).close()
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
            code = "truncated" if head.startswith(b"PK") else "bad_header"
            raise DamagedFile(code, "is not a whole zip archive") from None


_STRING, _ARRAY = 8, 9
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
# ggml type to the values in a block, and the block's bytes.
_BLOCKS = {
    0: (1, 4), 1: (1, 2), 24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8), 28: (1, 8),
    30: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 20: (32, 18),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210),
    16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 21: (256, 110),
    22: (256, 82), 23: (256, 136), 29: (256, 56), 39: (32, 17),
}  # fmt: skip


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 4

    def number(self, form: str) -> int:
        (value,) = struct.unpack_from(form, self.data, self.at)
        self.at += struct.calcsize(form)
        return int(value)

    def string(self) -> bytes:
        """Step over a string, and return its first 64 bytes."""
        length = self.number("<Q")
        start, self.at = self.at, self.at + length
        return self.data[start : start + min(length, 64)]

    def skip(self, kind: int, count: int = 1) -> None:
        if kind not in (_STRING, _ARRAY):
            self.at += count * _VALUE_BYTES[kind]
            return
        for _ in range(count):
            if kind == _STRING:
                self.at += 8 + struct.unpack_from("<Q", self.data, self.at)[0]
            else:
                self.skip(self.number("<I"), self.number("<Q"))


def check_gguf(file: BinaryIO, length: int) -> None:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:4] != b"GGUF":
            raise DamagedFile("bad_header", "is not a GGUF file")
        try:
            expected = _least_length(_Cursor(data))
        except struct.error:
            raise DamagedFile("truncated", f"ends inside its header, at {length} bytes") from None
        except (KeyError, OverflowError, RecursionError):
            raise DamagedFile("bad_header", "has a broken GGUF header") from None
    if length < expected:
        raise DamagedFile("truncated", f"has {length} bytes, but its header declares {expected}")


def _least_length(cursor: _Cursor) -> int:
    if cursor.number("<I") not in (2, 3):
        return 0  # older, newer or big-endian: nothing can be said against it
    tensors, pairs, alignment = cursor.number("<Q"), cursor.number("<Q"), 32
    for _ in range(pairs):
        key, kind = cursor.string(), cursor.number("<I")
        if key == b"general.alignment" and kind == 4:
            alignment = cursor.number("<I") or alignment
        else:
            cursor.skip(kind)
    end = 0
    for _ in range(tensors):
        cursor.string()
        count = math.prod(cursor.number("<Q") for _ in range(min(cursor.number("<I"), 8)))
        values, size = _BLOCKS.get(cursor.number("<I"), (count or 1, 1))
        end = max(end, cursor.number("<Q") + count // values * size)
    return cursor.at + (-cursor.at % alignment + end if end else 0)
