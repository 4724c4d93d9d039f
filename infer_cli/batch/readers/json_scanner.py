"""Take JSON values from a stream of text one at a time, holding little else."""

import json
import re
from collections.abc import Iterator
from typing import Any

from infer_cli.batch import strict_json
from infer_cli.batch.record import MAX_ROW_CHARACTERS

_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_TOO_LONG = f"it is over the limit of {MAX_ROW_CHARACTERS:,} characters"
_LONGEST_TOKEN = 64


class Scanner:
    def __init__(self, pieces: Iterator[str], decoder: json.JSONDecoder) -> None:
        self._pieces, self._decoder = pieces, decoder
        self._text, self._at = "", 0
        self.line, self.column = 1, 0

    def _more(self) -> bool:
        """Doubles what is held, so that a long value is parsed only a few times over."""
        held, added = [self._text[self._at :]], 0
        while added <= len(held[0]) and (piece := next(self._pieces, "")):
            held.append(piece)
            added += len(piece)
        if added:
            self._text, self._at = "".join(held), 0
        return added > 0

    def _move(self, to: int) -> None:
        if lines := self._text.count("\n", self._at, to):
            self.line += lines
            self.column = to - self._text.rindex("\n", self._at, to) - 1
        else:
            self.column += to - self._at
        self._at = to

    def peek(self) -> str:
        """The next character that is not blank, or nothing at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._move(blank.end() if blank else self._at)
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def at(self, starts: tuple[str, ...]) -> bool:
        if len(self._text) - self._at < _LONGEST_TOKEN:
            self._more()
        return self._text.startswith(starts, self._at)

    def take(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self._move(self._at + 1)
        return found

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0:
            self._move(len(self._text))
            if not self._more():
                return
        self._move(end + 1)

    def _reason(self, error: json.JSONDecodeError) -> str:
        lines = self._text.count("\n", self._at, error.pos)
        if lines:
            return f"{error.msg} (line {self.line + lines}, column {error.colno})"
        return f"{error.msg} (column {self.column + error.pos - self._at + 1})"

    def value(self) -> Any:
        """Raises ValueError with the reason, and then has not moved."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except RecursionError:
                raise ValueError(strict_json.TOO_DEEP) from None
            except json.JSONDecodeError as error:
                near_end = error.pos + _LONGEST_TOKEN > len(self._text)
                cut = near_end or error.msg.startswith("Unterminated")
                if cut and len(self._text) - self._at > MAX_ROW_CHARACTERS:
                    raise ValueError(_TOO_LONG) from None
                if not (cut and self._more()):
                    raise ValueError(f"it is not valid JSON: {self._reason(error)}") from None
                continue
            if end - self._at > MAX_ROW_CHARACTERS:
                raise ValueError(_TOO_LONG)
            # A number may go on in the next piece.
            if end + 2 < len(self._text) or not self._more():
                strict_json.check_depth(value)
                self._move(end)
                return value
