"""Reads and writes a pack's manifest, which lists every entry that may follow it."""

import re
import unicodedata
from dataclasses import asdict, dataclass

import orjson

from mlxk.core.cache.repository import COMMIT, is_inside
from mlxk.core.errors import Failure, shortened
from mlxk.core.models.names import is_repository_name

MANIFEST = "mlxk-pack.json"
LARGEST_MANIFEST = 16 << 20
_FORMAT, _VERSION = "mlxk-pack", 1
_DEEPEST, _LONGEST_PART, _LONGEST_PATH = 100, 255, 1024
_SHA256 = re.compile("[0-9a-f]{64}")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class PackedFile:
    """One file. `blob` is its name in the cache: the SHA-256 again, or its git object id."""

    path: str
    size: int
    sha256: str
    blob: str | None = None


@dataclass(frozen=True)
class PackedModel:
    name: str
    location: str
    hash: str | None
    refs: tuple[str, ...]
    files: tuple[PackedFile, ...]
    unverified: tuple[str, ...] = ()
    """The paths of the cached files whose hash on the hub was not known."""

    @property
    def folder(self) -> str:
        """The folder in the archive that holds the model's files."""
        if self.location == "cache":
            return f"cache/{self.name}/{self.hash}"
        return f"workspaces/{self.name}"

    def entry(self, file: PackedFile) -> str:
        return f"{self.folder}/{file.path}"


def encode(models: list[PackedModel]) -> bytes:
    listed = [
        {key: value for key, value in asdict(model).items() if value or key != "unverified"}
        for model in models
    ]
    manifest = {"format": _FORMAT, "version": _VERSION, "models": listed}
    return orjson.dumps(manifest, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def decode(text: bytes) -> list[PackedModel]:
    """Parse and validate an untrusted manifest."""
    try:
        manifest = orjson.loads(text)
        _require(manifest["format"] == _FORMAT, "another format")
        if manifest["version"] > _VERSION:
            message = f"the pack has format version {manifest['version']}; upgrade mlxk to read it"
            raise Failure("invalid_input", message)
        _require(manifest["version"] == _VERSION, "no known version")
        models = []
        for m in manifest["models"]:
            files = tuple(
                PackedFile(f["path"], f["size"], f["sha256"], f["blob"]) for f in m["files"]
            )
            unverified = tuple(f.path for f in files if f.path in m.get("unverified", ()))
            _require(isinstance(m["refs"], list), "refs that are no list")
            refs = tuple(m["refs"])
            models.append(PackedModel(m["name"], m["location"], m["hash"], refs, files, unverified))
        _require(models, "no models")
        for model in models:
            validate(model)
        _require(len({model.folder for model in models}) == len(models), "a model twice")
    except (ValueError, TypeError, KeyError) as error:
        cause = f"no field {error}" if isinstance(error, KeyError) else str(error)
        message = f"the pack's manifest is refused ({cause}); make the pack again with mlxk-pack"
        raise Failure("invalid_input", message, file=MANIFEST) from error
    return models


def validate(model: PackedModel) -> None:
    """Raise `ValueError` unless every name stays inside its folder, on any file system."""
    name = f"the model name {shortened(repr(model.name))}"
    if cached := model.location == "cache":
        _require(is_repository_name(model.name), name)
        _require(COMMIT.fullmatch(model.hash or ""), f"the commit {model.hash!r}")
        _require_distinct_paths(list(model.refs))
        _require(not any(ref.endswith(".tmp") for ref in model.refs), "a ref that ends in .tmp")
    else:
        _require(model.location == "workspace", f"the location {model.location!r}")
        _require(_is_inside(model.name) and "/" not in model.name and model.name[0] != ".", name)
        _require_short(model.name)
        _require(model.hash is None and not model.refs, "a workspace with a commit")
    _require(model.files, f"no files for {model.name}")
    _require_distinct_paths([file.path for file in model.files])
    for file in model.files:
        _require(type(file.size) is int and file.size >= 0, f"the size of {file.path}")
        _require(_SHA256.fullmatch(file.sha256), f"the hash of {file.path}")
        _require(not cached or COMMIT.fullmatch(file.blob or ""), f"the blob of {file.path}")
    blobs = [(file.blob, file.sha256, file.size) for file in model.files if file.blob]
    _require(len(set(blobs)) == len({blob for blob, *_ in blobs}), "two contents for one blob")


def _require_distinct_paths(paths: list[str]) -> None:
    for path in paths:
        _require(_is_inside(path), f"the path {shortened(repr(path))}")
        _require_short(path)
    # macOS takes names that differ in letter case or Unicode form for one file.
    folded = {unicodedata.normalize("NFD", path).casefold() for path in paths}
    folders = {path[: slash.start()] for path in folded for slash in re.finditer("/", path)}
    _require(len(folded) == len(paths) and not folded & folders, "paths that collide")


def _require_short(path: str) -> None:
    parts, what = path.encode().split(b"/"), f"the path {shortened(path, 80)!r}, which"
    _require(len(parts) <= _DEEPEST, f"{what} is over {_DEEPEST} folders deep")
    _require(max(map(len, parts)) <= _LONGEST_PART, f"{what} has a name over {_LONGEST_PART} bytes")
    _require(len(path.encode()) <= _LONGEST_PATH, f"{what} is over {_LONGEST_PATH} bytes long")


def _is_inside(path: object) -> bool:
    return isinstance(path, str) and is_inside(path) and not _UNPRINTABLE.search(path)


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)
