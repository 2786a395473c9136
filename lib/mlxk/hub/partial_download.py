"""Keeps the bytes of a cut-off download, and continues from them.

huggingface_hub downloads to a random name and deletes that file on any error, so it never resumes
across runs. We give the file a second name while it grows, which outlives the first.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from huggingface_hub import hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils._headers import build_hf_headers

from mlxk.core.cache import locks
from mlxk.core.cache.repository import Repository
from mlxk.core.cache.store import partial_downloads, partial_files
from mlxk.core.errors import Failure
from mlxk.core.health.checksums import verify
from mlxk.core.progress import Progress
from mlxk.hub.revision import Revision

_MOST_RESTARTS = 5


class PartialDownload:
    """The unfinished copy of one file in a repository's `blobs`."""

    def __init__(self, revision: Revision, file: str, timeout: float) -> None:
        self._revision, self._name, self._timeout = revision, file, timeout
        self._repository, self._file = Repository.named(revision.name), revision.files[file]
        self._blob = self._repository.path / "blobs" / self._file.etag
        self._path = Path(f"{self._blob}.incomplete")
        self._earlier = set(partial_downloads(self._repository))

    def keep(self) -> None:
        """Link the file that the library is writing. Without hard links, only a kill leaves it."""
        for path, etag in partial_downloads(self._repository).items():
            if etag == self._file.etag and path not in self._earlier:
                with suppress(OSError):
                    os.link(path, self._path)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def finish(self, progress: Progress) -> int:
        """Complete the blob from what an earlier attempt left, and return the bytes reused.

        If nothing was left, or the whole then has the wrong hash, there is no blob and this is 0.
        """
        if not partial_files(self._repository, self._file):
            return 0
        name, lock = self._revision.name, locks.blob_lock(self._repository, self._file.etag)
        with locks.holding(lock, name, self._timeout):
            if not (found := partial_files(self._repository, self._file)):
                return 0
            for shorter in found[:-1]:
                shorter.unlink()
            os.replace(found[-1], self._path)
            if (reused := self._path.stat().st_size) < self._file.size:
                with open(self._path, "ab") as stream:
                    http_get(
                        hf_hub_url(name, self._name, revision=self._revision.commit),
                        stream,
                        resume_size=reused,
                        headers=build_hf_headers(),
                        expected_size=self._file.size,
                        tqdm_class=progress_bar(progress),
                    )
            if verify(str(self._path), self._file):
                os.replace(self._path, self._blob)
                return reused
            self.discard()
            return 0


def progress_bar(progress: Progress, partial: PartialDownload | None = None) -> type:
    """Make the tqdm class through which the library reports a download, over HTTP or Xet."""

    class Bar:
        def __init__(self, total: int | None = None, **_: object) -> None:
            self.total, self._partial, self._restarts = total, partial, 0

        def update(self, amount: float) -> None:
            self._restarts += amount < 0  # The library goes on for as long as any bytes arrive.
            if self._restarts >= _MOST_RESTARTS:
                cause = "the transfer keeps breaking off, and the server starts it anew each time"
                raise Failure("network_error", f"{cause}; check any proxy or mirror")
            if self._partial and amount:  # the first bytes show that the library has its file
                self._partial.keep()
                self._partial = None
            progress.advance(amount)

        def __enter__(self) -> Self:
            return self

        def _ignore(self, *_: object, **__: object) -> None:
            pass

        __exit__ = update_transfer = set_postfix_str = set_transfer_postfix_str = refresh = _ignore

    return Bar
