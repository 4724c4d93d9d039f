"""Find the header of a table or a sheet, which may have a title above it."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from infer_cli.batch.prompt import positions, unknown_columns
from infer_cli.errors import BadInput

SAMPLE_LINES = 200
_HEADER_WITHIN = 10
_NUMBER = re.compile(r"-?\d[\d.:/ T-]*")


class TableHeader(NamedTuple):
    separator: str
    spaced: bool
    """Typed by hand, with a space after each separator."""
    skipped: int
    """Records above the header."""
    names: list[str]


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def possible_headers(
    records: list[list[str]], separator: str = ""
) -> Iterator[tuple[TableHeader, float]]:
    """Each record that could be the header, and the share of later ones that do not fit it."""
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
    """pandas leaves its index's name empty, so one column's header is an empty cell and a name."""
    return filled(names) < 2 and not (len(names) == 2 and not names[0])


def _is_title(pair: tuple[TableHeader, float], fitting: list[tuple[TableHeader, float]]) -> bool:
    """A title may be a column's name. A fuller record below it then has that name too."""
    header, misfits = pair
    return (_may_be_title(header.names) or misfits > 0.5) and any(
        other.skipped > header.skipped
        and filled(other.names) > filled(header.names)
        and share <= 0.5
        for other, share in fitting
    )


def choose_header(found: list[tuple[TableHeader, float]], wanted: Collection[str]) -> TableHeader:
    """The header is the first record that has every column the prompt names, and is no title."""
    if not found:
        raise BadInput("The input is empty.")
    fitting = [pair for pair in found if all(positions(pair[0].names, name) for name in wanted)]
    if wanted and fitting:
        headers = [pair for pair in fitting if not _is_title(pair, fitting)]
        return min(headers, key=lambda p: (p[0].skipped, -filled(p[0].names), p[1]))[0]
    best = min(found, key=lambda p: (p[1] > 0.5, _may_be_title(p[0].names), p[0].skipped, p[1]))[0]
    if lacking := sorted(name for name in wanted if not positions(best.names, name)):
        raise unknown_columns(lacking, best.names)
    return best


def _no_header(file: str, names: Sequence[str]) -> BadInput:
    return BadInput(
        f"{file} seems to have no header: it begins with {', '.join(names)[:80]!r}.",
        "Add a first row of column names. If that is one, name a column in the prompt.",
    )


def check_is_header(file: str, names: Sequence[str]) -> None:
    """For a prompt that names no column, since a first row would then pass for the header."""
    # Columns may be numbered, or be years or dates, but the first is not the only such one.
    numbered = _NUMBER.fullmatch(names[0]) and not all(map(_NUMBER.fullmatch, names))
    if numbered or (len(names) == 1 and len(names[0].split()) > 3 and names[0][-1] not in "?:"):
        raise _no_header(file, names)


def check_alike(file: str, names: Sequence[str], earlier: Sequence[str]) -> None:
    """Spark writes its parts without headers, so each seems to have other columns."""
    if len(names) == len(earlier) and set(names).isdisjoint(earlier):
        raise _no_header(file, names)
