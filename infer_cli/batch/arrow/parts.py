"""Cut Arrow tables into parts of a few megabytes, and keep those in a file."""

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import count, groupby
from pathlib import Path
from typing import Any

from infer_cli.hashing import fingerprint

Table = Any
"""A pyarrow.Table. pyarrow is an extra and has no type hints."""
FOLDER_KEY = b"infer-cli:folder"
"""In a table's metadata, the partition that its rows came from, such as year=2026/."""
OWN_KEY = b"infer-cli:own"
"""In a table's metadata, a JSON list of the partition keys that are columns of its file too."""
PART_BYTES, PART_ROWS, _PART_CELLS = 8 << 20, 4096, 500_000


def part_rows(size_bytes: int, rows: int, columns: int) -> int:
    """Return how many of a table's rows to hold at a time. In Python even a null takes room."""
    most = min(PART_BYTES * rows // max(size_bytes, 1), _PART_CELLS // max(columns, 1), PART_ROWS)
    return max(most, 1)


def unused(name: str, taken: Container[object], key: Callable[[str], str] = str) -> str:
    """Return the name, with a number if its `key` is taken: year_2."""
    names = (f"{name}_{n}" if n > 1 else name for n in count(1))
    return next(free for free in names if key(free) not in taken)


class TableParts:
    """A file of tables, as one Arrow IPC stream after another, each with its own schema.

    A job's folder holds such a file, so this is a stored format.
    """

    def __init__(self, path: Path, notes_columns: bool = False) -> None:
        self.path, self.rows, self._notes_columns = path, 0, notes_columns
        self._schemas: dict[bytes, list[Any]] = {}

    def columns(self) -> dict[str, list[str]]:
        """Hash the name and type of each column that was added, in order, for each partition."""

        def hashed(field: Any) -> str:
            return f"{fingerprint(field.name)}:{fingerprint(str(field.type))}"

        return {
            folder.decode(): list(dict.fromkeys(hashed(x) for schema in schemas for x in schema))
            for folder, schemas in self._schemas.items()
        }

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
        if self._notes_columns:
            schemas = self._schemas.setdefault(
                (table.schema.metadata or {}).get(FOLDER_KEY, b""), []
            )
            if table.schema not in schemas[-1:]:
                schemas.append(table.schema.remove_metadata())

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
