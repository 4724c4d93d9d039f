"""Lay results out as Arrow tables that all have one schema.

Each column gets the best type that holds all its values. Text holds any.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import groupby, islice
from typing import Any

import pyarrow as pa

from infer_cli.batch.arrow.parts import PART_BYTES, Table, TableParts
from infer_cli.batch.arrow.values import (
    INTERVAL,
    MISFIT,
    MOST_FIELDS,
    VARIANT,
    Meaning,
    as_text,
    compact,
    inferred_array,
    is_same,
    meaning_of,
    values_of,
)
from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.protocol.schema import ANY, Shape
from infer_cli.batch.rows import json_values
from infer_cli.batch.storage import scratch_folder
from infer_cli.batch.writers import columns
from infer_cli.batch.writers.base import OutputLayout
from infer_cli.reporting import Reporter

_TYPES = {
    **dict.fromkeys(("string", ANY), pa.string()),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "float32": pa.float32(),
    "date": pa.date32(),
    "date-time": pa.timestamp("us", "UTC"),
}
_ROWS = 512
Metadata = dict[bytes, bytes]


def _type(shape: Shape) -> Any:
    if isinstance(shape, dict):
        return pa.struct({name: _type(inner) for name, inner in shape.items()})
    return pa.list_(_type(shape[0])) if isinstance(shape, list) else _TYPES[shape]


def _fitted(value: Any, shape: Shape) -> Any:
    """Convert a value to a shape. Raise if it does not fit, so that no part is dropped."""
    if value is None or shape == ["float32"]:
        return value
    if isinstance(shape, dict):
        return {name: _fitted(item, shape[name]) for name, item in value.items()}
    if isinstance(shape, list):
        return [_fitted(item, shape[0]) for item in list.__iter__(value)]
    if shape == ANY:
        return str(json_values.from_python([value]))[1:-1]
    if shape == "date-time":
        return datetime.fromisoformat(value.upper()).astimezone(UTC)
    if shape == "integer" and isinstance(value, float):
        return int(str(value).removesuffix(".0"))
    return date.fromisoformat(value) if shape == "date" else value


def array_of(values: Sequence[object], shape: Shape | None = None) -> Any:
    if shape:
        with suppress(*MISFIT):
            return pa.array([_fitted(value, shape) for value in values], _type(shape))
    return inferred_array(values)


def _width(kind: Any) -> int:
    """Count a type's fields, at all depths."""
    return int(sum(1 + _width(kind.field(at).type) for at in range(kind.num_fields)))


def _shared_type(one: Any, other: Any) -> Any:
    """Find a type that may hold the values of both. `_converted` tells whether it does."""
    if one == other:
        return one
    schemas = [pa.schema({"": kind}) for kind in (one, other)]
    with suppress(*MISFIT):
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        if _width(kind) <= max(MOST_FIELDS, _width(one), _width(other)):
            return kind
    return pa.string()


def _converted(column: Any, kind: Any, meaning: Meaning | None = None) -> Any:
    """Convert a column to a type. Raise one of MISFIT if a value would change."""
    if column.type == kind:
        return column
    values = values_of(column, meaning)
    if kind == pa.string():
        return as_text(values)
    # A cast would give a float32 new digits.
    made = pa.array(values, kind) if pa.types.is_floating(column.type) else column.cast(kind)
    if not all(map(is_same, values, values_of(made, meaning))):
        raise ValueError(f"{kind} does not hold every value")
    return made


def _some(results: Iterator[Result]) -> Iterator[Result]:
    size = 0
    for result in islice(results, _ROWS):
        yield result
        if (size := size + sum(map(len, result.row.cells))) >= PART_BYTES:
            return


def _with_added(
    table: Table, rows: Iterable[Sequence[object]], names: list[str], layout: OutputLayout
) -> Table:
    added = zip(names, zip(*rows, strict=True), columns.added_shapes(layout), strict=True)
    for name, values, shape in added:
        table = table.append_column(name, array_of(values, shape))
    return table


def pieces_of(results: Iterable[Result], layout: OutputLayout) -> Iterator[Table]:
    """Yield the results as tables, each with the types that suit its own rows."""
    names, width, results = columns.unique_names(layout), len(layout.header), iter(results)
    for whole in layout.originals or ():
        for at in range(0, whole.num_rows, _ROWS):
            table = whole.slice(at, _ROWS)
            rows = columns.typed_rows(islice(results, table.num_rows), layout)
            if added := [row[width:] for row in rows]:
                yield _with_added(table, added, names[width:], layout)
    while some := list(columns.typed_rows(_some(results), layout)):
        own = zip(*(row[:width] for row in some), strict=True)
        table = pa.table(list(map(array_of, own)), names[:width])
        yield _with_added(table, (row[width:] for row in some), names[width:], layout)


class _Column:
    """What the pieces so far have held under one name."""

    def __init__(self, field: Any) -> None:
        self.field, self.rows = field, 0
        self.types, self.meanings = set[str](), set[Meaning]()
        self._categories: Any = None

    def add(self, field: Any, column: Any) -> None:
        known, self.rows = self.field, self.rows + len(column)
        if not pa.types.is_null(field.type):
            self.types.add(str(field.type))
            self.meanings.add(meaning_of(field))
        kind = _shared_type(known.type, field.type)
        is_narrow = pa.types.is_dictionary(kind) and kind.bit_width < 32
        if is_narrow and self._has_new_categories(column):
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            self.types.add(str(kind))
        first = field if pa.types.is_null(known.type) else known
        self.field = first.with_type(kind).with_nullable(known.nullable or field.nullable)

    def _has_new_categories(self, column: Any) -> bool:
        """Say whether the categories have changed, so that narrow codes may not hold them all."""
        for chunk in column.chunks if pa.types.is_dictionary(column.type) else ():
            if self._categories is None:
                self._categories = chunk.dictionary
            if not chunk.dictionary.equals(self._categories):
                return True
        return False

    @property
    def needs_text(self) -> bool:
        """Whether only text holds it, as when one file's integers are months and another's days."""
        if len(self.meanings) > 1 or self.meanings & {Meaning(INTERVAL), Meaning(VARIANT)}:
            return True
        return len(self.types) > 1 and self.field.type == pa.string()


def _misfits(parts: TableParts, types: dict[str, Any]) -> set[str]:
    """Find the columns with a value that their shared type would change, such as a big integer."""
    found = set()
    for table in parts if types else ():
        for field, column in zip(table.schema, table.columns, strict=True):
            if field.name in types and field.name not in found:
                try:
                    _converted(column, types[field.name], meaning_of(field))
                except MISFIT:
                    found.add(field.name)
    return found


def _kept(metadata: Metadata, changed: set[str], texts: set[str]) -> Metadata:
    """Keep what pandas and GeoParquet say of the columns, as far as it is still true."""
    # pandas would turn a column back into the type that it once wrote.
    kept = {b"pandas": metadata[b"pandas"]} if b"pandas" in metadata and not changed else {}
    with suppress(*MISFIT):
        if not texts & (geo := json.loads(metadata[b"geo"]))["columns"].keys():
            for about in geo["columns"].values():  # these two describe the first file's rows
                about.pop("bbox", None)
                about["geometry_types"] = []
            kept[b"geo"] = json.dumps(geo).encode()
    # Readers of Parquet's own geometry type may be sent here for the coordinate system.
    return kept | {key: value for key, value in metadata.items() if key.startswith(b"projjson")}


def _in_schema(table: Table, schema: Any) -> Table:
    own = {
        field.name: _converted(column, schema.field(field.name).type, meaning_of(field))
        for field, column in zip(table.schema, table.columns, strict=True)
    }
    arrays = [own[f.name] if f.name in own else pa.nulls(len(table), f.type) for f in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def unified(
    pieces: Iterable[Table],
    names: Sequence[str],
    reporter: Reporter,
    can_store: Callable[[Any], bool] = lambda kind: True,
) -> Iterator[tuple[Metadata, Table]]:
    """Yield each piece in the schema that suits them all, with the metadata that it came with."""
    with scratch_folder() as scratch:
        parts, metadata, found = TableParts(scratch / "parts"), Metadata(), dict[str, _Column]()
        for table in pieces:
            for field, column in zip(table.schema, table.columns, strict=True):
                found.setdefault(field.name, _Column(field)).add(field, column)
            metadata = (table.schema.metadata or {}) | metadata
            parts.add(table)
        fields = {
            name: column.field.with_nullable(column.field.nullable or column.rows < parts.rows)
            for name, column in found.items()
        }
        types = {str(field.type): field.type for field in fields.values()}
        unfit = {name for name, kind in types.items() if not can_store(kind)}
        texts = {n for n, c in found.items() if c.needs_text or str(c.field.type) in unfit}
        doubted = {name for name, column in found.items() if len(column.types) > 1}
        texts |= _misfits(parts, {name: fields[name].type for name in doubted - texts})
        if texts:
            reporter.note(f"No one type fits {', '.join(sorted(texts))}, which is kept as text.")
        fields |= {name: pa.field(name, pa.string()) for name in texts}
        kept = _kept(metadata, texts | doubted, texts)
        schema = pa.schema([fields[name] for name in names], kept or None)
        for table in parts:
            yield table.schema.metadata or {}, _in_schema(table, schema)


def whole_table(results: Iterable[Result], layout: OutputLayout, reporter: Reporter) -> Table:
    found = unified(pieces_of(results, layout), columns.unique_names(layout), reporter)
    return pa.concat_tables([table for _, table in found])


def pieces_of_rows(rows: Iterator[tuple[Table, int]]) -> Iterator[Table]:
    """Join rows into tables. A sample's rows alternate with the old ones, in short runs."""
    held, count, size = list[Table](), 0, 0
    # A run is rows that follow each other in one table.
    for _, run in groupby(enumerate(rows), lambda row: (id(row[1][0]), row[1][1] - row[0])):
        (_, (table, start)), *rest = run
        piece = compact(table.slice(start, 1 + len(rest)))
        is_full = count >= _ROWS or size >= PART_BYTES
        if held and (is_full or not piece.schema.equals(held[0].schema, check_metadata=True)):
            yield pa.concat_tables(held)
            held, count, size = [], 0, 0
        held.append(piece)
        count, size = count + len(piece), size + piece.get_total_buffer_size()
    yield pa.concat_tables(held)
