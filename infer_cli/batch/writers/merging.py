"""Make one file of an output's old rows and a run's new ones. Each row is copied as it is."""

import codecs
import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.batch.arrow.parts import PART_BYTES, Table
from infer_cli.batch.protocol.schema import Shape, leaves
from infer_cli.batch.readers.text import csv_parser
from infer_cli.batch.writers import parquet, workbook
from infer_cli.batch.writers.base import OutputLayout

Weave = Callable[[Iterator[Any], Iterator[Any]], Iterator[Any]]
"""Takes the old rows and the new, and gives those of the merged file in order."""
_Column = tuple[str, int]
_IDS = re.compile(rb'\{"id": "batch_req_(\d+)"(, "custom_id": "row-\1")?')
_PARQUET_ROWS = 512
_csv = csv_parser(2**31 - 1)


def _numbered(header: Sequence[str]) -> list[_Column]:
    """Number the columns, which may share a name."""
    seen = Counter[str]()
    return [seen.update([name]) or (name, seen[name]) for name in header]


def _all_columns(old: Sequence[_Column], new: Sequence[_Column]) -> list[_Column]:
    """Join two lists of columns. Those that end both, such as `answer` and `error`, stay last."""
    last = 0
    while last < min(len(old), len(new)) and old[-last - 1] == new[-last - 1]:
        last += 1
    return list(dict.fromkeys([*old[: len(old) - last], *new]))


def _woven_text(
    old: Iterator[list[str]], new: Iterator[list[str]], weave: Weave
) -> Iterator[list[str]]:
    """Merge two tables of text, each of which begins with its header."""
    headers = _numbered(next(old)), _numbered(next(new))
    columns = _all_columns(*headers)

    def widened(header: list[_Column], rows: Iterator[list[str]]) -> Iterator[list[str]]:
        for row in rows:
            cells = dict(zip(header, row, strict=False))
            yield [cells.get(column, "") for column in columns]

    yield [name for name, _ in columns]
    yield from weave(widened(headers[0], old), widened(headers[1], new))


def _csv_rows(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        yield from _csv.reader(stream)


def _merge_csv(to: Path, old: list[Path], new: list[Path], weave: Weave, _: OutputLayout) -> None:
    with old[0].open("rb") as one, new[0].open("rb") as other:
        marked = codecs.BOM_UTF8 in (one.read(3), other.read(3))
    with to.open("w", encoding="utf-8-sig" if marked else "utf-8", newline="") as stream:
        csv.writer(stream).writerows(_woven_text(_csv_rows(old[0]), _csv_rows(new[0]), weave))


def _merge_xlsx(to: Path, old: list[Path], new: list[Path], weave: Weave, _: OutputLayout) -> None:
    rows = _woven_text(workbook.rows_in(old[0]), workbook.rows_in(new[0]), weave)
    workbook.save(to, next(rows), rows)


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        yield from stream


def _merge_lines(
    to: Path, old: list[Path], new: list[Path], weave: Weave, layout: OutputLayout
) -> None:
    """Merge JSON Lines. A part of the input counts from 1, so made-up ids may be raised."""
    number, has_own_ids = 0, layout.header == ["custom_id"]
    with to.open("wb") as stream:
        for line in weave(_lines(old[0]), _lines(new[0])):
            start = 0
            if not layout.embedded and (found := _IDS.match(line)):
                number = max(number + 1, int(found[1]))
                ids = {"id": f"batch_req_{number}"}
                start = found.end(1) + 1
                if found[2] and not has_own_ids:
                    ids["custom_id"], start = f"row-{number}", found.end()
                stream.write(json.dumps(ids)[:-1].encode())
            stream.write(line[start:])


def _table_rows(paths: Iterable[Path]) -> Iterator[tuple[Table, int]]:
    from infer_cli.batch.arrow.parquet_file import tables

    return ((table, at) for path in paths for table in tables(path) for at in range(len(table)))


def _pieces(rows: Iterator[tuple[Table, int]]) -> Iterator[Table]:
    """Join rows into tables. A sample's rows alternate with the old ones, in short runs."""
    import pyarrow as pa

    from infer_cli.batch.arrow.parts import compact

    held, count, size = list[Table](), 0, 0
    # A run is rows that follow each other in one table.
    for _, run in groupby(enumerate(rows), lambda row: (id(row[1][0]), row[1][1] - row[0])):
        (_, (table, start)), *rest = run
        piece = compact(table.slice(start, 1 + len(rest)))
        is_full = count >= _PARQUET_ROWS or size >= PART_BYTES
        if held and (is_full or not piece.schema.equals(held[0].schema, check_metadata=True)):
            yield pa.concat_tables(held)
            held, count, size = [], 0, 0
        held.append(piece)
        count, size = count + len(piece), size + piece.get_total_buffer_size()
    yield pa.concat_tables(held)


def _merge_parquet(
    to: Path, old: list[Path], new: list[Path], weave: Weave, _: OutputLayout
) -> None:
    columns = _all_columns(*(_numbered(_parquet_names(paths[0])) for paths in (old, new)))
    pieces = _pieces(weave(_table_rows(old), _table_rows(new)))
    parquet.write_pieces(to, pieces, [name for name, _ in columns])


def _count(rows: Iterable[object]) -> int:
    return sum(1 for _ in rows)


def _csv_names(path: Path) -> list[str]:
    """Read a header that a spreadsheet may have saved with another separator or encoding."""
    with path.open(encoding="latin-1") as stream:
        return re.findall(r'[^,;\t"\n]+', stream.readline(1 << 20))


def _parquet_names(path: Path) -> list[str]:
    import pyarrow.parquet as pq

    return list(pq.read_schema(path).names)


class Merger(NamedTuple):
    """How to merge, count and name one format. Only a Parquet partition has several files."""

    merge: Callable[[Path, list[Path], list[Path], Weave, OutputLayout], None]
    count: Callable[[Path], int]
    names: Callable[[Path], Iterable[str]]


MERGERS = {
    ".csv": Merger(_merge_csv, lambda path: _count(_csv_rows(path)) - 1, _csv_names),
    ".xlsx": Merger(
        _merge_xlsx,
        lambda path: _count(workbook.rows_in(path)) - 1,
        lambda path: next(workbook.rows_in(path)),
    ),
    ".jsonl": Merger(
        _merge_lines, lambda path: _count(_lines(path)), lambda path: json.loads(next(_lines(path)))
    ),
    ".parquet": Merger(_merge_parquet, lambda path: _count(_table_rows([path])), _parquet_names),
}


def looks_like_an_output(path: Path, suffix: str, fields: Mapping[str, Shape]) -> bool:
    """Say whether a file has our answer's columns, or the schema's `fields`, and then `error`.

    Each has a number if its name was taken, and the user may have added columns after them.
    """
    answers = [["embedding"], ["custom_id", "response"]]
    if suffix != ".jsonl":
        flat = [".".join(steps) for steps, _ in leaves(fields)]
        answers = [["embedding"], ["answer"], ["label", "confidence"], list(fields), flat]
    endings = (
        "".join(rf"\n{re.escape(name)}(_\d+)?" for name in [*names, "error"]) + "\n"
        for names in filter(None, answers)
    )
    with suppress(Exception):  # it may be any file, and each library has errors of its own
        header = "\n".join(["", *MERGERS[suffix].names(path), ""])
        return any(re.search(ending, header) for ending in endings)
    return False
