"""What a model needs in memory, and what this machine can give."""

import sys
from dataclasses import dataclass
from pathlib import Path

from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.safetensors import read_tensors

_FLOAT32 = 4
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Footprint:
    """Bytes. `widened` is the weights in float32; `kv_values` counts numbers cached per token."""

    parameters: int | None
    stored: int
    upcast_bytes: int
    kv_values: int

    def needs(self, tokens: int, *, upcast: bool = False) -> int:
        weights = self.upcast_bytes if upcast else self.stored
        return weights + tokens * self.token_bytes(upcast=upcast)

    def token_bytes(self, *, upcast: bool) -> int:
        return self.kv_values * (_FLOAT32 if upcast or self.stored >= self.upcast_bytes else 2)


def stored_bytes(model: ModelFolder) -> int:
    return sum(s.st_size for name in traits.weight_files(model) if (s := model.files[name]))


def footprint(model: ModelFolder) -> Footprint:
    """From the weight files' headers. Raises `DamagedFile` if one is broken."""
    files, stored = traits.weight_files(model), stored_bytes(model)
    bits = (traits.quantization(model) or {}).get("bits")
    if not files or not all(name.endswith(".safetensors") for name in files):
        # An npz has no cheap header; MLX writes them in 16 bits unless quantized.
        return Footprint(None, stored, stored * 32 // (bits or 16), 0)
    tensors = {key: t for name in files for key, t in read_tensors(model.path / name).items()}
    parameters = 0
    for key, tensor in tensors.items():
        layer, _, part = key.rpartition(".")
        if f"{layer}.scales" not in tensors or part == "bias":
            parameters += tensor.count
        elif part in ("weight", "qweight"):
            own = (model.config.get("quantization") or {}).get(layer)
            layer_bits = own.get("bits") if isinstance(own, dict) else None
            parameters += tensor.size * 8 // (layer_bits or bits or 4)
    return Footprint(parameters, stored, parameters * _FLOAT32, _kv_values(model))


def _kv_values(model: ModelFolder) -> int:
    """Full attention in every layer: an upper bound for sliding-window and hybrid models."""
    if traits.kind(model) not in ("text", "vision"):
        return 0
    layers = traits.dimension(model, "num_hidden_layers", "n_layer", "num_layers") or 0
    heads = traits.dimension(model, "num_attention_heads", "n_head") or 1
    width = traits.dimension(model, "hidden_size", "n_embd", "d_model") or 0
    kv_heads = traits.dimension(model, "num_key_value_heads") or heads
    return 2 * layers * kv_heads * (traits.dimension(model, "head_dim") or width // heads)


def available_bytes() -> int:
    """Memory that can be had now, inside any container's limit."""
    import psutil

    memory = psutil.virtual_memory()
    if sys.platform == "darwin":
        # macOS compresses and evicts to make room, so free pages say little. Metal's working set
        # is the bound: about this share, and the engine asks for the exact figure.
        return int(memory.total * 0.75)
    else:
        return min([memory.available, *container_room(Path("/proc/self/cgroup"), _CONTROL_GROUPS)])


def container_room(membership: Path, mount: Path) -> list[int]:
    """What is left under each memory limit of this process's control groups, v1 or v2."""
    rooms = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        group = Path(path.lstrip("/"))
        for folder in (mount / controllers / level for level in (group, *group.parents)):
            if (room := _room(folder, legacy=bool(controllers))) is not None:
                rooms.append(room)
    return rooms


def _room(group: Path, *, legacy: bool) -> int | None:
    limit, usage = ("limit_in_bytes", "usage_in_bytes") if legacy else ("max", "current")
    prefix = "total_" if legacy else ""
    try:
        room = int((group / f"memory.{limit}").read_text())
        room -= int((group / f"memory.{usage}").read_text())
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # no such group here, or its limit is "max"
        return None
    page_cache = sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return max(0, room + page_cache)
