"""The interface between the pipeline and a tool that runs a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from mlxk.cli.input.jobs import Job
from mlxk.cli.sink import Outcome
from mlxk.core.errors import Failure
from mlxk.engine.base import LoadedModel, ModelIdentity
from mlxk.output.envelope import Record

Request = TypeVar("Request")
Event = TypeVar("Event")


class JobHandler(ABC, Generic[Request, Event]):
    """What one tool does with a job, before and after the engine. An exception fails the job."""

    @abstractmethod
    def load(self) -> LoadedModel[Request, Event]:
        """Load the model. This is called once, for the first good job, and may fail the run."""

    @abstractmethod
    def request(self, job: Job) -> Request:
        """Build the engine's request for a job."""

    @abstractmethod
    def outcomes(
        self, job: Job, model: LoadedModel[Request, Event], request: Request, event: Event
    ) -> Iterable[Outcome]:
        """Turn an event, partial or final, into what is written. Calls come in input order."""

    def failure(self, job: Job, error: Exception) -> Failure:
        """Describe why a job failed."""
        return job.blame(error)

    def release(self, request: Request) -> None:
        """Free what a request holds, such as an open file, when its job has ended."""

    def identify(self) -> ModelIdentity | None:
        """Find out which model this is without loading it, where that can be done."""
        return None

    def check_model(self) -> None:
        """Raise if the model cannot be found. This is called when the input was empty."""
        if not self.identify():
            self.load()

    @abstractmethod
    def recipe(self, request: Request) -> object:
        """Give, as JSON, all that shapes the answer besides the model and the job's fields."""

    def accepts(self, job: Job, request: Request, data: Record) -> bool:
        """Whether a stored result for the same job will do, so that the job is skipped."""
        return True

    def admit(self, job: Job, request: Request) -> None:
        """Raise if a job that is not skipped must not run."""
