"""What an input format declares, and what its reader is given."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Protocol

from infer_cli.batch.pdf import Drawn
from infer_cli.batch.problems import Problems
from infer_cli.batch.prompt import positions
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.text import TextFile
from infer_cli.batch.record import Record
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.table_parts import TableParts
from infer_cli.http.client import Json
from infer_cli.reporting import Reporter


@dataclass
class ReadContext:
    spec: BatchSpec
    problems: Problems
    reporter: Reporter
    originals: TableParts
    """A reader of Arrow data adds it here, so that a Parquet output can have it unchanged."""
    wanted: Collection[str] = ()
    """The columns that the prompt names."""
    fixed_prompt: bool = False
    """Whether it names none, so that only images can tell its rows apart."""
    from_excel: bool = False
    """Whether any of the input was saved as Excel and Windows save it."""
    noticed: dict[str, tuple[int, str]] = field(default_factory=dict)
    """What to tell the user of some rows, with how many they are and the first one's place."""

    def notice(self, what: str, line: int) -> None:
        count, first = self.noticed.get(what, (0, self.problems.place(line)))
        self.noticed[what] = count + 1, first

    def names(self, column: str) -> bool:
        return bool(positions(list(self.wanted), column))

    def shows(self, column: str) -> bool:
        return bool(self.spec.image and positions([column], self.spec.image))

    def pages_drawn(self, column: str, text_column: str) -> Drawn:
        """A prompt that has the text needs to be shown only the pages without any."""
        if not self.shows(column):
            return "none"
        return "scans" if self.names(text_column) else "all"

    def text(self, file: InputFile) -> TextFile:
        text = TextFile(file, self.spec.encoding, self.reporter)
        self.from_excel |= text.encoding != "utf-8"
        return text


class Source(Protocol):
    """The whole input. A batch calls one of the two methods, once."""

    name: str
    """What errors call it."""

    def records(self, context: ReadContext) -> Iterator[Record]:
        """For a batch with a prompt."""

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        """For a batch with no prompt: each object that should be a request, with its line."""


class Evidence(IntEnum):
    """Why a format thinks that a file is its own. The strongest evidence wins."""

    NONE = 0
    DEFAULT = 1
    CONTENT = 2
    NAME = 3
    SIGNATURE = 4


class InputFormat(NamedTuple):
    evidence: Callable[[InputFile, bytes], Evidence]
    """Takes the file and its first bytes."""
    records: Callable[[InputFile, ReadContext], Iterator[Record]]
    row_suffixes: tuple[str, ...] = ()
    """The files that hold many rows each. A folder is read for them if it has no documents."""
    document_suffixes: tuple[str, ...] = ()
    """The files of a folder that are one row each."""
    media_suffixes: tuple[str, ...] = ()
    """The same, but a folder's files of rows come before them, unless --image names them."""
    requests: Callable[[InputFile, ReadContext], Iterator[tuple[int, Json]]] | None = None
    """Given if the format can hold ready-made requests."""
    unit: str = "line"
    """What errors call the place of a record."""
    has_sheets: bool = False
