"""Calls one model on one route of mlxk-serve."""

import os
import time
from collections.abc import Generator
from contextlib import closing
from urllib.parse import urlencode

import orjson

from mlxk.core.errors import Failure
from mlxk.core.models.names import is_path
from mlxk.engine import wire
from mlxk.engine.base import is_partial
from mlxk.engine.remote.endpoints import AutoEndpoint, Body, Response, UrlEndpoint

Events = Generator[tuple[int, object], None, None]

_BUSY_SECONDS = 1


class Client:
    """Without a model's name, the server chooses the model."""

    def __init__(
        self,
        endpoint: UrlEndpoint | AutoEndpoint,
        route: str,
        name: str | None,
        *,
        partials: bool = False,
    ) -> None:
        self.route, self.protocol = route, 1
        self._endpoint, self._partials = endpoint, partials
        self._name = os.path.abspath(name) if name and is_path(name) else name

    def open(self, *, load: bool = True) -> wire.Ready:
        """Have the server find the model, and keep to that revision from now on."""
        ((_, ready),) = self._events(b"", 0, {} if load else {"identify": "1"})
        assert isinstance(ready, wire.Ready)
        self._name, self.protocol = ready.exact, ready.protocol
        return ready

    def call(self, body: Body, jobs: int, **query: str) -> Events:
        """Yield the events of `jobs` jobs, by index. Closing the generator cancels the jobs."""
        with closing(self._events(body, jobs, query)) as events:
            yield from (pair for pair in events if not isinstance(pair[1], wire.Ready))

    def _events(self, body: Body, jobs: int, query: dict[str, str]) -> Events:
        unfinished, server = jobs + 1, self._endpoint  # `Ready` comes first.
        try:
            with closing(self._lines(body, query)) as lines:
                for index, event in map(wire.decode, lines):
                    if index < 0 and isinstance(event, Failure):
                        raise event
                    unfinished -= not is_partial(event)
                    yield index, event
            if unfinished:
                raise ConnectionError("it stopped in the middle of an answer")
        except OSError as error:
            cause = getattr(error, "strerror", None) or error
            message = f"no answer from {server.name} ({cause}); {server.remedy}"
            raise Failure("network_error", message) from error
        except (ValueError, KeyError, TypeError) as error:
            raise Failure("network_error", f"{server.name} is no mlxk-serve") from error

    def _lines(self, body: Body, query: dict[str, str]) -> Generator[bytes, None, None]:
        """Yield the whole lines of the response, once the server's queue has room."""
        query = query | ({} if self._name is None else {"model": self._name})
        query |= {"partials": "1"} if self._partials else {}
        target = f"{wire.ROUTES}/{self.route}?{urlencode(query, errors='replace')}"
        while True:
            with self._endpoint.post(target, body) as response:
                if response.status == 200:
                    yield from (line for line in response.body if line.endswith(b"}\n"))
                    return
                if response.status != 429:
                    raise self._refusal(response)
            time.sleep(_BUSY_SECONDS)

    def _refusal(self, response: Response) -> Failure:
        error = orjson.loads(response.body.read())["error"]
        if response.status == 404 and error["code"] == "invalid_input":
            message = f"{self._endpoint.name} has no route to {self.route}"
            return Failure("network_error", f"{message}; check the URL, or upgrade that server")
        return Failure(error["code"], error["message"], **error["details"])
