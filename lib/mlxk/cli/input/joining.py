"""--join: makes one job of the texts of all jobs."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

from mlxk.cli.input.jobs import Job, JobInput
from mlxk.cli.input.lines import MAX_BYTES, too_large
from mlxk.cli.input.texts import (
    own_media,
    own_settings,
    plain_text,
    unread_content,
    warn_of_file_names,
)
from mlxk.core.errors import Failure
from mlxk.core.progress import notices


def joined(jobs: Iterable[JobInput], args: Namespace) -> Iterator[JobInput]:
    """Make one job of all the texts. If any is missing, an answer would be a false success."""
    ids: list[object] = []
    parts: list[str] = []
    size = failed = 0
    unused: set[str] = set()
    for job in warn_of_file_names(jobs):
        part = _labelled(job, args) if isinstance(job, Job) else job
        if not isinstance(part, str):
            failed += 1
            yield part
        elif isinstance(job, Job):
            unused |= own_settings(job, args)
            if job.fields.get("tool_calls") and not args.template:
                unused.add("tool_calls")
            if not (job.is_row or args.template):
                unused.update(unread_content(job, job.fields))
            ids.append(job.id)
            parts.append(part)
            if (size := size + len(part)) > MAX_BYTES:
                raise too_large("the joined text")
    if failed:
        message = f"--join gives no answer, since {failed} of {failed + len(ids)} inputs failed"
        raise Failure("invalid_input", message)
    if unused:
        notices.warning(f"--join leaves out these fields of its jobs: {', '.join(sorted(unused))}")
    if ids:
        yield Job(1, {"ids": ids}, joined="\n\n".join(parts))
    else:
        notices.warning("--join got no records, so there is no answer")


def _labelled(job: Job, args: Namespace) -> str | Failure:
    label, file = str(job.id), job.fields.get("file")
    if isinstance(file, str) and file not in label:
        label = f"{label}: {file}"
    try:
        if media := own_media(job, args):
            raise Failure("invalid_input", f"--join would leave out the job's {min(media)}")
        if not (text := plain_text(job, args)).strip():
            notices.warning(f"job {job.id}: its text is empty, so --join gets only its id")
        return f"[{label}]\n{text}"
    except Exception as error:
        return job.blame(error)
