"""What readers give, a row ready to send, and the problems found on the way."""

from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.errors import BadInput
from infer_cli.http.client import Json
from infer_cli.reporting import indent

MAX_ROW_CHARACTERS = 8 << 20
MAX_COLUMNS = 16_000
MOST_PROBLEMS = 20


class Number(str):
    """A number as its file shows it, with the value and format that show it so in a workbook."""

    stored: tuple[float, str]


def number(shown: str, value: float, number_format: str) -> Number:
    made = Number(shown)
    made.stored = value, number_format
    return made


class Record(NamedTuple):
    """Something to put through the prompt. `str` of a value is its cell."""

    line: int
    header: tuple[str, ...]
    values: Sequence[object]
    custom_id: str | None = None


class Row(NamedTuple):
    custom_id: str | None
    """The user's own id. A table's rows have none."""
    route: str
    body: Json
    cells: list[str]
    numbers: Sequence[tuple[int, float, str]] = ()
    """The column, value and format of each cell that is a Number."""


class Problems:
    """Collects what is wrong with the input, so that one run reports it all."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.file: str | None = None
        """The one being read, when the input is a folder."""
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
                "Correct it and run the command again. Nothing was started.",
            )
