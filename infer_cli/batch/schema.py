"""The JSON Schema that replies must follow."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jsonschema
import referencing
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from infer_cli.batch import strict_json
from infer_cli.batch.readers.text import read_text
from infer_cli.errors import BadInput
from infer_cli.http.client import Json
from infer_cli.reporting import Reporter

_EXAMPLE = 'For example: {"type": "object", "properties": {"name": {"type": "string"}}}'


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)


class Schema:
    def __init__(self, document: Json) -> None:
        kind = jsonschema.validators.validator_for(document, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(document)
        except jsonschema.SchemaError as error:
            raise BadInput(
                f"--schema is not valid at {error.json_path}: {error.message}.", _EXAMPLE
            ) from None
        if not document.keys() & {"type", "properties", "enum", "$ref", "anyOf", "oneOf", "allOf"}:
            raise BadInput('--schema has no "type", so it would allow anything.', _EXAMPLE)
        # An empty registry: a reference never makes us fetch anything.
        registry: referencing.Registry[Any] = referencing.Registry()
        resolver = registry.resolver_with_root(DRAFT202012.create_resource(document))
        try:
            targets = {ref: resolver.lookup(ref).contents for ref in _references(document)}
        except Unresolvable as error:
            raise BadInput(
                f"--schema refers to {error.ref}, which is not in it.", 'Put that under "$defs".'
            ) from None
        self.document = document
        root = targets.get(document.get("$ref", ""), document)
        self.fields: list[str] = list(root.get("properties", ())) if isinstance(root, dict) else []
        self._validator = kind(document, registry=registry)

    def violation(self, answer: str) -> str | None:
        try:
            value = strict_json.loads(answer)
            error = jsonschema.exceptions.best_match(self._validator.iter_errors(value))
        except ValueError as problem:
            return f"the reply is not JSON: {problem}"
        except RecursionError:
            return "the schema refers to itself without end"
        if error is None and self.fields and not isinstance(value, dict):
            return "the reply is not a JSON object"
        return f"at {error.json_path}, {error.message[:200]}" if error else None


def _parsed(source: str, reporter: Reporter) -> object:
    if not source.lstrip().startswith("{"):
        path = Path(source).expanduser()
        if not path.is_file():
            raise BadInput(
                f"--schema {source} is not a file.", f"Give a file, or the JSON. {_EXAMPLE}"
            )
        source = read_text(path, reporter)
    try:
        return strict_json.loads(source)
    except ValueError as error:
        fix = _EXAMPLE if '"' in source else "A shell may have taken its quotes. Put it in a file."
        raise BadInput(f"--schema is not valid JSON: {error}.", fix) from None


def load(source: str | Mapping[str, Any], reporter: Reporter) -> Schema:
    """`source` is a file's name, the JSON itself, or the schema as a mapping."""
    try:
        document = (
            _parsed(source, reporter) if isinstance(source, str) else strict_json.copy(source)
        )
    except ValueError as error:
        raise BadInput(f"--schema is not JSON data: {error}.", _EXAMPLE) from None
    if not isinstance(document, dict) or not isinstance(document.get("$schema", ""), str):
        raise BadInput("--schema must be a JSON Schema object.", _EXAMPLE)
    return Schema(document)
