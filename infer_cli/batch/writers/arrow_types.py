"""Give a column the best type that holds all its values. Text holds any."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa

from infer_cli.batch import verbatim
from infer_cli.batch.readers.arrow_rows import values_of
from infer_cli.batch.shapes import ANY, Shape

_TYPES = {
    **dict.fromkeys(("string", ANY), pa.string()),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "float32": pa.float32(),
    "date": pa.date32(),
    "date-time": pa.timestamp("us", "UTC"),
}
MISFIT = (pa.ArrowException, ValueError, TypeError, OverflowError, KeyError, AttributeError)


def _type(shape: Shape) -> Any:
    if isinstance(shape, dict):
        return pa.struct({name: _type(inner) for name, inner in shape.items()})
    return pa.list_(_type(shape[0])) if isinstance(shape, list) else _TYPES[shape]


def _fitted(value: Any, shape: Shape) -> Any:
    """Raises if the value does not have the shape, so that no part of it is dropped."""
    if value is None or shape == ["float32"]:
        return value
    if isinstance(shape, dict):
        return {name: _fitted(item, shape[name]) for name, item in value.items()}
    if isinstance(shape, list):
        return [_fitted(item, shape[0]) for item in list.__iter__(value)]
    if shape == ANY:
        return json.dumps(value, ensure_ascii=False)
    if shape == "date-time":
        return datetime.fromisoformat(value.upper()).astimezone(UTC)
    if shape == "integer" and isinstance(value, float):
        return int(str(value).removesuffix(".0"))
    return date.fromisoformat(value) if shape == "date" else value


def as_text(values: Sequence[object]) -> Any:
    """Half of a surrogate pair is no character, and Arrow would refuse it."""
    texts = (None if v is None else verbatim.text_of(verbatim.from_python(v)) for v in values)
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def _is_of_one_kind(values: Sequence[object]) -> bool:
    """Arrow would make true into 1.0, and cut a time down to its date."""
    kinds = {type(value) for value in values} - {type(None)}
    return len(kinds) < 2 or kinds == {int, float}


def array_of(values: Sequence[object], shape: Shape | None = None) -> Any:
    if shape:
        with suppress(*MISFIT):
            return pa.array([_fitted(value, shape) for value in values], _type(shape))
    if _is_of_one_kind(values):
        with suppress(*MISFIT):
            return pa.array(values)
    return as_text(values)


def shared_type(one: Any, other: Any) -> Any:
    if one == other:
        return one
    schemas = [pa.schema({"": kind}) for kind in (one, other)]
    with suppress(*MISFIT):
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.string()


def converted(column: Any, kind: Any) -> Any:
    """Raises one of MISFIT if a value would change."""
    if column.type == kind:
        return column
    return as_text(values_of(column)) if kind == pa.string() else column.cast(kind)
