"""The rules of lib/README.md, with no exemptions. Imports inside functions count."""

import ast
import graphlib
import re
import sys

import pytest

from support.commands import ROOT

LIB = ROOT / "lib"
TREES = {
    ".".join(path.relative_to(LIB).with_suffix("").parts).removesuffix(".__init__"): (
        path,
        ast.parse(path.read_text()),
    )
    for path in sorted(LIB.rglob("*.py"))
}
MAY_IMPORT = {
    "core": {"core"},
    "operations": {"operations", "core"},
    "output": {"output"},
    "cli": {"cli", "operations", "output"},
}
HEAVY = {"mlx", "mlx_lm", "mlx_vlm", "mlx_whisper", "numpy", "transformers", "huggingface_hub"}
TOOLS = sorted(path.name.removeprefix("mlxk-") for path in (ROOT / "bin").iterdir())


def imports(module):
    found = set()
    for node in ast.walk(TREES[module][1]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in TREES else node.module for name in names}
    return found


def test_no_import_cycles():
    graph = {module: imports(module) & TREES.keys() for module in TREES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)


def test_layers_import_only_what_is_below_them():
    wrong = [
        (module, target)
        for module in TREES.keys() - {"mlxk"}
        for target in imports(module)
        if target.startswith("mlxk.")
        and target.split(".")[1] not in MAY_IMPORT[module.split(".")[1]]
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("library", "owner"),
    [(r"mlx(_\w+)?", "mlxk.engine"), ("huggingface_hub", "mlxk.hub")],
)
def test_each_library_has_one_importer(library, owner):
    users = {m for m in TREES for i in imports(m) if re.fullmatch(library, i.split(".")[0])}
    assert users
    assert {module for module in users if not module.startswith(owner)} == set()


def test_sizes():
    limits = {ast.FunctionDef: 50, ast.AsyncFunctionDef: 50, ast.ClassDef: 100}
    long = [m for m, (path, _) in TREES.items() if len(path.read_text().splitlines()) > 200]
    long += [
        f"{module}.{node.name}"
        for module, (_, tree) in TREES.items()
        for node in ast.walk(tree)
        if type(node) in limits and node.end_lineno - node.lineno >= limits[type(node)]
    ]
    assert long == []


def test_files_are_named_for_a_subject():
    assert [m for m in TREES if re.search(r"\.(utils?|common|helpers?|misc)\b|\d$", m)] == []


def test_operations_and_core_never_print_or_exit():
    calls = [
        module
        for module, (_, tree) in TREES.items()
        if module.startswith(("mlxk.core", "mlxk.operations"))
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "sys.exit", "exit")
    ]
    assert calls == []


@pytest.mark.parametrize(
    "command",
    [f"{tool} --help" for tool in TOOLS]
    + ["ls", "show whisper-tiny", "health --all", "prune --dry-run", "fmt"]
    + ["rm --dry-run openai/whisper-tiny"],
)
def test_help_and_cache_tools_import_nothing_heavy(real, command):
    tool, *args = command.split()
    code = f"import sys; from mlxk.cli.tools.{tool} import main; sys.exit(main())"
    ran = real.run([sys.executable, "-X", "importtime", "-c", code, *args])
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.status == 0
    assert "orjson" in imported
    assert imported & HEAVY == set()
