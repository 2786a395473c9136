"""Works out what a pull has to do, before anything is written."""

import stat
from dataclasses import dataclass, replace
from functools import cache

from mlxk.core.cache.listing import Listing, RemoteFile
from mlxk.core.cache.repository import Repository
from mlxk.core.cache.store import has_content, resumable_bytes
from mlxk.core.health.checksums import verify
from mlxk.core.health.findings import Findings
from mlxk.core.health.integrity import check
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import Progress
from mlxk.hub.preview import RemoteModel
from mlxk.hub.revision import Revision, read_file
from mlxk.hub.selection import Selection, choose, essential

_FIXED_BY_DOWNLOAD = (
    *("broken_link", "truncated", "size_mismatch", "hash_mismatch", "empty_file"),
    *("lfs_pointer", "error_page", "bad_json", "bad_header"),
)


@dataclass(frozen=True)
class PullPlan:
    """`fetch` includes `damaged`. `needed` is what health will require from now on."""

    revision: Revision
    model: ModelFolder
    fetch: list[str]
    damaged: set[str]
    needed: list[str]
    sound: bool
    unfinished: bool

    @property
    def is_repair(self) -> bool:
        was_here = bool(self.model.files or self.model.refs) and not self.unfinished
        return was_here and bool(self.damaged or not self.sound)

    def preview(self) -> RemoteModel:
        """Return the model as it would be after this pull. Its settings are fetched on demand."""
        model, files = self.model, self.revision.files
        sizes = {name: status.st_size for name, status in model.files.items() if status}
        sizes |= {name: files[name].size for name in self.fetch}

        @cache
        def fetch(name: str) -> bytes:
            if name not in self.fetch:
                return model.read(name)
            blob = model.repository and model.repository.path / "blobs" / files[name].etag
            if blob and blob.is_file() and verify(str(blob), files[name]):
                return blob.read_bytes()
            return read_file(self.revision, name)

        place = (model.name, model.path, model.repository, model.hash)
        listing = Listing(files, tuple(self.needed))
        return RemoteModel(*place, expected=listing, sizes=sizes, fetch=fetch)

    @property
    def download_bytes(self) -> int:
        """The bytes to fetch, less what is cached under another name or revision."""
        assert self.model.repository
        absent: dict[str, RemoteFile] = {}
        for name in self.fetch:
            file = self.revision.files[name]
            if name in self.damaged or not has_content(self.model.repository, file):
                absent[file.etag] = file
        repository = self.model.repository
        return sum(file.size - resumable_bytes(repository, file) for file in absent.values())


def plan_pull(
    revision: Revision, selection: Selection, *, deep: bool, as_before: bool, progress: Progress
) -> PullPlan:
    """Plan the pull of a revision. With `as_before`, the model keeps its weight formats."""
    repository, commit = Repository.named(revision.name), revision.commit
    refs = tuple(ref for ref, named in repository.refs().items() if named == commit)
    cached = ModelFolder(revision.name, repository.snapshot(commit), repository, commit, refs)
    promised = cached.listing.needed if cached.listing else ()
    model = replace(cached, expected=Listing(revision.files, promised))
    unfinished = repository.note(commit, "pulling").exists()
    findings = check(model, deep=deep or unfinished, progress=progress)
    if findings.problems and not (deep or unfinished):  # where one file is damaged, others may be
        findings = check(model, deep=True, progress=progress)
    had = _chosen_before(repository, cached, as_before=as_before)
    chosen = choose(revision.name, revision.files, selection, had)
    needed = essential(revision.name, chosen)
    sound = not findings.problems
    damaged = _damaged(model, findings, revision)
    if sound and not unfinished:
        # Other tools take fewer files than we do; such a revision is not out of date.
        required = {*promised, *needed}
        chosen = [file for file in chosen if file in required or selection.asks_for(file)]
        needed = essential(revision.name, {*chosen, *promised})
    # Where there are no weights, the check names a likely file; the choice is ours.
    named = {p.file for p in findings.problems if p.code != "missing_weights"} & set(revision.files)
    missing = {file for file in (*chosen, *named) if file and file not in model.files}
    fetch = sorted(file for file in missing | damaged if not selection.excludes(file))
    if sound and not (fetch or unfinished):
        needed = list(promised)  # the choice of files was not ours
    return PullPlan(revision, model, fetch, damaged, needed, sound, unfinished)


def _damaged(model: ModelFolder, findings: Findings, revision: Revision) -> set[str]:
    """Return the files that a download would mend, which excludes those published broken."""
    found = [*findings.problems, *(w for w in findings.warnings if w.code in _FIXED_BY_DOWNLOAD)]
    names = {finding.file for finding in found if finding.file}

    def is_as_published(name: str) -> bool:
        status, file = model.files[name], revision.files[name]
        whole = status and stat.S_ISREG(status.st_mode) and status.st_size == file.size
        return bool(whole and name not in hashed and verify(f"{model.path}/{name}", file))

    hashed = {finding.file for finding in found if finding.code == "hash_mismatch"}
    return {n for n in names & model.files.keys() & revision.files.keys() if not is_as_published(n)}


def _chosen_before(repository: Repository, cached: ModelFolder, *, as_before: bool) -> set[str]:
    """Return the files taken earlier for this revision or, if it is new, the current one."""
    if (
        not cached.files
        and not cached.listing
        and (current := repository.current(repository.refs()))
    ):
        cached = ModelFolder(cached.name, repository.snapshot(current), repository, current)
    promised = cached.listing.needed if cached.listing else ()
    return {*cached.files, *promised} if as_before or promised else set()
