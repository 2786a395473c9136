"""Generate text: the one engine behind mlxk-gen, mlxk-chat, mlxk-bench and the server."""

import json
from dataclasses import dataclass
from typing import Any

from mlxk.core.errors import Failure
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import UNWATCHED, Progress
from mlxk.engine.base import Loaded, Worker
from mlxk.engine.text.request import Completion, Request
from mlxk.operations.load import LoadOptions, Plan, loading, plan_load, ready_model

KINDS: tuple[traits.Kind, ...] = ("text", "vision")


@dataclass(frozen=True)
class EngineOptions:
    batch_size: int = 32
    prefix_cache: bool = True
    adapter: str | None = None
    trust_remote_code: bool = False
    sharded: bool = False


@dataclass(frozen=True)
class Generated:
    id: Any
    model: str
    hash: str | None
    text: str
    input: dict[str, Any]
    finish_reason: str
    usage: dict[str, int]
    timing: dict[str, float | None]
    reasoning: str | None = None
    json: Any = None
    tool_calls: list[dict[str, Any]] | None = None
    images: list[dict[str, Any]] | None = None


def generated(
    id: Any, fields: dict[str, Any], model: Loaded, request: Request, answer: Completion
) -> Generated:
    whole_json = request.settings.schema is not None and answer.finish_reason == "stop"
    return Generated(
        id,
        model.name,
        model.hash,
        answer.text,
        fields,
        answer.finish_reason,
        {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.completion_tokens},
        answer.timing,
        answer.reasoning or None,
        json.loads(answer.text, parse_int=_integer) if whole_json else None,
        answer.tool_calls or None,
        answer.images or None,
    )


def _integer(digits: str) -> int | float:
    """A schema's `integer` has no bound, but a record's has 64 bits."""
    return int(digits) if len(digits) < 19 else float(digits)


def start(
    name: str, load: LoadOptions, options: EngineOptions, progress: Progress = UNWATCHED
) -> Loaded:
    model = ready_model(name, KINDS, load, progress)
    shares = 1
    if options.sharded:
        from mlxk.engine.text.distributed import rank_count

        shares = rank_count()
    worker = open_engine(model, plan_load(model, load, shares), options)
    return Loaded(model.name, model.hash, worker)


def open_engine(model: ModelFolder, plan: Plan, options: EngineOptions) -> Worker:
    with loading(model):
        if traits.kind(model) == "text":
            return _text_engine(model, plan, options)
        if options.sharded:
            raise Failure("unsupported_model", "only text models can be sharded", name=model.name)
        from mlxk.engine.text.vision import VisionEngine

        return VisionEngine(
            model,
            adapter=options.adapter,
            trusted=options.trust_remote_code,
            widen=plan.widen,
            kv_tokens=plan.kv_tokens,
        )


def _text_engine(model: ModelFolder, plan: Plan, options: EngineOptions) -> Worker:
    from mlxk.engine.text import loader
    from mlxk.engine.text.engine import TextEngine

    if options.sharded:
        parts = loader.load_sharded(model, trusted=options.trust_remote_code, widen=plan.widen)
    else:
        parts = loader.load(
            model.path, adapter=options.adapter, trusted=options.trust_remote_code, widen=plan.widen
        )
    kv_tokens, prefix_bytes = plan.kv_tokens, plan.prefix_bytes if options.prefix_cache else 0
    if options.sharded:
        from mlxk.engine.text.distributed import least

        # Every rank has to make the same decisions, whatever memory it has.
        kv_tokens, prefix_bytes = least(kv_tokens or 0) or None, 0
    return TextEngine(
        model, *parts, width=options.batch_size, kv_tokens=kv_tokens, prefix_bytes=prefix_bytes
    )
