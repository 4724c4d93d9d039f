"""Give a column the best type that holds all its values. Text holds any."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa

from infer_cli.batch.arrow.values import (
    MISFIT,
    MOST_FIELDS,
    Meaning,
    as_text,
    inferred_array,
    is_same,
    values_of,
)
from infer_cli.batch.protocol.schema import ANY, Shape
from infer_cli.batch.rows import json_values

_TYPES = {
    **dict.fromkeys(("string", ANY), pa.string()),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "float32": pa.float32(),
    "date": pa.date32(),
    "date-time": pa.timestamp("us", "UTC"),
}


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


def shared_type(one: Any, other: Any) -> Any:
    """Find a type that may hold the values of both. `converted` tells whether it does."""
    if one == other:
        return one
    schemas = [pa.schema({"": kind}) for kind in (one, other)]
    with suppress(*MISFIT):
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        if _width(kind) <= max(MOST_FIELDS, _width(one), _width(other)):
            return kind
    return pa.string()


def converted(column: Any, kind: Any, meaning: Meaning | None = None) -> Any:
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
