"""Find a value in the text that it came from: to show the model, and to tell a repeat's cause."""

import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from infer_cli.batch.parts.document import cautious_count

_MOST_TERMS, _MOST_HITS = 24, 20
_LONGEST_QUOTE = 2000


def identity(value: Any) -> str:
    """Return a text that values share if they differ only in spacing, key order or a number's form.

    An object's empty fields do not count.
    """

    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {name: plain(inner) for name, inner in item.items() if inner is not None}
        if isinstance(item, list):
            return [plain(inner) for inner in item]
        if isinstance(item, float) and item.is_integer():
            return int(item)
        return " ".join(item.split()) if type(item) is str else item

    return json.dumps(plain(value), sort_keys=True, default=str)


def _words(value: Any) -> Iterator[str]:
    """Yield each text and number in a value."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _words(inner)
    elif not (value is None or isinstance(value, bool)) and str(value).strip():
        yield str(value).removesuffix(".0")


def _places(words: str, text: str) -> list[int]:
    spaced = r"\s+".join(map(re.escape, words.split()))
    return [found.start() for found in re.finditer(rf"(?i)(?<![a-z\d]){spaced}(?![a-z\d])", text)]


def quote(text: str, value: Any, about: Sequence[str], tokens: int) -> str:
    """Return the passage of so many tokens that has most of the value's words and of `about`."""
    if cautious_count(text) <= tokens:
        return text.strip()
    whole = list(_words(value))[:_MOST_TERMS]
    single = re.findall(r"[^\W_]{2,}", " ".join([*about, *whole]))[:_MOST_TERMS]
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", text)  # it moves a place by only a few characters
    hits = sorted(
        (at, term, (4 if term in whole else 1) / len(found))
        for term in dict.fromkeys([*whole, *single])
        if (found := _places(term, text) or _places(term, plain))
        for at in found[:_MOST_HITS]
    )
    width, places = min(_LONGEST_QUOTE, 3 * tokens), [at for at, _, _ in hits]

    def weight(hit: tuple[int, str, float]) -> tuple[float, float]:
        near = hits[bisect_right(places, hit[0] - 120) : bisect_right(places, hit[0] + 120)]
        return sum({term: worth for _, term, worth in near}.values()), hit[2]

    middle = max(hits, key=weight)[0] if hits else 0
    while True:
        start = max(min(middle - width // 2, len(text) - width), 0)
        if cautious_count(found_text := text[start : start + width]) <= tokens:
            return found_text.strip()
        width = width * 4 // 5


class Border:
    """Two neighbouring parts, and the text that ends one and begins the other."""

    def __init__(self, before: str, overlap: str, after: str) -> None:
        self.overlap, self._sides = overlap, (before, after)

    def _counts(self, item: Any) -> Iterator[tuple[int, int, int]]:
        """Count each of an item's values in the overlap, and in the two parts."""
        for words in _words(item):
            inside, before, after = (len(_places(words, x)) for x in (self.overlap, *self._sides))
            yield inside, before, after

    def repeats(self, item: Any, most: int) -> int | None:
        """Count how often the overlap holds an item that both parts gave `most` times or more.

        Return None if the text does not tell, as when the model has reworded it.
        """
        counts = [found for found in self._counts(item) if all(found[1:])]
        if not self.overlap.strip() or (counts and not any(inside for inside, _, _ in counts)):
            return 0
        has_no_other_source = any(inside == min(sides) for inside, *sides in counts)
        return most if has_no_other_source and len(counts) == len(list(_words(item))) else None

    def is_fragment(self, item: Any, side: int, others: Sequence[Any]) -> bool:
        """Say whether the border cut an item short, and the other part has it whole."""
        if not isinstance(item, dict):
            return False
        known = {name: identity(value) for name, value in item.items() if value not in (None, "")}
        fuller = (
            Counter(value not in (None, "") for value in other.values())[True] > len(known)
            and all(identity(other.get(name)) == value for name, value in known.items())
            for other in others
            if isinstance(other, dict)
        )
        return any(fuller) and any(0 < found[0] == found[1 + side] for found in self._counts(item))
