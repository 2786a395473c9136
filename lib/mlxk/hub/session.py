"""Bounds every wait for the hub, and turns the library's errors into ours."""

import os
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import httpx2
from huggingface_hub import constants, errors, set_client_factory
from huggingface_hub.utils._http import default_client_factory, parse_ratelimit_headers

from mlxk.core.errors import Failure

Answer = TypeVar("Answer")

_DEFAULT_TIMEOUT = 30
_PAUSES = (0.5, 2.0)


def set_timeout(seconds: float | None = None) -> float:
    """Bound every wait for the hub; the library leaves some unbounded. Returns the bound."""
    timeout = seconds or max(_DEFAULT_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    set_client_factory(partial(_client, timeout))
    return timeout


def _client(timeout: float) -> httpx2.Client:
    def bound(request: httpx2.Request) -> None:
        request.extensions["timeout"] = httpx2.Timeout(timeout).as_dict()

    def refuse_long_waits(response: httpx2.Response) -> None:
        wait = response.headers.get("Retry-After", "")
        if (limit := parse_ratelimit_headers(response.headers)) and limit.remaining == 0:
            wait = str(limit.reset_in_seconds)  # the library obeys this header first
        if response.status_code in (429, 503) and wait.isdecimal() and int(wait) > timeout:
            message = f"the hub is busy (HTTP {response.status_code}); run again in {wait} s"
            raise Failure("network_error", message)

    client = default_client_factory()
    client.event_hooks["request"].append(bound)
    client.event_hooks["response"].append(refuse_long_waits)
    return client


def with_retries(request: Callable[[], Answer], *, rate_limits: bool = True) -> Answer:
    """Retry a request after a server error, where the library makes only one attempt."""
    for pause in _PAUSES:
        try:
            return request()
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            if status < 500 and not (rate_limits and status == 429):
                raise
        time.sleep(pause)
    return request()


@contextmanager
def hub_errors(
    name: str, revision: str | None = None, *, part: str | None = None
) -> Iterator[None]:
    """Turn what the library raises into a `Failure` about the model `name`.

    `part` says what is being fetched of a model that is known to exist, such as its file list.
    """
    try:
        yield
    except Failure as failure:
        raise failure.about(name=name) from failure
    except Exception as error:
        cause: BaseException | None = error
        while cause and not (found := _failure(cause, name, revision, part)):
            cause = cause.__cause__
        if found:
            raise found.about(name=name) from error
        raise


def _failure(
    error: BaseException, name: str, revision: str | None, part: str | None
) -> Failure | None:
    hub = httpx2.URL(constants.ENDPOINT).host  # the whole address may hold a password
    if isinstance(error, errors.OfflineModeIsEnabled):
        message = f"the hub cannot be asked about {name} in offline mode; unset HF_HUB_OFFLINE"
        return Failure("network_error", message)
    if isinstance(error, errors.HfHubHTTPError):
        if part and error.response.status_code == 404:
            cause = f"{hub} has {name}, but does not serve {part} at {(revision or '')[:8]}"
            remedy = "run again later or, on a mirror, name a commit that it holds"
            return Failure("network_error", f"{cause}; {remedy}")
        is_gated = isinstance(error, errors.GatedRepoError)
        if part and error.response.status_code == 403 and not is_gated:
            cause = f"{hub} has {name}, but refuses {part} (HTTP 403)"
            return Failure("access_denied", f"{cause}; run again, then check HF_TOKEN or the proxy")
        return (None if part else _wrong_name(error, name, hub)) or _refusal(
            error, name, revision, hub
        )
    if isinstance(error, httpx2.TimeoutException):
        return Failure("network_error", f"{hub} stopped answering about {name}; run again later")
    if isinstance(error, httpx2.HTTPError | errors.XetDownloadError | errors.FileMetadataError):
        message = f"cannot get {name} from {hub} ({error}); check the network and run again"
        return Failure("network_error", message)
    if isinstance(error, OSError) and str(error).startswith("Consistency check failed"):
        return Failure("network_error", f"{hub} sent a file of {name} cut short; run again")
    if isinstance(error, errors.HFValidationError):
        return Failure("invalid_input", f"{name} is no name on the hub: {error}")
    return None


def _wrong_name(error: errors.HfHubHTTPError, name: str, hub: str) -> Failure | None:
    """Explain a refusal by the name, if it can be: hubs answer 401 for models that do not exist."""
    exists = isinstance(error, errors.GatedRepoError | errors.RevisionNotFoundError)
    bad_token = "credentials" in (error.server_message or "")
    if exists or bad_token or error.response.status_code not in (401, 403, 404):
        return None
    if os.path.isfile(f"{name}/config.json"):
        remedy = f"for the folder, write ./{name}"
    elif "/" not in name:
        remedy = f"names there are org/name, so look for it with: mlxk-search {shlex.quote(name)}"
    else:
        return None
    return Failure("model_not_found", f"{name} is not on {hub}; {remedy}")


def _refusal(error: errors.HfHubHTTPError, name: str, revision: str | None, hub: str) -> Failure:
    status, login = error.response.status_code, "log in with: hf auth login"
    if isinstance(error, errors.GatedRepoError):
        return Failure("access_denied", f"{name} is gated; accept its terms on {hub}, and {login}")
    if isinstance(error, errors.RevisionNotFoundError):
        message = f"{name} has no revision {revision} on {hub}; its name alone pulls the latest"
        return Failure("hash_not_found", message)
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        message = f"{name} is not on {hub}; check the name or, if it is private, {login}"
        return Failure("model_not_found", message)
    if status in (401, 403):
        cause = f"{hub} refuses access to {name} (HTTP {status})"
        message = f"{cause}; check the name, then HF_TOKEN, or {login}"
        return Failure("access_denied", message)
    return Failure("network_error", f"{hub} answered HTTP {status} about {name}; run again later")
