"""mlxk-rm: delete models, revisions or workspaces."""

import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import pairwise

from mlxk.cli.deletion_options import add_consent, add_keep, must_ask, read_keep, require_consent
from mlxk.cli.input.items import Item, each, model_items
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.core.cache.repository import Repository, repository_sizes
from mlxk.core.errors import Failure
from mlxk.core.models.folder import workspace_home
from mlxk.core.models.names import ModelName
from mlxk.core.progress import notices
from mlxk.operations.describe import Model
from mlxk.operations.rm import Removal, Removed
from mlxk.output.wording import short_hash, size

_ADDED_BY_HAND = {"revision", "rev", "ref", "branch", "tag", "commit", "commit_hash", "sha"}
_OF_A_REVISION = {"hash", "refs", *_ADDED_BY_HAND}


def parser() -> Parser:
    parser = Parser(
        "rm",
        "Delete models or revisions from the cache, by their exact names.",
        [
            "mlxk-rm openai/whisper-tiny",
            "mlxk-rm --dry-run openai/whisper-tiny@169d4a43",
            "mlxk-ls --unused 30d | mlxk-rm --force --keep models.lock",
        ],
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="org/name[@revision] (default: from stdin)")
    add_consent(parser)
    add_keep(parser)
    add("--workspaces", action="store_true", help="delete workspaces too")
    return parser


def _named(item: Item) -> list[ModelName]:
    """Validate an item, so that a revision without its hash never means the whole model."""
    wanted = item.model()
    fields = item.value.keys() if isinstance(item.value, dict) else set()
    added = sorted(fields & _ADDED_BY_HAND) if wanted.scope == "model" and wanted.whole else ()
    if added and wanted.location != "workspace":
        cause = f'"scope":"model" means all revisions, and "{added[0]}" means one'
        raise Failure("invalid_input", f"{cause}; drop that field, or name org/name@revision")
    for field, value in item.overridden_revisions(wanted).items():
        if wanted.is_well_formed and not _are_one_commit(wanted, value):
            cause = f'{wanted} and its "{field}", {value}, are different revisions'
            raise Failure("invalid_input", f"{cause}; give only the one to delete")
    if wanted.wanted or wanted.scope == "model" or wanted.location == "workspace":
        return [wanted]
    if fields & _OF_A_REVISION or wanted.scope or _hints_at_revision(item, wanted):
        raise Failure("invalid_input", 'a record needs a "hash", or "scope":"model"')
    return [wanted]


def _are_one_commit(wanted: ModelName, other: str) -> bool:
    refs = Repository.named(wanted.name).refs()
    first, second = sorted(refs.get(label, label) for label in (wanted.revision or "", other))
    return second.startswith(first)


def _hints_at_revision(item: Item, wanted: ModelName) -> bool:
    """Whether a field, such as `path`, names an older revision, or the size is only a part."""
    if not (isinstance(item.value, dict) and wanted.is_well_formed):
        return False
    repository = Repository.named(wanted.name)
    ends = [str(value).rpartition("/")[2] for value in item.value.values()]
    commits = repository.commits()
    others = set(commits) - {repository.refs().get("main")} if len(commits) > 1 else ()
    stated = item.value.get("size_bytes")
    if others and isinstance(stated, int) and stated < sum(repository_sizes(repository).values()):
        return True
    if any(repository.refs().get(str(value)) in others for value in item.value.values()):
        return True
    return any(len(end) > 6 and commit.startswith(end) for commit in others for end in ends)


def _split_names(names: list[ModelName]) -> Iterator[Failure]:
    """In `org/name 169d4a43`, the first word alone would delete every revision."""
    for first, second in pairwise(names):
        if first.whole and first.is_well_formed and not second.location:
            repository, word = Repository.named(first.name), str(second).removeprefix("@")
            is_commit = len(word) > 3 and any(c.startswith(word) for c in repository.commits())
            if (is_commit or word in repository.refs()) and not (workspace_home() / word).exists():
                cause = f"{word} is a revision of {first.name}, and no model"
                yield Failure("invalid_input", f"{cause}; write {first.name}@{word}")


def _ask(model: Model) -> None:
    revision = f"@{short_hash(model.hash)}" if model.scope == "revision" else ""
    require_consent(f"{model.name}{revision} ({size(model.size_bytes)})")


def _is_piped_stdin(path: str) -> bool:
    return os.path.realpath(path) == os.path.realpath("/dev/stdin") and not os.path.isfile(path)


def work(args: Namespace) -> Iterable[Outcome]:
    if not args.models and any(map(_is_piped_stdin, args.keep or ())):
        raise Failure("usage", "stdin names the models to delete, so --keep needs another file")
    keep, items = read_keep(args), list(model_items(args.models))
    named = list(each(items, _named))
    faults = [outcome for outcome in named if not isinstance(outcome, ModelName)]
    faults += _split_names([name for name in named if isinstance(name, ModelName)])
    if any(isinstance(fault, Failure) for fault in faults):
        notices.warning("nothing was deleted, because part of the input is malformed")
        return faults
    removal = Removal(keep, workspaces=args.workspaces, dry_run=args.dry_run)

    def handle(item: Item) -> list[Removed]:
        return [removal.remove(item.model(), _ask if must_ask(args) else None)]

    return each(items, handle)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("rm", parser, work), argv)
