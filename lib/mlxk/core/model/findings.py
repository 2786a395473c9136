"""What a check of a model's files found."""

from dataclasses import dataclass, field


class DamagedFile(ValueError):
    """The message completes a sentence that starts with the file's name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Finding:
    code: str
    file: str | None
    message: str


@dataclass
class Findings:
    """Problems make a model unhealthy; warnings do not."""

    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    def add(self, code: str, file: str | None, what: str, *, harmless: bool = False) -> None:
        """`what` follows the file's name in the message. A file gets one problem at most."""
        if file is None or all(problem.file != file for problem in self.problems):
            finding = Finding(code, file, f"{file} {what}" if file else what)
            (self.warnings if harmless else self.problems).append(finding)
