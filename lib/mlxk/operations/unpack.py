"""Installs the models of a pack in the cache and the workspace home."""

from collections.abc import Iterator
from io import BufferedReader

from mlxk.core.errors import Failure, as_failure
from mlxk.core.pack import into_cache, into_workspace
from mlxk.core.pack.manifest import PackedModel
from mlxk.core.pack.reader import BrokenPack, PackReader, has_more
from mlxk.core.progress import UNWATCHED, Progress, notices
from mlxk.operations.sources import Transferred, transferred


def unpack(
    stream: BufferedReader, source: str, progress: Progress = UNWATCHED
) -> Iterator[Transferred | Failure]:
    """Yield one outcome for each model, of one pack or of several in a row."""
    more = bool(stream.peek(1))
    if not more and source != "-":
        raise Failure("invalid_input", f"{source} is empty; pack or copy it again")
    if not more:
        notices.warning("stdin is empty, so nothing was unpacked")
    while more:
        reader = PackReader(stream)
        progress.expect(sum(file.size for model in reader.models for file in model.files))
        waiting = list(reader.models)
        try:
            for model in reader.models:
                yield _unpack_model(reader, model, source, progress)
                waiting.remove(model)
                for _ in reader.files(model):  # the rest of one that failed; the next may be sound
                    pass
        except BrokenPack as broken:
            for lost in waiting:
                message = f"{lost.name} was not installed: {broken.message}"
                yield Failure(broken.type, message, name=lost.name)
            return
        more = has_more(stream)


def _unpack_model(
    reader: PackReader, model: PackedModel, source: str, progress: Progress
) -> Transferred | Failure:
    install = into_cache.install if model.location == "cache" else into_workspace.install
    try:
        return transferred(*install(reader, model, progress), source)
    except BrokenPack:
        raise
    except (Failure, OSError) as error:
        return as_failure(error).about(name=model.name)
