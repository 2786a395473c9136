"""Downloads files in parallel. The library checks only their length, so we hash each one."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import constants, hf_hub_download

from mlxk.core.cache import locks
from mlxk.core.cache.repository import Repository, cache_root
from mlxk.core.cache.store import has_content, partial_downloads
from mlxk.core.errors import Failure, as_failure
from mlxk.core.health.checksums import verify
from mlxk.core.progress import UNWATCHED, Progress
from mlxk.hub.partial_download import PartialDownload, progress_bar
from mlxk.hub.revision import Revision
from mlxk.hub.session import Answer, hub_errors, with_retries

_CONNECTIONS = 8
_CHUNK = 64 << 10


def into_folder(
    revision: Revision, files: Collection[str], folder: Path, progress: Progress = UNWATCHED
) -> None:
    """Download plain files into a new `folder`. The cache may be read, but is never written."""

    def fetch(file: str) -> int:
        for force in (False, True):
            bar = progress_bar(progress)
            request = partial(_download, revision, file, bar, force=force, local_dir=folder)
            _retried(revision, file, request)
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
            _cache_file(revision, name, timeout, progress, anew=bool(corrupt) and not twin)
            for twin, name in enumerate(names)
        )

    earlier = partial_downloads(repository)
    # The library holds back whole chunks, of 10 MB each, which a cut-off download would lose.
    constants.DOWNLOAD_CHUNK_SIZE = _CHUNK
    try:
        return _in_parallel(partial(fetch, *job) for job in by_content.items())
    except BaseException:  # after a signal, the threads will not live to clear up
        for path, etag in partial_downloads(repository).items():
            if etag in started and path not in earlier:
                with suppress(FileNotFoundError):
                    _drop_if_useless(path, etag)
        raise
    finally:
        _drop_finished(repository)


def _drop_if_useless(path: Path, etag: str) -> None:
    """Delete an empty partial file, or the library's name for one that we have linked."""
    status = path.stat()
    if not status.st_size or (status.st_nlink > 1 and path.name != f"{etag}.incomplete"):
        path.unlink()


def _drop_finished(repository: Repository) -> None:
    """A pull that is stopped just as a file is whole leaves that blob its partial name too."""
    for path, etag in partial_downloads(repository).items():
        with suppress(FileNotFoundError):
            if path.samefile(path.with_name(etag)):
                path.unlink()


def _cache_file(
    revision: Revision, file: str, timeout: float, progress: Progress, *, anew: bool
) -> int:
    """Make two attempts. Unless `anew`, the first only links to a blob that seems to be there."""
    repository, published = Repository.named(revision.name), revision.files[file]
    path = repository.snapshot(revision.commit) / file
    fetched, cached = 0, path.exists() or has_content(repository, published)
    anew |= not cached and os.path.lexists(repository.path / "blobs" / published.etag)
    unfinished = PartialDownload(revision, file, timeout)

    def attempt(force: bool) -> int:
        reused = unfinished.finish(progress) if force or not cached else published.size
        bar = progress_bar(progress, unfinished)
        _download(revision, file, bar, force=force and not reused)
        unfinished.discard()
        return published.size - reused

    for force in (anew, True):
        try:
            fetched += _retried(revision, file, partial(attempt, force))
        except OSError as error:
            if as_failure(error).type == "insufficient_disk":
                unfinished.discard()  # it would leave the disk full
            raise
        if _is_right(path, revision, file):
            return fetched
        blob = repository.path / "blobs" / path.readlink().name if path.is_symlink() else path
        is_sound = verify(str(path), None)  # A stale mirror may send another revision's file.
        path.unlink()
    if not is_sound:
        blob.unlink(missing_ok=True)
    raise _wrong_bytes(revision, file)


def _download(
    revision: Revision, file: str, bar: type, *, force: bool, local_dir: Path | None = None
) -> None:
    hf_hub_download(
        revision.name,
        file,
        revision=revision.commit,
        force_download=force,
        tqdm_class=bar,
        cache_dir=cache_root(),
        local_dir=local_dir,
    )


def _retried(revision: Revision, file: str, request: Callable[[], Answer]) -> Answer:
    with hub_errors(revision.name, revision.commit, part=file):
        return with_retries(request, rate_limits=False)


def _is_right(path: Path, revision: Revision, file: str) -> bool:
    published = revision.files[file]
    return path.stat().st_size == published.size and verify(str(path), published) is not False


def _wrong_bytes(revision: Revision, file: str) -> Failure:
    message = f"{file} of {revision.name} arrived with the wrong hash, twice; check any proxy"
    return Failure("network_error", message, name=revision.name, file=file)


def _in_parallel(jobs: Iterable[Callable[[], int]]) -> int:
    """Run the jobs. After an error the running ones finish, since a rerun keeps their files."""
    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        return sum(done.result() for done in as_completed([pool.submit(job) for job in jobs]))
    except Exception:
        pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
