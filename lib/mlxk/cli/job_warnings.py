"""Gives the warnings about the jobs of one run of mlxk-gen."""

from argparse import Namespace

from mlxk.cli.input.jobs import Job
from mlxk.core.progress import notices


class JobWarnings:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._given: set[str] = set()

    def _warn(self, job: Job, kind: str, message: str) -> None:
        """Each kind of warning is given once, for the first job that it concerns."""
        if kind not in self._given:
            self._given.add(kind)
            self._warn_each(job, message)

    def _warn_each(self, job: Job, message: str) -> None:
        """This is for a gap in one job's data, which says nothing about the other jobs."""
        notices.warning(f"job {job.id}: {message}")
