"""The three ways in which mlxk-rank gets a score: stored vectors, embedding and reranking."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

import numpy as np

from mlxk.cli import options
from mlxk.cli.fingerprint import fingerprint
from mlxk.cli.input.jobs import Job, JobInput
from mlxk.cli.input.texts import document_text, warn_if_unreadable
from mlxk.cli.job_handler import JobHandler
from mlxk.cli.pipeline import run_jobs
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.progress import notices
from mlxk.engine.base import LoadedModel
from mlxk.engine.embedding.request import Embedding, EmbeddingRequest, Relevance, RerankRequest
from mlxk.engine.scheduler import stream
from mlxk.engine.tasks import EMBED, RERANK, Task
from mlxk.operations.load import find_or_pull, identify_model, open_model
from mlxk.operations.rank import Vector, VectorSpace, unit_vector
from mlxk.output.progress import Bar

Request = TypeVar("Request")
Result = TypeVar("Result")
Embedder = LoadedModel[EmbeddingRequest, Embedding]

_SAME_VECTOR = 0.99  # This cosine leaves room for the rounding of another machine.


@dataclass(slots=True)
class Scored:
    job: Job
    score: float
    truncated: bool = False


@dataclass(slots=True)
class Located:
    """A job with its unit vector."""

    job: Job
    vector: Vector
    truncated: bool = False


def load(task: Task[Request, Result], name: str, args: Namespace) -> LoadedModel[Request, Result]:
    with Bar("downloading") as bar:
        chosen = options.engine_options(args)
        return open_model(task, name, chosen, server=args.server, progress=bar)


def is_reranker(name: str, args: Namespace) -> bool:
    """Tell a cross-encoder from an embedding model, and refuse any other model."""
    chosen = options.engine_options(args)
    try:
        if identify_model(EMBED, name, chosen, server=args.server) is None:
            with Bar("downloading") as bar:
                return traits.kind(find_or_pull(name, chosen, bar)) == "reranker"
    except Failure as refusal:
        try:
            return identify_model(RERANK, name, chosen, server=args.server) is not None
        except Failure:
            raise refusal from None
    return False


def embed_query(model: Embedder, args: Namespace) -> Vector:
    request = EmbeddingRequest(args.query, query=True, instruct=args.instruct)
    found = next(stream(model.engine, request))
    warn_if_unreadable(found.unreadable)
    if found.truncated:
        notices.warning(f"the model reads only the first {found.tokens} tokens of the query")
    return np.asarray(found.values, np.float32)


def warn_if_changed(model: Embedder, record: Located) -> None:
    """Embed a record's text again, since no hash shows rot, a repair or a change to a folder."""
    if not isinstance(text := record.job.fields.get("text"), str) or not text.strip():
        return
    if model.is_unedited and not _is_plain_embedding(model, record.job, text):
        return  # An instruction or an edited text explains another vector better than rot does.
    for query in (False, True):
        again = next(stream(model.engine, EmbeddingRequest(text, query=query)))
        if record.vector.dot(np.asarray(again.values, np.float32)) >= _SAME_VECTOR:
            return
    notices.warning(
        f"{model.name} now gives another vector for record {record.job.id}; "
        "check it with mlxk-health --deep, and if it was changed or repaired, "
        "the scores mean nothing until you embed everything again"
    )


def _is_plain_embedding(model: Embedder, result: Job, text: str) -> bool:
    """Tell by its fingerprint that mlxk-embed made a result of this text, with no instruction."""
    if not isinstance(fields := result.fields.get("input"), dict):
        return False
    jobs = product((fields, fields | {"text": text}), (False, True))
    return str(result.fields.get("fingerprint")) in (
        fingerprint(Job(result.id, own, named=named), [text, False, None], model.identity)
        for own, named in jobs
    )


def stored_vectors(jobs: Iterable[JobInput], space: VectorSpace) -> Iterator[Located | Outcome]:
    """Yield each record's own vector. A vector of another model ends the run."""
    known = space.model, space.hash, space.width
    for job in jobs:
        if not isinstance(job, Job):
            yield job
            continue
        try:
            vector = unit_vector(job.fields.get("embedding"))
        except Failure as failure:
            yield job.blame(failure)
            continue
        if (found := (job.fields.get("model"), job.fields.get("hash"), len(vector))) != known:
            try:
                space.require_same(VectorSpace(*found))
            except Failure as failure:
                raise job.blame(failure) from None
        warn_if_unreadable(job.fields.get("unreadable"))
        yield Located(job, vector, job.fields.get("truncated") is True)


@dataclass
class _Scoring(JobHandler[Request, Result]):
    """Runs jobs on a model that is open already."""

    model: LoadedModel[Request, Result]
    build: Callable[[Job], Request]
    read: Callable[[Job, Result], Located | Scored]

    def load(self) -> LoadedModel[Request, Result]:
        return self.model

    def request(self, job: Job) -> Request:
        return self.build(job)

    def recipe(self, request: Request) -> None:
        """A ranking is never resumed, so its fingerprints go unused."""

    def outcomes(
        self, job: Job, model: LoadedModel[Request, Result], request: Request, event: Result
    ) -> list[Located | Scored]:
        warn_if_unreadable(isinstance(event, Embedding | Relevance) and event.unreadable)
        return [self.read(job, event)]


def embedded(jobs: Iterable[JobInput], model: Embedder, args: Namespace) -> Iterator[Outcome]:
    """Yield a `Located` for each job's text, or its error."""
    handler = _Scoring(
        model,
        lambda job: EmbeddingRequest.of({"text": document_text(job, args)}),
        lambda job, found: Located(job, np.asarray(found.values, np.float32), found.truncated),
    )
    return run_jobs(jobs, handler, resume_file=None, show_progress=True)


def reranked(jobs: Iterable[JobInput], name: str, args: Namespace) -> Iterator[Outcome]:
    """Yield a `Scored` for each job's text, or its error."""
    if args.instruct:
        raise Failure("usage", f"--instruct is for embedding models, and {name} is a cross-encoder")
    handler = _Scoring(
        load(RERANK, name, args),
        lambda job: RerankRequest.of({"query": args.query, "text": document_text(job, args)}),
        lambda job, found: Scored(job, found.score, found.truncated),
    )
    return run_jobs(jobs, handler, resume_file=None, show_progress=True)
