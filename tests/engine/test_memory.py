"""Planning memory before a model is loaded."""

import pytest

from mlxk.core.models.folder import open_folder
from mlxk.core.models.memory import Footprint, container_room
from mlxk.engine.memory_plan import fit
from support.real_models import CHAT, EMBEDDER

HALF = Footprint(parameters=500_000, stored=1_000_000, upcast_bytes=2_000_000, kv_values=10)


@pytest.mark.parametrize(("tool", "model"), [("gen", CHAT), ("embed", EMBEDDER)])
def test_too_little_memory_is_refused_with_both_figures(real, tool, model):
    error = real(tool, model, "q", "--memory-limit", "50M").error
    assert (error["type"], error["available_bytes"]) == ("insufficient_memory", 50_000_000)
    assert error["needed_bytes"] > 80_000_000


def test_force_overrides(mlxk, babbler):
    assert mlxk("gen", babbler, "q", "--max-tokens", 1, "--memory-limit", "1k", "-f").one["text"]


def test_the_batch_narrows_first_and_then_widening_is_given_up(babbler):
    rooms = (10**9, 2_200_000, 1_500_000)
    ample, tight, small = (fit(open_folder(babbler), HALF, r, cpu=True, force=False) for r in rooms)
    assert (ample.upcast, tight.upcast, small.upcast) == (True, True, False)
    assert ample.kv_tokens > 1000 * tight.kv_tokens


def test_metal_keeps_the_models_own_type(babbler):
    assert not fit(open_folder(babbler), HALF, 10**9, cpu=False, force=False).upcast


def test_a_containers_limit_counts_and_its_page_cache_does_not(tmp_path):
    (group := tmp_path / "box").mkdir()
    for name, content in {"max": "1000", "current": "700", "stat": "inactive_file 200"}.items():
        (group / f"memory.{name}").write_text(content)
    (tmp_path / "cgroup").write_text("0::/box/task\n")
    assert container_room(tmp_path / "cgroup", tmp_path) == [500]
