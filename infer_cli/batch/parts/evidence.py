"""Find a value in the text that it came from, and quote the passage around it."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from infer_cli.batch.parts.document import Asking, cautious_count

_MOST_TERMS, _MOST_HITS = 24, 20
SHORTEST_QUOTE, _LONGEST_QUOTE = 80, 2000
_THOUSANDS = re.compile(r"(?<=\d)(?=(?:\d{3}){1,6}(?!\d))")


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


def words_of(value: Any) -> Iterator[str]:
    """Yield each text and number in a value."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from words_of(inner)
    elif not (value is None or isinstance(value, bool)) and str(value).strip():
        yield str(value).removesuffix(".0")


def places_of(words: str, text: str) -> list[int]:
    """Return where words are in a text, whatever its case, spacing and thousands separators."""
    spaced = r"\s+".join(_THOUSANDS.sub("[,.' ]?", re.escape(word)) for word in words.split())
    return [found.start() for found in re.finditer(rf"(?i)(?<![a-z\d]){spaced}(?![a-z\d])", text)]


def quote(text: str, value: Any, about: Sequence[str], tokens: int) -> str:
    """Return the passage of so many tokens that has most of the value's words and of `about`."""
    if cautious_count(text) <= tokens:
        return text.strip()
    whole = list(words_of(value))[:_MOST_TERMS]
    single = re.findall(r"[^\W_]{2,}", " ".join([*about, *whole]))[:_MOST_TERMS]
    hits = sorted(
        (at, term, (4 if term in whole else 1) / len(found))
        for term in dict.fromkeys([*whole, *single])
        if (found := places_of(term, text))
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


def narrowed(text: str, tokens: int, gives: Callable[[str], Asking[bool]]) -> Asking[str]:
    """Narrow a part to the passage that a value comes from, by asking about its halves."""
    while cautious_count(text) > tokens and len(text) > SHORTEST_QUOTE:
        size = len(text) * 3 // 5
        for half in (text[-size:], text[:size], text[len(text) // 5 :][:size]):
            if (yield from gives(half)):
                text = half
                break
        else:
            break
    return text


def is_written_in(text: str, value: Any) -> bool:
    """Say whether `quote` can find the value by its own words."""
    found = [places_of(words, text) for words in words_of(value)]
    return bool(found) and all(found)
