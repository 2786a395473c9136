"""mlxk-prune: delete what no model needs."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable

from mlxk.cli.deletion_options import add_consent, add_keep, must_ask, read_keep, require_consent
from mlxk.cli.parser import Parser
from mlxk.cli.runner import Tool, run
from mlxk.cli.sink import Outcome
from mlxk.operations.prune import Pruned, prune
from mlxk.output.views.actions import leftover
from mlxk.output.wording import size


def parser() -> Parser:
    parser = Parser(
        "prune",
        "Delete abandoned downloads, orphan blobs and superseded revisions from the cache.",
        ["mlxk-prune --dry-run", "mlxk-prune --force --keep models.lock"],
    )
    add_consent(parser)
    add_keep(parser)
    return parser


def _summary(found: list[Pruned]) -> str:
    counts = Counter(leftover(one.kind, one.path) for one in found)
    things = ", ".join(f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items())
    return f"{things} ({size(sum(one.freed_bytes for one in found))})"


def work(args: Namespace) -> Iterable[Outcome]:
    keep = read_keep(args)
    if must_ask(args):
        trial = list(prune(keep, dry_run=True))
        if not (found := [one for one in trial if isinstance(one, Pruned)]):
            return trial
        require_consent(_summary(found))
    return prune(keep, dry_run=args.dry_run)


def main(argv: list[str] | None = None) -> int:
    return run(Tool("prune", parser, work), argv)
