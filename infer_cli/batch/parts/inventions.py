"""Keep the values that a model makes up, for parts that lack a field, out of the answer.

A small model answers "John Doe" where it should give null, and many such parts outvote the one that
has the name. But a value that is not in its part may also be right, as a translation is.

So the model is asked about a blank part. If it fills a field even there, each doubted part is read
again beside passages that do have the field, and a value that it no longer gives is set aside.
One that it still gives cannot be checked, and fails the row if it reaches the answer.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from infer_cli.batch.parts.evidence import identity, places_of, quote, words_of
from infer_cli.batch.parts.fields import Field

Path = tuple[str, ...]
Claim = tuple[Path, str]
"""A field, and the identity of a value."""
BLANK_PART = "* * *"
_MOST_RIVALS = 3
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
    return 2 * sum(bool(places_of(word, text)) for word in words) > len(words) if words else None


def claims_in(field: Field, answer: Any) -> set[Claim]:
    return {(path, identity(value)) for path, value in _values(field, answer)}


class _Source(NamedTuple):
    part: int
    value: Any


class Findings:
    """The values that are in a part that gave them, and the doubted ones that are not."""

    def __init__(self, field: Field, answers: Sequence[Any], texts: Sequence[str]) -> None:
        self._field, self._texts = field, texts
        self._supported: dict[Path, dict[str, _Source]] = {}
        self.doubted: dict[Claim, int] = {}
        """With the first part that gave each."""
        for part, (answer, text) in enumerate(zip(answers, texts, strict=True)):
            for path, value in _values(field, answer):
                if is_in := _is_in(text, value):
                    self._supported.setdefault(path, {})[identity(value)] = _Source(part, value)
                elif is_in is False:
                    self.doubted.setdefault((path, identity(value)), part)

    def without_rivals(self) -> set[Path]:
        """Return the fields that have only doubted values."""
        return {path for path, _ in self.doubted} - self._supported.keys()

    def beside_rivals(self, claim: Claim, size: int) -> list[str]:
        """Return each half of a doubted value's part, among its rivals' passages, in order."""
        path, own = claim[0], self.doubted[claim]
        rivals = list(islice(self._supported[path].values(), _MOST_RIVALS))
        passages = [
            (part, quote(self._texts[part], value, path[-1:], size // 3 // len(rivals)))
            for part, value in rivals
        ]
        text = self._texts[own]
        length = len(text) * 3 // 5
        return [
            "\n\n".join(words for _, words in sorted([*passages, (own, half)]))
            for half in (text[:length], text[-length:])
        ]

    def unsupported(self, answer: Any, text: str) -> Iterator[Path]:
        """Yield the fields of a document's answer that have a value which its text does not."""
        for path, value in _values(self._field, answer):
            if (key := identity(value)) not in self._supported.get(path, ()) and (
                (path, key) in self.doubted or _is_in(text, value) is False
            ):
                yield path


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


def without(claims: Collection[Claim], field: Field, answer: Any, text: str) -> Any:
    """Return a part's answer without these values, unless they are in its text."""

    def is_kept(value: Any) -> bool:
        return (field.path, identity(value)) not in claims or _is_in(text, value) is not False

    if field.kind == "object" and isinstance(answer, dict):
        return {n: without(claims, field.inner(n), inner, text) for n, inner in answer.items()}
    if field.kind == "list" and isinstance(answer, list):
        return list(filter(is_kept, answer))
    return answer if is_kept(answer) else None
