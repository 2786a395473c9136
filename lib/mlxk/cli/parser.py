"""The argument parser that every tool starts from, and the value types that tools share."""

import argparse
import math
import re
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from mlxk import __version__
from mlxk.core.errors import Failure
from mlxk.output.streams import OutputStream

_HELP_WIDTH = 78  # to find the terminal's, argparse imports shutil and three compressors
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)
_DURATION = re.compile(r"(\d+(?:\.\d+)?)([smhdwy]?)")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}


class _Store(argparse.Action):
    """The last value counts, as usual. For a text the user may have meant both, so it is noted."""

    def __call__(
        self, parser: object, args: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        earlier = getattr(args, self.dest)
        if flag and isinstance(earlier, str) and earlier not in (self.default, value):
            args.repeated_flags = {*args.repeated_flags, flag}
        setattr(args, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Abbreviations are off, so that a new flag never breaks an old script."""

    def __init__(self, tool: str, summary: str, examples: list[str], *, records: bool = True):
        lines = "".join(f"  {example}\n" for example in examples)
        super().__init__(
            prog=f"mlxk-{tool}",
            description=summary,
            epilog=f"examples:\n{lines}\nSee mlxk-{tool}(1) and mlxk(7).",
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=_HELP_WIDTH),
            allow_abbrev=False,
        )
        self.register("action", None, _Store)
        self.set_defaults(repeated_flags=())
        shared = self.add_argument_group("options of every tool")
        shared.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
        shared.add_argument("--debug", action="store_true", help="show tracebacks and library logs")
        if records:
            form = shared.add_mutually_exclusive_group()
            form.add_argument(
                "--json", action="store_true", help="write records, on a terminal too"
            )
            form.add_argument("--text", action="store_true", help="write the human view")

    @property
    def arguments(self) -> list[argparse.Action]:
        return self._actions  # argparse has no public way to list them

    def parse(self, argv: list[str]) -> argparse.Namespace:
        """Options may stand between the operands. argparse's way for that is slower, and rare."""
        self.set_defaults(argv=argv)
        args, unknown = self.parse_known_args(argv)
        if not unknown:
            return args
        return self.parse_args(argv) if "--" in argv else self.parse_intermixed_args(argv)

    def _print_message(self, message: str, file: object = None) -> None:
        """Write --help and --version. argparse's own method passes over a failure to write."""
        OutputStream().write(message.encode())

    def error(self, message: str) -> NoReturn:
        if flag := re.fullmatch(r"argument (?:\S*/)?(\S+): expected one argument", message):
            message += f" (write one that begins with a minus as {flag[1]}=VALUE)"
        raise Failure("usage", f"{message}; see {self.prog} --help")


def size(text: str) -> int:
    """Parse 200G (decimal) or 200GiB (binary) into bytes."""
    if not (match := _SIZE.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no size; write 500M, 200G or 16GiB")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def duration(text: str) -> float:
    """Parse 90, 90s, 15m, 12h, 30d, 2w or 1y into seconds."""
    if not (match := _DURATION.fullmatch(text)):
        forms = "90s, 15m (minutes), 12h, 30d, 2w or 1y"
        raise argparse.ArgumentTypeError(f"{text!r} is no duration; write {forms}")
    return float(match[1]) * _SECONDS[match[2]]


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {span}")
        return int(text)

    return parse
