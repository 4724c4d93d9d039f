"""Find a value in the text that it came from: to show the model, and to tell a repeat's cause."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from infer_cli.batch.parts.document import cautious_count

_MOST_TERMS, _MOST_HITS = 24, 20
_LONGEST_QUOTE, _LONGEST_LINE = 2000, 200
_SHORTEST_PIECE = 40
"""A text of fewer characters is not taken for a piece of a longer one."""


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


def is_written_in(text: str, value: Any) -> bool:
    """Say whether `quote` can find the value by its own words."""
    found = [_places(words, text) for words in _words(value)]
    return bool(found) and all(found)


def _size(value: Any) -> int:
    return len(identity(value))


def _holds(whole: Any, piece: Any) -> bool:
    """Say whether `piece` may be what a model gives when it sees only some of `whole`."""
    if piece in (None, "") or identity(whole) == identity(piece):
        return True
    if isinstance(whole, dict) and isinstance(piece, dict):
        return all(_holds(whole.get(name), value) for name, value in piece.items())
    if isinstance(whole, list) and isinstance(piece, list):
        return all(any(_holds(one, value) for one in whole) for value in piece)
    is_text = isinstance(whole, str) and isinstance(piece, str) and len(piece) > _SHORTEST_PIECE
    return is_text and " ".join(piece.split()) in " ".join(whole.split())


def can_be_cut(item: Any) -> bool:
    return isinstance(item, dict | list) or len(str(item)) > _SHORTEST_PIECE


def _whole_of(item: Any, across: Sequence[Any]) -> Any:
    """Find the item of which this one is a piece, if there is one."""
    if not (can_be_cut(item) and any(_words(item))) or identity(item) in map(identity, across):
        return None
    return max((one for one in across if _holds(one, item)), key=_size, default=None)


def _runs_off(item: Any, text: str) -> bool:
    """Say whether a list inside the item goes on until the text ends."""
    lists = [
        one for one in (item.values() if isinstance(item, dict) else [item]) if type(one) is list
    ]
    ends = (at for one in lists for words in _words(one[-1:]) for at in _places(words, text)[-1:])
    return any(at > len(text) * 0.85 for at in ends)


def _reach(text: str, share: float) -> int:
    """Count the first characters of a text that hold about this share of its tokens."""
    most = cautious_count(text) * share
    return bisect_right(range(len(text)), most, key=lambda at: cautious_count(text[: at + 1]))


class Border:
    """Two neighbouring parts, and the text that ends one and begins the other."""

    def __init__(self, before: str, overlap: str, after: str) -> None:
        self.overlap, self.sides = overlap, (before, after)

    def repeats(self, item: Any, most: int) -> int | None:
        """Count how often the overlap holds an item that both parts gave `most` times or more.

        Return None unless the text shows it, as it cannot when the model has reworded the item.
        """
        if not self.overlap.strip():
            return 0
        counts = [[len(_places(w, x)) for x in (self.overlap, *self.sides)] for w in _words(item)]
        has_no_other_source = any(inside == min(sides) for inside, *sides in counts)
        return most if has_no_other_source and all(min(sides) for _, *sides in counts) else None


class Bridge:
    """A text across a border, no longer than a part, that shows whole an item which it cuts."""

    def __init__(self, border: Border, last: Sequence[Any]) -> None:
        """`last` has the last item of the part before the border, if that has any."""
        self._before, after = border.sides
        before, found = self._before, (_places(words, self._before) for words in _words([*last]))
        begins = min((at[-1] for at in found if at), default=_reach(before, 0.55))
        begins = before.rfind("\n", max(begins - _LONGEST_LINE, 0), begins) + 1 or begins - 40
        self._has_last = begins >= (earliest := _reach(before, 0.35))
        start = min(max(begins, earliest), _reach(before, 0.7))
        left = 0.9 - cautious_count(before[start:]) / cautious_count(before)
        shared = cautious_count(border.overlap) / cautious_count(after)
        end = _reach(after, left + shared)
        near = max(end - _LONGEST_LINE, len(border.overlap))
        end = after.rfind("\n", near, end) + 1 or after.rfind(" ", near, end) + 1 or end
        self.text = before[start:] + after[len(border.overlap) : end]

    def mend(self, before: list[Any], across: Sequence[Any], after: list[Any]) -> bool:
        """Put whole items in the place of their pieces. Return False if one is too long for that.

        `across` is the list that the model gave for this text.
        """
        if before and not self._has_last and _runs_off(before[-1], self._before):
            return False
        if before and self._has_last and (whole := _whole_of(before[-1], across)) is not None:
            before[-1] = whole
            if whole is across[-1] and _runs_off(whole, self.text):
                return False
            if (key := identity(whole)) in (keys := list(map(identity, after))):
                del after[keys.index(key)]
        if after and (whole := _whole_of(after[0], across)) is not None:
            after[:1] = [] if identity(whole) in map(identity, before) else [whole]
        return True
