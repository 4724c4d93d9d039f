"""The types of a schema's fields, as far as a table's columns can follow them."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

Shape: TypeAlias = str | list["Shape"] | dict[str, "Shape"]
"""A JSON type, date, date-time or ANY; a list that holds its items' shape; or a struct."""
FieldPath = tuple[str, ...]
ANY = "any"
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def _parts(
    schema: Any, targets: Mapping[str, Any], seen: tuple[str, ...]
) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    """The schema and all that it is composed of, each with the references that led to it."""
    if isinstance(schema, list):
        for part in schema:
            yield from _parts(part, targets, seen)
    elif isinstance(schema, dict):
        yield schema, seen
        if isinstance(reference := schema.get("$ref"), str) and reference not in seen:
            yield from _parts(targets[reference], targets, (*seen, reference))
        parts = [schema.get(key) for key in ("allOf", "anyOf", "oneOf", "then", "else")]
        yield from _parts([*parts, *schema.get("dependentSchemas", {}).values()], targets, seen)


def _kinds(part: dict[str, Any]) -> list[str]:
    if named := part.get("type"):
        return [named] if isinstance(named, str) else list(named)
    values = [part["const"]] if "const" in part else part.get("enum", ())
    return [_TYPES.get(type(value), ANY) for value in values] + ["object"] * ("properties" in part)


def fields_of(
    schema: Any, targets: Mapping[str, Any], seen: tuple[str, ...] = ()
) -> dict[str, Shape]:
    """Those that an object may have. `targets` holds what each reference means."""
    found: dict[str, list[Any]] = {}
    for part, way in _parts(schema, targets, seen):
        for name, inner in part.get("properties", {}).items():
            found.setdefault(name, [way]).append(inner)
    return {name: _shape(inner, targets, way) for name, (way, *inner) in found.items()}


def _shape(schemas: list[Any], targets: Mapping[str, Any], seen: tuple[str, ...]) -> Shape:
    parts = list(_parts(schemas, targets, seen))
    kinds = {kind for part, _ in parts for kind in _kinds(part)} - {"null"}
    if kinds == {"integer", "number"}:
        return "number"
    if len(kinds) != 1:
        return ANY
    if kinds == {"object"}:
        return fields_of(schemas, targets, seen) or ANY
    if kinds == {"array"}:
        ways = tuple(reference for _, way in parts for reference in way)
        return [_shape([part.get("items") for part, _ in parts], targets, ways)]
    formats = {part.get("format") for part, _ in parts if "string" in _kinds(part)}
    return str((formats if formats in ({"date"}, {"date-time"}) else kinds).pop())


def leaves(fields: Mapping[str, Shape], above: FieldPath = ()) -> Iterator[tuple[FieldPath, Shape]]:
    for name, shape in fields.items():
        if isinstance(shape, dict):
            yield from leaves(shape, (*above, name))
        else:
            yield (*above, name), shape


def value_at(found: Any, path: FieldPath) -> Any:
    for name in path:
        found = found.get(name) if isinstance(found, dict) else None
    return found
