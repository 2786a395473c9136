"""Tells the commands of mlxk-chat from its questions, and carries them out."""

import os
import re
import shlex
from contextlib import suppress

from mlxk.cli.input.jobs import mentioned_file, names_files
from mlxk.core.errors import Failure
from mlxk.core.progress import notices
from mlxk.operations.chat import Conversation

LEAVE = ("/exit", "/quit", "exit", "quit")
_COMMAND = re.compile(r"(/(?:file|image)/\S+|/\w+/|/\w*(?:[^\w\s/]\S*)?)(?:\s+(.*))?", re.DOTALL)
"""This also takes a slip such as /file=PATH for a command, but not a path such as /etc/hosts."""
_OTHER_PREFIX = re.compile(r"[\\:.!](clear|exit|quit|help|(?:file|image) \S.*)")
_INNER_COMMAND = re.compile(r"\s/(?:file|image) +(\S+)")
KEYS = "Ctrl-C stops an answer, /file PATH attaches, /clear forgets, Ctrl-D leaves."


def obey(conversation: Conversation, line: str) -> str | None:
    """Return the reply to a command, or None if the line is a question."""
    if slip := _OTHER_PREFIX.fullmatch(line):
        return f"Nothing was sent; the command is /{slip[1]}. {KEYS}"
    if not (command := _COMMAND.fullmatch(line)):
        return None
    name, argument = command.groups()
    if line == "/clear":
        conversation.clear()
        return "The conversation and its files are forgotten."
    if name in ("/file", "/image") and argument:
        conversation.attachments.add(path := _path(argument))
        return f"{path} goes with the next question."
    if name in ("/clear", *LEAVE):
        return f"Nothing was done, since {name} takes no argument."
    if name in ("/file", "/image"):
        return f"Nothing was attached; write {name} PATH."
    if name in ("/help", "/?", "/"):
        return "Nothing was sent or done. " * bool(argument) + KEYS
    return f"Nothing was sent; {name} is no command. As text, it is /{name}. {KEYS}"


def as_question(conversation: Conversation, line: str) -> str:
    """Take off the slash that escapes a command, and warn of a file that is only named."""
    is_unattached = (named := mentioned_file(line)) and not conversation.may_have(named)
    if is_unattached or any(map(names_files, (line, *_INNER_COMMAND.findall(line)))):
        notices.warning("the model gets a file's name only; send /file PATH by itself first")
    return re.sub(r"^/(?=/[^\s/])", "", line)


def _path(typed: str) -> str:
    """A file that is dragged onto a terminal arrives quoted as for a shell."""
    if not os.path.lexists(os.path.expanduser(typed)):
        words = typed.split()
        with suppress(ValueError):
            words = shlex.split(typed)
        if len(words) == 1:
            typed = words[0]
        elif os.path.isfile(os.path.expanduser(words[0])):
            remedy = "send /file and one path by themselves, and then the question"
            raise Failure("invalid_input", f"nothing was attached; {remedy}")
        if re.search(r"://|\*", typed) and not os.path.lexists(os.path.expanduser(typed)):
            raise Failure(
                "invalid_input", "nothing was attached; give a path, not a URL or pattern"
            )
    return os.path.expanduser(typed)
