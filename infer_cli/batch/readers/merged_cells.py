"""A cell that is merged over several rows holds its value only in the first."""

import re
from collections import defaultdict
from typing import Any

from infer_cli.batch.record import BLANK

_MERGED = re.compile(
    rb'<(?:\w+:)?mergeCell +ref=["\']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["\']'
)
_BLOCK, _OVERLAP = 1 << 20, 64


class MergedCells:
    """A sheet lists them after its rows, and openpyxl leaves that out when it streams."""

    def __init__(self, sheet: Any) -> None:
        from openpyxl.utils import column_index_from_string

        self._starting: defaultdict[int, dict[int, int]] = defaultdict(dict)
        self._open: dict[int, tuple[int, str]] = {}
        with sheet._get_source() as source:
            held = b""
            while block := source.read(_BLOCK):
                for letters, first, last in _MERGED.findall(held := held[-_OVERLAP:] + block):
                    self._starting[int(first)][column_index_from_string(letters.decode()) - 1] = (
                        int(last)
                    )

    def filled_in(self, line: int, cells: list[str]) -> list[str]:
        """Rows must come in order. One that has nothing of its own stays empty."""
        self._open = {at: span for at, span in self._open.items() if span[0] >= line}
        for at, (_, value) in self._open.items() if cells else ():
            cells += [BLANK] * (at + 1 - len(cells))
            cells[at] = value
        for at, last in self._starting.pop(line, {}).items():
            if at < len(cells):
                self._open[at] = last, cells[at]
        return cells
