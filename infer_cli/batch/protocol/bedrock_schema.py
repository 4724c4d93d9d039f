"""Rewrite a JSON Schema in the subset that Bedrock takes. It refuses any other.

What is left out is not lost: each reply is checked against the whole schema afterwards.
"""

from typing import Any

from infer_cli.batch.protocol.grammar import for_engines
from infer_cli.http.replies import Json

_KEPT = ("type", "enum", "const", "format", "title", "description")
_NO_FORM = ("$ref", "$dynamicRef", "allOf", "oneOf", "prefixItems", "patternProperties")


class _Inexpressible(Exception):
    """Every form that Bedrock takes would keep the model from giving some right answers."""


def _object(schema: Json) -> Json:
    """Close an object, as Bedrock demands. A map would then always come back empty."""
    names, required = schema.get("properties") or {}, schema.get("required", [])
    is_open = schema.get("additionalProperties", not names) is not False
    has_variants = any("properties" in x for x in schema.get("anyOf", ()) if isinstance(x, dict))
    if is_open or has_variants or not set(required) <= names.keys():
        raise _Inexpressible
    properties = {name: _part(inner) for name, inner in names.items()}
    return {"properties": properties, "required": required, "additionalProperties": False}


def _part(schema: Any) -> Json:
    if not isinstance(schema, dict) or schema.keys() & _NO_FORM:
        raise _Inexpressible
    found = {key: schema[key] for key in _KEPT if key in schema}
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    kinds = [kind] if isinstance(kind := schema.get("type", []), str) else kind
    if any(isinstance(value, dict | list) for value in values):
        raise _Inexpressible
    if "anyOf" in schema and not schema.keys() & {"properties", "items"}:
        shared = {"type": schema["type"]} if kinds else {}
        ways = (shared | way if isinstance(way, dict) else way for way in schema["anyOf"])
        return {key: found[key] for key in found if key != "type"} | {"anyOf": [*map(_part, ways)]}
    if "object" in kinds or "properties" in schema:
        found = {"type": "object"} | found | _object(schema)
    if "array" in kinds or "items" in schema:
        found = {"type": "array"} | found | {"items": _part(schema.get("items"))}
        found |= {"minItems": 1} if schema.get("minItems") else {}
    if not found.keys() & {"type", "enum", "const"}:
        raise _Inexpressible
    return found


def for_bedrock(schema: Json) -> Json | None:
    """Return the nearest schema that Bedrock enforces, or None if it has a map or recursion."""
    try:
        return _part(for_engines(schema))
    except _Inexpressible:
        return None
