"""Read CSV as people save it: any common separator, a title above the header, blank rows."""

import contextlib
import csv
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, dropwhile, islice

from infer_cli.batch.problems import Problems
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.header import SAMPLE_LINES, choose_header, filled, possible_headers
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.record import MAX_ROW_CHARACTERS, Record

_SEPARATORS = ",;\t|"
_SHORT = (
    "have fewer cells than the header, and the rest are taken as empty. If a line break has cut "
    "a row in two, put double quotes around that cell."
)
_JOINED = "have a quoted cell that spans lines which look like rows. Check for a stray quote."
_EMPTY = "have only empty cells, and are left out."


def _sample_rows(sample: list[str], separator: str) -> list[list[str]]:
    records: list[list[str]] = []
    with contextlib.suppress(csv.Error):
        for cells in csv.reader(sample, delimiter=separator):
            records.append(cells)
    return records


def _quotes_are_text(lines: Callable[[], Iterable[str]], width: int) -> bool:
    """Databases and scripts write TSV with no quoting, in which a quote means nothing special.

    That is taken to be so if every line is a whole row, and quoting would break or join them.
    """
    with contextlib.suppress(csv.Error):
        reader = csv.reader(lines(), delimiter="\t", strict=True)
        if sum(1 for _ in reader) == reader.line_num or width < 2:
            return False
    widths = (line.count("\t") + 1 for line in lines() if line.strip())
    return all(found == width for found in dropwhile(lambda found: found < width, widths))


class CsvRows:
    def __init__(self, lines: Iterable[str], wanted: Collection[str], problems: Problems) -> None:
        csv.field_size_limit(MAX_ROW_CHARACTERS)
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
        self.header, self.quoted = choose_header(found, wanted), True
        self._lines, self._problems = chain(sample, rest), problems
        self.doubts: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        """For each kind, how many rows have it, and the first one's line."""

    def _doubt(self, kind: str, line: int) -> None:
        count, first = self.doubts[kind]
        self.doubts[kind] = [count + 1, first or line]

    def _look_over(self, cells: list[str], line: int, last_line: int) -> None:
        width, mark = len(self.header.names), self.header.separator
        if len(cells) < width:
            self._doubt(_SHORT, line)
        elif last_line > line and width > 1:
            pieces = mark.join(cells).split("\n")
            if all(piece.count(mark) == width - 1 for piece in pieces):
                self._doubt(_JOINED, line)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it begins."""
        header, width = self.header, len(self.header.names)
        reader = csv.reader(
            self._lines,
            delimiter=header.separator,
            skipinitialspace=header.spaced,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=True,
        )
        line = 1
        try:
            for number, cells in enumerate(reader):
                fence = width > 1 and cells == ["```"]  # pasted from a chat or a README
                if number > header.skipped and filled(cells) and not fence:
                    if filled(cells[width:]):
                        self._problems.add(
                            line,
                            f"{len(cells)} cells under {width} columns; "
                            f"text that holds {header.separator!r} needs double quotes around it",
                        )
                    else:
                        self._look_over(cells, line, reader.line_num)
                        yield line, cells[:width] + [""] * (width - len(cells))
                elif number > header.skipped and cells and not fence:
                    self._doubt(_EMPTY, line)
                line = reader.line_num + 1
        except csv.Error as error:
            self._problems.add(
                line, f"a quoted cell is not closed, or holds a quote that is not doubled ({error})"
            )


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    text = context.text(file)
    rows = CsvRows(text.lines(), context.wanted, context.problems)
    header, names = rows.header, tuple(rows.header.names)
    if header.separator == "\t" and _quotes_are_text(text.lines, len(names)):
        rows.quoted = False
    if header.skipped:
        context.reporter.note(f"The header is row {header.skipped + 1}; those above are left out.")
    yield from (Record(line, names, cells) for line, cells in rows)
    for kind, (count, line) in rows.doubts.items():
        context.reporter.note(
            f"{count:,} of the rows, first at {context.problems.place(line)}, {kind}"
        )


FORMAT = InputFormat(lambda file, start: Evidence.DEFAULT, _records, row_suffixes=(".csv", ".tsv"))
