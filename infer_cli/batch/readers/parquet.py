"""Read Parquet a few rows at a time. In a folder, names such as year=2026/ are columns too."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from infer_cli import extras
from infer_cli.batch.readers.arrow_rows import batch_rows, records_in
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.record import Record
from infer_cli.batch.table_parts import FOLDER_KEY, Table
from infer_cli.errors import BadInput

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # as Hive writes it, and as DuckDB does


def _evidence(file: InputFile, start: bytes) -> Evidence:
    if start.startswith(b"PAR1\x15"):
        return Evidence.SIGNATURE
    return Evidence.NAME if file.suffix in _SUFFIXES else Evidence.NONE


def _partition_value(text: str) -> object:
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return None if text in _NULLS else unquote(text)


def _with_partition(table: Table, steps: list[str]) -> Table:
    """A column that the file holds as well keeps the file's type."""
    import pyarrow as pa

    for key, _, text in (step.partition("=") for step in steps):
        if (name := unquote(key)) not in table.column_names:
            field = pa.field(name, (value := pa.scalar(_partition_value(text))).type)
            table = table.append_column(field, pa.repeat(value, table.num_rows))
    folder = "".join(f"{step}/" for step in steps).encode(errors="replace")
    return table.replace_schema_metadata({**(table.schema.metadata or {}), FOLDER_KEY: folder})


def _tables(file: InputFile) -> Iterator[Table]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    folders = file.name.split("/")[:-1] if file.in_folder else []
    steps = [step for step in folders if re.fullmatch(r"[^=\\]+=[^\\]*", step)]
    try:
        with (
            file.path.open("rb") as stream,
            pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False) as source,
        ):
            about = source.metadata
            size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
            rows = batch_rows(size, about.num_rows)
            # One reader for the whole file would keep what it has read.
            for group in range(about.num_row_groups):
                for batch in source.iter_batches(rows, [group], use_threads=False):
                    table = pa.Table.from_batches([batch])
                    yield _with_partition(table, steps) if steps else table
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise BadInput(
            f"{file.name} cannot be read as Parquet: {str(error).strip().rstrip('.')}.",
            "Copy it again, or write it again without encryption.",
        ) from None


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    extras.need("parquet", "Reading Parquet")
    return records_in(_tables(file), context)


FORMAT = InputFormat(_evidence, _records, row_suffixes=_SUFFIXES, unit="row")
