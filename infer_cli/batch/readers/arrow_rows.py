"""Turn Arrow tables into records."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from infer_cli.batch.arrow_values import (
    RAW,
    Unread,
    meaning_of,
    text_or_bytes,
    used_categories,
    values_of,
)
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.record import Missing, Record
from infer_cli.batch.table_parts import Table
from infer_cli.errors import BadInput

_MOST_CATEGORY_BYTES = 256 << 10
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def _on_its_own(array: Any) -> Any:
    """A slice would be stored with all the categories, or all the views' text, of its column."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        is_large = array.dictionary.get_total_buffer_size() > _MOST_CATEGORY_BYTES
        return used_categories(array) if is_large else array
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary()).cast(kind, safe=False)
    return array


def _compact(table: Table) -> Table:
    fields, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        chunks = list(map(_on_its_own, column.chunks))
        if len({str(chunk.type) for chunk in chunks}) > 1:
            chunks = list(map(used_categories, column.chunks))
        columns.append(pa.chunked_array(chunks))
        fields.append(field.with_type(chunks[0].type))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


def _unread_in(value: object) -> str | None:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_unread_in, items)), None)
    return value.reason if isinstance(value, Unread) else None


def _missing(name: str, values: Sequence[object]) -> Iterator[tuple[int, Missing]]:
    for at, value in enumerate(values):
        reason = "holds bytes that are not text" if isinstance(value, bytes) else _unread_in(value)
        if reason:
            yield at, Missing(f"{name!r} {reason}", name)


def records_in(
    tables: Iterable[Table], context: ReadContext, cells: Mapping[int, Sequence[object]] = {}
) -> Iterator[Record]:
    """`cells` has the values of those columns, by position, that Arrow cannot hold as they are."""
    number = 0
    for table in map(_compact, tables):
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
            for row, part in () if is_image else _missing(field.name, columns[-1]):
                missing.setdefault(row, []).append(part)
        hidden = {at for at, name in enumerate(header) if _UNNAMED_INDEX.fullmatch(name)}
        for row, values in enumerate(zip(*columns, strict=True)):
            number += 1
            yield Record(
                number, header, values, native=True, missing=missing.get(row, ()), hidden=hidden
            )
