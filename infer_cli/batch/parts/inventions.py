"""Set aside the values that a model makes up for parts that lack a field.

A small model answers "John Doe" where it should give null, and many such parts outvote the one that
has the name. A value that is not in its part may also be right, as a translation is. So it is set
aside only if a rival value is in the text, and the model fills that field even for a blank part.
With no such rival, the very value that the model gives for a blank part fails the row.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from infer_cli.batch.parts.evidence import identity, places_of, words_of
from infer_cli.batch.parts.fields import Field

Path = tuple[str, ...]
Claim = tuple[Path, str]
"""A field, and the identity of a value."""
BLANK_PART = "* * *"
_STANDS_FOR_NULL = re.compile(r"(?i)\W*(0|1|n/?a|nil|null|none|unknown|un\w+ed|not? .*|)\W*")
_NOT_COPIED = {"enum", "const", "format", "pattern"}


def _is_copied(field: Field) -> bool:
    """Say whether a field's values can be looked for in a text."""
    return not (field.flat.keys() & _NOT_COPIED or field.flat.get("type") == "boolean")


def _values(field: Field, value: Any) -> Iterator[tuple[Path, Any]]:
    """Yield each field's value, and each list's items, that could be copied from a text."""
    if field.kind == "object" and isinstance(value, dict):
        for name, inner in value.items():
            yield from _values(field.inner(name), inner)
    elif field.kind == "list" and isinstance(value, list):
        yield from ((field.path, item) for item in value if _is_copied(field.item))
    elif _is_copied(field):
        yield field.path, value


def _is_in(text: str, value: Any) -> bool | None:
    """Say whether most of a value's words are in a text, or None if it has no words."""
    words = re.findall(r"[^\W_]+", " ".join(words_of(value)))
    plain = re.sub(r"(?<=\d)[,.' ](?=\d{3})", "", text)
    found = sum(bool(places_of(word, text) or places_of(word, plain)) for word in words)
    return 2 * found > len(words) if words else None


def look_up(
    field: Field, answers: Sequence[Any], texts: Sequence[str]
) -> tuple[set[Path], set[Claim]]:
    """Return the fields that have a value which is in its part, and the values that are not."""
    supported, doubted = set(), set()
    for answer, text in zip(answers, texts, strict=True):
        for path, value in _values(field, answer):
            if is_in := _is_in(text, value):
                supported.add(path)
            elif is_in is False:
                doubted.add((path, identity(value)))
    return supported, doubted


def made_up(field: Field, blank_answer: Any) -> set[Claim]:
    """Return what the model gave for a blank part. A model that gave any null makes nothing up."""
    given = list(_values(field, blank_answer))
    if any(value is None for _, value in given):
        return set()
    return {
        (path, identity(value))
        for path, value in given
        if not all(map(_STANDS_FOR_NULL.fullmatch, words_of(value)))
    }


def without(paths: Collection[Path], field: Field, answer: Any, text: str) -> Any:
    """Return a part's answer without these fields' values that are not in its text."""
    if field.kind == "object" and isinstance(answer, dict):
        return {n: without(paths, field.inner(n), inner, text) for n, inner in answer.items()}
    if field.path not in paths:
        return answer
    if field.kind == "list" and isinstance(answer, list):
        return [item for item in answer if _is_in(text, item) is not False]
    return None if _is_in(text, answer) is False else answer
