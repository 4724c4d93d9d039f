"""Join two neighbouring parts' lists: tell the overlap's repeats, and the items that are cut."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from infer_cli.batch.parts.document import cautious_count
from infer_cli.batch.parts.evidence import identity, is_written_in, places_of, words_of

_LONGEST_LINE = 200
_SHORTEST_PIECE = 40
"""A text of fewer characters is not taken for a piece of a longer one."""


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
    if not (can_be_cut(item) and any(words_of(item))) or identity(item) in map(identity, across):
        return None
    return max(
        (one for one in across if _holds(one, item)),
        key=lambda one: len(identity(one)),
        default=None,
    )


def _runs_off(item: Any, text: str) -> bool:
    """Say whether a list inside the item goes on until the text ends."""
    inside = item.values() if isinstance(item, dict) else [item]
    lasts = [one[-1:] for one in inside if isinstance(one, list)]
    ends = (at for words in words_of(lasts) for at in places_of(words, text)[-1:])
    last_line = text.rstrip().rfind("\n") + 1 or len(text)
    return any(at >= min(len(text) * 0.9, last_line) for at in ends)


def _reach(text: str, tokens: float) -> int:
    """Count the first characters of a text that hold so many tokens."""
    return bisect_right(range(len(text)), tokens, key=lambda at: cautious_count(text[: at + 1]))


class Border:
    """Two neighbouring parts, and the text that ends one and begins the other."""

    def __init__(self, before: str, overlap: str, after: str) -> None:
        self.overlap, self.sides = overlap, (before, after)

    def repeats(self, item: Any, most: int, is_choice: bool) -> int | None:
        """Count how often the overlap holds an item that both parts gave `most` times or more.

        Return None unless the text shows it, as it cannot when the model has reworded the item, or
        has chosen it from an enum.
        """
        if not self.overlap.strip():
            return 0
        if is_choice:
            return None
        counts = [
            [len(places_of(w, x)) for x in (self.overlap, *self.sides)] for w in words_of(item)
        ]
        has_no_other_source = any(inside == min(sides) for inside, *sides in counts)
        return most if has_no_other_source and all(min(sides) for _, *sides in counts) else None


class Bridge:
    """A text across a border, no longer than a part, that shows whole an item which it cuts."""

    def __init__(self, border: Border, last: Sequence[Any], size: int, is_final: bool) -> None:
        """`last` has the last item before the border, if any. A part has up to `size` tokens."""
        self._border, (before, after) = border, border.sides
        # The estimate is high, so the parts themselves may show that more than `size` will fit.
        tokens = max(size, 0.9 * max(map(cautious_count, border.sides)))
        earliest, usual = (_reach(before, cautious_count(before) - tokens * x) for x in (0.7, 0.45))
        found = (places_of(words, before) for words in words_of([*last]))
        start = min((at[-1] for at in found if at), default=usual)
        start = before.rfind("\n", max(start - _LONGEST_LINE, 0), start) + 1 or max(start - 40, 0)
        self._has_last = start >= earliest
        own = before[min(start, len(before) - len(border.overlap)) if self._has_last else usual :]
        rest = after[len(border.overlap) :]
        if (end := _reach(rest, tokens - cautious_count(own) - 2)) < len(rest):
            near = max(end - _LONGEST_LINE, 0)
            end = rest.rfind("\n", near, end) + 1 or rest.rfind(" ", near, end) + 1 or end
        self.text, self._goes_on = own + rest[:end], end < len(rest) or not is_final

    def mend(self, before: list[Any], across: Sequence[Any], after: list[Any]) -> bool:
        """Put whole items in the place of their pieces. Return False if one is too long for that.

        `across` is the list that the model gave for this text.
        """
        if before and not self._has_last and _runs_off(before[-1], self._border.sides[0]):
            return False
        if before and self._has_last and (whole := _whole_of(before[-1], across)) is not None:
            if self._goes_on and whole is across[-1] and _runs_off(whole, self.text):
                return False
            before[-1] = whole
            if (key := identity(whole)) in (keys := list(map(identity, after))):
                del after[keys.index(key)]
        if after:
            earlier = before if is_written_in(self._border.overlap, after[0]) else []
            if (whole := _whole_of(after[0], [*across, *earlier])) is not None:
                after[:1] = [] if identity(whole) in map(identity, before) else [whole]
        return True
