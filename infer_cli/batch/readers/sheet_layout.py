"""What a sheet hides and merges. openpyxl leaves both out when it streams."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from infer_cli.batch.record import BLANK, MAX_COLUMNS

_TAG = re.compile(rb"<(?:\w+:)?(row|col|mergeCell)\b([^<>]*)>")
_HIDDEN = re.compile(rb"""\s(hidden\s*=\s*["'](1|true)|(ht|width)\s*=\s*["']0(\.0*)?)["']""")
_RANGE = re.compile(rb"([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})")
_BLOCK = 1 << 20


def _tags(sheet: Any) -> Iterator[tuple[bytes, bytes]]:
    """The name and attributes of each tag that describes a row, a column or a merged cell."""
    with sheet._get_source() as source:
        rest = b""
        while block := source.read(_BLOCK):
            whole, mark, rest = (rest[-_BLOCK:] + block).rpartition(b">")
            yield from _TAG.findall(whole + mark)


def _number(attributes: bytes, name: bytes) -> int:
    found = re.search(rb"""\s%s\s*=\s*["'](\d{1,7})""" % name, attributes)
    return int(found[1]) if found else 0


class SheetLayout:
    def __init__(self, sheet: Any) -> None:
        from openpyxl.utils import column_index_from_string

        self.hidden_rows: set[int] = set()
        """Counted from 1. A filter hides rows in the same way."""
        self.hidden_columns: set[int] = set()
        """Counted from 0."""
        self._starting: defaultdict[int, dict[int, int]] = defaultdict(dict)
        self._open: dict[int, tuple[int, str]] = {}
        line = 0
        for tag, attributes in _tags(sheet):
            if tag == b"row":
                line = _number(attributes, b"r") or line + 1
                if _HIDDEN.search(attributes):
                    self.hidden_rows.add(line)
            elif tag == b"col" and _HIDDEN.search(attributes):
                end = min(_number(attributes, b"max"), MAX_COLUMNS)
                self.hidden_columns.update(range(_number(attributes, b"min") - 1, end))
            elif tag == b"mergeCell" and (span := _RANGE.search(attributes)):
                column = column_index_from_string(span[1].decode()) - 1
                self._starting[int(span[2])][column] = int(span[3])

    def filled_in(self, line: int, cells: list[str]) -> list[str]:
        """Repeat a merged cell's value in each of its rows.

        Rows must come in order. One that has nothing of its own stays empty.
        """
        self._open = {at: span for at, span in self._open.items() if span[0] >= line}
        for at, (_, value) in self._open.items() if cells else ():
            cells += [BLANK] * (at + 1 - len(cells))
            cells[at] = value
        for at, last in self._starting.pop(line, {}).items():
            if at < len(cells):
                self._open[at] = last, cells[at]
        return cells
