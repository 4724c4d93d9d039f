"""Read and write one Parquet file, a few megabytes at a time, with every column's true meaning."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from infer_cli.batch.arrow import values
from infer_cli.batch.arrow.parts import FOLDER_KEY, OWN_KEY, PART_ROWS, Table, part_rows, unused
from infer_cli.batch.arrow.values import Meaning
from infer_cli.batch.rows import json_values

# A file does not say how large its values are once they are decoded, so few are read at a time.
_READ_ROWS = 16
_MOST_ROW_BYTES = 256 << 20
_GROUP_BYTES = 32 << 20
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # as Hive writes it, and as DuckDB does


class Unfit(Exception):
    """The file is sound, but cannot be read as it is. The arguments are the cause and the fix."""


def _open(stream: IO[bytes], int96_unit: str) -> Any:
    return pq.ParquetFile(
        stream,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _counts(array: Any) -> Any:
    """Return the timestamps of a column that has one leaf, as integers."""
    while pa.types.is_nested(array.type):
        array = array.flatten()[0] if pa.types.is_struct(array.type) else array.values
    return array.drop_null().cast(pa.int64()).to_numpy()


def _int96_unit(stream: IO[bytes], source: Any) -> str:
    """Choose the unit for Spark's and Hive's old timestamps, which overflow in too fine a one.

    Microseconds hold every year in use. Nanoseconds are chosen if they are needed and all fit.
    """
    leaves = [at for at, leaf in enumerate(source.schema) if leaf.physical_type == "INT96"]
    files = [_open(stream, unit) for unit in ("ms", "us", "ns") if leaves]
    needed, fit, groups = False, True, range(source.num_row_groups)
    for leaf in leaves:
        readers = (file.reader.iter_batches(PART_ROWS, groups, [leaf], False) for file in files)
        for batches in zip(*readers, strict=True):
            milli, micro, nano = (_counts(batch.column(0)) for batch in batches)
            if np.any(micro // 1000 != milli):
                raise Unfit(
                    f"{source.schema.column(leaf).path!r} holds a timestamp that is out of range",
                    "Write it again with timestamps of the type TIMESTAMP_MICROS.",
                )
            needed |= bool(np.any(nano != micro * 1000))
            fit &= bool(np.all(nano // 1000 == micro))
    return "ns" if needed and fit else "us"


def _metadata_json(schema: Any, key: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := json.loads((schema.metadata or {}).get(key, b"")), dict):
            return found
    return {}


def _schema(source: Any) -> Any:
    """Return Arrow's schema, with what only Parquet's own says of a column."""
    schema, meanings = source.schema_arrow, {}
    with suppress(AttributeError):  # another program's metadata may have that name
        for name, about in _metadata_json(schema, b"geo").get("columns", {}).items():
            if about.get("encoding") == "WKB":
                system = {key: about[key] for key in ("crs", "edges") if key in about}
                meanings[name] = Meaning(values.GEOPARQUET, json.dumps(system).encode())
    has_variants = "(Variant" in str(source.schema)  # a group's type is given nowhere else
    for leaf, path in zip(source.schema, source.reader.column_paths, strict=True):
        if has_variants and path[1:][-1:] == ["metadata"]:
            meanings[path[0]] = Meaning(values.VARIANT)
        elif leaf.converted_type == "INTERVAL":
            meanings.setdefault(path[0], Meaning(values.INTERVAL))
        elif leaf.logical_type.type in ("GEOMETRY", "GEOGRAPHY") and len(path) == 1:
            about = json.loads(leaf.logical_type.to_json())
            system = {"crs": about.get("crs") or "OGC:CRS84"}
            if about["Type"] == "Geography":
                system["edges"] = about.get("algorithm", "spherical")
            meanings[path[0]] = Meaning(values.GEOMETRY, json.dumps(system).encode())
    fields = (meanings[f.name].given_to(f) if f.name in meanings else f for f in schema)
    return pa.schema(fields, schema.metadata)


def _read_rows(group: Any) -> int:
    # Asking for a column's own sizes would abort the process, if that column is encrypted.
    size = group.total_byte_size
    if size > _MOST_ROW_BYTES * group.num_rows:
        raise Unfit(
            f"its rows are over the limit of {_MOST_ROW_BYTES >> 20} MiB each",
            "Write it again without its largest column.",
        )
    return min(part_rows(size, group.num_rows, group.num_columns), _READ_ROWS)


def _gathered(batches: Iterator[Any]) -> Iterator[Table]:
    held, size, rows = [], 0, 0
    for batch in batches:
        held.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + batch.num_rows
        if rows >= part_rows(size, rows, batch.num_columns):
            yield pa.Table.from_batches(held).combine_chunks()
            held, size, rows = [], 0, 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _row_group(source: Any, group: int, schema: Any) -> Iterator[Table]:
    """Read a row group in parts. Categorical columns go whole, as a read copies all categories."""
    if not (about := source.metadata.row_group(group)).num_rows:
        return
    coded = {field.name for field in schema if "dictionary<" in str(field.type)}
    leaves: dict[bool, list[int]] = {False: [], True: []}
    for at, path in enumerate(source.reader.column_paths):
        leaves[path[0] in coded].append(at)
    rows, start = _read_rows(about), 0
    whole = source.reader.read_row_group(group, leaves[True], False)
    for part in _gathered(source.reader.iter_batches(rows, [group], leaves[False], False)):
        columns = {False: iter(part.columns), True: iter(whole.slice(start, len(part)).columns)}
        arrays = [next(columns[field.name in coded]) for field in schema]
        yield pa.Table.from_arrays(arrays, schema=schema)
        start += part.num_rows
    if start != about.num_rows:
        raise OSError(f"a row group of {about.num_rows:,} rows holds {start:,}")


def _counted_index(schema: Any, rows: int) -> tuple[str, range] | None:
    """Find a pandas index that counts evenly, which is stored in the metadata alone."""
    match _metadata_json(schema, b"pandas").get("index_columns"):
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            if name not in schema.names and step and len(ids := range(start, stop, step)) == rows:
                return name, ids
    return None


def _with_index(table: Table, name: str, ids: range) -> Table:
    about = _metadata_json(table.schema, b"pandas")
    about["index_columns"] = [name]
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    about.setdefault("columns", []).append({"name": name, "field_name": name, **types})
    metadata = table.schema.metadata | {b"pandas": json.dumps(about)}
    return table.append_column(name, pa.array(ids, pa.int64())).replace_schema_metadata(metadata)


def tables(path: Path) -> Iterator[Table]:
    """Read a file in parts. Raise Unfit, or an error of Arrow's."""
    with path.open("rb") as stream:
        source = _open(stream, "us")
        if _int96_unit(stream, source) == "ns":
            source = _open(stream, "ns")
        schema, start = _schema(source), 0
        index = _counted_index(schema, source.metadata.num_rows)
        # One reader for the whole file would keep what it has read.
        for group in range(source.num_row_groups):
            for table in _row_group(source, group, schema):
                end = start + table.num_rows
                yield _with_index(table, index[0], index[1][start:end]) if index else table
                start = end


def _partition_value(text: str) -> object:
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return None if text in _NULLS else unquote(text)


def _differs(path: Path, name: str, value: object) -> bool:
    """Say whether the file's own column ever disagrees with the folder of that name."""
    said = None if value is None else str(value)
    return any(
        (None if own is None else json_values.text_of(json_values.from_python(own))) != said
        for table in tables(path)
        for own in values.values_of(table[name], values.meaning_of(table.field(name)))
    )


def _partitions(path: Path, steps: list[str], own: list[str]) -> dict[str, object]:
    """Return the columns that the folders add. One whose name is taken is numbered: year_2."""
    added: dict[str, object] = {}
    for key, _, text in (step.partition("=") for step in steps):
        name, value = unquote(key), _partition_value(text)
        if name not in own or _differs(path, name, value):
            added[unused(name, {*own, *added})] = value
    return added


def partitioned(path: Path, folder: str) -> Iterator[Table]:
    """Read a file as `tables` does, and add the columns of its `folder`, such as year=2026/."""
    added, steps, stored = None, folder.split("/")[:-1], folder.encode(errors="replace")
    keys = {unquote(step.partition("=")[0]) for step in steps}
    for table in tables(path):
        names = table.column_names
        added = _partitions(path, steps, names) if added is None else added
        for name, value in added.items():
            table = table.append_column(name, pa.repeat(value, table.num_rows))
        ours = {FOLDER_KEY: stored, OWN_KEY: json.dumps(sorted(keys.intersection(names)))}
        yield table.replace_schema_metadata({**(table.schema.metadata or {}), **ours})


class _Geometry(pa.ExtensionType):  # type: ignore[misc]
    """The type that Arrow writes as Parquet's geometry. It is unregistered, to suit GeoArrow."""

    def __init__(self, storage: Any, details: bytes) -> None:
        self._details = details
        super().__init__(storage, values.GEOARROW)

    def __arrow_ext_serialize__(self) -> bytes:
        return self._details

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: Any, details: bytes) -> "_Geometry":
        return cls(storage, details)


def _as_written(table: Table) -> Table:
    """Undo what `tables` noted on the columns, so that each is written as the type that it was."""
    for at, field in enumerate(table.schema):
        name, details = values.meaning_of(field)
        if not name.startswith("infer-cli."):
            continue
        column = table.column(at)
        if name == values.GEOMETRY and not isinstance(field.type, pa.ExtensionType):
            column = _Geometry(field.type, details).wrap_array(column)
        table = table.set_column(at, field.remove_metadata().with_type(column.type), column)
    return table


def can_store(kind: Any) -> bool:
    with suppress(pa.ArrowException, OSError):
        pq.write_table(pa.table({"": pa.nulls(1, kind)}), pa.BufferOutputStream())
        return True
    return False


def write(path: Path, parts: Iterator[Table]) -> None:
    """Write tables that have one schema as one file."""
    parts = map(_as_written, parts)
    first, group, size = next(parts), [], 0
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema, compression="zstd") as sink:
        for table in chain([first], parts):
            group.append(table)
            if (size := size + table.get_total_buffer_size()) >= _GROUP_BYTES:
                sink.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            sink.write_table(pa.concat_tables(group))
