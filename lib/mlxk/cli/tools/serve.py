"""mlxk-serve: models kept loaded, behind OpenAI's API and --server."""

import errno
import ipaddress
import os
import socket
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mlxk.cli.generation_options import add_decoding_flags, check_decoding_flags
from mlxk.cli.options import engine_options
from mlxk.cli.parser import Parser, duration, size, whole_number
from mlxk.cli.runner import Terminated, Tool, run
from mlxk.core.errors import Failure
from mlxk.core.extras import require_extra
from mlxk.core.models import traits
from mlxk.core.progress import notices
from mlxk.engine.tasks import GENERATE
from mlxk.server.log import log, log_warnings

if TYPE_CHECKING:
    from mlxk.engine.remote.control import ServerStatus
    from mlxk.server.model_pool import ModelPool
    from mlxk.server.model_registry import ModelRegistry

_CONTROL_OPTIONS = ("status", "stop", "json", "text", "debug")
_EXAMPLES = [
    "mlxk-serve --model HuggingFaceTB/SmolLM2-135M-Instruct &",
    "export MLXK_SERVER=http://127.0.0.1:8000; cat notes.txt | mlxk-gen SmolLM2",
    "export MLXK_SERVER=auto; mlxk-gen SmolLM2 'Say hello'; mlxk-serve --status",
    "MLXK_API_KEY=$(cat key.txt) mlxk-serve --host 0.0.0.0",
]


def parser() -> Parser:
    summary = "Keep models loaded for API clients, and for the tools' --server."
    parser = Parser("serve", summary, _EXAMPLES)
    add = parser.add_argument_group("models").add_argument
    add("--model", action="append", default=[], help="load this at the start (repeatable)")
    add(
        "--alias",
        action="append",
        default=[],
        type=_alias,
        metavar="NAME=MODEL",
        help="answer requests for NAME with MODEL (repeatable)",
    )
    add("--memory-limit", type=size, metavar="SIZE", help="for all loaded models, such as 8G")
    add("--idle-timeout", type=duration, default="30m", metavar="TIME", help="default 30m; 0: none")
    group = parser.add_argument_group("text and vision models")
    add = group.add_argument
    add("--batch-size", type=whole_number(1, 1024), metavar="N", help="answers at once (32)")
    add_decoding_flags(group)
    add = parser.add_argument_group("access").add_argument
    add("--host", default="127.0.0.1", help="beyond loopback, the default, it needs MLXK_API_KEY")
    add("--port", type=whole_number(0, 65535), default=8000, help="default 8000; 0: any free one")
    add("--allow-host", action="append", default=[], metavar="NAME", help="accept this Host too")
    add("--cors", action="append", default=[], metavar="ORIGIN", help="let this web page call")
    add("--max-queue", type=whole_number(1), default=128, metavar="N", help="open requests (128)")
    add("--max-body", type=size, default="100M", metavar="SIZE", help="of a request (100M)")
    add("--max-audio", type=size, default="2G", metavar="SIZE", help="of a recording (2G)")
    group = parser.add_argument_group("the servers of MLXK_SERVER=auto")
    add = group.add_mutually_exclusive_group().add_argument
    add("--status", action="store_true", help="show them, with their loaded models")
    add("--stop", action="store_true", help="let them finish their requests and exit")
    return parser


def _listen(host: str, port: int, *, has_key: bool) -> tuple[socket.socket, bool]:
    """Open the socket, and say whether other machines can reach it."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Failure("usage", f"--host {host} is no address or known name: {error}") from None
    family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first
    public = not ipaddress.ip_address(address[0]).is_loopback
    if public and not has_key:
        message = f"other machines can reach {host}; set MLXK_API_KEY to a secret, or drop --host"
        raise Failure("usage", message)
    try:
        return socket.create_server(address, family=family, backlog=1024), public
    except OSError as error:
        remedy = "another --port" if error.errno != errno.EADDRNOTAVAIL else "another --host"
        cause = os.strerror(error.errno or 0)
        message = f"cannot listen on {host} port {port}: {cause}; choose {remedy}"
        raise Failure("io_error", message) from error


def _alias(text: str) -> tuple[str, str]:
    name, _, model = text.partition("=")
    if not (name and model):
        raise ArgumentTypeError(f"{text!r} is not NAME=MODEL, such as gpt-4o=SmolLM2")
    return name, model


def _start_pool(args: Namespace, registry: "ModelRegistry") -> "ModelPool":
    from mlxk.server.model_pool import ModelPool, PoolOptions
    from mlxk.server.model_registry import resolve

    generation = engine_options(args)
    drafted = frozenset(m.name for m in registry.preloaded if traits.kind(m) in GENERATE.kinds)
    if args.draft_model is not None:
        if not drafted:
            raise Failure("usage", "--draft-model needs --model, the text model that it drafts for")
        GENERATE.require_kind(draft := resolve(args.draft_model))
        generation = generation._replace(draft_model=draft)
    pool = ModelPool(PoolOptions(args.idle_timeout, args.memory_limit, generation, drafted))
    for model in registry.preloaded:
        pool.preload(model)
    return pool


def _serve(args: Namespace) -> None:
    require_extra("serve")
    check_decoding_flags(args)
    if len(aliases := dict(args.alias)) < len(set(args.alias)):
        raise Failure("usage", "--alias gives one name to two models; keep one of them")
    key = os.environ.get("MLXK_API_KEY", "").strip() or None
    # This comes before the imports and the preloading, so that a client waits and is not refused.
    listener, public = _listen(args.host, args.port, has_key=bool(key))
    from mlxk.server.app import create_app, serve
    from mlxk.server.guard import Access
    from mlxk.server.model_registry import ModelRegistry
    from mlxk.server.request_queue import RequestQueue

    log_warnings()
    names = ["localhost", args.host, *args.allow_host, *[socket.gethostname()] * public]
    hosts, origins = frozenset(map(str.lower, names)), frozenset(o.rstrip("/") for o in args.cors)
    access = Access(key, public, hosts, origins, args.max_body, args.max_audio)
    registry = ModelRegistry(args.model, aliases)
    app = create_app(RequestQueue(_start_pool(args, registry), registry, args.max_queue), access)
    address, port = listener.getsockname()[:2]
    log("listening", url=f"http://{f'[{address}]' if ':' in address else address}:{port}")
    interruption = serve(app, listener)
    log("stopped")
    if interruption:
        raise Terminated(interruption)


def work(args: Namespace) -> Iterator["ServerStatus"]:
    if not (args.status or args.stop):
        _serve(args)
        return
    from mlxk.engine.remote import control

    for name, default in vars(parser().parse_args([])).items():
        if name not in _CONTROL_OPTIONS and getattr(args, name) != default:
            cause = "--status and --stop are about the servers of MLXK_SERVER=auto"
            raise Failure("usage", f"{cause}; drop --{name.replace('_', '-')}")
    if not (servers := list(control.statuses())):
        notices.warning("no server of MLXK_SERVER=auto is running")
    yield from map(control.stop, servers) if args.stop else servers


def main(argv: list[str] | None = None) -> int:
    # A model's thread may be inside MLX, which aborts if Python shuts down around it.
    os._exit(run(Tool("serve", parser, work), argv))
