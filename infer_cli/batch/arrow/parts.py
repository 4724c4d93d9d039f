"""Cut Arrow tables into parts of a few megabytes, and keep those in a file."""

from collections.abc import Container, Iterable, Iterator
from itertools import count, groupby
from pathlib import Path
from typing import Any

Table = Any
"""pyarrow's, which is an extra and has no type hints."""
FOLDER_KEY = b"infer-cli:folder"
"""In a table's metadata, the partition that its rows came from, such as year=2026/."""
OWN_KEY = b"infer-cli:own"
"""Beside it, as JSON: the names of partitions for which the file has a column of its own."""
PART_BYTES, PART_ROWS, _PART_CELLS = 8 << 20, 4096, 500_000
_MOST_CATEGORY_BYTES = 256 << 10


def part_rows(size_bytes: int, rows: int, columns: int) -> int:
    """Return how many of a table's rows to hold at a time. In Python even a null takes room."""
    most = min(PART_BYTES * rows // max(size_bytes, 1), _PART_CELLS // max(columns, 1), PART_ROWS)
    return max(most, 1)


def unused(name: str, taken: Container[object]) -> str:
    """Return the name, with a number if it is taken: year_2."""
    names = (f"{name}_{n}" if n > 1 else name for n in count(1))
    return next(free for free in names if free not in taken)


class TableParts:
    """A file of tables, as one Arrow IPC stream after another, each with its own schema.

    A job's folder holds such a file, so this is a stored format.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.rows = path, 0

    def add(self, table: Table) -> None:
        import pyarrow as pa

        # LZ4 looks back only 64 KB, and would store again a longer text that rows share.
        packing = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with (
            self.path.open("ab") as file,
            pa.ipc.new_stream(file, table.schema, options=packing) as stream,
        ):
            stream.write_table(table)
        self.rows += table.num_rows

    def __iter__(self) -> Iterator[Table]:
        import pyarrow as pa

        with pa.OSFile(str(self.path)) as file:
            while file.tell() < file.size():
                yield pa.ipc.open_stream(file).read_all()

    def only(self, rows: Iterable[int]) -> "TableParts":
        """Copy the rows with these numbers, which count from 0 and are in order."""
        import pyarrow as pa

        kept, start, wanted = TableParts(self.path.with_suffix(".kept")), 0, iter(rows)
        row = next(wanted, None)
        for table in self:
            here = []
            while row is not None and row < start + table.num_rows:
                here.append(row - start)
                row = next(wanted, None)
            # Not every type has `take`, so the rows are cut out in runs.
            runs = [list(run) for _, run in groupby(enumerate(here), lambda at: at[1] - at[0])]
            if runs:
                kept.add(pa.concat_tables([table.slice(run[0][1], len(run)) for run in runs]))
            start += table.num_rows
            if row is None:
                break
        return kept


def used_categories(array: Any) -> Any:
    """Drop the categories that none of a dictionary array's rows has."""
    import pyarrow as pa
    import pyarrow.compute as pc

    used, categories = array.indices.drop_null().unique().sort(), array.dictionary
    if pa.types.is_string_view(categories.type):  # views have no `take`
        categories = categories.cast(pa.large_string())
    used = used.filter(categories.take(used).is_valid())  # Parquet takes no null as a category
    indices = pc.index_in(array.indices, used).cast(array.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, categories.take(used))


def _on_its_own(array: Any) -> Any:
    """Detach a slice, which would be stored with all its column's categories or views' text."""
    import pyarrow as pa

    kind = array.type
    if pa.types.is_dictionary(kind):
        is_large = array.dictionary.get_total_buffer_size() > _MOST_CATEGORY_BYTES
        return used_categories(array) if is_large or array.dictionary.null_count else array
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary()).cast(kind, safe=False)
    return array


def compact(table: Table) -> Table:
    """Free a slice of what only the rest of its table needs."""
    import pyarrow as pa

    fields, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        chunks = list(map(_on_its_own, column.chunks))
        if len({str(chunk.type) for chunk in chunks}) > 1:
            chunks = list(map(used_categories, column.chunks))
        columns.append(pa.chunked_array(chunks))
        fields.append(field.with_type(chunks[0].type))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))
