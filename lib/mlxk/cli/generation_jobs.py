"""What mlxk-gen does with each job."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cached_property

from mlxk.cli.answer_warnings import AnswerWarnings
from mlxk.cli.generation_warnings import GenerationWarnings
from mlxk.cli.input.jobs import Job
from mlxk.cli.input.texts import job_fields
from mlxk.cli.job_handler import JobHandler
from mlxk.cli.options import engine_options
from mlxk.cli.sink import Outcome, Streamed
from mlxk.engine.base import ModelIdentity
from mlxk.engine.tasks import GENERATE
from mlxk.engine.text.request import Completion, Delta, GenerationRequest
from mlxk.operations.compose import RequestBuilder
from mlxk.operations.generate import TextModel, generated
from mlxk.operations.load import identify_model
from mlxk.output.envelope import Record

_ADAPTER_FILES = ("adapter_config.json", "adapters.safetensors")


def _sha256(content: bytes) -> str:
    from hashlib import sha256  # A job without files is spared loading OpenSSL.

    return sha256(content).hexdigest()


class Generation(JobHandler[GenerationRequest, Delta | Completion]):
    def __init__(
        self, args: Namespace, builder: RequestBuilder, load: Callable[[], TextModel]
    ) -> None:
        self._args, self._builder, self._load = args, builder, load
        self._warnings, self._answer_warnings = GenerationWarnings(args), AnswerWarnings(args)

    def load(self) -> TextModel:
        return self._load()

    def identify(self) -> ModelIdentity | None:
        args = self._args
        return identify_model(GENERATE, args.model, engine_options(args), server=args.server)

    def request(self, job: Job) -> GenerationRequest:
        args, only = self._args, None
        fields = job_fields(job, args)
        if job.is_result:
            only = ["text"]
            if not args.no_job_options:
                self._warnings.check_result(job)
        elif job.is_row:
            only = ["prompt", "text"]
            if not (args.template or args.no_job_options):
                self._warnings.check_row(job)
        elif args.no_job_options and args.input != "files":
            only = ["prompt", "text", "messages"]
        elif args.input != "files":
            self._warnings.check_settings(job, self._builder.untemplated(fields))
        request = self._builder.request(fields, only)
        self._warnings.check_request(job, fields, request)
        return request

    def recipe(self, request: GenerationRequest) -> object:
        files = [_sha256(file.content) for file in request.images + request.audio]
        settings = request.settings.changed()
        # The order of a schema's properties is that of the answer's, so it must not be sorted away.
        return [request.messages, repr(sorted(settings.items())), files, self._engine_recipe]

    @cached_property
    def _engine_recipe(self) -> dict[str, object]:
        args = self._args
        recipe = {"kv_bits": args.kv_bits, "max_kv_size": args.max_kv_size}
        if args.adapter:
            from mlxk.core.fs.hashing import sha256_file  # It is slow to import.

            for name in _ADAPTER_FILES:
                path = os.path.join(args.adapter, name)
                recipe[name] = sha256_file(path) if os.path.isfile(path) else "missing"
        return {name: value for name, value in recipe.items() if value is not None}

    def accepts(self, job: Job, request: GenerationRequest, data: Record) -> bool:
        """A result without a fingerprint may still show that other options made it."""
        settings, count = request.settings, (data.get("usage") or {}).get("completion_tokens", 0)
        if "fingerprint" in data:
            return True
        if settings.schema is not None and "json" not in data:
            return False
        if data.get("finish_reason") == "length" and count < settings.max_tokens:
            return False
        if settings.choices and data.get("text") not in settings.choices:
            return False
        return settings.logprobs is None and bool(count <= settings.max_tokens)

    def outcomes(
        self, job: Job, model: TextModel, request: GenerationRequest, event: Delta | Completion
    ) -> Iterator[Outcome]:
        if isinstance(event, Completion):
            yield generated(job.id, job.fields, job.fingerprint, model, request, event)
            self._answer_warnings.check_answer(job, request, event)
        elif event.text and self._args.form == "human" and not self._args.no_stream:
            yield Streamed(event.text)
