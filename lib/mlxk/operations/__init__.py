"""One verb a file: plain arguments in, dataclasses out, `Failure` raised. Nothing here prints."""
