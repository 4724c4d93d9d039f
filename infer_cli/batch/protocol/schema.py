"""Load the JSON Schema that replies must follow, find its fields' types, and check replies."""

import json
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import jsonschema
import referencing
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from infer_cli.batch.protocol.request import schema_of
from infer_cli.batch.readers.text import read_text
from infer_cli.batch.rows import json_values
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import Json
from infer_cli.reporting import Reporter

Shape: TypeAlias = str | list["Shape"] | dict[str, "Shape"]
"""A JSON type, date, date-time or ANY; a list that holds its items' shape; or a struct."""
FieldPath = tuple[str, ...]
ANY = "any"
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_EXAMPLE = 'For example: {"type": "object", "properties": {"name": {"type": "string"}}}'


def _parts(
    schema: Any, targets: Mapping[str, Any], seen: tuple[str, ...]
) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    """Yield the schema and all its parts, each with the references that led to it."""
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
    kinds = [_TYPES.get(type(value), ANY) for value in values]
    return [*kinds, "object"] if "properties" in part else kinds


def fields_of(
    schema: Any, targets: Mapping[str, Any], seen: tuple[str, ...] = ()
) -> dict[str, Shape]:
    """Return the fields that an object may have. `targets` holds what each reference means."""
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


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)


def _multiple_of(validator: Any, step: float, value: Any, schema: Json) -> Iterator[Exception]:
    """Check multipleOf in decimal. As binary fractions, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")


@lru_cache(256)
def _compiled(pattern: str) -> Any:
    """Compile a pattern as JavaScript reads it: \\d and \\w are ASCII, and $ is the very end."""
    import regex  # unlike re, it has \p{L}

    def translated(found: re.Match[str]) -> str:
        ascii_only = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
        if (token := found[0]).startswith("["):
            return re.sub(r"\\.", lambda escape: ascii_only.get(escape[0], escape[0]), token)
        return f"[{ascii_only[token]}]" if token in ascii_only else r"\Z" if token == "$" else token

    try:
        return regex.compile(re.sub(r"\\.|\[(?:\\.|[^\]\\])+\]|\$", translated, pattern))
    except regex.error as error:
        raise re.error(str(error)) from None


def _pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[Exception]:
    if isinstance(value, str) and not _compiled(pattern).search(value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _is_international(plain: str, value: object) -> bool:
    """Check an IRI, which is a URI that may have letters beyond ASCII."""
    ascii_only = re.sub(r"[^\x00-\x9f]", "%41", value) if isinstance(value, str) else value
    return _FORMATS.conforms(ascii_only, plain)


_FORMATS = jsonschema.FormatChecker(())
_FORMATS.checkers |= jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers
_FORMATS.checks("iri")(partial(_is_international, "uri"))
_FORMATS.checks("iri-reference")(partial(_is_international, "uri-reference"))


class Schema:
    def __init__(self, document: Json, name: str = "") -> None:
        name = name or flag("schema")
        validators: Any = jsonschema.validators
        usual = validators.validator_for(document, jsonschema.Draft202012Validator)
        patterns = jsonschema.FormatChecker(())
        patterns.checks("regex", re.error)(
            lambda text: not isinstance(text, str) or bool(_compiled(text))
        )
        try:
            usual.check_schema(document, format_checker=patterns)
        except jsonschema.SchemaError as error:
            raise BadInput(
                f"{name} is not valid at {error.json_path}: {error.message}.", _EXAMPLE
            ) from None
        # An empty registry: a reference never makes us fetch anything.
        registry: referencing.Registry[Any] = referencing.Registry()
        resolver = registry.resolver_with_root(DRAFT202012.create_resource(document))
        try:
            targets = {ref: resolver.lookup(ref).contents for ref in _references(document)}
        except Unresolvable as error:
            raise BadInput(
                f"{name} refers to {error.ref}, which is not in it.", 'Put that under "$defs".'
            ) from None
        self.document, self.fields = document, fields_of(document, targets)
        kind = validators.extend(usual, {"multipleOf": _multiple_of, "pattern": _pattern})
        self._validator = kind(document, registry=registry, format_checker=_FORMATS)

    def violation(self, answer: str) -> str | None:
        try:
            value = json_values.loads(answer)
            error = jsonschema.exceptions.best_match(self._validator.iter_errors(value))
        except ValueError as problem:
            return f"the reply is not JSON: {problem}"
        except RecursionError:
            return "the schema refers to itself without end"
        if error is None and self.fields and not isinstance(value, dict):
            return "the reply is not a JSON object"
        return f"at {error.json_path}, {error.message[:200]}" if error else None


@lru_cache(64)
def _of_text(document: str) -> Schema:
    return Schema(json.loads(document), "its schema")


def of_request(body: Json) -> Schema | None:
    return None if (document := schema_of(body)) is None else _of_text(json.dumps(document))


def violation(body: Json, answer: str) -> str | None:
    """Say how an answer breaks the schema of its request, if it does."""
    return wanted.violation(answer) if (wanted := of_request(body)) else None


def _unwrapped(document: Json) -> Json:
    """Take a schema out of the wrapper that it has in a request to OpenAI."""
    inner = document.get("json_schema", document)
    wrapped = isinstance(inner, dict) and isinstance(inner.get("schema"), dict)
    return dict(inner["schema"]) if wrapped and "properties" not in document else document


def _parsed(source: str, reporter: Reporter) -> object:
    if not source.lstrip().startswith("{"):
        path = Path(source).expanduser()
        if not path.is_file():
            raise BadInput(
                f"{flag('schema', source)} is not a file.", f"Give a file, or the JSON. {_EXAMPLE}"
            )
        source = read_text(path, reporter)
    try:
        return json_values.loads(source)
    except ValueError as error:
        fix = _EXAMPLE if '"' in source else "A shell may have taken its quotes. Put it in a file."
        raise BadInput(f"{flag('schema')} is not valid JSON: {error}.", fix) from None


def load(source: str | Mapping[str, Any], reporter: Reporter) -> Schema:
    """Load a schema from a file's name, the JSON itself, or a mapping."""
    try:
        document = (
            _parsed(source, reporter) if isinstance(source, str) else json_values.copy(source)
        )
    except ValueError as error:
        raise BadInput(f"{flag('schema')} is not JSON data: {error}.", _EXAMPLE) from None
    if not isinstance(document, dict) or not isinstance(document.get("$schema", ""), str):
        raise BadInput(f"{flag('schema')} must be a JSON Schema object.", _EXAMPLE)
    document = _unwrapped(document)
    if not document.keys() & {"type", "properties", "enum", "$ref", "anyOf", "oneOf", "allOf"}:
        raise BadInput(f'{flag("schema")} has no "type", so it would allow anything.', _EXAMPLE)
    return Schema(document)
