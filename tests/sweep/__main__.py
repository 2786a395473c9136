"""`make sweep` prints the table of all families; `make sweep FAMILIES="gemma3 bert"` of some."""

import importlib
import sys

importlib.import_module("mlxk.engine.device")  # it has to come before any import of MLX

from sweep import embedding, text, text_configs, text_models, vision, vision_models  # noqa: E402
from sweep.verdict import Verdict  # noqa: E402


def cell(verdict):
    if found := verdict.problems:
        return f"WRONG: {'; '.join(found[:2])}"
    notes = [f"{verdict.same} same"]
    notes += [f"{verdict.ties} tied"] * bool(verdict.ties) + ["in float32"] * verdict.in_float32
    return ", ".join(notes) + (f" ({verdict.drift:.1%})" if verdict.drift else "")


def checked(module, name, bits):
    try:
        return module.check(name, bits)
    except Exception as error:
        return Verdict([f"{error!r:.120}"])


def table(title, module, names, skipped):
    """Print a section, and return how many of its families are wrong."""
    names, wrong = [name for name in names if name in sys.argv[1:] or not sys.argv[1:]], 0
    if names:
        print(f"\n## {title}\n\n| Family | Batching | 16 bits | 4 bits |\n|---|---|---|---|")
    for name in names:
        if name in skipped:
            print(f"| {name} | skipped: {skipped[name]} | | |", flush=True)
            continue
        verdicts = [checked(module, name, bits) for bits in (16, 4)]
        runs = " / ".join(dict.fromkeys(v.batching for v in verdicts))
        print(f"| {name} | {runs} | {' | '.join(map(cell, verdicts))} |", flush=True)
        wrong += any(verdict.problems for verdict in verdicts)
    return wrong


wrong = table("Text", text, text_models.families(), text_configs.SKIPPED)
wrong += table("Vision", vision, vision_models.FAMILIES, {})
wrong += table("Embedding", embedding, embedding.FAMILIES, {})
sys.exit(f"{wrong} families are wrong" if wrong else 0)
