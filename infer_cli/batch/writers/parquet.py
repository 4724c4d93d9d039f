"""Write Parquet: one file, or a folder that is partitioned as the input was."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from infer_cli.batch.arrow.parts import FOLDER_KEY, OWN_KEY, Table
from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.writers.base import OutputFormat, OutputLayout
from infer_cli.batch.writers.columns import unique_names
from infer_cli.reporting import Reporter

_GROUP_BYTES = 32 << 20


def _can_store(kind: Any) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException, OSError):
        pq.write_table(pa.table({"": pa.nulls(1, kind)}), pa.BufferOutputStream())
        return True
    return False


def _tables(
    results: Iterable[Result], layout: OutputLayout, reporter: Reporter
) -> Iterator[tuple[dict[bytes, bytes], Table]]:
    from infer_cli.batch.writers.arrow_tables import pieces_of, unified

    return unified(pieces_of(results, layout), unique_names(layout), reporter, _can_store)


def _write_file(path: Path, tables: Iterator[Table]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from infer_cli.batch.arrow.parquet_file import as_written

    tables = map(as_written, tables)
    first, group, size = next(tables), [], 0
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema, compression="zstd") as sink:
        for table in chain([first], tables):
            group.append(table)
            if (size := size + table.get_total_buffer_size()) >= _GROUP_BYTES:
                sink.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            sink.write_table(pa.concat_tables(group))


def write_pieces(path: Path, pieces: Iterable[Table], names: Sequence[str]) -> None:
    """Write tables whose columns and types may differ as one file, with these columns."""
    from infer_cli.batch.writers.arrow_tables import unified

    _write_file(path, (table for _, table in unified(pieces, names, Reporter(), _can_store)))


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, reporter: Reporter) -> None:
    _write_file(path, (table for _, table in _tables(results, layout, reporter)))


def _partition(metadata: dict[bytes, bytes]) -> tuple[str, list[str]]:
    """Return a piece's folder, and the columns that hold nothing but the values in its name."""
    folder = metadata.get(FOLDER_KEY, b"").decode()
    keys = {unquote(step.partition("=")[0]) for step in folder.split("/")[:-1]}
    return folder, sorted(keys.difference(json.loads(metadata.get(OWN_KEY, b"[]"))))


def write_folder(
    path: Path, results: Iterable[Result], layout: OutputLayout, reporter: Reporter
) -> None:
    """Write partitions. Their columns are in the folders' names, and in files as in the input."""
    files, pieces = Counter[str](), _tables(results, layout, reporter)
    for (folder, keys), group in groupby(pieces, lambda piece: _partition(piece[0])):
        (path / folder).mkdir(parents=True, exist_ok=True)
        tables = (table.drop_columns(keys) for _, table in group)
        _write_file(path / folder / f"part-{files[folder]}.parquet", tables)
        files[folder] += 1


FORMAT = OutputFormat(".parquet", _write, extra="parquet")
