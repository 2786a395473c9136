"""The manual agrees with the tools."""

import importlib
import re
import shutil
import subprocess
import sys
import tomllib
import typing

import pytest

from mlxk.core.errors import ErrorType
from support.commands import ROOT

TOOLS = sorted(path.stem for path in (ROOT / "lib/mlxk/cli/tools").glob("[!_]*.py"))
PAGES = sorted((ROOT / "man").iterdir())
EVERY_TOOLS = {"-h", "--help", "--version", "--debug", "--json", "--text"}


def page(name):
    return (ROOT / "man" / name).read_text().replace("\\\n", "")


def test_launchers_scripts_modules_and_pages_name_the_same_tools():
    commands = [f"mlxk-{tool}" for tool in TOOLS]
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts == {f"mlxk-{tool}": f"mlxk.cli.tools.{tool}:main" for tool in TOOLS}
    assert sorted(path.name for path in (ROOT / "bin").iterdir()) == commands
    assert sorted(path.stem for path in PAGES if path.suffix == ".1") == commands
    assert sorted(re.findall(r"^\.It Xr (\S+) 1", page("mlxk.7"), re.M)) == commands
    assert set(re.findall(r"`(mlxk-\w+)`", (ROOT / "README.md").read_text())) == set(commands)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_page_lists_the_options_of_its_parser(tool):
    parser = importlib.import_module(f"mlxk.cli.tools.{tool}").parser()
    offered = {flag for action in parser.arguments for flag in action.option_strings}
    section = page(f"mlxk-{tool}.1").partition(".Sh OPTIONS")[2].partition("\n.Sh ")[0]
    heads = " ".join(re.findall(r"^\.It Fl .*", section, re.M))
    listed = {f"-{name}" for name in re.findall(r"(?:Fl|[,|]) (-[\w-]+|\w\b)", heads)}
    assert listed == offered - EVERY_TOOLS


def test_every_error_type_is_documented():
    listed = page("mlxk-records.5").partition("The types are")[2].partition(".Ss")[0]
    assert tuple(re.findall(r"\.Li (\w+)", listed)) == typing.get_args(ErrorType)


def test_pages_refer_only_to_pages_that_exist():
    references = {r for p in PAGES for r in re.findall(r"Xr (mlxk\S*) (\d)", p.read_text())}
    assert {f"{name}.{section}" for name, section in references} == {p.name for p in PAGES}


@pytest.mark.skipif(not shutil.which("mandoc"), reason="needs mandoc")
def test_mandoc_has_no_complaint():
    # It looks for cross-references among the installed pages; the test above has ours.
    lint = subprocess.run(["mandoc", "-Tlint", *PAGES], capture_output=True, text=True)
    assert [line for line in lint.stdout.splitlines() if "referenced manual" not in line] == []


def test_a_launcher_runs_the_checkout_from_anywhere(mlxk):
    if not (ROOT / ".venv").exists():
        pytest.skip("needs make setup")
    assert mlxk.run([ROOT / "bin/mlxk-ls", "--version"]).text.startswith("mlxk-ls 0.")


@pytest.fixture
def completing(real):
    assert real.run([sys.executable, "-m", "mlxk.cli.completion", "."]).status == 0
    return real


@pytest.mark.parametrize(
    ("words", "offer"),
    [
        ("mlxk-gen --no-ti", ["--no-tiling"]),
        ("mlxk-gen openai/wh", ["openai/whisper-base", "openai/whisper-tiny"]),
        ("mlxk-transcribe -m openai/whisper-t", ["openai/whisper-tiny"]),
        ("mlxk-rm sent", ["sentence-transformers/all-MiniLM-L6-v2"]),
        ("mlxk-transcribe --format s", ["srt"]),
    ],
)
def test_bash_completion(completing, words, offer):
    tool = words.split()[0]
    script = f"""source share/bash-completion/completions/{tool}
        COMP_WORDS=({words}) COMP_CWORD={words.count(" ")}
        $(complete -p {tool} | grep -o '_shtab[a-z_]*'); echo "${{COMPREPLY[@]}}" """
    assert completing.pipeline(script).text.split() == offer


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_zsh_completion(completing):
    script = r"""
        for file in share/zsh/site-functions/*; do zsh -n $file || exit; done
        zmodload zsh/zpty && zpty shell zsh -f
        zpty -w shell 'fpath=($PWD/share/zsh/site-functions $fpath); autoload compinit; compinit -u'
        zpty -w shell $'mlxk-show gpt2 openai/whisper-t\t > shown; exit'
        zpty -r shell > /dev/null; cat shown"""
    assert completing.run(["zsh", "-fc", script]).ok[1]["name"] == "openai/whisper-tiny"
