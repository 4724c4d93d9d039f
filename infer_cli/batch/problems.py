"""Collect what is wrong with the input, so that one run reports all of it."""

from infer_cli.errors import BadInput
from infer_cli.reporting import indent

MOST_PROBLEMS = 20


class Problems:
    def __init__(self, source: str) -> None:
        self.source = source
        self.file: str | None = None
        """The file being read, when the input is a folder."""
        self.unit = "line"
        self.found: list[str] = []

    def place(self, line: int) -> str:
        """Line 0 is the file as a whole."""
        parts = [self.file, f"{self.unit} {line}" if line else None]
        return ", ".join(filter(None, parts)) or self.source

    def add(self, line: int, problem: str) -> None:
        self.found.append(f"{self.place(line)}: {problem}")
        if len(self.found) == MOST_PROBLEMS:
            self.found.append("(the rest was not checked)")
            self.check()

    def check(self) -> None:
        if self.found:
            raise BadInput(
                f"{self.source} cannot be run:\n{indent(self.found)}",
                "Correct it and run the batch again. Nothing was started.",
            )
