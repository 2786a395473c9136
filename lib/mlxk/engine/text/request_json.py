"""Requests as JSON, between a filter and the server and between ranks."""

import base64
from typing import Any

from mlxk.core.errors import Failure
from mlxk.engine.text.request import ImageFile, Request, checked_messages
from mlxk.engine.text.sampling_params import Settings


def request_fields(request: Request) -> dict[str, Any]:
    return {
        "messages": request.messages,
        "settings": vars(request.settings),
        "images": [[i.name, base64.b64encode(i.content).decode()] for i in request.images],
    }


def request_of(fields: dict[str, Any]) -> Request:
    """The sender is not trusted: everything is checked again."""
    try:
        if unknown := fields["settings"].keys() - vars(Settings()).keys():
            raise Failure("invalid_input", f"this server is too old to know {min(unknown)}")
        images = tuple(
            ImageFile(str(name), base64.b64decode(data)) for name, data in fields["images"]
        )
        messages = checked_messages(fields["messages"])
        counts = [int(message.get("images", 0)) for message in fields["messages"]]
        if sum(counts) != len(images) or min(counts) < 0:
            raise ValueError("the messages do not show the images that came")
        shown = [m | {"images": n} if n else m for m, n in zip(messages, counts, strict=True)]
        return Request(shown, Settings().updated(fields["settings"]), images)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Failure("invalid_input", f"malformed request: {error}") from error
