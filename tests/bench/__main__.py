"""`make bench` runs every module here that has a `run`; `make bench BENCH=cache` runs one."""

import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

import bench
from support import real_models
from support.commands import Shell

names = sys.argv[1:] or [m.name for m in pkgutil.iter_modules(bench.__path__) if m.name[0] != "_"]
for name in names:
    if run := getattr(importlib.import_module(f"bench.{name}"), "run", None):
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="mlxk-bench-") as home:
            run(Shell(Path(home), HF_HOME=str(real_models.fetch())))
