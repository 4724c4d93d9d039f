"""Write an xlsx workbook in which text stays text, and nothing is cut off."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.rows.record import Cell, cell
from infer_cli.batch.storage import scratch_folder
from infer_cli.batch.writers.base import OutputFormat, OutputLayout, Weave
from infer_cli.batch.writers.columns import column_names, text_rows, woven_text
from infer_cli.reporting import Reporter

CELL_CHARACTERS = 32_767
OVERFLOW = "Overflow"
CONTINUED = f" [continued on the sheet {OVERFLOW}]"
# XML cannot hold these. Excel writes and reads them as _x001B_, so that form needs escaping too.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_UNESCAPED = re.compile(r"_x([0-9A-F]{4})_")


def _stored(text: str) -> str:
    whole = text.encode(errors="replace").decode()  # half of a surrogate pair is no character
    return _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", whole)


def _length(text: str) -> int:
    """Measure a cell. Excel counts UTF-16 units, and openpyxl counts the escapes too."""
    return len(_stored(text).encode("utf-16-le")) // 2


def pieces(text: str) -> Iterator[str]:
    """Cut a text into pieces that each fit in a cell, with room for CONTINUED."""
    room, at = CELL_CHARACTERS - len(CONTINUED), 0
    while at < len(text):
        count = room
        while (length := _length(text[at : at + count])) > room:
            count = min(count - 1, count * room // length)
        yield text[at : at + count]
        at += count


def _filled(cell: Any, value: str) -> Any:
    if isinstance(value, Cell) and value.excel:
        cell.value, cell.number_format = value.excel
    else:
        cell.value = _stored(value)
        cell.data_type = "s"
        if value[0] in "=+-@":
            cell.quotePrefix = True  # or editing the cell would make it a formula
    return cell


def _new_sheet(book: Any, title: str, scratch: Path, freeze_panes: str | None = None) -> Any:
    """Add a sheet that spools to `scratch`. A kill would leave openpyxl's own file for ever."""
    from openpyxl.worksheet._writer import ALL_TEMP_FILES, WorksheetWriter

    sheet, file = book.create_sheet(title), str(scratch / title)
    sheet.freeze_panes = freeze_panes
    ALL_TEMP_FILES.append(file)  # saving expects to find it there
    sheet._writer = WorksheetWriter(sheet, file)
    sheet._writer.write_top()
    return sheet


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, reporter: Reporter) -> None:
    if long := save(path, column_names(layout), text_rows(results, layout)):
        reporter.note(
            f"In {long:,} of the cells, text past Excel's {CELL_CHARACTERS:,} characters is on the "
            f"sheet {OVERFLOW}. A .csv or .jsonl output holds it whole."
        )


def _text_in(stored: Any) -> str:
    if isinstance(value := stored.value, str):
        return _UNESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    return "" if value is None else cell(str(value), value, (value, stored.number_format))


def rows_in(path: Path) -> Iterator[list[str]]:
    """Read back what `save` was given, with the names first."""
    import openpyxl

    with path.open("rb") as stream:
        book: Any = openpyxl.load_workbook(stream, read_only=True)
        book._date_formats = book._timedelta_formats = set()  # dates stay the numbers they are
        overflow = book[OVERFLOW].iter_rows(min_row=2) if OVERFLOW in book else iter(())
        rest = next(overflow, None)
        for number, row in enumerate(book.worksheets[0].iter_rows(), 1):
            cells = list(map(_text_in, row))
            for at, text in enumerate(cells):
                if rest and rest[0].value == number and text.endswith(CONTINUED):
                    cells[at] = text.removesuffix(CONTINUED) + "".join(map(_text_in, rest[2:]))
                    rest = next(overflow, None)
            yield cells


def save(path: Path, names: list[str], rows: Iterable[list[str]]) -> int:
    """Write a workbook, and return how many cells were too long."""
    with scratch_folder() as scratch:
        try:
            return _save(path, names, rows, scratch)
        except Exception as error:
            # Where lxml is installed, openpyxl raises its IO_ENOSPC in place of an OSError.
            if code := vars(errno).get(str(error).partition("IO_")[2]):
                raise OSError(code, os.strerror(code)) from error
            raise


def _save(path: Path, names: list[str], rows: Iterable[list[str]], scratch: Path) -> int:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def append(sheet: Any, texts: Iterable[str], *before: int) -> None:
        sheet.append([*before, *(_filled(WriteOnlyCell(sheet), t) if t else None for t in texts)])

    book = openpyxl.Workbook(write_only=True)
    sheet, overflow, long = _new_sheet(book, "Results", scratch, freeze_panes="A2"), None, 0
    try:
        append(sheet, names)
        for number, cells in enumerate(rows, 2):
            for at, text in enumerate(cells):
                if len(text) * 7 > CELL_CHARACTERS and _length(text) > CELL_CHARACTERS:
                    if overflow is None:
                        overflow = _new_sheet(book, OVERFLOW, scratch)
                        overflow.append(["row", "column", "the rest of its text"])
                    first, *rest = pieces(text)
                    append(overflow, (names[at], *rest), number)
                    cells[at], long = first + CONTINUED, long + 1
            append(sheet, cells)
        book.save(path)
    except BaseException:
        for unfinished in filter(None, (sheet, overflow)):
            with suppress(Exception):  # left open, it would print a traceback on exit
                unfinished.close()
        raise
    return long


def _merge(to: Path, old: list[Path], new: list[Path], weave: Weave, _: OutputLayout) -> None:
    rows = woven_text(rows_in(old[0]), rows_in(new[0]), weave)
    save(to, next(rows), rows)


FORMAT = OutputFormat(
    ".xlsx",
    _write,
    _merge,
    count=lambda path: sum(1 for _ in rows_in(path)) - 1,
    names=lambda path: next(rows_in(path)),
    max_rows=1_048_575,
)
