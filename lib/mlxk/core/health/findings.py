"""Collects the problems and warnings that a check of a model's files finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    code: str
    file: str | None
    message: str


class Findings:
    """Problems make a model unhealthy; warnings do not."""

    def __init__(self) -> None:
        self.problems: list[Finding] = []
        self.warnings: list[Finding] = []

    def add(self, code: str, file: str | None, what: str, *, harmless: bool = False) -> None:
        """Record a finding, whose message is the file's name and `what`.

        A file gets one problem.
        """
        if file is None or all(problem.file != file for problem in self.problems):
            finding = Finding(code, file, f"{file} {what}" if file else what)
            (self.warnings if harmless else self.problems).append(finding)
