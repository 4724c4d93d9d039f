"""Turn Arrow tables into records."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from infer_cli.batch.arrow.parts import Table
from infer_cli.batch.arrow.values import RAW, Unread, compact, meaning_of, text_or_bytes, values_of
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.rows.record import Missing, Record
from infer_cli.errors import BadInput

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def _unread_in(value: object) -> str | None:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_unread_in, items)), None)
    return value.reason if isinstance(value, Unread) else None


def records_in(
    tables: Iterable[Table], context: ReadContext, cells: Mapping[int, Sequence[object]] = {}
) -> Iterator[Record]:
    """Yield the tables' records. `cells` has, by position, the columns that Arrow cannot hold."""
    number = 0
    for table in map(compact, tables):
        header = tuple(table.column_names)
        if twice := [name for name, count in Counter(header).items() if count > 1]:
            raise BadInput(f"Several columns are called {twice[0]!r}.", "Rename all but one.")
        context.originals.add(table)
        columns, missing = [], dict[int, list[Missing]]()
        for at, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
            is_image = context.shows(field.name)
            if at in cells:
                own = cells[at][number : number + table.num_rows]
                decoded = [text_or_bytes(v) if isinstance(v, bytes) else v for v in own]
                columns.append(own if is_image else decoded)
            else:
                columns.append(values_of(column, RAW if is_image else meaning_of(field)))
            for row, value in enumerate(() if is_image else columns[-1]):
                is_bytes = isinstance(value, bytes)
                if why := "holds bytes that are not text" if is_bytes else _unread_in(value):
                    missing.setdefault(row, []).append(Missing(f"{field.name!r} {why}", field.name))
        hidden = {at for at, name in enumerate(header) if _UNNAMED_INDEX.fullmatch(name)}
        for row, values in enumerate(zip(*columns, strict=True)):
            number += 1
            yield Record(
                number, header, values, native=True, missing=missing.get(row, ()), hidden=hidden
            )
