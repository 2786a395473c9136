"""Uploads a model's files to the hub as one commit, and then compares that commit with them."""

from dataclasses import dataclass, replace

from mlxk.core.cache.listing import RemoteFile
from mlxk.core.errors import Failure
from mlxk.core.fs.hashing import matches
from mlxk.core.health.integrity import require_healthy
from mlxk.core.models import file_roles
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.lookup import ModelResolver
from mlxk.core.models.names import ModelName, is_repository_name
from mlxk.core.models.weights import weight_files
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.core.workspace import builder
from mlxk.core.workspace.changes import require_intact
from mlxk.core.workspace.inventory import HFIGNORE, Content, blob_names, ignored_files, inventory


@dataclass(frozen=True)
class PushOptions:
    """`private` is what the repository must be; None takes an existing one as it is."""

    repository: str
    branch: str = "main"
    message: str = "Upload with mlxk"
    create: bool = False
    private: bool | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        if "/" not in self.repository or not is_repository_name(self.repository):
            message = f"{self.repository!r} is no repository; end the command with its org/name"
            raise Failure("usage", message)
        if not (self.branch and self.message.strip()):
            raise Failure("usage", "neither --branch nor --message may be empty")


@dataclass(frozen=True, kw_only=True)
class Pushed:
    name: str
    branch: str
    hash: str | None
    url: str
    action: str
    source: str
    added: list[str]
    changed: list[str]
    upload_bytes: int
    ignored: list[str]
    remote_only: list[str]
    created: bool
    private: bool
    dry_run: bool = False


@dataclass(frozen=True)
class _LocalFiles:
    model: ModelFolder
    contents: dict[str, Content]
    ignored: list[str]

    def lacking_in(self, published: dict[str, RemoteFile]) -> list[str]:
        return [name for name in self.contents if not self._equals(name, published.get(name))]

    def _equals(self, name: str, theirs: RemoteFile | None) -> bool:
        if theirs is None or theirs.size != self.contents[name].size:
            return False
        return matches(self.model.path / name, theirs.etag, sha256=self.contents[name].sha256)


def push(wanted: ModelName, options: PushOptions, progress: Progress = UNWATCHED) -> Pushed:
    model = ModelResolver().find(wanted)
    with model.reading():
        local = _local_files(model, progress)
        from mlxk.hub import upload

        with upload.signed_in(options.repository):
            pushed = _send(local, options)
    if strays := [name for name in pushed.remote_only if file_roles.is_weights(name)]:
        cause = f"{pushed.name} has weights that {local.model.name} lacks ({', '.join(strays)})"
        notices.warning(f"{cause}; loaders may read them too, so delete them on the hub")
    return pushed


def _local_files(model: ModelFolder, progress: Progress) -> _LocalFiles:
    require_healthy(model)
    names = [name for name in builder.tracked_files(model) if name != HFIGNORE]
    ignored = ignored_files(model, names)
    needed = {"config.json", *weight_files(model)}
    if lost := sorted(needed & {*ignored}) or (ignored if ignored == names else []):
        message = f"{model.name} is no model without {lost[0]}; see its {HFIGNORE} and .gitignore"
        raise Failure("invalid_input", message, name=model.name, file=lost[0])
    contents = inventory(model, sorted({*names} - {*ignored}), progress)
    require_intact(model, contents)
    if model.repository:
        blob_names(model, contents)
    return _LocalFiles(model, contents, ignored)


def _send(local: _LocalFiles, options: PushOptions) -> Pushed:
    from mlxk.hub import upload

    name, branch = options.repository, options.branch
    there = upload.find_destination(name, branch)
    created, private = there is None, there.private if there else options.private is not False
    _check_destination(options, missing=created, private=private)
    if created and not options.dry_run:
        upload.create_repository(name, private=private)
        if (there := upload.find_destination(name, branch)) is None:
            raise Failure("network_error", f"the hub made {name} and does not show it; run again")
    plan = _plan(local, options, there.head.files if there else {}, created, private)
    files = {file: local.model.path / file for file in (*plan.added, *plan.changed)}
    if there and there.has_branch and not files:
        commit = there.head.commit
        return replace(plan, action="unchanged", hash=commit, url=upload.address(name, commit))
    if there is None or options.dry_run:
        return replace(plan, url=upload.address(name, None))
    if not there.has_branch:
        upload.create_branch(there.head, branch)
    head = upload.commit(there.head, branch, files, options.message) if files else there.head
    # The hub adds lines to .gitattributes by itself.
    if lost := [file for file in local.lacking_in(head.files) if file != ".gitattributes"]:
        cause = f"commit {head.commit[:8]} of {name} does not hold {lost[0]} as it is here"
        message = f"{cause}; see whether a .gitignore on the hub names it, then run again"
        raise Failure("network_error", message, file=lost[0])
    return replace(plan, hash=head.commit, url=upload.address(name, head.commit))


def _check_destination(options: PushOptions, *, missing: bool, private: bool) -> None:
    name = options.repository
    if missing and not options.create:
        message = f"{name} is not on the hub, or the token may not see it; --create makes it"
        raise Failure("model_not_found", message)
    if options.private not in (None, private):
        kind = "private" if private else "public"
        message = f"{name} exists and is {kind}; to push there all the same, pass --{kind}"
        raise Failure("target_exists", message)


def _plan(
    local: _LocalFiles,
    options: PushOptions,
    published: dict[str, RemoteFile],
    created: bool,
    private: bool,
) -> Pushed:
    lacking = local.lacking_in(published)
    return Pushed(
        name=options.repository,
        branch=options.branch,
        hash=None,
        url="",
        action="pushed",
        source=builder.label(local.model),
        added=[name for name in lacking if name not in published],
        changed=[name for name in lacking if name in published],
        upload_bytes=sum(local.contents[name].size for name in lacking),
        ignored=local.ignored,
        remote_only=sorted(published.keys() - {*local.contents, *local.ignored}),
        created=created,
        private=private,
        dry_run=options.dry_run,
    )
