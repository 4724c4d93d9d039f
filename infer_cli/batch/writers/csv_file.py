"""Write CSV in which a spreadsheet runs no text as a formula."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.readers.text import csv_parser
from infer_cli.batch.writers.base import OutputFormat, OutputLayout, Weave
from infer_cli.batch.writers.columns import column_names, text_rows, woven_text
from infer_cli.reporting import Reporter

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-](\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?\s*")
_csv = csv_parser(2**31 - 1)


def _as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, _: Reporter) -> None:
    # Excel reads UTF-8 only with a byte-order mark, which most other programs dislike.
    encoding = "utf-8-sig" if layout.for_excel else "utf-8"
    with path.open("w", encoding=encoding, errors="replace", newline="") as stream:
        rows = chain([column_names(layout)], text_rows(results, layout))
        csv.writer(stream).writerows(map(_as_text, cells) for cells in rows)


def _rows(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        yield from _csv.reader(stream)


def _merge(to: Path, old: list[Path], new: list[Path], weave: Weave, _: OutputLayout) -> None:
    with old[0].open("rb") as one, new[0].open("rb") as other:
        marked = codecs.BOM_UTF8 in (one.read(3), other.read(3))
    with to.open("w", encoding="utf-8-sig" if marked else "utf-8", newline="") as stream:
        csv.writer(stream).writerows(woven_text(_rows(old[0]), _rows(new[0]), weave))


def _names(path: Path) -> list[str]:
    """Read a header that a spreadsheet may have saved with another separator or encoding."""
    with path.open(encoding="latin-1") as stream:
        return re.findall(r'[^,;\t"\n]+', stream.readline(1 << 20))


FORMAT = OutputFormat(".csv", _write, _merge, lambda path: sum(1 for _ in _rows(path)) - 1, _names)
