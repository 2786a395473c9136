"""Makes a workspace from a model, with converted weights or a new index."""

import re
from collections.abc import Callable
from pathlib import Path

from mlxk.core.errors import Failure
from mlxk.core.fs.copy import copy_files
from mlxk.core.fs.disk import require_space
from mlxk.core.health.integrity import require_healthy, require_one_set
from mlxk.core.models import file_roles, traits
from mlxk.core.models.adapters import warn_of_idle_adapter
from mlxk.core.models.compatibility import refused_code, why_refused
from mlxk.core.models.folder import ModelFolder, open_folder, workspace_home
from mlxk.core.models.names import ModelName
from mlxk.core.models.safetensors import INDEX, build_index
from mlxk.core.models.weights import weight_files
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.core.workspace import builder, manifest
from mlxk.core.workspace.inventory import blob_names, inventory, size_of
from mlxk.engine.convert.recipe import Recipe
from mlxk.operations.sources import Transferred, find_source, short_name, transferred

_SUPERSEDED = re.compile(
    r"config\.json|hf_quant_config\.json|quantize_config\.json|[^/]*\.index\.json"
    r"|(?:model|weights|consolidated)[^/]*\.safetensors"
)


def convert(
    wanted: ModelName,
    recipe: Recipe,
    output: str | None = None,
    *,
    trusted: bool = False,
    progress: Progress = UNWATCHED,
) -> Transferred:
    """Convert a model by a recipe whose defaults `Recipe.completed` has filled in."""

    def result_name(name: str) -> str:
        return f"{short_name(name)}-{recipe.suffix()}"

    source = find_source(wanted, result_name)
    target = Path(output) if output else workspace_home() / result_name(source.name)
    builder.check_outside(target, [source])
    with source.reading():
        action = "converted" if _make(source, recipe, target, trusted, progress) else "unchanged"
    return transferred(open_folder(target), action, builder.label(source))


def _make(
    source: ModelFolder, recipe: Recipe, target: Path, trusted: bool, progress: Progress
) -> bool:
    """Build the workspace, and return False if it turns out to be there already."""
    require_healthy(source)
    require_one_set(source)
    if not recipe.repair_index:
        _require_convertible(source, recipe, trusted)
        warn_of_idle_adapter(source)
    step = builder.step_from(source, "convert", progress)
    step["settings"] = recipe.settings()
    if builder.is_up_to_date(target, step, progress):
        builder.require_same_files(source, target, lambda name: _is_carried(source, name))
        return False
    provenance = manifest.provenance(source).then(step)
    if recipe.repair_index:
        fill = _plan_repair(source, progress)
    else:
        fill = _plan_conversion(source, recipe, target, trusted, progress)
    if source.repository:  # damage would be beyond finding once the weights are rewritten
        blob_names(source, inventory(source, builder.tracked_files(source), progress))
    return builder.build(target, provenance, fill, progress)


def _require_convertible(source: ModelFolder, recipe: Recipe, trusted: bool) -> None:
    kind = traits.kind(source)
    if source.config.get("model_file") and not trusted:
        raise refused_code(source)
    reason = None if source.config.get("model_file") else why_refused(source)
    if kind not in ("text", "vision", "unknown") and traits.architecture(source) != "whisper":
        article = "an" if kind == "embedding" else "a"
        reason = f"it is {article} {kind} model, and only text, vision and Whisper models can be"
    if kind == "speech" and recipe.mix:
        reason = "mlx-whisper takes one bit width for all layers; use --quantize, not --recipe"
    if reason or kind == "unknown":
        raise _unsupported(source, f"cannot be converted: {reason or 'its kind is unknown'}")


def _plan_repair(source: ModelFolder, progress: Progress) -> Callable[[Path], None]:
    shards = sorted(name for name in weight_files(source) if name.endswith(".safetensors"))
    if not shards:
        raise _unsupported(source, "has no safetensors weights, so there is nothing to index")
    index = build_index(source.path, shards)
    names = [name for name in builder.tracked_files(source) if name != INDEX]

    def fill(folder: Path) -> None:
        copy_files(source.path, names, folder, source.name, progress)
        (folder / INDEX).write_text(index)

    return fill


def _plan_conversion(
    source: ModelFolder, recipe: Recipe, target: Path, trusted: bool, progress: Progress
) -> Callable[[Path], None]:
    from mlxk.engine.convert.conversion import Conversion

    conversion = Conversion(source, recipe, trusted=trusted)
    tracked = builder.tracked_files(source)
    names = [name for name in tracked if _is_carried(source, name)]
    others = set(tracked).difference(names, weight_files(source))
    if left := sorted(filter(file_roles.is_weights, others)):
        listed = ", ".join(left[:20]) + ", ..." * (len(left) > 20)
        notices.warning(f"these files are taken for other weights, and are not copied: {listed}")
    require_space(target.resolve().parent, conversion.size + size_of(source, names), source.name)

    def fill(folder: Path) -> None:
        copy_files(source.path, names, folder, source.name, progress)
        conversion.write(folder, progress)

    return fill


def _is_carried(source: ModelFolder, name: str) -> bool:
    """Tell whether a file is copied: all are, but the old weights and what describes them."""
    if name in weight_files(source) or _SUPERSEDED.fullmatch(name):
        return False
    return name.endswith(".safetensors") or not file_roles.is_weights(name)


def _unsupported(source: ModelFolder, what: str) -> Failure:
    return Failure("unsupported_model", f"{source.name} {what}", name=source.name)
