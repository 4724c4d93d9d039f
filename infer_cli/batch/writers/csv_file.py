"""Write CSV in which a spreadsheet runs no text as a formula."""

import csv
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.writers.base import OutputFormat, OutputLayout
from infer_cli.batch.writers.columns import column_names, text_rows
from infer_cli.reporting import Reporter

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-](\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?\s*")


def _as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, _: Reporter) -> None:
    # Excel reads UTF-8 only with a byte-order mark, which most other programs dislike.
    encoding = "utf-8-sig" if layout.for_excel else "utf-8"
    with path.open("w", encoding=encoding, errors="replace", newline="") as stream:
        rows = chain([column_names(layout)], text_rows(results, layout))
        csv.writer(stream).writerows(map(_as_text, cells) for cells in rows)


FORMAT = OutputFormat(".csv", _write)
