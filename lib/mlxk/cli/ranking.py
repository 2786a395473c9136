"""The work of mlxk-rank: choose a model for the input, score it, and write the best."""

import itertools
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlxk.cli import scoring
from mlxk.cli.input.jobs import Job, JobInput
from mlxk.cli.input.stdin import Stdin
from mlxk.cli.input.texts import check_template, text_jobs, warn_of_file_names
from mlxk.cli.input.vector_filter import VectorFilter
from mlxk.cli.scoring import Located, Scored
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.tasks import EMBED
from mlxk.operations.rank import Best, VectorSpace, similar_pairs
from mlxk.output import envelope
from mlxk.output.envelope import Relayed


@dataclass(frozen=True)
class Pair:
    ids: tuple[object, object]
    score: float


def rank(stdin: Stdin, args: Namespace) -> Iterator[Outcome]:
    """Yield the errors as they come, and then the ranking. The first record decides the method."""
    check_template(args)
    vector_filter = VectorFilter(stdin, args.top)
    jobs = text_jobs(vector_filter.items(args.template), args.template)
    for first in jobs:
        if isinstance(first, Job):
            break
        yield first
    else:
        if args.model:
            scoring.is_reranker(args.model, args)  # A wrong name is an error even without input.
        return
    jobs = itertools.chain([first], jobs)
    stored = VectorSpace.of(first.fields) if _has_vector(first, args) else None
    if not stored:
        jobs = warn_of_file_names(jobs)
    name = args.model or (stored and stored.model_name) or os.environ.get("MLXK_EMBED_MODEL") or ""
    if not name and args.template and isinstance(first.fields.get("embedding"), list):
        name = VectorSpace.of(first.fields).model_name or ""
    if not name and not (stored and args.duplicates is not None):
        message = "the input has no vectors that name their model; give -m MODEL"
        raise Failure("usage", f"{message}, or set MLXK_EMBED_MODEL")
    if args.duplicates is not None:
        yield from _duplicates(_vectors(jobs, name, stored, args), args)
    elif (args.model or not stored) and scoring.is_reranker(name, args):
        yield from _best(scoring.reranked(jobs, name, args), args.top)
    else:
        yield from _best(_cosines(jobs, name, vector_filter if stored else None, args), args.top)


def _has_vector(job: Job, args: Namespace) -> bool:
    """A template asks for another text than the one that a stored vector was made from."""
    return "embedding" in job.fields and not (job.is_row or args.template)


def _vectors(
    jobs: Iterable[JobInput], name: str, stored: VectorSpace | None, args: Namespace
) -> Iterator[Outcome]:
    if stored and not args.model:
        return scoring.stored_vectors(jobs, stored)
    if scoring.is_reranker(name, args):
        cause = f"--duplicates compares vectors, and {name} is a cross-encoder, which makes none"
        raise Failure("unsupported_model", f"{cause}; give an embedding model", name=name)
    model = scoring.load(EMBED, name, args)
    if not stored:
        return scoring.embedded(jobs, model, args)
    return scoring.stored_vectors(jobs, VectorSpace(model.name, model.hash, stored.width))


def _cosines(
    jobs: Iterable[JobInput], name: str, stored: VectorFilter | None, args: Namespace
) -> Iterator[Outcome]:
    """Score the vectors that come through `stored`, or without it, embed the texts."""
    model = scoring.load(EMBED, name, args)
    query = scoring.embed_query(model, args)
    space = VectorSpace(model.name, model.hash, len(query))
    if stored:
        stored.aim(query, space)
    located = scoring.stored_vectors(jobs, space) if stored else scoring.embedded(jobs, model, args)
    is_checked = not stored
    for found in located:
        if isinstance(found, Located):
            if not is_checked:
                scoring.warn_if_changed(model, found)
                is_checked = True
            yield Scored(found.job, float(query.dot(found.vector)), found.truncated)
        else:
            yield found


def _best(outcomes: Iterable[Outcome], top: int | None) -> Iterator[Outcome]:
    best, truncated = Best[Job](top), 0
    for outcome in outcomes:
        if isinstance(outcome, Scored):
            _drop_replaced_fields(outcome.job)
            best.add(outcome.score, outcome.job)
            truncated += outcome.truncated
        else:
            yield outcome
    _warn_of_truncation(truncated)
    for place, (score, job) in enumerate(best.in_order(), 1):
        data = {"id": job.id, **job.fields, "score": score, "rank": place}
        yield Relayed(envelope.success("rank", data))


def _drop_replaced_fields(job: Job) -> None:
    """A vector and the marks of an earlier ranking are expected to go. The user's own are not."""
    lost = [] if job.is_ranked else [name for name in job.fields if name in ("score", "rank")]
    if not isinstance(job.fields.pop("embedding", []), list):
        lost.append("embedding")
    for name in lost:
        notices.warning_once(
            f'the ranking leaves out the input\'s own "{name}"; to keep it, rename it'
        )


def _duplicates(outcomes: Iterable[Outcome], args: Namespace) -> Iterator[Outcome]:
    ids, vectors, truncated = [], [], 0
    for outcome in outcomes:
        if isinstance(outcome, Located):
            ids.append(outcome.job.id)
            vectors.append(outcome.vector)
            truncated += outcome.truncated
        else:
            yield outcome
    _warn_of_truncation(truncated)
    best = Best[tuple[object, object]](args.top)
    for score, first, second in similar_pairs(vectors, args.duplicates):
        best.add(score, (ids[first], ids[second]))
    yield from (Pair(pair, score) for score, pair in best.in_order())


def _warn_of_truncation(count: int) -> None:
    if count:
        remedy = "use mlxk-split, or with a cross-encoder perhaps a shorter query"
        notices.warning(f"texts that were scored by their beginning: {count}; {remedy}")
