"""Read a text file in whatever encoding it was saved."""

import codecs
import json
from collections.abc import Iterator

from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.record import MAX_ROW_CHARACTERS
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter

_REENCODE = "Save it as UTF-8, or name its encoding with --encoding."
_BLOCK = 1 << 16


def preview(start: bytes) -> str:
    """A file's first bytes as text, good enough to tell its format by its ASCII characters."""
    return start.decode(json.detect_encoding(start), "replace")


class TextFile:
    def __init__(self, file: InputFile, chosen: str | None, reporter: Reporter) -> None:
        self.file, start = file, file.start()
        self.encoding: str = json.detect_encoding(start)
        if chosen:
            try:
                b"a".decode(chosen, "ignore")
                self.encoding = codecs.lookup(chosen).name
            except (LookupError, UnicodeError):
                raise BadInput(f"{chosen!r} is not an encoding.", "Try utf-8 or cp1252.") from None
        elif self.encoding == "utf-8" and not self._is_utf8():
            self.encoding = "cp1252"
            reporter.note(
                f"{file.name} is not UTF-8. Reading it as Windows-1252; --encoding names another."
            )

    def _is_utf8(self) -> bool:
        """Raises if only some lines are: neither reading would be right."""
        bad, good, line = None, False, 1
        decoder = codecs.getincrementaldecoder("utf-8")()
        with self.file.path.open(encoding="latin-1") as stream:
            while piece := stream.readline(_BLOCK):
                ended = piece.endswith("\n") or len(piece) < _BLOCK
                try:
                    good |= not decoder.decode(piece.encode("latin-1"), ended).isascii()
                except UnicodeDecodeError:
                    bad = bad or line
                    decoder.reset()
                line += ended
        if bad and good:
            raise BadInput(
                f"{self.file.name} is UTF-8, except that line {bad} is not.",
                "Correct that line, or name the file's encoding with --encoding.",
            )
        return not bad

    def pieces(self, by_line: bool = False) -> Iterator[str]:
        """The text a bit at a time, with any kind of line end turned into a line feed."""
        name, line = self.file.name, 1
        with self.file.path.open(encoding=self.encoding) as stream:
            try:
                while (
                    piece := stream.readline(MAX_ROW_CHARACTERS) if by_line else stream.read(_BLOCK)
                ):
                    if "\0" in piece:
                        line += piece.count("\n", 0, piece.index("\0"))
                        raise BadInput(
                            f"Line {line} of {name} holds a NUL byte, so it is not text.", _REENCODE
                        )
                    line += piece.count("\n")
                    yield piece
            except UnicodeError as error:
                why = getattr(error, "reason", error)
                raise BadInput(
                    f"{name} cannot be read as {self.encoding}: {why}.", _REENCODE
                ) from None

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
