"""Read Parquet a few rows at a time. In a folder, names such as year=2026/ are columns too."""

from collections.abc import Iterator

from infer_cli import extras
from infer_cli.batch.arrow.parts import Table
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.rows.record import Record
from infer_cli.batch.scope import partition_of
from infer_cli.errors import BadInput

_SUFFIXES = (".parquet", ".parq", ".pq")


def _evidence(file: InputFile, start: bytes) -> Evidence:
    is_encrypted = start.startswith(b"PARE") and b"\0" in start[4:8]
    if start.startswith(b"PAR1\x15") or is_encrypted:
        return Evidence.SIGNATURE
    return Evidence.NAME if file.suffix in _SUFFIXES else Evidence.NONE


def _tables(file: InputFile) -> Iterator[Table]:
    import pyarrow as pa

    from infer_cli.batch.arrow import parquet_file

    try:
        if file.in_folder and (folder := partition_of(file.name)):
            yield from parquet_file.partitioned(file.path, folder)
        else:
            yield from parquet_file.tables(file.path)
        return
    except parquet_file.Unfit as error:
        cause, fix = error.args
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).strip().rstrip(".")
        fix = "Copy it again. If it is whole, write it again with DuckDB, without encryption."
    raise BadInput(f"{file.name} cannot be read as Parquet: {cause}.", fix)


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    extras.need("parquet", "Reading Parquet")
    from infer_cli.batch.readers.arrow_rows import records_in

    return records_in(_tables(file), context)


FORMAT = InputFormat(_evidence, _records, row_suffixes=_SUFFIXES, unit="row")
