"""Data frames of pandas, Polars and Arrow: to an Arrow table, and back with the new columns."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from infer_cli import extras
from infer_cli.batch.arrow.parts import Table, unused
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.json_values import MAX_DEPTH
from infer_cli.errors import BadInput

Contents = tuple[Table, dict[int, list[object]]]
"""A frame as a table, and by position the cells of those columns that hold Python objects."""


def library_of(value: object) -> str:
    """Name the library of a frame, or of the class that it extends."""
    names = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
    return next((name for name in names if name in ("pandas", "polars")), "pyarrow")


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") or hasattr(type(value), "__arrow_c_stream__")


def _plain(value: Any, depth: int = 0) -> object:
    """Convert NumPy's arrays and numbers to Python's, which templates and Arrow understand."""
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, dict):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    kind = value.dtype.kind if type(value).__module__ == "numpy" else ""
    if isinstance(value, list) or (kind and value.ndim):
        return [_plain(item, depth + 1) for item in value]
    if kind == "f":
        return float(str(value))
    return value.item() if kind in ("b", "i", "u", "U") else value


def _cell(value: object) -> object:
    from infer_cli.batch.arrow.values import unread

    try:
        json_values.from_python(value := _plain(value))
    except ValueError as error:
        return unread(f"<{type(value).__name__}>", f"cannot be shown: {error}")
    return value


def _array(cells: list[object]) -> Any:
    """Make an Arrow array. Dicts with different keys become text, as a struct would add keys."""
    from infer_cli.batch.arrow.values import as_text, inferred_array

    array = inferred_array(cells)
    if "struct<" in str(array.type) and as_text(array.to_pylist()) != as_text(cells):
        return as_text(cells)
    return array


def _pandas_column(column: Any) -> tuple[Any, list[object] | None]:
    """Return the column if Arrow takes it unchanged, or else an empty one and its cells."""
    import pandas as pd
    import pyarrow as pa

    from infer_cli.batch.arrow.values import MISFIT

    kind = column.dtype
    if isinstance(kind, pd.SparseDtype):
        return _pandas_column(column.sparse.to_dense())
    inner = kind.categories.dtype if isinstance(kind, pd.CategoricalDtype) else kind
    if inner is not kind and isinstance(inner, pd.IntervalDtype | pd.PeriodDtype):
        return column.cat.rename_categories(str), None  # Parquet has no categories of these
    is_text = inner is not kind and all(isinstance(name, str) for name in kind.categories)
    if is_text or not pd.api.types.is_object_dtype(inner):
        with suppress(*MISFIT):
            pa.array(column, from_pandas=True)
            return column, None
    pairs = zip(column.astype(object), column.isna(), strict=True)
    cells = [None if is_missing else _cell(value) for value, is_missing in pairs]
    return pd.Series([None] * len(cells), dtype=object), cells


def _from_pandas(frame: Any) -> Contents:
    import pandas as pd
    import pyarrow as pa

    names = [str(name) for name in frame.columns]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise BadInput(f"Several columns are called {twice[0]!r}.", "Rename all but one.")
    index, given = frame.index, [column for _, column in frame.items()]
    has_index = index.name is not None or not isinstance(index, pd.RangeIndex)
    if has_index:
        given += [pd.Series(index.get_level_values(at)) for at in range(index.nlevels)]
    found = [_pandas_column(column.reset_index(drop=True)) for column in given]
    columns = [column for column, _ in found]
    fit = pd.DataFrame(dict(zip(names, columns, strict=False)), copy=False)
    if has_index:
        fit = fit.set_index(columns[len(names) :])
        fit.index.names = [None if name is None else str(name) for name in index.names]
    table = pa.Table.from_pandas(fit, preserve_index=has_index, nthreads=1)
    objects = {at: cells for at, (_, cells) in enumerate(found) if cells is not None}
    arrays = [_array(objects[at]) if at in objects else own for at, own in enumerate(table.columns)]
    return pa.table(arrays, table.column_names, metadata=table.schema.metadata), objects


def _from_polars(frame: Any) -> Contents:
    """Convert a Polars frame. Python objects and 128-bit integers go cell by cell."""
    import polars as pl
    import pyarrow as pa

    arrays, cells = {}, {}
    for at, column in enumerate(frame.get_columns()):
        if column.dtype == pl.Object or "Int128" in str(column.dtype):
            cells[at] = list(map(_cell, column.to_list()))
            arrays[at] = _array(cells[at])
    table = frame.drop([frame.columns[at] for at in arrays]).to_arrow()
    if not table.num_columns:
        return pa.table(list(arrays.values()), frame.columns), cells
    for at, array in arrays.items():
        table = table.add_column(at, frame.columns[at], array)
    return table, cells


def contents(frame: Any) -> Contents:
    kind = type(frame).__name__
    if kind in ("LazyFrame", "Series", "ChunkedArray") or not hasattr(frame, "__arrow_c_stream__"):
        method = {"LazyFrame": "collect()", "Series": "to_frame()"}.get(kind)
        fix = f"Call its {method} first." if method else "Give a data frame or a list of dicts."
        raise BadInput(f"The input is a {kind}.", fix)
    extras.need("parquet", "A data frame")
    import pyarrow as pa

    if library_of(frame) == "pandas":
        return _from_pandas(frame)
    return _from_polars(frame) if library_of(frame) == "polars" else (pa.table(frame), {})


def to_table(frame: Any) -> Any:
    """Read a stream of Arrow data, which can be read only once, into a table."""
    return contents(frame)[0] if library_of(frame) == "pyarrow" else frame


def pandas_of(table: Table) -> Any:
    """Convert a table to pandas. Whole numbers stay whole beside a missing value."""
    import pandas as pd

    def dtype(kind: Any) -> object:
        if kind.num_fields and re.search(r"_union<|_view\b", str(kind)):  # NumPy has none for it
            return pd.ArrowDtype(kind)
        return {"int64": pd.Int64Dtype(), "bool": pd.BooleanDtype()}.get(str(kind))

    return table.to_pandas(types_mapper=dtype, integer_object_nulls=True)


def like(frame: Any, table: Table) -> Any:
    """Convert a table to the kind of the caller's frame."""
    if library_of(frame) == "polars":
        import polars as pl

        return pl.DataFrame(table)
    return pandas_of(table) if library_of(frame) == "pandas" else table


def extended(frame: Any, rows: Sequence[int], table: Table, width: int) -> Any:
    """Return these rows of the caller's frame, with the columns of `table` past `width`."""
    added = table.select(range(width, table.num_columns)).replace_schema_metadata(None)
    if library_of(frame) == "polars":
        import polars as pl

        return frame[list(rows)].hstack(pl.DataFrame(added))
    if library_of(frame) != "pandas":
        return table
    whole = frame.iloc[list(rows)].copy()
    for name, column in pandas_of(added).items():
        # Under a MultiIndex, a name stands for every column that begins with it.
        free, levels = unused(name, set(whole.columns.get_level_values(0))), whole.columns.nlevels
        whole[(free, *[""] * (levels - 1)) if levels > 1 else free] = column.array
    return whole
