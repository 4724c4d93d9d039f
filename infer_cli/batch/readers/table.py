"""Read CSV as people save it: any common separator, a title above the header, blank rows."""

import contextlib
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.text import csv_parser
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS, Problems, Record
from infer_cli.batch.rows.template import positions, unknown_columns
from infer_cli.errors import BadInput

SAMPLE_LINES = 200
_csv = csv_parser(MAX_ROW_CHARACTERS)
_HEADER_WITHIN = 10
_NUMBER = re.compile(r"-?\d[\d.:/ T-]*")
_SEPARATORS = ",;\t|"
_SPLIT = (
    "it looks like the rest of the row on line {}, cut off by a line break; put double quotes "
    "around that cell, or if it is a row of its own, end it with a {!r} for each missing cell"
)
_JOINED = (
    "a quoted cell on line {} runs over lines that look like rows; correct the stray quote, or if "
    "the cell is right, save the table as xlsx or JSONL"
)
_EMPTY = "have only empty cells, and are left out."
_CODE, _NAME, _PROSE = range(3)


class TableHeader(NamedTuple):
    separator: str
    spaced: bool
    """Whether a space follows each separator, as when it is typed by hand."""
    skipped: int
    """Records above the header."""
    names: list[str]


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def possible_headers(
    records: list[list[str]], separator: str = ""
) -> Iterator[tuple[TableHeader, float]]:
    """Yield each record that could be the header, with the share of later ones that misfit."""
    widest_title = 0
    used = [at for at, cells in enumerate(records) if filled(cells)]
    for at in used[:_HEADER_WITHIN]:
        cells = records[at]
        # A title has fewer cells than the header. Anything else above it would be lost data.
        if widest_title < max(filled(cells), 2):
            spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
            below = [records[later] for later in used if later > at]
            widths = list(map(len, below))
            # Rows may be short, but they do not then show that what is above this one is a title.
            is_strict = bool(separator) and at != used[0]
            misfits = sum(n > len(cells) or (is_strict and n < len(cells)) for n in widths)
            if at != used[0] and not separator:  # it may be a lone column's row with a side note
                misfits += sum(filled(row) < 2 for row in below)
            names = [cell.strip().strip('"') if spaced else cell.strip() for cell in cells]
            yield (
                TableHeader(separator, spaced, at, names),
                misfits / len(widths) if widths else at != used[0],
            )
        widest_title = max(widest_title, filled(cells))


def _may_be_title(names: list[str]) -> bool:
    """Say whether it is a lone cell. pandas' header of an unnamed index and a column is not."""
    return filled(names) < 2 and not (len(names) == 2 and not names[0])


def _is_title(pair: tuple[TableHeader, float], fitting: list[tuple[TableHeader, float]]) -> bool:
    """Say whether a record with the prompt's columns is a title above a fuller one with them."""
    header, misfits = pair
    return (_may_be_title(header.names) or misfits > 0.5) and any(
        other.skipped > header.skipped
        and filled(other.names) > filled(header.names)
        and share <= 0.5
        for other, share in fitting
    )


def choose_header(
    found: list[tuple[TableHeader, float]], wanted: Collection[str], option: str
) -> TableHeader:
    """Choose the first record that has every column the prompt names, and is no title."""
    if not found:
        raise BadInput("The input is empty.")
    fitting = [pair for pair in found if all(positions(pair[0].names, name) for name in wanted)]
    if wanted and fitting:
        headers = [pair for pair in fitting if not _is_title(pair, fitting)]
        return min(headers, key=lambda p: (p[0].skipped, -filled(p[0].names), p[1]))[0]
    best = min(found, key=lambda p: (p[1] > 0.5, _may_be_title(p[0].names), p[0].skipped, p[1]))[0]
    if lacking := sorted(name for name in wanted if not positions(best.names, name)):
        raise unknown_columns(option, lacking, best.names)
    return best


def _no_header(file: str, names: Sequence[str]) -> BadInput:
    return BadInput(
        f"{file} seems to have no header: it begins with {', '.join(names)[:80]!r}.",
        "Add a first row of column names. If that is one, name a column in the prompt.",
    )


def check_is_header(file: str, names: Sequence[str]) -> None:
    """Refuse a header that looks like a row. It is for a prompt that names no column."""
    # Columns may be numbered, or be years or dates, but the first is not the only such one.
    numbered = _NUMBER.fullmatch(names[0]) and not all(map(_NUMBER.fullmatch, names))
    if numbered or (len(names) == 1 and len(names[0].split()) > 3 and names[0][-1] not in "?:"):
        raise _no_header(file, names)


def check_alike(file: str, names: Sequence[str], earlier: Sequence[str]) -> None:
    """Refuse a file that shares no column with the last. Spark writes parts with no header."""
    if len(names) == len(earlier) and set(names).isdisjoint(earlier):
        raise _no_header(file, names)


def _kind(cell: str) -> int:
    """Classify a cell. A number, a date or an id is a code, and up to three words are a name."""
    words = cell.split(maxsplit=3)
    if re.search(r"\d", cell) and (len(words) == 1 or not re.search(r"[^\W\d]", cell)):
        return _CODE
    return _NAME if 1 <= len(words) <= 3 else _PROSE


def _sample_rows(sample: list[str], separator: str) -> list[list[str]]:
    records: list[list[str]] = []
    with contextlib.suppress(_csv.Error):
        records.extend(_csv.reader(sample, delimiter=separator))
    return records


def _quotes_are_text(lines: Callable[[], Iterable[str]], width: int) -> bool:
    """Say whether a TSV file has no quoting, as when a database or a script wrote it.

    That is taken to be so if every line is a whole row, and quoting would break or join them.
    """
    with contextlib.suppress(_csv.Error):
        reader = _csv.reader(lines(), delimiter="\t", strict=True)
        if sum(1 for _ in reader) == reader.line_num or width < 2:
            return False
    widths = (line.count("\t") + 1 for line in lines() if line.strip())
    return all(found == width for found in dropwhile(lambda found: found < width, widths))


class CsvRows:
    def __init__(
        self,
        lines: Iterable[str],
        wanted: Collection[str],
        problems: Problems,
        option: str = "prompt",
    ) -> None:
        rest = iter(lines)
        sample = list(islice(rest, SAMPLE_LINES))
        separators = _SEPARATORS
        if sample and (declared := re.fullmatch(r'"?sep=([^"])"?\s*', sample[0])):
            separators, sample[0] = declared[1], "\n"
        elif sample and re.fullmatch(r"#TYPE \S+\s*", sample[0]):  # PowerShell's Export-Csv
            sample[0] = "\n"
        found = [
            header
            for mark in separators
            for header in possible_headers(_sample_rows(sample, mark), mark)
        ]
        self.header, self.quoted = choose_header(found, wanted, option), True
        self._lines, self._problems = chain(sample, rest), problems
        first = self.header.names[:1]
        self._text_first = not wanted or any(positions(first, name) for name in wanted)
        self._recent: deque[list[str]] = deque(maxlen=50)
        self.empty: list[int] = []
        """The lines that hold only separators."""

    def _fits_first_column(self, cell: str, rows: Iterable[list[str]]) -> bool:
        """Say whether a cell is no wordier than the first column is in one of these rows."""
        kind = min(_kind(cell), _NAME if self._text_first else _PROSE)
        return any(kind <= _kind(row[0]) for row in rows)

    def _is_rest_of_row(self, cells: list[str]) -> bool:
        """Say whether a short row fits on the end of the one above, and not under its columns."""
        width, recent = len(self.header.names), self._recent
        if not recent or len(cells) >= width or len(recent[-1]) + len(cells) - 1 > width:
            return False
        if not self._fits_first_column(cells[0], recent):
            return True
        last = len(cells) - 1
        if not last or _kind(cells[last]) != _CODE or len(recent[-1]) + last != width:
            return False
        above = [row[last] for row in recent if last < len(row)]
        return bool(above) and all(_kind(cell) == _PROSE and cell for cell in above)

    def swallows_rows(self, cells: list[str]) -> bool:
        """Say whether a stray quote has made several rows into this one."""
        mark, width = self.header.separator, len(cells)
        if width < 2 or "\n" not in (joined := mark.join(cells)):
            return False
        lines = [line.split(mark) for line in joined.split("\n") if line.strip()]
        if len(lines) < 2 or any(len(line) != width for line in lines):
            return False
        # In prose, a space follows a comma.
        if not self.header.spaced and any(c[:1] == " " for line in lines for c in line[1:]):
            return False
        return all(self._fits_first_column(line[0], lines[:1]) for line in lines[1:])

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with the line on which it begins."""
        header, width = self.header, len(self.header.names)
        reader = _csv.reader(
            self._lines,
            delimiter=header.separator,
            skipinitialspace=header.spaced,
            quoting=_csv.QUOTE_MINIMAL if self.quoted else _csv.QUOTE_NONE,
            strict=True,
        )
        line = previous = 1
        try:
            for number, cells in enumerate(reader):
                if number <= header.skipped or not cells:
                    pass
                elif width > 1 and not filled(cells):
                    self.empty.append(line)
                elif filled(cells[width:]):
                    self._problems.add(
                        line,
                        f"{len(cells)} cells under {width} columns; "
                        f"text that holds {header.separator!r} needs double quotes around it",
                    )
                elif self._is_rest_of_row(cells):
                    self._problems.add(line, _SPLIT.format(previous, header.separator))
                else:
                    self._recent.append(cells[:width])
                    previous = line
                    yield line, cells[:width] + [""] * (width - len(cells))
                line = reader.line_num + 1
        except _csv.Error as error:
            self._problems.add(
                line, f"a quoted cell is not closed, or holds a quote that is not doubled ({error})"
            )


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    text = context.data(file)
    rows = CsvRows(text.lines(), context.wanted, context.problems, context.spec.template_option)
    header, names = rows.header, tuple(rows.header.names)
    if not context.wanted:
        check_is_header(file.name, names)
    rows.quoted = not (header.separator == "\t" and _quotes_are_text(text.lines, len(names)))
    if header.skipped:
        context.reporter.note(f"The header is row {header.skipped + 1}; those above are left out.")
    for line, cells in rows:
        record = Record(line, names, cells)
        yield record.lacking(_JOINED.format(line)) if rows.swallows_rows(cells) else record
    if rows.empty:
        first = context.problems.place(rows.empty[0])
        context.reporter.note(f"{len(rows.empty):,} of the rows, first at {first}, {_EMPTY}")


FORMAT = InputFormat(lambda file, start: Evidence.DEFAULT, _records, row_suffixes=(".csv", ".tsv"))
