"""Read a text file in whatever encoding it was saved."""

import codecs
import importlib.util
import io
import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS
from infer_cli.errors import BadInput, flag
from infer_cli.reporting import Reporter

# What Windows, Excel and older Unix save in. Mac Roman and DOS would win over a lone £ or €.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "cp949", "gb18030", "big5hkscs", "koi8-r", "euc_jp", "iso8859-2"),
)
_LINE_BYTES, _SAMPLE_BYTES = 512, 16_384
_CELL_END = re.compile(rb'[,;\t\r\n"]')  # none is part of a character in any candidate
# chardet takes no prior, and reads a lone "è" as Cyrillic. A few English words make it lean
# towards Windows-1252 where the evidence is that thin. Many more would outweigh a Czech sentence.
_PRIOR = b"Please tell me when the order w"
_log = logging.getLogger(__name__)
_BLOCK = 1 << 16
# Bytes that cannot be decoded become NUL, which no text holds, so that their line can be named.
_AS_NUL = "infer_cli.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def _sample(source: Path | bytes) -> bytes:
    """Take the lines that are not plain ASCII, since chardet weighs only 16 KiB."""
    sample = b""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        for line in iter(partial(stream.readline, _LINE_BYTES), b""):
            if b"\0" in line or not line.isascii():
                sample += line
                if len(sample) > _SAMPLE_BYTES:
                    break
    if not sample or b"\0" in sample:
        return sample
    # A name that every row repeats is no more evidence than it is once.
    cells = list(dict.fromkeys(cell for cell in _CELL_END.split(sample) if not cell.isascii()))
    # One stray byte would make chardet garble a whole UTF-8 file. Reading then names its line.
    sound = [cell for cell in cells if cell.decode(errors="ignore").encode() == cell]
    first, *rest = sound if 2 * len(sound) >= len(cells) else cells
    return b"\n".join([first, _PRIOR, *rest])  # the last may end inside a character


def encoding_of(source: Path | bytes) -> str:
    """Return the name of a Python codec. It is UTF-8 for ASCII and for what is not text."""
    import chardet

    found = chardet.detect(_sample(source), max_bytes=_SAMPLE_BYTES, include_encodings=_CANDIDATES)
    return codecs.lookup(found["encoding"] or "utf-8").name


def preview(start: bytes) -> str:
    """Decode a file's first bytes well enough to tell its format by its ASCII characters."""
    return start.decode(encoding_of(start), "replace")


class TextFile:
    def __init__(self, file: InputFile, chosen: str | None, reporter: Reporter) -> None:
        self.file = file
        if chosen:
            try:
                b"a".decode(chosen, "ignore")
            except (LookupError, UnicodeError):
                raise BadInput(f"{chosen!r} is not an encoding.", "Try utf-8 or cp1252.") from None
        self.encoding = codecs.lookup(chosen).name if chosen else encoding_of(file.path)
        _log.debug("Reading %s as %s.", file.name, self.encoding)
        if not (chosen or self.encoding.startswith("utf")):
            reporter.note(
                f"{file.name} is not UTF-8. Reading it as "
                f"{self.encoding.replace('cp125', 'Windows-125')}, which it looks like. "
                f"If that is wrong, name its encoding with {flag('encoding')}."
            )

    def _not_text(self, line: int) -> BadInput:
        return BadInput(
            f"{self.file.name} was read as {self.encoding}, but line {line} is not in that "
            "encoding, or holds a NUL byte.",
            f"Correct that line, or name the file's encoding with {flag('encoding')}.",
        )

    def pieces(self, by_line: bool = False) -> Iterator[str]:
        """Yield the text a bit at a time, with any kind of line end turned into a line feed."""
        line = 1
        with self.file.path.open(encoding=self.encoding, errors=_AS_NUL) as stream:
            try:
                while (
                    piece := stream.readline(MAX_ROW_CHARACTERS) if by_line else stream.read(_BLOCK)
                ):
                    if "\0" in piece:
                        raise self._not_text(line + piece.count("\n", 0, piece.index("\0")))
                    line += piece.count("\n")
                    yield piece
            except UnicodeError:  # UTF-16 or UTF-32 with no byte-order mark
                raise self._not_text(line) from None

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(self.pieces(by_line=True), 1):
            if len(line) == MAX_ROW_CHARACTERS:
                raise BadInput(
                    f"Line {number} of {self.file.name} is over the limit of "
                    f"{MAX_ROW_CHARACTERS:,} characters.",
                    "Split it into several rows.",
                )
            # Files that were joined keep a byte-order mark at each seam.
            yield line.lstrip("\ufeff").removesuffix("\x1a")

    def whole(self) -> str:
        """Read all the text, or raise ValueError past the limit."""
        held, length = [], 0
        for piece in self.pieces():
            held.append(piece)
            if (length := length + len(piece)) > MAX_ROW_CHARACTERS:
                raise ValueError(f"it is over the limit of {MAX_ROW_CHARACTERS:,} characters")
        return "".join(held).lstrip("\ufeff").removesuffix("\x1a")


def csv_parser(cell_characters: int) -> Any:
    """Load a private copy of the csv module's parser, whose limit on a cell is otherwise global."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    spec.loader.exec_module(parser := importlib.util.module_from_spec(spec))
    parser.field_size_limit(cell_characters)
    return parser


def read_text(path: Path, reporter: Reporter) -> str:
    """Read a small file, such as a prompt or a schema, with line feeds and no byte-order mark."""
    try:
        return TextFile(InputFile(str(path), path), None, reporter).whole()
    except ValueError as error:
        raise BadInput(
            f"{path} cannot be used: {error}.", "Check that it is the right file."
        ) from None
