"""Write Parquet: one file, or a folder that is partitioned as the input was."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

from infer_cli.batch.arrow.parts import FOLDER_KEY, OWN_KEY, Table
from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.rows.template import numbered
from infer_cli.batch.writers.base import OutputFormat, OutputLayout, Weave
from infer_cli.batch.writers.columns import all_columns, unique_names
from infer_cli.reporting import Reporter


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, reporter: Reporter) -> None:
    from infer_cli.batch.arrow.parquet_file import can_store, write
    from infer_cli.batch.writers.arrow_tables import pieces_of, unified

    pieces = unified(pieces_of(results, layout), unique_names(layout), reporter, can_store)
    write(path, (table for _, table in pieces))


def _partition(metadata: dict[bytes, bytes]) -> tuple[str, list[str]]:
    """Return a piece's folder, and the columns that hold nothing but the values in its name."""
    folder = metadata.get(FOLDER_KEY, b"").decode()
    keys = {unquote(step.partition("=")[0]) for step in folder.split("/")[:-1]}
    return folder, sorted(keys.difference(json.loads(metadata.get(OWN_KEY, b"[]"))))


def write_folder(
    path: Path, results: Iterable[Result], layout: OutputLayout, reporter: Reporter
) -> None:
    """Write partitions. Their columns are in the folders' names, and in files as in the input."""
    from infer_cli.batch.arrow.parquet_file import can_store, write
    from infer_cli.batch.writers.arrow_tables import pieces_of, unified

    files = Counter[str]()
    pieces = unified(pieces_of(results, layout), unique_names(layout), reporter, can_store)
    for (folder, keys), group in groupby(pieces, lambda piece: _partition(piece[0])):
        (path / folder).mkdir(parents=True, exist_ok=True)
        tables = (table.drop_columns(keys) for _, table in group)
        write(path / folder / f"part-{files[folder]}.parquet", tables)
        files[folder] += 1


def _rows(paths: Iterable[Path]) -> Iterator[tuple[Table, int]]:
    from infer_cli.batch.arrow.parquet_file import tables

    return ((table, at) for path in paths for table in tables(path) for at in range(len(table)))


def _names(path: Path) -> list[str]:
    import pyarrow.parquet as pq

    return list(pq.read_schema(path).names)


def _merge(to: Path, old: list[Path], new: list[Path], weave: Weave, _: OutputLayout) -> None:
    from infer_cli.batch.arrow.parquet_file import can_store, write
    from infer_cli.batch.writers.arrow_tables import pieces_of_rows, unified

    names = [name for name, _ in all_columns(numbered(_names(old[0])), numbered(_names(new[0])))]
    pieces = unified(pieces_of_rows(weave(_rows(old), _rows(new))), names, Reporter(), can_store)
    write(to, (table for _, table in pieces))


FORMAT = OutputFormat(
    ".parquet", _write, _merge, lambda path: sum(1 for _ in _rows([path])), _names, extra="parquet"
)
