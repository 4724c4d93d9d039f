"""Read one sheet of an xlsx workbook, with each cell as Excel shows it."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import date, datetime, time, timedelta
from itertools import islice, repeat
from typing import Any

from infer_cli.batch.readers import cell_format
from infer_cli.batch.readers.base import InputFormat, ReadContext, known_by
from infer_cli.batch.readers.input_file import InputFile, check_expansion
from infer_cli.batch.readers.table import (
    SAMPLE_LINES,
    TableHeader,
    check_is_header,
    choose_header,
    filled,
    possible_headers,
)
from infer_cli.batch.rows.record import BLANK, MAX_COLUMNS, Missing, Record, cell
from infer_cli.errors import BadInput, InferError, flag

_TAG = re.compile(rb"<(?:\w+:)?(row|col|mergeCell)\b([^<>]*)>")
_HIDDEN = re.compile(rb"""\s(hidden\s*=\s*["'](1|true)|(ht|width)\s*=\s*["']0(\.0*)?)["']""")
_RANGE = re.compile(rb"([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})")
_BLOCK = 1 << 20
MAX_ROWS = 1_048_576
MAX_HELD_BYTES = 512 << 20
"""The limit for a workbook's parts that are read whole, which are all but the sheets."""
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff]|FFF[EF])_")
_SHEET = re.compile(r"worksheets/|(^|/)sheet[^/]*\.xml$")
_FORMULA = re.compile(rb"<(\w+:)?f[ >]")
_UNCALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_HIDDEN_ROW = "row {} is hidden or filtered out in the sheet; show it to have it sent"


def _tags(sheet: Any) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and attributes of each tag of a row, a column or a merged cell."""
    with sheet._get_source() as source:
        rest = b""
        while block := source.read(_BLOCK):
            whole, mark, rest = (rest[-_BLOCK:] + block).rpartition(b">")
            yield from _TAG.findall(whole + mark)


def _number(attributes: bytes, name: bytes) -> int:
    found = re.search(rb"""\s%s\s*=\s*["'](\d{1,7})""" % name, attributes)
    return int(found[1]) if found else 0


class SheetLayout:
    """A sheet's hidden rows and columns and its merged cells, which read-only openpyxl omits."""

    def __init__(self, sheet: Any) -> None:
        from openpyxl.utils import column_index_from_string

        self.hidden_rows: set[int] = set()
        """The hidden or filtered rows, counted from 1."""
        self.hidden_columns: set[int] = set()
        """The hidden columns, counted from 0."""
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


def _has_formulas(file: InputFile) -> bool:
    """Say whether a sheet has formulas. Refuse what is no workbook, or would not fit in memory."""
    with zipfile.ZipFile(file.path) as archive:
        items = archive.infolist()
        for item in items:
            check_expansion(file.name, item.compress_size, item.file_size)
        check_expansion(file.name, file.path.stat().st_size, sum(i.file_size for i in items))
        sheets = [item for item in items if _SHEET.search(item.filename)]
        if not (sheets or any("workbook" in item.filename for item in items)):
            raise BadInput(
                f"{file.name} is a zip archive, and not an Excel workbook.",
                "Unpack it, or save it as xlsx or CSV.",
            )
        held = (item for item in items if item.filename.endswith(".xml") and item not in sheets)
        if sum(item.file_size for item in held) > MAX_HELD_BYTES:
            raise BadInput(
                f"{file.name} has more text than the limit of {MAX_HELD_BYTES >> 20} MiB.",
                "Save it as CSV.",
            )
        for item in sheets:
            with archive.open(item) as stream:
                block = b""
                while more := stream.read(1 << 20):
                    if _FORMULA.search(block := block[-16:] + more):
                        return True
    return False


def _is_uncalculated(file: InputFile) -> bool:
    """Say whether the writer left the formulas to Excel, storing 0 as XlsxWriter does."""
    with zipfile.ZipFile(file.path) as archive:
        books = (name for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(_UNCALCULATED.search(archive.read(name)) for name in books)


def _flaws(row: Any, sources: Any, uncalculated: bool) -> Iterator[tuple[int, str, str]]:
    """Yield the place, text and reason of each cell that has no true value."""
    for at, stored in enumerate(row):
        if stored.data_type == "e":
            yield at, stored.value, f"the cell {stored.coordinate} holds the error {stored.value}"
    for at, (stored, source) in enumerate(zip(row, sources, strict=False)):
        if source.data_type != "f" or stored.data_type not in "nd":
            continue
        if stored.value is None or (uncalculated and stored.value in (0, time())):
            yield (
                at,
                str(getattr(source.value, "text", source.value)),
                f"the formula in {source.coordinate} has no saved value; open the workbook in a "
                "spreadsheet and save it",
            )


def _shown(stored: Any) -> str:
    if (value := stored.value) is None:
        return BLANK
    if isinstance(value, str):
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
        return text.replace("\r\n", "\n")
    if isinstance(value, bool):
        return cell(str(value).upper(), value)
    pattern = stored.number_format or "General"
    if isinstance(value, date | time | timedelta):
        from openpyxl.utils.datetime import WINDOWS_EPOCH, to_excel

        serial = to_excel(value)  # type: ignore[no-untyped-call]
        elapsed = timedelta(days=serial)
        when = value if isinstance(value, datetime) else WINDOWS_EPOCH + elapsed
        if pattern == "General":
            return cell(str(value), value)
        return cell(cell_format.moment(when, elapsed, pattern), value, (serial, pattern))
    shown = cell_format.number(value, pattern)
    # A workbook keeps 15 digits, so a longer number is safe only as text.
    return cell(shown, value, (value, pattern) if abs(value) < 1e15 else None)


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # many programs record the wrong size
    return islice(sheet.iter_rows(), MAX_ROWS + 1)


def _cells(row: Any) -> list[str]:
    cells = [_shown(stored) for stored in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _choose(book: Any, context: ReadContext) -> tuple[Any, TableHeader]:
    """Choose the sheet that was asked for, or else the only one with the prompt's columns."""
    names = ", ".join(repr(sheet.title) for sheet in book.worksheets)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if (asked := context.spec.sheet) is not None:
        sheets = [s for s in book.worksheets if s.title.strip().lower() == asked.strip().lower()]
        if not sheets:
            raise BadInput(f"The workbook has no sheet {asked!r}.", f"Its sheets are {names}.")
    fitting, errors = [], []
    for sheet in sheets:
        sample = [_cells(row) for row in islice(_rows(sheet), SAMPLE_LINES)]
        try:
            if found := list(possible_headers(sample)):
                header = choose_header(found, context.wanted, context.spec.template_option)
                fitting.append((sheet, header))
        except BadInput as error:
            errors.append(f"In the sheet {sheet.title!r}: {error.message} {error.fix}")
    if len(fitting) > 1:
        raise BadInput(
            f"Several sheets could be meant: {', '.join(repr(s.title) for s, _ in fitting)}.",
            f"Choose one with {flag('sheet')}.",
        )
    if not fitting:
        raise BadInput("\n".join(errors[:10]) or "The input is empty.")
    return fitting[0]


def _read(file: InputFile, context: ReadContext) -> Iterator[Record]:
    import openpyxl
    from openpyxl.utils import get_column_letter

    asked, problems, reporter = context.spec.sheet, context.problems, context.reporter
    with ExitStack() as stack:

        def load(values: bool) -> Any:
            stream = stack.enter_context(file.path.open("rb"))
            book = openpyxl.load_workbook(stream, True, data_only=values, keep_links=False)
            return stack.enter_context(closing(book))

        formulas, book = _has_formulas(file), load(values=True)
        sheet, layout = _choose(book, context)
        if not context.wanted:
            check_is_header(file.name, layout.names)
        if len(book.worksheets) > 1 and asked is None:
            reporter.note(f"Reading the sheet {sheet.title!r}; {flag('sheet')} names another.")
        if layout.skipped:
            reporter.note(f"The header is row {layout.skipped + 1}; those above are left out.")
        header, marks, empty, gap = tuple(layout.names), SheetLayout(sheet), 0, 0
        uncalculated = formulas and _is_uncalculated(file)
        written = _rows(load(values=False)[sheet.title]) if formulas else repeat(())
        for line, (row, sources) in enumerate(zip(_rows(sheet), written, strict=False), 1):
            if line > MAX_ROWS:
                problems.add(line, f"a sheet has at most {MAX_ROWS:,} rows")
            if line <= layout.skipped + 1:
                continue
            cells, flaws = _cells(row), list(_flaws(row, sources, uncalculated))
            for at, text, _ in flaws:
                cells += [BLANK] * (at + 1 - len(cells))
                cells[at] = text or BLANK
            if not filled(cells := marks.filled_in(line, cells)):
                gap += 1
                continue
            empty, gap = empty + gap, 0
            # Cells to the right of the header are kept, under their columns' letters.
            header += tuple(get_column_letter(n + 1) for n in range(len(header), len(cells)))
            missing = [Missing(_HIDDEN_ROW.format(line))] if line in marks.hidden_rows else []
            missing += [
                Missing(why, header[at])
                for at, _, why in flaws
                if at not in marks.hidden_columns or context.names(header[at])
            ]
            cells += [BLANK] * (len(header) - len(cells))
            yield Record(line, header, cells, missing=missing, hidden=marks.hidden_columns)
        if empty:
            reporter.note(f"{empty:,} empty rows between the others are left out.")


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    context.from_excel = True
    try:
        yield from _read(file, context)
    except InferError:
        raise
    except Exception as error:  # damage comes out of openpyxl as errors of every type
        raise BadInput(
            f"{file.name} cannot be read as an Excel workbook: {str(error).partition(chr(10))[0]}",
            "Open it in a spreadsheet, and save it again as xlsx or CSV.",
        ) from None


FORMAT = InputFormat(
    known_by((b"PK\x03\x04",)),
    _records,
    row_suffixes=(".xlsx", ".xlsm"),
    unit="row",
    has_sheets=True,
)
