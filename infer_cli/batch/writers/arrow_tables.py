"""Lay results out as Arrow tables that all have one schema."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from infer_cli.batch.arrow.parts import PART_BYTES, Table, TableParts
from infer_cli.batch.arrow.values import INTERVAL, MISFIT, VARIANT, Meaning, meaning_of
from infer_cli.batch.protocol.reply import Result
from infer_cli.batch.storage import scratch_folder
from infer_cli.batch.writers import columns
from infer_cli.batch.writers.arrow_types import array_of, converted, shared_type
from infer_cli.batch.writers.base import OutputLayout
from infer_cli.reporting import Reporter

_ROWS = 512
Metadata = dict[bytes, bytes]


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
        kind = shared_type(known.type, field.type)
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
                    converted(column, types[field.name], meaning_of(field))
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


def _fitted(table: Table, schema: Any) -> Table:
    own = {
        field.name: converted(column, schema.field(field.name).type, meaning_of(field))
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
            yield table.schema.metadata or {}, _fitted(table, schema)


def whole_table(results: Iterable[Result], layout: OutputLayout, reporter: Reporter) -> Table:
    found = unified(pieces_of(results, layout), columns.unique_names(layout), reporter)
    return pa.concat_tables([table for _, table in found])
