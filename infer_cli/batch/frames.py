"""Data frames of pandas, Polars and Arrow: to an Arrow table, and back with the new columns."""

from collections.abc import Sequence
from typing import Any

from infer_cli import extras
from infer_cli.batch.table_parts import Table
from infer_cli.errors import BadInput


def library_of(value: object) -> str:
    """That of a class or of any that it extends."""
    names = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
    return next((name for name in names if name in ("pandas", "polars")), "pyarrow")


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") or hasattr(type(value), "__arrow_c_stream__")


def _from_pandas(frame: Any) -> Table:
    """Arrow has no column of mixed kinds, so such a one becomes text."""
    import pyarrow as pa

    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise BadInput(f"Several columns are called {twice!r}.", "Rename all but one.")
    for name in frame.columns:
        try:
            pa.array(frame[name], from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            frame = frame.assign(**{name: frame[name].astype(object).map(str, na_action="ignore")})
    named = any(name is not None for name in frame.index.names)
    try:
        return pa.Table.from_pandas(frame, preserve_index=True if named else None)
    except pa.ArrowException:  # an index of mixed kinds
        return pa.Table.from_pandas(frame, preserve_index=False)


def to_table(frame: Any) -> Table:
    kind = type(frame).__name__
    if kind in ("LazyFrame", "Series", "ChunkedArray") or not hasattr(frame, "__arrow_c_stream__"):
        method = {"LazyFrame": "collect()", "Series": "to_frame()"}.get(kind)
        fix = f"Call its {method} first." if method else "Give a data frame or a list of dicts."
        raise BadInput(f"The input is a {kind}.", fix)
    extras.need("parquet", "A data frame")
    import pyarrow as pa

    if library_of(frame) == "pandas":
        return _from_pandas(frame)
    return frame.to_arrow() if library_of(frame) == "polars" else pa.table(frame)


def pandas_of(table: Table) -> Any:
    """Whole numbers stay whole beside a missing value."""
    import pandas as pd
    import pyarrow as pa

    return table.to_pandas(
        types_mapper={pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}.get
    )


def extended(frame: Any, rows: Sequence[int], table: Table, width: int) -> Any:
    """These rows of the caller's own frame, with the columns of `table` after the first `width`."""
    added = table.select(range(width, table.num_columns)).replace_schema_metadata(None)
    if library_of(frame) == "polars":
        import polars as pl

        return frame[list(rows)].hstack(pl.DataFrame(added))
    if library_of(frame) != "pandas":
        return table
    whole = frame.iloc[list(rows)].copy()
    for name, column in pandas_of(added).items():
        whole[name] = column.array
    return whole
