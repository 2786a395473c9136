"""Asks the hub what a revision holds. Nothing here falls back on the cache, as the library does."""

from dataclasses import dataclass
from json import JSONDecodeError

from huggingface_hub import (
    HfApi,
    RepoFile,
    get_hf_file_metadata,
    get_session,
    hf_hub_url,
    hf_raise_for_status,
)
from huggingface_hub.utils._headers import build_hf_headers

from mlxk.core.cache.listing import RemoteFile
from mlxk.core.cache.repository import COMMIT, is_inside
from mlxk.core.errors import Failure
from mlxk.hub.session import hub_errors, with_retries


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str
    files: dict[str, RemoteFile]


def fetch_revision(name: str, revision: str | None = None) -> Revision:
    """Return the commit that a branch, tag or commit means now, with all its files."""
    api, revision = HfApi(), revision or "main"
    try:
        with hub_errors(name, revision):
            commit = with_retries(lambda: api.model_info(name, revision=revision)).sha or ""
        if not COMMIT.fullmatch(commit):
            raise _bad_response(name, "names no commit")
        with hub_errors(name, commit, part="its file list"):
            tree = with_retries(
                lambda: list(api.list_repo_tree(name, revision=commit, recursive=True))
            )
    except (KeyError, TypeError, UnicodeError, JSONDecodeError):
        raise _bad_response(name, "is not what a hub answers") from None
    files = {entry.path: _remote_file(entry) for entry in tree if isinstance(entry, RepoFile)}
    if not all(is_inside(path) and is_inside(file.etag) for path, file in files.items()):
        raise _bad_response(name, "names a file outside the model")
    return Revision(name, commit, files)


def require_access(revision: Revision, file: str) -> None:
    """Check access by asking for one file, since a gated model shows its list to everyone."""
    url = hf_hub_url(revision.name, file, revision=revision.commit)
    with hub_errors(revision.name, revision.commit, part=file):
        with_retries(lambda: get_hf_file_metadata(url))


def read_file(revision: Revision, file: str) -> bytes:
    """Fetch one small file into memory, without writing to the cache."""
    url = hf_hub_url(revision.name, file, revision=revision.commit)

    def request() -> bytes:
        response = get_session().get(url, headers=build_hf_headers(), follow_redirects=True)
        hf_raise_for_status(response)
        return response.content

    with hub_errors(revision.name, revision.commit, part=file):
        return with_retries(request)


def _remote_file(entry: RepoFile) -> RemoteFile:
    sha256 = entry.lfs.sha256 if entry.lfs else None
    return RemoteFile(entry.size, entry.blob_id, sha256, entry.xet_hash)


def _bad_response(name: str, what: str) -> Failure:
    message = f"the answer about {name} {what}; check HF_ENDPOINT and any proxy"
    return Failure("network_error", message, name=name)
