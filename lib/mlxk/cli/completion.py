"""Shell completion, generated from the parsers: `python -m mlxk.cli.completion PREFIX`."""

import importlib
import pkgutil
import sys
from pathlib import Path

import shtab

from mlxk.cli import tools
from mlxk.cli.parser import Parser

# The first column of the table, without its head. Paths complete once they start like one.
_NAMES = "mlxk-ls --text 2>/dev/null | awk 'NR > 1 { print $1 }'"
_MODELS = {
    "bash": "_mlxk_models",
    "zsh": "_mlxk_models",
    "preamble": {
        "bash": f"""_mlxk_models() {{
  case $1 in
    .* | /* | '~'*) compgen -d -- "$1" ;;
    *) {_NAMES} | while read -r name; do [[ $name == "$1"* ]] && echo "$name"; done ;;
  esac
}}""",
        "zsh": f"""_mlxk_models() {{
  if [[ $PREFIX == [./~]* ]]; then _files -/; else compadd -- ${{(f)"$({_NAMES})"}}; fi
}}""",
    },
}
_BY_METAVAR = {"MODEL": _MODELS, "FILE": shtab.FILE, "DIR": shtab.DIRECTORY}
_PLACES = {"bash": "share/bash-completion/completions/{}", "zsh": "share/zsh/site-functions/_{}"}


def script(parser: Parser, shell: str) -> str:
    for action in parser.arguments:
        if completer := _BY_METAVAR.get(str(action.metavar or action.dest).upper()):
            action.complete = completer  # type: ignore[attr-defined]
    # shtab's zsh pattern for any number of operands completes only the first.
    return str(shtab.complete(parser, shell)).replace('"(*)::', '"*:').replace("'(*)'", "'*:'")


def install(prefix: Path) -> None:
    for tool in pkgutil.iter_modules(tools.__path__):
        parser = importlib.import_module(f"{tools.__name__}.{tool.name}").parser()
        for shell, place in _PLACES.items():
            target = prefix / place.format(parser.prog)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(script(parser, shell))


if __name__ == "__main__":
    install(Path(sys.argv[1]))
