"""Read Parquet a few rows at a time. In a folder, names such as year=2026/ are columns too."""

import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

from infer_cli import extras
from infer_cli.batch.arrow.parts import FOLDER_KEY, OWN_KEY, Table, unused
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import Record
from infer_cli.errors import BadInput

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # as Hive writes it, and as DuckDB does


def _evidence(file: InputFile, start: bytes) -> Evidence:
    is_encrypted = start.startswith(b"PARE") and b"\0" in start[4:8]
    if start.startswith(b"PAR1\x15") or is_encrypted:
        return Evidence.SIGNATURE
    return Evidence.NAME if file.suffix in _SUFFIXES else Evidence.NONE


def _partition_value(text: str) -> object:
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return None if text in _NULLS else unquote(text)


def _differs(file: InputFile, name: str, value: object) -> bool:
    """Say whether the file's own column ever disagrees with the folder of that name."""
    from infer_cli.batch.arrow import parquet_file
    from infer_cli.batch.arrow.values import meaning_of, values_of

    said = None if value is None else str(value)
    return any(
        (None if own is None else json_values.text_of(json_values.from_python(own))) != said
        for table in parquet_file.tables(file.path)
        for own in values_of(table[name], meaning_of(table.field(name)))
    )


def _partitions(file: InputFile, steps: list[str], own: list[str]) -> dict[str, object]:
    """Return the columns that the folders add. One whose name is taken is numbered: year_2."""
    added: dict[str, object] = {}
    for key, _, text in (step.partition("=") for step in steps):
        name, value = unquote(key), _partition_value(text)
        if name not in own or _differs(file, name, value):
            added[unused(name, {*own, *added})] = value
    return added


def _partitioned(tables: Iterator[Table], file: InputFile, steps: list[str]) -> Iterator[Table]:
    import pyarrow as pa

    added, folder = None, "".join(f"{step}/" for step in steps).encode(errors="replace")
    keys = {unquote(step.partition("=")[0]) for step in steps}
    for table in tables:
        names = table.column_names
        added = _partitions(file, steps, names) if added is None else added
        for name, value in added.items():
            table = table.append_column(name, pa.repeat(value, table.num_rows))
        ours = {FOLDER_KEY: folder, OWN_KEY: json.dumps(sorted(keys.intersection(names)))}
        yield table.replace_schema_metadata({**(table.schema.metadata or {}), **ours})


def _tables(file: InputFile) -> Iterator[Table]:
    import pyarrow as pa

    from infer_cli.batch.arrow import parquet_file

    folders = file.name.split("/")[:-1] if file.in_folder else []
    steps = [step for step in folders if re.fullmatch(r"[^=\\]+=[^\\]*", step)]
    try:
        tables = parquet_file.tables(file.path)
        yield from _partitioned(tables, file, steps) if steps else tables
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
