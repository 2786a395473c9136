"""The former place of two functions, until the server has moved."""

from mlxk.operations.transcribe import document, plain_text

__all__ = ["document", "plain_text"]
