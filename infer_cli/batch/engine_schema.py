"""Rewrite a JSON Schema to what every engine can turn into a grammar.

What is left out is not lost: each reply is checked against the whole schema afterwards.
"""

import re
from typing import Any

_MOST_REPEATS = 500  # llama.cpp writes each repetition out, and refuses a grammar with too many
_FORMATS = ("date", "time", "date-time", "uuid")
_UNSUPPORTED = (
    *("not", "if", "then", "else", "dependentRequired", "dependentSchemas", "dependencies"),
    *("contains", "minContains", "maxContains", "uniqueItems", "unevaluatedItems"),
    *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
    *("multipleOf", "discriminator"),
)
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_", r"\s": " "}
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])+\]|\(\?.|[*+?}]\?|\{[\d,]+(?=\})|.", re.DOTALL)
_IN_A_STRING = r'[^"\\\x00-\x1F]'
"""A grammar matches the JSON text, in which the other characters need an escape."""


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
        return (
            None
            if token[1:].isalnum() or token[1:] in ('"', "\\", "^", "")
            else _class(f"[{token}]")
        )
    if token[0] == "{" and any(int(n) > _MOST_REPEATS for n in re.findall(r"\d+", token)):
        return None
    if token[0] in "*+?}":
        return token[0]  # a lazy repeat matches the same texts
    return None if token.startswith("(?") or token in '^$"' else token


def grammar_pattern(pattern: str) -> str | None:
    """An anchored pattern in the plain syntax that all engines read, or None if there is none."""
    tokens = _TOKEN.findall(pattern)
    starts, ends = tokens[:1] == ["^"], tokens[-1:] == ["$"]
    pieces = [_piece(token) for token in tokens[starts : len(tokens) - ends]]
    if None in pieces or not pieces:
        return None
    lead, tail = ("" if anchored else f"{_IN_A_STRING}*" for anchored in (starts, ends))
    return f"^{lead}({''.join(map(str, pieces))}){tail}$"


def for_engines(schema: Any) -> Any:
    if isinstance(schema, list):
        return [for_engines(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    found = {}
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            found[key] = {name: for_engines(inner) for name, inner in value.items()}
        elif key in _NESTED:
            found["anyOf" if key == "oneOf" and "anyOf" not in schema else key] = for_engines(value)
        elif key == "pattern":
            found |= {key: plain} if (plain := grammar_pattern(str(value))) else {}
        elif key in ("minLength", "maxLength", "minItems", "maxItems"):
            found |= {key: value} if value <= _MOST_REPEATS else {}
        elif key not in _UNSUPPORTED and (key != "format" or value in _FORMATS):
            found[key] = value
    return found
