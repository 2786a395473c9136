"""Parses model names, as a user types them or a record holds them."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from mlxk.core.errors import Failure, shortened

# These patterns are compiled on first use, since mlxk-ls starts sooner without them.
_PART = r"\w(?:[\w.-]{0,94}\w)?"
_REPOSITORY = rf"(?a)(?:{_PART}/)?{_PART}"
_HUB_URL = r"(?i)(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/([^?#\s]*)\S*"
_MODEL_PAGE = r"([^/]+(?:/[^/]+)??)(?:/(?:tree|commit)/(.+))?"
_OTHER_PAGES = ("datasets/", "spaces/", "collections/", "papers/", "docs/", "blog/")
_LONGEST_NAME = 4096


def is_path(name: str) -> bool:
    return name in (".", "..") or name.startswith(("/", "./", "../"))


def is_repository_name(name: str) -> bool:
    """Tell whether the hub would accept `name`. Such a name also stays inside the cache."""
    return bool(re.fullmatch(_REPOSITORY, name)) and "--" not in name and ".." not in name


def without_url(text: str) -> str:
    """Turn the URL of a model on the hub into org/name[@revision]. Other text stays as it is."""
    if ".co/" not in text.lower() or not (url := re.fullmatch(_HUB_URL, text)):
        return text
    from urllib.parse import unquote

    page = re.fullmatch(_MODEL_PAGE, url[1].rstrip("/").removesuffix(".git"))
    if not page or url[1].startswith(_OTHER_PAGES) or not is_repository_name(page[1].split("@")[0]):
        message = f"{text} is not a model's page; write https://huggingface.co/org/name"
        raise Failure("invalid_input", message)
    return f"{page[1]}@{unquote(page[2])}" if page[2] else page[1]


class ModelName(NamedTuple):
    """A name as given. The fields after `revision` come from a record."""

    name: str
    revision: str | None = None
    hash: str | None = None
    refs: tuple[str, ...] = ()
    scope: str | None = None
    location: str | None = None
    unhealthy: bool = False

    @classmethod
    def parse(cls, text: str) -> "ModelName":
        if len(text) > _LONGEST_NAME:
            message = f"{shortened(text, 60)!r} has {len(text):,} characters, and is no model name"
            raise Failure("invalid_input", message, name=shortened(text, 60))
        plain = without_url(text)
        if "\0" in plain:
            raise Failure("invalid_input", "a model name holds a NUL byte; save it as UTF-8")
        name, at, revision = (plain, "", "") if is_path(plain) else plain.partition("@")
        if not name or (at and not revision):
            raise Failure("invalid_input", f"{text!r} is no model name; write org/name[@revision]")
        # A URL holds a whole name, which must never match a workspace or part of another name.
        return cls(name, revision or None, location=None if plain == text else "cache")

    @classmethod
    def of(cls, value: object) -> "ModelName":
        """Read a name from a string or a model record. A record's `path` is never trusted."""
        if isinstance(value, str):
            return cls.parse(value)
        if not isinstance(value, dict) or not isinstance(value.get("name"), str):
            raise Failure("invalid_input", 'expected a model name, or a record with a "name"')
        named = cls.parse(value["name"])
        commit, refs, scope = value.get("hash"), value.get("refs") or [], value.get("scope")
        if value.get("location") == "workspace":
            named, commit = cls(value["name"]), None  # a folder has no revisions, and may have an @
        if commit is not None and not re.fullmatch("[0-9a-f]{4,64}", str(commit)):
            raise Failure(
                "invalid_input", f'"hash" is no commit: {shortened(repr(commit))}', name=named.name
            )
        if not isinstance(refs, list) or not all(isinstance(ref, str) for ref in refs):
            raise Failure("invalid_input", '"refs" must be a list of strings', name=named.name)
        if scope not in (None, "model", "revision"):
            raise Failure("invalid_input", '"scope" must be model or revision', name=named.name)
        return cls(
            named.name,
            named.revision or _typed_revision(value),
            None if commit is None else str(commit),
            tuple(refs),
            scope,
            value.get("location") or named.location,
            value.get("health") == "unhealthy",
        )

    @property
    def is_full(self) -> bool:
        """Whether this is `org/name`, which can be pulled and never means another model."""
        return "/" in self.name and not is_path(self.name)

    @property
    def may_download(self) -> bool:
        """Whether a tool may fetch this model unasked. A folder here is more likely meant."""
        is_folder = not self.location and os.path.isfile(f"{self.name}/config.json")
        return self.is_full and not is_folder

    @property
    def is_well_formed(self) -> bool:
        return is_repository_name(self.name)

    @property
    def wanted(self) -> str | None:
        """The revision asked for, if any."""
        return self.revision or self.hash

    @property
    def whole(self) -> bool:
        """Whether this stands for the whole repository rather than one revision."""
        if self.scope is None:
            return self.wanted is None
        return self.scope == "model" and self.revision is None

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


def _typed_revision(record: dict[str, object]) -> str | None:
    """Read huggingface_hub's name for a revision, in an object that no tool has written."""
    if record.get("revision") is None or record.keys() & {"hash", "scope", "location"}:
        return None
    if not isinstance(revision := record["revision"], str) or not revision:
        raise Failure("invalid_input", '"revision" must name a branch, a tag or a commit')
    return revision


def similar_name(typed: str, names: Iterable[str]) -> str | None:
    """Return one of `names` that `typed` may be a slip for: a letter or two, or the wrong org."""
    from difflib import SequenceMatcher

    word = typed.casefold().rpartition("/")[2]
    allowed = min(len(word) // 4, 2)
    matcher = SequenceMatcher(None, "", word, autojunk=False)

    def common(text: str) -> int:
        matcher.set_seq1(text)
        return sum(block.size for block in matcher.get_matching_blocks())

    for name in names:
        base = name.casefold().rpartition("/")[2]
        if common(base) < len(word) - allowed:
            continue
        starts = range(len(base) - len(word) + 1) if allowed else ()
        parts = [base, *(base[start : start + len(word)] for start in starts)]
        if any(max(len(part), len(word)) - common(part) <= allowed for part in parts):
            return name
    return None
