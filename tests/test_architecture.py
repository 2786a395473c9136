"""The rules of lib/README.md, with no exemptions. Imports inside functions count."""

import ast
import graphlib
import re
import sys
import tomllib
from importlib import metadata

import pytest

from support.commands import ROOT

LIB = ROOT / "lib"
PATHS = {
    ".".join(path.relative_to(LIB).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(
        [*LIB.rglob("*.py"), *LIB.rglob("*.pyi")]
    )  # A stub stands for compiled code.
}
TREES = {module: ast.parse(path.read_text()) for module, path in PATHS.items()}
ORDERS = {
    "mlxk": "cli server operations output engine hub core",
    "mlxk.core": "reports pack workspace health models cache fs machine extras progress errors",
}
"""Within each of these packages, a part imports only the parts listed after it."""
HEAVY = {"mlx", "mlx_lm", "mlx_vlm", "mlx_whisper", "numpy", "transformers", "huggingface_hub"}
TOOLS = sorted(path.name.removeprefix("mlxk-") for path in (ROOT / "bin").iterdir())


def imported_names(module):
    """Each (module, name) that `module` imports. The name is None for a whole module."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield (whole, None) if whole in TREES else (node.module, alias.name)


IMPORTS = {module: {source for source, _ in imported_names(module)} for module in TREES}


def defined_names(module):
    nodes = list(ast.walk(TREES[module]))
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return assigned | {node.name for node in nodes if isinstance(node, kinds)}


def imports_between_parts(package):
    """Each (part, other part, importer, imported) among the direct children of `package`."""
    parts = {
        module: module.removeprefix(f"{package}.").partition(".")[0]
        for module in TREES
        if module.startswith(f"{package}.")
    }
    return [
        (parts[module], parts[target], module, target)
        for module in parts
        for target in sorted(IMPORTS[module] & parts.keys())
        if parts[module] != parts[target]
    ]


def cycle(edges):
    sorter = graphlib.TopologicalSorter()
    for importer, imported, *_ in edges:
        sorter.add(imported, importer)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return " imports ".join(error.args[1])
    return None


def test_no_cycle_between_modules():
    assert cycle((module, target) for module in TREES for target in IMPORTS[module]) is None


def test_no_cycle_between_packages():
    packages = [module for module, path in PATHS.items() if path.name == "__init__.py"]
    cycles = {package: cycle(imports_between_parts(package)) for package in packages}
    assert {package: found for package, found in cycles.items() if found} == {}


@pytest.mark.parametrize("package", ORDERS)
def test_packages_import_only_later_ones(package):
    order = ORDERS[package].split()
    edges = imports_between_parts(package)
    assert {part for edge in edges for part in edge[:2]} <= set(order)
    wrong = [f"{m} imports {t}" for a, b, m, t in edges if order.index(a) > order.index(b)]
    assert not wrong, "\n".join(wrong)


def test_output_imports_no_other_package():
    assert [edge[2:] for edge in imports_between_parts("mlxk") if edge[0] == "output"] == []


def test_every_name_comes_from_the_module_that_defines_it():
    defined = {module: defined_names(module) for module in TREES}
    wrong = [
        f"{module} takes {name} from {source}"
        for module in TREES
        for source, name in imported_names(module)
        if name and source in TREES and name not in defined[source]
    ]
    assert not wrong, "\n".join(wrong)
    assert [module for module in TREES if "__all__" in defined[module]] == []


@pytest.mark.parametrize(
    ("library", "owner"),
    [(r"mlx(_\w+)?", "mlxk.engine"), ("huggingface_hub", "mlxk.hub")],
)
def test_each_library_has_one_importer(library, owner):
    users = {m for m in TREES for i in IMPORTS[m] if re.fullmatch(library, i.split(".")[0])}
    assert users
    assert {module for module in users if not module.startswith(owner)} == set()


def test_every_imported_library_is_declared():
    def normalized(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    # shtab runs only in `make install`, which installs it.
    declared = {normalized(requirement) for group in groups for requirement in group} | {"shtab"}
    providers = metadata.packages_distributions()
    libraries = {name.partition(".")[0] for names in IMPORTS.values() for name in names}
    undeclared = {
        library
        for library in libraries - sys.stdlib_module_names
        if declared.isdisjoint(map(normalized, providers.get(library, [library])))
    }
    assert undeclared == set()


def test_sizes():
    limits = {ast.FunctionDef: 50, ast.AsyncFunctionDef: 50, ast.ClassDef: 100}
    suffixes = {".py", ".pyi", ".c", ".cc", ".cpp", ".h", ".hpp"}
    sources = [path for path in LIB.rglob("*") if path.suffix in suffixes]
    long = [str(p.relative_to(LIB)) for p in sources if len(p.read_text().splitlines()) > 200]
    long += [
        f"{module}.{node.name}"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if type(node) in limits and node.end_lineno - node.lineno >= limits[type(node)]
    ]
    assert not long, "\n".join(long)


def test_any_is_rare():
    counts = {m: len(re.findall(r"\bAny\b", path.read_text())) for m, path in PATHS.items()}
    total = sum(counts.values())
    assert total < 150, " ".join(f"{module}:{n}" for module, n in counts.items() if n)


def test_files_are_named_for_a_subject():
    assert [m for m in TREES if re.search(r"\.(utils?|common|helpers?|misc)\b|\d$", m)] == []


def test_only_the_front_ends_print_or_exit():
    calls = [
        module
        for module, tree in TREES.items()
        if not module.startswith(("mlxk.cli", "mlxk.server", "mlxk.output"))
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "sys.exit", "exit")
    ]
    assert calls == []


def heavy_imports(shell, tool, *args):
    code = f"import sys; from mlxk.cli.tools.{tool} import main; sys.exit(main())"
    ran = shell.run([sys.executable, "-X", "importtime", "-c", code, *args])
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.status == 0, ran.stderr[-500:]
    assert "orjson" in imported
    return imported & HEAVY


@pytest.mark.parametrize("tool", TOOLS)
def test_help_imports_nothing_heavy(mlxk, tool):
    assert heavy_imports(mlxk, tool, "--help") == set()


@pytest.mark.parametrize(
    "command",
    ["ls", "show whisper-tiny", "health --all", "prune --dry-run", "fmt"]
    + ["rm --dry-run openai/whisper-tiny"],
)
def test_cache_tools_import_nothing_heavy(real, command):
    assert heavy_imports(real, *command.split()) == set()
