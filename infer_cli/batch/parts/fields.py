"""What a schema asks of one part of a document, and of one field that parts disagree on."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from infer_cli.http.replies import Json

_DEFINITIONS = ("$defs", "definitions")
_NULL = {"type": "null"}
_WORDS = ("title", "description")
_OF_A_LIST = ("items", "prefixItems", "maxItems", "uniqueItems")
_DEEPEST = 8


def _repointed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_repointed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    found = {name: _repointed(value) for name, value in schema.items()}
    pointer = schema.get("$ref")
    is_pointer = isinstance(pointer, str) and (pointer == "#" or pointer.startswith("#/"))
    if is_pointer and not str(pointer).startswith(tuple(f"#/{n}/" for n in _DEFINITIONS)):
        found["$ref"] = f"#/$defs/whole{str(pointer)[1:]}"
    return found


def _movable(schema: Json) -> Json:
    """Make every reference point into the definitions, so that the rest can be rewritten."""
    if (moved := _repointed(schema)) == schema:
        return schema
    whole = {name: moved[name] for name in moved if name not in (*_DEFINITIONS, "$id", "$schema")}
    return dict(moved) | {"$defs": moved.get("$defs", {}) | {"whole": whole}}


def _target(root: Json, pointer: str) -> Any:
    found: Any = root
    for step in pointer.split("/")[1:]:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        found = found[int(step) if isinstance(found, list) else step]
    return found


def _both(one: Json, other: Json) -> Json:
    joined = one | other
    if "properties" in one and "properties" in other:
        joined["properties"] = one["properties"] | other["properties"]
    if "required" in one and "required" in other:
        joined["required"] = list(dict.fromkeys([*one["required"], *other["required"]]))
    return joined


def _flat(schema: Any, root: Json, depth: int = 0) -> tuple[Json, bool]:
    """Follow references, allOf and "this or null". Also say whether null is allowed."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return {}, False
    own, kind = dict(schema), schema.get("type")
    takes_null = "null" in (kind if isinstance(kind, list) else [kind])
    takes_null = None in own["enum"] if "enum" in own else takes_null
    inner = list(own.pop("allOf", ()))
    if str(own.get("$ref")).startswith("#/"):
        inner.append(_target(root, own.pop("$ref")))
    for word in own.keys() & {"anyOf", "oneOf"}:
        ways = [way for way in own[word] if way != _NULL]
        takes_null |= len(ways) < len(own[word])
        if len(ways) == 1:
            inner.append(ways[0])
            del own[word]
    for part in inner:
        found, also_null = _flat(part, root, depth + 1)
        own, takes_null = _both(found, own), takes_null or also_null
    return own, takes_null


class Field(NamedTuple):
    """A place in the answer. A `value` is taken whole, and the other kinds are joined."""

    root: Json
    given: Any
    path: tuple[str, ...]
    flat: Json
    takes_null: bool

    @classmethod
    def whole(cls, schema: Json) -> "Field":
        root = _movable(schema)
        given = {name: root[name] for name in root if name not in (*_DEFINITIONS, "$id", "$schema")}
        return cls(root, given, (), *_flat(given, root))

    @property
    def kind(self) -> Literal["object", "list", "value"]:
        named = self.flat.get("type", "object" if "properties" in self.flat else None)
        kinds = set(named if isinstance(named, list) else [named]) - {"null"}
        is_row = "prefixItems" in self.flat or isinstance(self.flat.get("items"), list)
        has_ways = self.flat.keys() & {"anyOf", "oneOf"} and "properties" not in self.flat
        if is_row or has_ways or self.flat.keys() & {"enum", "const"} or self.path[_DEEPEST:]:
            return "value"
        return "object" if kinds == {"object"} else "list" if kinds == {"array"} else "value"

    @property
    def names(self) -> list[str]:
        return list(self.flat.get("properties", ()))

    @property
    def required(self) -> Sequence[str]:
        return list(self.flat.get("required", ()))

    def inner(self, name: str) -> "Field":
        given = self.flat.get("properties", {}).get(name, self.flat.get("additionalProperties", {}))
        return Field(self.root, given, (*self.path, name), *_flat(given, self.root))

    @property
    def item(self) -> "Field":
        given = self.flat.get("items", {})
        return Field(self.root, given, self.path, *_flat(given, self.root))

    def _loose(self, above: Sequence[Any] = ()) -> Any:
        kept = {name: self.flat[name] for name in _WORDS if name in self.flat}
        if self.kind == "list":
            return (
                kept | {"type": "array"} | {n: self.flat[n] for n in _OF_A_LIST if n in self.flat}
            )
        if self.kind == "value" or not self.names or self.given in above:
            return self.given
        properties = {name: self.inner(name)._or_null([*above, self.given]) for name in self.names}
        more = {
            n: self.flat[n] for n in ("additionalProperties", "patternProperties") if n in self.flat
        }
        required = [name for name in self.required if name in properties]
        return kept | {"type": "object", "properties": properties, "required": required} | more

    def _or_null(self, above: Sequence[Any]) -> Any:
        loose = self._loose(above)
        return loose if self.takes_null and loose is self.given else {"anyOf": [loose, _NULL]}

    def _complete(self, schema: Json) -> Json:
        needed = (*_DEFINITIONS, "$schema") if "'$ref'" in repr(schema) else ("$schema",)
        return schema | {name: self.root[name] for name in needed if name in self.root}

    def for_a_part(self) -> Json:
        """Return the schema in which any field may be null, and any list short."""
        is_plain = self.kind == "value" and not self.flat.keys() & {"anyOf", "oneOf", "properties"}
        return self._complete(self._or_null(()) if is_plain else self._loose())

    def alone(self, is_loose: bool = False) -> Json:
        """Return the schema of an answer that has only this field."""
        schema = self._loose() if is_loose else self.given
        for name in reversed(self.path):
            schema = {"type": "object", "properties": {name: schema}, "required": [name]}
        return self._complete(schema)
