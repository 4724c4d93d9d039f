"""Cut a text into spans that cover it, overlap a little, and each fit a number of tokens.

The usual splitters fill each chunk from where the last one ended, so one edit can move every later
cut. Here neighbours are joined in an order that their own text decides, and an edit moves only the
cuts near it.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from infer_cli.batch.parts.document import Span

Count = Callable[[str], int]
"""Gives the tokens in a text."""
_OVERLAP_SHARE, _MOST_OVERLAP = 8, 200
_CHARACTERS_A_TOKEN = 32
"""A text with more than this for each token of the limit is cut without being counted."""
_CLOSERS = r"[\p{Pe}\p{Pf}\"']{0,3}"
_STOP = rf"\p{{Sentence_Terminal}}{_CLOSERS}"
_TITLE = (
    r"(?:#{1,6} [^\n]{1,200}|(?=\p{Lu}|\p{Lo}|\d+(?:\.\d+)*[.)]? )"
    r"[^\n]{1,80}(?<![\p{Terminal_Punctuation}\s]))"
)
_BLANK_LINE = r"\n(?:[^\S\n]*+\n)++"
_SENTENCE = rf"{_STOP}\s++(?!\p{{Ll}})|(?![.!?]){_STOP}(?!{_STOP})\s*+"
_ROW = r"(?m)^(?=[^\n]*?\S(?:\t|  | ?\|))[^\n]*+\n|\n(?= *+(?:[-*\u2022]|\d{1,3}[.)]) )"
_GRAPHEME = r"\X"
_LEVELS = (
    (rf"{_BLANK_LINE}(*SKIP)(?= *+{_TITLE}[^\S\n]*+\n)|\n(?=#{{1,6}} )", 1),
    (_BLANK_LINE, 1),
    (rf"{_ROW}|{_STOP}[^\S\n]*+\n", 1),
    (_SENTENCE, 1),
    (r"\n", 1),
    (r"[,;:]\s++|(?![\x00-\x7f])\p{Terminal_Punctuation}", 1),
    *((r"\s++", one_in) for one_in in (32, 6, 1)),
    *((_GRAPHEME, one_in) for one_in in (512, 64, 8, 1)),
    (r"(?s).", 1),
)
"""What a cut may follow, the best first. Taking one place in so many saves counting each word."""


@cache
def _compiled(pattern: str) -> Any:
    import regex  # unlike re, it knows each script's full stops, and where an emoji ends

    return regex.compile(pattern)


class _Piece(NamedTuple):
    start: int
    end: int
    tokens: int


class _Splitter:
    def __init__(self, text: str, limit: int, count: Count) -> None:
        self._text, self._limit, self._count = text, limit, count
        self._overlap = min(limit // _OVERLAP_SHARE, _MOST_OVERLAP)

    def _rank(self, at: int) -> int:
        return zlib.crc32(self._text[max(at - 12, 0) : at + 24].encode(errors="replace"))

    def _places(self, pattern: str, start: int, end: int) -> Iterator[int]:
        found = (match.end() for match in _compiled(pattern).finditer(self._text, start, end))
        return (at for at in found if start < at < end)

    def _cuts(self, level: int, start: int, end: int) -> Iterator[int]:
        """Yield a level's cuts. None parts a heading from the text under it."""
        (pattern, one_in), last = _LEVELS[level], start
        title = _compiled(rf"(?:\s*+{_TITLE}[^\S\n]*+\n){{1,3}}\s*+")
        for at in self._places(pattern, start, end):
            is_taken = one_in == 1 or not self._rank(at) % one_in
            if is_taken and (level > 1 or not title.fullmatch(self._text, last, at)):
                yield (last := at)

    def _joined(self, pieces: list[_Piece], room: int) -> list[_Piece]:
        """Remove each cut whose two sides fit together."""
        other_end = list(range(len(pieces)))  # for the first and the last piece of each run
        tokens = [piece.tokens for piece in pieces]  # for the first of each run
        for right in sorted(range(1, len(pieces)), key=lambda n: self._rank(pieces[n].start)):
            first, last = other_end[right - 1], other_end[right]
            if tokens[first] + tokens[right] <= room:
                other_end[first], other_end[last] = last, first
                tokens[first] += tokens[right]
        runs, first = [], 0
        while first < len(pieces):
            runs.append(_Piece(pieces[first].start, pieces[other_end[first]].end, tokens[first]))
            first = other_end[first] + 1
        return runs

    def _pieces(self, start: int, end: int, room: int, level: int = 0) -> list[_Piece]:
        tokens = room + 1
        if end - start <= room * _CHARACTERS_A_TOKEN:
            tokens = self._count(self._text[start:end])
        for at in range(level, len(_LEVELS)) if tokens > room else ():
            if cuts := list(self._cuts(at, start, end)):
                spans = pairwise([start, *cuts, end])
                found = [piece for span in spans for piece in self._pieces(*span, room, at + 1)]
                return self._joined(found, room)
        return [_Piece(start, end, tokens)]

    def _starts(self, before: _Piece) -> Iterator[int]:
        """Yield where the next span may start in this piece, the best first."""
        length = before.end - before.start
        reach = length * self._overlap // max(before.tokens, 1)
        near, far = (before.end - min(n * reach, length - 1) for n in (1, 3))
        last = before.start + len(self._text[before.start : before.end].rstrip())
        for pattern in (_ROW, f"{_BLANK_LINE}|{_SENTENCE}", r"\n", r"\s++", _GRAPHEME):
            found = [at for at in self._places(pattern, before.start, last) if at >= far]
            within = [at for at in found if at >= near]
            # A whole sentence is worth more than the usual overlap.
            yield from dict.fromkeys([*within[:1], *within[len(within) // 2 :][:1], *found[-1:]])

    def spans(self, start: int, end: int, room: int, before: _Piece | None) -> Iterator[Span]:
        """Count each span as a whole, since the tokens of two pieces need not add up."""
        for piece in self._pieces(start, end, room):
            starts = self._starts(before) if before else iter([piece.start])
            fitting = (at for at in starts if self._fits(at, piece.end))
            if (at := next(fitting, None)) is not None:
                yield at, piece.end
            elif room == 1 or (before and self._fits(piece.start, piece.end)):
                yield piece.start, piece.end
            else:
                inner = list(self.spans(piece.start, piece.end, max(room * 3 // 4, 1), before))
                yield from inner
                piece = piece._replace(start=inner[-2][1] if inner[1:] else piece.start)
            before = piece

    def _fits(self, start: int, end: int) -> bool:
        return self._count(self._text[start:end]) <= self._limit

    def all_spans(self) -> list[Span]:
        length = len(self._text)
        if length <= self._limit * _CHARACTERS_A_TOKEN and self._fits(0, length):
            return [(0, length)]
        spans: list[Span] = []
        for start, end in self.spans(0, length, self._limit - self._overlap, None):
            # A scrap may fit beside its neighbour, in the room that was kept for an overlap.
            sizes = (end - spans[-1][1], start - spans[-1][0]) if spans else (1, 1)
            if 4 * min(sizes) < max(sizes) and self._fits(spans[-1][0], end):
                start = spans.pop()[0]
            spans.append((start, end))
        return spans


def split(text: str, limit: int, count: Count) -> list[Span]:
    """Cut a text. A span overlaps only its two neighbours, and a text that fits is one span."""
    return _Splitter(text, limit, count).all_spans()
