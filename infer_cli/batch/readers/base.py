"""What an input format declares, and what its reader is given."""

import shutil
import uuid
import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from infer_cli.batch.arrow.parts import TableParts
from infer_cli.batch.media.pdf import Drawn
from infer_cli.batch.media.process import LimitedProcess
from infer_cli.batch.readers.image_column import contents
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.text import TextFile
from infer_cli.batch.rows.record import Problems, Record
from infer_cli.batch.rows.template import positions
from infer_cli.batch.spec import BatchSpec
from infer_cli.errors import BadInput
from infer_cli.http.replies import Json
from infer_cli.reporting import Reporter


@dataclass
class ReadContext:
    spec: BatchSpec
    problems: Problems
    reporter: Reporter
    originals: TableParts
    """A reader of Arrow data adds it here, so that a Parquet output can have it unchanged."""
    worker: LimitedProcess = field(default_factory=LimitedProcess)
    scratch: Path | None = None
    wanted: Collection[str] = ()
    """The columns that the prompt names."""
    fixed_prompt: bool = False
    """Whether it names none, so that only images can tell its rows apart."""
    from_excel: bool = False
    """Whether any of the input was saved as Excel and Windows save it."""

    def keep(self, file: InputFile) -> Callable[[], bytes]:
        """Return a reader of the file's bytes that works for as long as `Record.rest` may be
        called.

        A sample is drawn once all files are seen, and the next file overwrites a fetched one.
        """
        if not (self.spec.sample and self.scratch and file.path.is_relative_to(self.scratch)):
            return partial(contents, file.path)
        copy = Path(shutil.copyfile(file.path, self.scratch / uuid.uuid4().hex))
        weakref.finalize(read := partial(contents, copy), copy.unlink, missing_ok=True)
        return read

    def names(self, column: str) -> bool:
        return bool(positions(list(self.wanted), column))

    def shows(self, column: str) -> bool:
        return bool(self.spec.image and positions([column], self.spec.image))

    def pages_drawn(self, column: str, text_column: str) -> Drawn:
        """Choose the pages to show. A prompt that has the text needs only those without any."""
        if not self.shows(column):
            return "none"
        return "scans" if self.names(text_column) else "all"

    def text(self, file: InputFile) -> TextFile:
        text = TextFile(file, self.spec.encoding, self.reporter)
        self.from_excel |= text.encoding != "utf-8"
        return text

    def data(self, file: InputFile) -> TextFile:
        """Open a text file of many rows."""
        if next((text := self.text(file)).pieces(), "").lstrip("\ufeff \n").startswith("```"):
            raise BadInput(
                f"{file.name} begins with a Markdown code fence.", "Remove the lines of ```."
            )
        return text


class Source(Protocol):
    """The whole input. A batch calls one of the two methods, once."""

    name: str
    """What errors call it."""

    def records(self, context: ReadContext) -> Iterator[Record]:
        """Yield the records, for a batch with a prompt."""

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        """Yield each object that should be a request, with its line, for a batch with no prompt."""


class Evidence(IntEnum):
    """Why a format thinks that a file is its own. The strongest evidence wins."""

    NONE = 0
    DEFAULT = 1
    CONTENT = 2
    NAME = 3
    SIGNATURE = 4


def known_by(
    signatures: tuple[bytes, ...], suffixes: tuple[str, ...] = ()
) -> Callable[[InputFile, bytes], Evidence]:
    """Make the `evidence` of a format that is known by its first bytes, or else by its name."""

    def evidence(file: InputFile, start: bytes) -> Evidence:
        if start.startswith(signatures):
            return Evidence.SIGNATURE
        return Evidence.NAME if file.suffix in suffixes else Evidence.NONE

    return evidence


class InputFormat(NamedTuple):
    evidence: Callable[[InputFile, bytes], Evidence]
    """Takes the file and its first bytes."""
    records: Callable[[InputFile, ReadContext], Iterator[Record]]
    row_suffixes: tuple[str, ...] = ()
    """The suffixes of files that hold many rows each."""
    document_suffixes: tuple[str, ...] = ()
    """The suffixes of a folder's text files that are one row each."""
    media_suffixes: tuple[str, ...] = ()
    """The suffixes of files that are one row each, and that a model can be shown."""
    requests: Callable[[InputFile, ReadContext], Iterator[tuple[int, Json]]] | None = None
    """Reads ready-made requests, if the format can hold them."""
    unit: str = "line"
    """What errors call the place of a record."""
    has_sheets: bool = False
