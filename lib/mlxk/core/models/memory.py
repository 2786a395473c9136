"""Estimates what a model needs in memory, and finds out what this machine can give."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.kv_cache import KVCacheSize, kv_cache_size
from mlxk.core.models.safetensors import Tensor, read_tensors
from mlxk.core.models.weights import weight_files

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_RUNTIME_MB = {"text": 170, "vision": 250, "speech": 250}
"""Python, the libraries, a tokenizer and one job's activations, as `make bench` measures them."""
_OTHER_RUNTIME_MB = 100
_PLANNED_TOKENS = 1024


@dataclass(frozen=True)
class Footprint:
    """A model's sizes in bytes. The weights take as much in memory as they do on disk."""

    parameters: int | None
    stored: int
    kv_cache: KVCacheSize
    runtime: int


def stored_bytes(model: ModelFolder) -> int:
    return sum(s.st_size for name in weight_files(model) if (s := model.files[name]))


def footprint(model: ModelFolder) -> Footprint:
    """Read the sizes from the weight files' headers. Raises `DamagedFile` if one is broken."""
    files = weight_files(model)
    if not files or not all(name.endswith(".safetensors") for name in files):
        return rough_footprint(model)  # an npz has no cheap header
    tensors = {key: t for name in files for key, t in read_tensors(model.path / name).items()}
    sizes = rough_footprint(model, _cached_value_bytes(tensors))
    return replace(sizes, parameters=_parameters(model, tensors))


def rough_footprint(model: ModelFolder, value_bytes: int = 2) -> Footprint:
    """Use only the config and the files' sizes, which are known for a model on the hub too."""
    kind = traits.kind(model)
    kv_cache = kv_cache_size(model, value_bytes) if kind in ("text", "vision") else KVCacheSize()
    runtime = _RUNTIME_MB.get(kind, _OTHER_RUNTIME_MB) * 10**6
    return Footprint(None, stored_bytes(model), kv_cache, runtime)


def planned_tokens(model: ModelFolder) -> int:
    """A model fits when its weights do, with the KV cache of this many tokens."""
    return min(traits.context_length(model) or _PLANNED_TOKENS, _PLANNED_TOKENS)


def estimated_bytes(model: ModelFolder) -> int:
    """The peak memory of one job, without reading any weight file."""
    sizes = rough_footprint(model)
    return sizes.stored + sizes.kv_cache.of(planned_tokens(model)) + sizes.runtime


def _parameters(model: ModelFolder, tensors: dict[str, Tensor]) -> int:
    quantization = traits.quantization(model)
    usual_bits = quantization["bits"] if quantization else None
    exceptions: object = model.config.get("quantization")
    count = 0
    for key, tensor in tensors.items():
        layer, _, part = key.rpartition(".")
        if f"{layer}.scales" not in tensors or part == "bias":
            count += tensor.count
        elif part in ("weight", "qweight"):
            own = exceptions.get(layer) if isinstance(exceptions, dict) else None
            bits = own.get("bits") if isinstance(own, dict) else None
            count += tensor.size * 8 // (bits or usual_bits or 4)
    return count


def _cached_value_bytes(tensors: dict[str, Tensor]) -> int:
    """Metal caches in the weights' type. The CPU kernels make 16 bits only of k_proj and v_proj."""
    candidates = [t for key, t in tensors.items() if sys.platform != "linux" or "k_proj.w" in key]
    return 2 if any(tensor.dtype != "F32" for tensor in candidates) else 4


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
