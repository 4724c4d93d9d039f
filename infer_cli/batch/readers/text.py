"""Read a text file in whatever encoding it was saved."""

import codecs
import logging
from collections.abc import Iterator
from pathlib import Path

from infer_cli.batch.readers.encoding import encoding_of
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.record import MAX_ROW_CHARACTERS
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter

_log = logging.getLogger(__name__)
_BLOCK = 1 << 16
# Bytes that cannot be decoded become NUL, which no text holds, so that their line can be named.
_AS_NUL = "infer_cli.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def preview(start: bytes) -> str:
    """A file's first bytes as text, good enough to tell its format by its ASCII characters."""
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
                "If that is wrong, name its encoding with --encoding."
            )

    def _not_text(self, line: int) -> BadInput:
        return BadInput(
            f"{self.file.name} was read as {self.encoding}, but line {line} is not in that "
            "encoding, or holds a NUL byte.",
            "Correct that line, or name the file's encoding with --encoding.",
        )

    def pieces(self, by_line: bool = False) -> Iterator[str]:
        """The text a bit at a time, with any kind of line end turned into a line feed."""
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
        """Raises ValueError past the limit."""
        held, length = [], 0
        for piece in self.pieces():
            held.append(piece)
            if (length := length + len(piece)) > MAX_ROW_CHARACTERS:
                raise ValueError(f"it is over the limit of {MAX_ROW_CHARACTERS:,} characters")
        return "".join(held).lstrip("\ufeff").removesuffix("\x1a")


def read_text(path: Path, reporter: Reporter) -> str:
    """A small file, such as a prompt or a schema, with line feeds and no byte-order mark."""
    try:
        return TextFile(InputFile(str(path), path), None, reporter).whole()
    except ValueError as error:
        raise BadInput(
            f"{path} cannot be used: {error}.", "Check that it is the right file."
        ) from None
