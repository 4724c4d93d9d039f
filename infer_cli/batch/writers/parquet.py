"""Write Parquet: one file, or a folder that is partitioned as the input was."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from infer_cli.batch.outcome import Result
from infer_cli.batch.table_parts import Table
from infer_cli.batch.writers.base import OutputFormat, OutputLayout
from infer_cli.reporting import Reporter

_GROUP_BYTES = 32 << 20


def _can_store(kind: Any) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException):
        pq.write_table(pa.table({"": pa.nulls(0, kind)}), pa.BufferOutputStream())
        return True
    return False


def _tables(
    results: Iterable[Result], layout: OutputLayout, reporter: Reporter
) -> Iterator[tuple[str, Table]]:
    from infer_cli.batch.writers.arrow_tables import tables

    return tables(results, layout, reporter, _can_store)


def _write_file(path: Path, tables: Iterator[Table]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first, group, size = next(tables), [], 0
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema, compression="zstd") as sink:
        for table in chain([first], tables):
            group.append(table)
            if (size := size + table.get_total_buffer_size()) >= _GROUP_BYTES:
                sink.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            sink.write_table(pa.concat_tables(group))


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, reporter: Reporter) -> None:
    _write_file(path, (table for _, table in _tables(results, layout, reporter)))


def write_folder(
    path: Path, results: Iterable[Result], layout: OutputLayout, reporter: Reporter
) -> None:
    """A partition's columns are in its folder's name alone, as readers of such folders expect."""
    files = Counter[str]()
    for folder, group in groupby(_tables(results, layout, reporter), lambda pair: pair[0]):
        keys = [unquote(step.partition("=")[0]) for step in folder.split("/")[:-1]]
        (path / folder).mkdir(parents=True, exist_ok=True)
        tables = (table.drop_columns(keys) for _, table in group)
        _write_file(path / folder / f"part-{files[folder]}.parquet", tables)
        files[folder] += 1


FORMAT = OutputFormat(".parquet", _write, extra="parquet")
