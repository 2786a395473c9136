"""Creates repositories and branches on the hub, and uploads files as one commit."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, constants, errors, get_token

from mlxk.core.errors import Failure, as_failure
from mlxk.hub.revision import Revision, fetch_revision
from mlxk.hub.session import hub_errors, set_timeout, with_retries

_COMMIT_TIMEOUT = 600  # the hub verifies large files before it answers a commit


@dataclass(frozen=True)
class Destination:
    """`head` is the branch's last commit or, if there is no such branch, where it would start."""

    head: Revision
    private: bool
    has_branch: bool


@contextmanager
def signed_in(name: str) -> Iterator[None]:
    """Require a token for the enclosed requests, and remove it from any error that they raise."""
    if not (token := get_token()):
        message = "there is no token for the hub; set HF_TOKEN, or log in with: hf auth login"
        raise Failure("access_denied", message, name=name)
    if not (token.isascii() and token.isprintable()):  # the HTTP client's refusal would quote it
        message = "the token holds characters that no token has; copy it again"
        raise Failure("access_denied", message, name=name)
    set_timeout(_COMMIT_TIMEOUT)
    try:
        with hub_errors(name):
            yield
    except Exception as error:
        if token not in "".join(traceback.format_exception(error)):
            raise
        failure = as_failure(error)
        raise Failure(failure.type, failure.message.replace(token, "***"), name=name) from None


def find_destination(name: str, branch: str) -> Destination | None:
    """Look a branch up. Returns None if the repository is missing or hidden from us."""
    try:
        private = bool(with_retries(lambda: HfApi().model_info(name)).private)
    except errors.GatedRepoError:
        raise
    except errors.RepositoryNotFoundError as error:
        if error.response.status_code == 401:  # also its answer to a token that it does not know
            _require_known_token()
        return None
    try:
        return Destination(fetch_revision(name, branch), private, True)
    except Failure as failure:
        if failure.type != "hash_not_found":
            raise
    return Destination(fetch_revision(name), private, False)


def _require_known_token() -> None:
    try:
        with_retries(HfApi().whoami)
    except errors.HfHubHTTPError as error:
        if error.response.status_code != 401:
            raise
        message = "the hub does not accept the token; check HF_TOKEN, or run: hf auth login"
        raise Failure("access_denied", message) from error


def create_repository(name: str, *, private: bool) -> None:
    HfApi().create_repo(name, private=private)


def create_branch(start: Revision, branch: str) -> None:
    HfApi().create_branch(start.name, branch=branch, revision=start.commit)


def commit(parent: Revision, branch: str, files: dict[str, Path], message: str) -> Revision:
    """Commit files, unless the branch has moved from `parent`. Returns the hub's new listing."""
    try:
        made = HfApi().create_commit(
            parent.name,
            [CommitOperationAdd(name, path) for name, path in files.items()],
            commit_message=message,
            revision=branch,
            parent_commit=parent.commit,
        )
    except errors.HfHubHTTPError as error:
        if error.response.status_code == 412:
            cause = f"{branch} of {parent.name} got another commit meanwhile"
            raise Failure("target_exists", f"{cause}; look at it, then run again") from error
        if error.response.status_code in (400, 413, 422):
            raise _refused(error.server_message or error) from error
        raise
    except ValueError as error:  # a model card or a file name that the hub does not take
        raise _refused(error) from error
    return fetch_revision(parent.name, made.oid)


def address(name: str, commit: str | None) -> str:
    """Return the URL of a commit or a repository, without any password in the endpoint."""
    scheme, _, rest = constants.ENDPOINT.partition("://")
    page = f"{scheme}://{rest.rpartition('@')[2]}/{name}"
    return f"{page}/commit/{commit}" if commit else page


def _refused(cause: object) -> Failure:
    return Failure("invalid_input", f"the hub does not take these files: {cause}")
