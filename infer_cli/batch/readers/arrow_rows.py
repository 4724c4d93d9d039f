"""Turn Arrow tables into records."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.record import Record
from infer_cli.batch.table_parts import Table
from infer_cli.errors import BadInput

_BATCH_BYTES, _BATCH_ROWS = 8 << 20, 4096


def batch_rows(size_bytes: int, rows: int) -> int:
    return min(max(_BATCH_BYTES * rows // max(size_bytes, 1), 1), _BATCH_ROWS)


def _value(cell: Any) -> object:
    """Python has no nanoseconds, and no year past 9999."""
    import pyarrow as pa

    try:
        return cell.as_py()
    except (ValueError, OverflowError):
        if pa.types.is_struct(cell.type):
            return {name: _value(item) for name, item in cell.items()}
        if pa.types.is_nested(cell.type):
            return list(map(_value, cell.values))
        return cell.cast(pa.binary() if "string" in str(cell.type) else pa.string()).as_py()


def values_of(column: Any) -> list[object]:
    try:
        return list(column.to_pylist(maps_as_pydicts="strict"))
    except (ValueError, OverflowError, KeyError):
        return list(map(_value, column))


def records_in(tables: Iterable[Table], context: ReadContext) -> Iterator[Record]:
    number = 0
    for table in tables:
        header = tuple(table.column_names)
        if twice := [name for name, count in Counter(header).items() if count > 1]:
            raise BadInput(f"Several columns are called {twice[0]!r}.", "Rename all but one.")
        context.originals.add(table)
        for values in zip(*map(values_of, table.columns), strict=True):
            yield Record(number := number + 1, header, values, native=True)
