"""Rewrite a JSON Schema as one that every engine can turn into a grammar.

What is left out is not lost: each reply is checked against the whole schema afterwards.
"""

import re
from typing import Any
from urllib.parse import unquote

_MOST_REPEATS = 500  # llama.cpp writes each repetition out, and refuses a grammar with too many
_FORMATS = ("date", "time", "date-time", "uuid")
_UNSUPPORTED = (
    *("not", "if", "then", "else", "dependentRequired", "dependentSchemas", "dependencies"),
    *("contains", "minContains", "maxContains", "uniqueItems", "unevaluatedItems"),
    *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
    *("multipleOf", "discriminator"),
)
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", *_DEFINITIONS)
_MOST_INLINED = 200  # references within references would otherwise multiply without bound
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_", r"\s": " "}
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])+\]|\(\?.|[*+?}]\?|\{[\d,]+(?=\})|.", re.DOTALL)
_IN_A_STRING = r'[^"\\\x00-\x1F]'
"""The characters that need no escape in a JSON string. A grammar matches the escaped text."""


def _class(token: str) -> str | None:
    def plain(escape: re.Match[str]) -> str:
        return _CLASSES.get(
            escape[0], {r"\-": r"\x2D", r"\]": r"\x5D"}.get(escape[0], escape[0][1])
        )

    if '"' in token or any(
        e not in _CLASSES and (e[1].isalnum() or e[1] in "\\^") for e in re.findall(r"\\.", token)
    ):
        return None
    inner = re.sub(r"\\.", plain, token[1:-1])
    return f"[{_IN_A_STRING[1:-1]}{inner[1:]}]" if token[1] == "^" else f"[{inner}]"


def _piece(token: str) -> str | None:
    if token in _CLASSES:
        return f"[{_CLASSES[token]}]"
    if token == "(?:":
        return "("
    if token == ".":
        return _IN_A_STRING
    if token[0] == "[" and token[1:]:
        return _class(token)
    if token[0] == "\\":
        is_special = token[1:].isalnum() or token[1:] in ('"', "\\", "^", "")
        return None if is_special else _class(f"[{token}]")
    if token[0] == "{" and any(int(n) > _MOST_REPEATS for n in re.findall(r"\d+", token)):
        return None
    if token[0] in "*+?}":
        return token[0]  # a lazy repeat matches the same texts
    return None if token.startswith("(?") or token in '^$"' else token


def grammar_pattern(pattern: str) -> str | None:
    """Rewrite a pattern, anchored, in the syntax that all engines read, or return None."""
    tokens = _TOKEN.findall(pattern)
    starts, ends = tokens[:1] == ["^"], tokens[-1:] == ["$"]
    pieces = [_piece(token) for token in tokens[starts : len(tokens) - ends]]
    if None in pieces or not pieces:
        return None
    lead, tail = ("" if anchored else f"{_IN_A_STRING}*" for anchored in (starts, ends))
    return f"^{lead}({''.join(map(str, pieces))}){tail}$"


def _in_latest_draft(schema: dict[str, Any]) -> dict[str, Any]:
    """Respell older drafts' tuples and exclusive bounds, which grammars refuse or ignore."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    return schema


def _merged(schema: dict[str, Any]) -> dict[str, Any]:
    """Merge allOf, for which xgrammar allows anything. Where parts overlap, the first wins."""
    parts = [part for part in schema["allOf"] if isinstance(part, dict)]
    if any("$ref" in part for part in parts):
        return schema
    merged = {key: value for key, value in schema.items() if key != "allOf"}
    for key, value in (pair for part in parts for pair in part.items()):
        if key == "required":
            merged[key] = list(dict.fromkeys([*merged.get(key, ()), *value]))
        elif key == "properties":
            merged[key] = merged.get(key, {}) | value | merged.get(key, {})
        else:
            merged.setdefault(key, value)
    return merged


class _Rewriter:
    """A rewriter that inlines references, because Ollama allows anything for a nested one."""

    def __init__(self, root: Any) -> None:
        self.root, self.inlined, self.keeps_references = root, 0, False

    def _target(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        found = self.root if start == "#" else None
        for step in steps:
            if isinstance(found, list):
                found = {str(place): item for place, item in enumerate(found)}
            name = step.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def rewrite(self, schema: Any, inside: tuple[str, ...] = ("#",)) -> Any:
        """Rewrite one subschema. `inside` lists the references that led here."""
        if isinstance(schema, list):
            return [self.rewrite(item, inside) for item in schema]
        if not isinstance(schema, dict):
            return schema
        if isinstance(reference := schema.get("$ref"), str):
            target = self._target(reference)
            may_inline = reference not in inside and self.inlined < _MOST_INLINED
            if isinstance(target, dict) and may_inline:
                self.inlined += 1
                beside = {key: value for key, value in schema.items() if key != "$ref"}
                return self.rewrite(target | beside, (*inside, reference))
            self.keeps_references = True
        found: dict[str, Any] = {}
        for key, value in _in_latest_draft(schema).items():
            if key in _BY_NAME and isinstance(value, dict):
                found[key] = {name: self.rewrite(inner, inside) for name, inner in value.items()}
            elif key in _NESTED:
                renamed = "anyOf" if key == "oneOf" and "anyOf" not in schema else key
                found[renamed] = self.rewrite(value, inside)
            elif key == "pattern":
                found |= {key: plain} if (plain := grammar_pattern(str(value))) else {}
            elif key in ("minLength", "maxLength", "minItems", "maxItems"):
                found |= {key: value} if value <= _MOST_REPEATS else {}
            elif key not in _UNSUPPORTED and (key != "format" or value in _FORMATS):
                found[key] = value
        return _merged(found) if isinstance(found.get("allOf"), list) else found


def for_engines(schema: dict[str, Any]) -> dict[str, Any]:
    rewriter = _Rewriter(schema)
    whole = rewriter.rewrite({key: schema[key] for key in schema if key not in _DEFINITIONS})
    if rewriter.keeps_references:
        whole |= rewriter.rewrite({key: schema[key] for key in _DEFINITIONS if key in schema})
    # Its keywords are now those of the latest draft, whichever it named.
    return {key: value for key, value in whole.items() if key != "$schema"}
