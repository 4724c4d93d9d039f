"""Lay results out as Arrow tables that all have one schema."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, repeat
from typing import Any

import pyarrow as pa

from infer_cli.batch.outcome import Result
from infer_cli.batch.scratch import scratch_folder
from infer_cli.batch.table_parts import FOLDER_KEY, Table, TableParts
from infer_cli.batch.writers import columns
from infer_cli.batch.writers.arrow_types import MISFIT, array_of, converted, shared_type
from infer_cli.batch.writers.base import OutputLayout
from infer_cli.reporting import Reporter

_ROWS = 512


def _pieces(results: Iterable[Result], layout: OutputLayout) -> Iterator[Table]:
    """Each has the types that suit its own rows."""
    names, width = columns.unique_names(layout), len(layout.header)
    rows, shapes = columns.typed_rows(results, layout), columns.added_shapes(layout)
    originals: Iterable[Table | None] = repeat(None)
    if whole := layout.originals:
        originals = (t.slice(at, _ROWS) for t in whole for at in range(0, t.num_rows, _ROWS))
    for table in originals:
        if not (some := list(islice(rows, _ROWS if table is None else table.num_rows))):
            return
        values = list(zip(*some, strict=True))
        if table is None:
            table = pa.table(list(map(array_of, values[:width])), names[:width])
        for name, column, shape in zip(names[width:], values[width:], shapes, strict=True):
            table = table.append_column(name, array_of(column, shape))
        yield table


def _merged(known: dict[str, Any], schema: Any, is_first: bool) -> None:
    for name in known.keys() - set(schema.names):
        known[name] = known[name].with_nullable(True)
    for field in schema:
        old = known.get(field.name, field.with_nullable(field.nullable or not is_first))
        kind = shared_type(old.type, field.type)
        known[field.name] = old.with_type(kind).with_nullable(old.nullable or field.nullable)


def _misfits(parts: TableParts, fields: dict[str, Any], doubted: set[str]) -> set[str]:
    """The columns with a value that their shared type would change, such as a large integer."""
    found = set()
    for table in parts if doubted else ():
        for name in doubted & set(table.column_names):
            with suppress(*MISFIT):
                converted(table[name], fields[name].type)
                continue
            found.add(name)
    return found


def tables(
    results: Iterable[Result],
    layout: OutputLayout,
    reporter: Reporter,
    can_store: Callable[[Any], bool] = lambda kind: True,
) -> Iterator[tuple[str, Table]]:
    """Each with the partition that its rows came from. The schema needs a pass over all rows."""
    with scratch_folder() as scratch:
        parts, metadata = TableParts(scratch / "parts"), dict[bytes, bytes]()
        fields, kinds = dict[str, Any](), dict[str, set[str]]()
        for table in _pieces(results, layout):
            _merged(fields, table.schema, is_first=not parts.rows)
            for field in table.schema:
                kinds.setdefault(field.name, set()).add(str(field.type))
            metadata = metadata or table.schema.metadata or {}
            parts.add(table)
        doubted = {name for name, seen in kinds.items() if len(seen - {"null"}) > 1}
        texts = {name for name in doubted if fields[name].type == pa.string()}
        texts |= _misfits(parts, fields, doubted - texts)
        texts |= {name for name, field in fields.items() if not can_store(field.type)}
        if texts:
            reporter.note(f"No one type fits {', '.join(sorted(texts))}, which is kept as text.")
        fields |= {name: fields[name].with_type(pa.string()) for name in texts}
        # pandas would turn text back into the type that it once wrote.
        kept = {k: v for k, v in metadata.items() if k == b"pandas" and not texts}
        schema = pa.schema([fields[name] for name in columns.unique_names(layout)], kept or None)
        for table in parts:
            arrays = [
                converted(table[field.name], field.type)
                if field.name in table.column_names
                else pa.nulls(table.num_rows, field.type)
                for field in schema
            ]
            folder = (table.schema.metadata or {}).get(FOLDER_KEY, b"").decode()
            yield folder, pa.Table.from_arrays(arrays, schema=schema)


def whole_table(results: Iterable[Result], layout: OutputLayout, reporter: Reporter) -> Table:
    return pa.concat_tables([table for _, table in tables(results, layout, reporter)])
