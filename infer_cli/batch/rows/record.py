"""One item of the input, as every reader gives it, and the problems that readers find."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from infer_cli.errors import BadInput
from infer_cli.reporting import indent

MAX_ROW_CHARACTERS = 8 << 20
MAX_COLUMNS = 16_000
MOST_PROBLEMS = 20


class Unreadable(Exception):
    """A document or an image cannot be used. Its row fails with this reason, and the rest go on."""


class NoRows(BadInput):
    """The input is empty."""


class Picture(NamedTuple):
    url: str
    """A data: URL that holds the image."""
    pixels: int


class Missing(NamedTuple):
    """A part of a record that could not be read. The row fails if its request needs that part."""

    reason: str
    """What the output says of the failed row, such as "page 3 is a scan with no text"."""
    column: str | None = None
    """The column that is wrong, incomplete or absent. None fails the row whatever it is asked."""


class Record(NamedTuple):
    """One item of the input. A reader gives it whole, or says in `missing` what it lacks."""

    line: int
    """Where it begins. Line 0 is the file as a whole."""
    header: tuple[str, ...]
    values: Sequence[object]
    custom_id: str | None = None
    native: bool = False
    """Whether the values are ordinary Python values, and not the text that a file shows."""
    pictures: Sequence[Picture] | None = None
    """Given by a reader whose files hold images themselves."""
    missing: Sequence[Missing] = ()
    hidden: Collection[int] = ()
    """The places of the columns that a prompt gets only by naming them."""
    rest: Callable[[], "Record"] | None = None
    """Opens its documents, and gives it with their content. It is called if the run takes it."""

    def lacking(self, reason: str, column: str | None = None) -> "Record":
        return self._replace(missing=(*self.missing, Missing(reason, column)))


class Cell(str):
    """The text that a file shows for a value, with the value itself."""

    typed: object
    excel: tuple[float, str] | None = None
    """The number and the format that show this text in a workbook."""


def cell(text: str, typed: object, excel: tuple[float, str] | None = None) -> Cell:
    made = Cell(text)
    made.typed, made.excel = typed, excel
    return made


BLANK = cell("", None)


class Problems:
    """The faults in the input that keep the batch from starting."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.file: str | None = None
        """The file being read, when the input is a folder."""
        self.unit = "line"
        self.found: dict[str, list[str]] = {}
        """The places of each problem."""

    def place(self, line: int) -> str:
        """Name a line of the current file. Line 0 is the file as a whole."""
        parts = [self.file, f"{self.unit} {line}" if line else None]
        return ", ".join(filter(None, parts)) or self.source

    def add(self, line: int, problem: str) -> None:
        self.found.setdefault(problem, []).append(self.place(line))
        if sum(map(len, self.found.values())) == MOST_PROBLEMS:
            self.check("(the rest was not checked)")

    def check(self, *remarks: str) -> None:
        """Raise BadInput if there are any problems. It says each once, and then the remarks."""
        if not self.found:
            return
        lines = []
        for problem, (first, *others) in self.found.items():
            more = f" and {len(others) - 3} more" if others[3:] else ""
            also = f" (also {'; '.join(others[:3])}{more})" if others else ""
            lines.append(f"{first}: {problem}{also}")
        raise BadInput(
            f"{self.source} cannot be run:\n{indent([*lines, *remarks])}",
            "Correct it and run the batch again. Nothing was started.",
        )
