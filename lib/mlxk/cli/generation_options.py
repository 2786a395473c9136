"""The flags that mlxk-gen and mlxk-chat share, and the model that they ask for."""

import os
import re
from argparse import Namespace, _ArgumentGroup

from mlxk.cli import options
from mlxk.cli.input.texts import warn_of_escape
from mlxk.cli.options import operand_text
from mlxk.cli.parser import Parser, whole_number
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.engine.tasks import GENERATE
from mlxk.engine.text.sampling_params import REASONING_EFFORTS, SamplingParams
from mlxk.operations.generate import TextModel
from mlxk.operations.load import find_or_pull, open_model
from mlxk.output.progress import Bar


def add_generation(parser: Parser) -> None:
    options.add_model(parser, "a text or vision model", "MLXK_GEN_MODEL")
    add = parser.add_argument_group("answers").add_argument
    add("--system", type=operand_text, metavar="TEXT", help="the system prompt")
    add("--max-tokens", type=int, metavar="N", help="most new tokens (default: 2048)")
    add("--temperature", type=float, metavar="T", help="above 0 to sample (default: 0, repeatable)")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that sum to P")
    add("--top-k", type=int, metavar="K", help="sample from the K likeliest tokens")
    add("--min-p", type=float, metavar="P", help="skip tokens under P times the likeliest's chance")
    add("--repetition-penalty", type=float, metavar="R", help="above 1 to discourage repeats")
    add("--seed", type=int, metavar="N", help="make sampling repeatable")
    add("--stop", action="append", metavar="TEXT", help="end before this text (repeatable)")
    add("--no-think", "--no-reasoning", action="store_true", help="answer without reasoning")
    add("--reasoning-effort", choices=REASONING_EFFORTS, help="for models that have the setting")
    engine = parser.add_argument_group("engine")
    engine.add_argument("--adapter", metavar="DIR", help="apply the LoRA adapter in DIR")
    add_decoding_flags(engine)
    options.add_remote_code(parser)
    options.add_server(parser)
    options.add_loading(parser)


def add_decoding_flags(group: _ArgumentGroup) -> None:
    add = group.add_argument
    add("--kv-bits", type=int, choices=(4, 8), help="quantize the KV cache")
    add("--max-kv-size", type=whole_number(16), metavar="N", help="cache at most N tokens")
    add("--draft-model", metavar="MODEL", help="a small model that guesses ahead")
    add("--num-draft-tokens", type=whole_number(1, 64), metavar="N", help="guesses (default: 3)")


def settings_of(fields: dict[str, object]) -> SamplingParams:
    try:
        settings = SamplingParams().updated(fields)
    except Failure as failure:
        message = re.sub(
            r"(?:^|(?<=; drop ))\w+",
            lambda name: f"--{name[0].replace('_', '-')}" if name[0] in fields else name[0],
            failure.message,
        )
        raise Failure("usage", message) from None
    if settings.filters_in_vain:
        notices.warning("--top-p, --top-k and --min-p change nothing without a --temperature")
    for stop in settings.stop or ():
        warn_of_escape("--stop", stop)
    return settings


def check_engine_flags(args: Namespace) -> None:
    local_only = ("--adapter", "--no-prefix-cache", "--kv-bits", "--max-kv-size", "--draft-model")
    options.refuse_with_server(args, *local_only)
    if args.adapter is not None and not os.path.isdir(args.adapter):
        raise Failure("usage", f"--adapter takes a folder, and {args.adapter} is none")
    check_decoding_flags(args)


def check_decoding_flags(args: Namespace) -> None:
    if args.num_draft_tokens and args.draft_model is None:
        raise Failure("usage", "--num-draft-tokens needs --draft-model")
    if args.max_kv_size and (args.kv_bits or args.draft_model is not None):
        raise Failure("usage", "--max-kv-size does not work with --kv-bits or --draft-model")


def open_text_model(args: Namespace, *, has_media: bool, sharded: bool = False) -> TextModel:
    chosen = options.engine_options(args)._replace(
        prefix_cache=not getattr(args, "no_prefix_cache", False),
        sharded=sharded,
        expects_media=has_media and not args.server,
    )
    shown = args.form == "human"
    with Bar("downloading") as bar:
        if args.draft_model is not None:
            GENERATE.require_kind(draft := find_or_pull(args.draft_model, chosen, bar))
            chosen = chosen._replace(draft_model=draft)
        return open_model(
            GENERATE, args.model, chosen, server=args.server, partials=shown, progress=bar
        )
