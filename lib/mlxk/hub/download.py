"""Downloading files side by side. The library checks only their length, so each is hashed."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial, partialmethod
from pathlib import Path
from typing import Self

from huggingface_hub import hf_hub_download

from mlxk.core.cache import locks
from mlxk.core.cache.repository import Repository, cache_root
from mlxk.core.cache.store import has_content, partial_downloads
from mlxk.core.errors import Failure
from mlxk.core.health.checksums import verify
from mlxk.core.progress import UNWATCHED, Progress
from mlxk.hub.revision import Revision
from mlxk.hub.session import hub_errors, with_retries

_CONNECTIONS = 8


class _ProgressAdapter:
    """As much of a tqdm bar as the library uses, over HTTP or Xet."""

    def __init__(self, progress: Progress, total: int | None = None, **_: object) -> None:
        self.total, self.update = total, progress.advance

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    update_transfer = set_postfix_str = set_transfer_postfix_str = refresh = _ignore


def into_folder(
    revision: Revision, files: Collection[str], folder: Path, progress: Progress = UNWATCHED
) -> None:
    """Plain files in a new `folder`. The cache is read where it has them, and never written."""

    def fetch(file: str) -> int:
        for force in (False, True):
            _download(revision, file, progress, force=force, local_dir=folder)
            if _is_right(folder / file, revision, file):
                return revision.files[file].size
        raise _wrong_bytes(revision, file)

    progress.expect(sum(revision.files[file].size for file in files))
    _in_parallel(partial(fetch, file) for file in files)
    shutil.rmtree(folder / ".cache", ignore_errors=True)  # the library's notes for a next time


def into_cache(
    revision: Revision,
    files: Collection[str],
    damaged: Collection[str],
    timeout: float,
    progress: Progress,
) -> int:
    """Put `files` in the revision's snapshot, `damaged` ones anew. Returns the bytes fetched."""
    repository = Repository.named(revision.name)
    by_content: dict[str, list[str]] = {}
    for file in sorted(files, key=lambda file: (-revision.files[file].size, file)):
        by_content.setdefault(revision.files[file].etag, []).append(file)
    started: set[str] = set()

    def fetch(etag: str, names: list[str]) -> int:
        locks.wait_until_free(locks.blob_lock(repository, etag), revision.name, timeout)
        started.add(etag)
        for name in (corrupt := set(names) & set(damaged)):
            (repository.snapshot(revision.commit) / name).unlink(missing_ok=True)
        return sum(
            _cache_file(repository, revision, name, progress, anew=bool(corrupt) and not twin)
            for twin, name in enumerate(names)
        )

    earlier = partial_downloads(repository)
    try:
        return _in_parallel(partial(fetch, *job) for job in by_content.items())
    except BaseException:  # after a signal, the threads will not live to clear up
        for path, etag in partial_downloads(repository).items():
            if etag in started and path not in earlier:
                path.unlink(missing_ok=True)
        raise


def _cache_file(
    repository: Repository, revision: Revision, file: str, progress: Progress, *, anew: bool
) -> int:
    """Two attempts. Unless `anew`, the first only links to a blob that seems to be there."""
    path, published = repository.snapshot(revision.commit) / file, revision.files[file]
    fetched, cached = 0, path.exists() or has_content(repository, published)
    anew |= not cached and os.path.lexists(repository.path / "blobs" / published.etag)
    for force in (anew, True):
        fetched += published.size if force or not cached else 0
        _download(revision, file, progress, force=force)
        if _is_right(path, revision, file):
            return fetched
        blob = repository.path / "blobs" / path.readlink().name if path.is_symlink() else path
        path.unlink()
    blob.unlink(missing_ok=True)
    raise _wrong_bytes(revision, file)


def _download(
    revision: Revision, file: str, progress: Progress, *, force: bool, local_dir: Path | None = None
) -> None:
    meter = type(
        "Meter",
        (_ProgressAdapter,),
        {"__init__": partialmethod(_ProgressAdapter.__init__, progress)},
    )
    request = partial(
        hf_hub_download,
        revision.name,
        file,
        revision=revision.commit,
        force_download=force,
        tqdm_class=meter,
        cache_dir=cache_root(),
        local_dir=local_dir,
    )
    with hub_errors(revision.name, revision.commit):
        with_retries(request, rate_limits=False)


def _is_right(path: Path, revision: Revision, file: str) -> bool:
    published = revision.files[file]
    return path.stat().st_size == published.size and verify(str(path), published) is not False


def _wrong_bytes(revision: Revision, file: str) -> Failure:
    message = f"{file} of {revision.name} arrived with the wrong hash, twice; check any proxy"
    return Failure("network_error", message, name=revision.name, file=file)


def _in_parallel(jobs: Iterable[Callable[[], int]]) -> int:
    """After an error the running jobs finish, since a rerun keeps their files. A signal ends it."""
    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        return sum(done.result() for done in as_completed([pool.submit(job) for job in jobs]))
    except Exception:
        pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
