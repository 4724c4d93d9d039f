"""Arrange a page's characters as lines of text, with columns where they lie on the page.

Poppler and MuPDF would do this for us, but their licences do not suit Apache-2.0.
"""

import heapq
import math
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

# Distances are in ems, which is the size of the font.
_WORD_GAP, _COLUMN_GAP, _SAME_LINE, _OVERLAP = 0.15, 0.9, 0.5, 0.3
_WIDEST = 400  # characters, but for those that the text itself needs
_ACCENTS = dict(
    zip(
        "`\xb4\u02c6\u02dc\xaf\u02d8\u02d9\xa8\u02da\u02dd\u02c7\xb8\u02db",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)


class Glyph(NamedTuple):
    """A character. Positions are in points, on a page that is turned so that it is upright."""

    text: str
    left: float
    right: float
    baseline: float
    """How far down the page its line is."""
    size: float
    angle: int
    joined: bool | None = None
    """Whether the file puts it in one word with the character before. None if it does not say."""
    filled_in: bool = False
    """Whether it is the value of a form's field, which lies on top of the printed form."""


def upright(x: float, y: float, angle: int) -> tuple[float, float]:
    """Return how far a point is along a line that runs at this angle, and down from it."""
    if not angle:
        return x, -y
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return x * cos + y * sin, x * sin - y * cos


@dataclass
class _Word:
    text: str
    left: float
    right: float
    baseline: float
    size: float
    spaced: bool = False
    filled_in: bool = False


def _direction(text: str) -> str:
    """Return R for a right-to-left script, L for other letters, and otherwise nothing."""
    kinds = {unicodedata.bidirectional(letter) for letter in text}
    return "R" if kinds & {"R", "AL"} else "L" if "L" in kinds else ""


def _runs(glyphs: list[Glyph]) -> list[list[_Word]]:
    """Group words that the file draws in turn on a line. Superscripts stay in their run."""
    runs: list[list[_Word]] = []
    for glyph in glyphs:
        word = _Word(glyph.text, glyph.left, glyph.right, glyph.baseline, glyph.size)
        word.spaced, word.filled_in = glyph.joined is False, glyph.filled_in
        if runs and not glyph.filled_in:
            last = runs[-1][-1]
            em = max(last.size, word.size)
            gap = max(word.left - last.right, last.left - word.right) / em
            if gap < _COLUMN_GAP and abs(word.baseline - last.baseline) < _SAME_LINE * em:
                forward = word.left > last.left - _OVERLAP * em or _direction(last.text) == "R"
                raised = abs(word.baseline - last.baseline) > em / 5
                if raised and last.text[-1].isdigit() and word.text.isdigit():
                    word.spaced = True  # a footnote's mark is no digit of the number before it
                elif forward and (glyph.joined or (glyph.joined is None and gap < _WORD_GAP)):
                    last.text += word.text
                    last.left, last.right = min(last.left, word.left), max(last.right, word.right)
                    if word.size > last.size:
                        last.size, last.baseline = word.size, word.baseline
                    continue
                if word.left > last.right - _OVERLAP * em or _direction(last.text) == "R":
                    runs[-1].append(word)
                    continue
        runs.append([word])
    return runs


def _collide(one: _Word, other: _Word) -> bool:
    shared = min(one.right, other.right) - max(one.left, other.left)
    return shared > _OVERLAP * max(one.size, other.size) and all(
        len(word.text) > 1 and word.text.strip("_.") and not word.filled_in for word in (one, other)
    )


def _lines(runs: list[list[_Word]]) -> Iterator[tuple[_Word, list[_Word]]]:
    """Yield each line with the word that sets its height. Overprinted text gets its own."""
    bands: list[tuple[_Word, list[list[_Word]]]] = []
    led = [(max(run, key=lambda word: word.size), run) for run in runs]
    for lead, run in sorted(led, key=lambda pair: pair[0].baseline):
        first = bands[-1][0] if bands else None
        if not first or lead.baseline - first.baseline > _SAME_LINE * min(lead.size, first.size):
            bands.append((lead, []))
        for line in bands[-1][1]:
            if not any(_collide(word, other) for word in run for other in line):
                line += run
                break
        else:
            bands[-1][1].append(run)
    return ((lead, line) for lead, lines in bands for line in lines)


def _in_reading_order(words: list[str]) -> list[str]:
    """Reorder words that come from left to right, reversing Hebrew and Arabic phrases."""
    directions = [_direction(word) for word in words] if not "".join(words).isascii() else []
    if "R" not in directions:
        return words
    main, other = ("R", "L") if directions.count("R") >= directions.count("L") else ("L", "R")
    for at, direction in enumerate(directions):  # a number belongs to the phrase around it
        before, after = "".join(directions[:at])[-1:], "".join(directions[at + 1 :])[:1]
        directions[at] = direction or (other if before == after == other else main)
    pairs = list(zip(directions, words, strict=True))[:: -1 if main == "R" else 1]
    phrases = [(kind, [word for _, word in of]) for kind, of in groupby(pairs, lambda p: p[0])]
    return [word for kind, phrase in phrases for word in phrase[:: 1 if kind == main else -1]]


def _cells(line: list[_Word]) -> list[_Word]:
    """Join the words that no wide gap parts."""
    cells: list[tuple[_Word, list[str]]] = []
    for word in sorted(line, key=lambda word: word.left):
        gap = (word.left - cells[-1][0].right) / word.size if cells else math.inf
        if gap >= _COLUMN_GAP or (word.filled_in and gap > 0):
            cells.append((word, [word.text]))
            continue
        cell, texts = cells[-1]
        if word.spaced or word.filled_in or abs(gap) >= _WORD_GAP or _direction(word.text) == "R":
            texts.append(word.text)
        else:
            texts[-1] += word.text
        cell.right = max(cell.right, word.right)
    for cell, texts in cells:
        cell.text = " ".join(_in_reading_order(texts))
    return [cell for cell, _ in cells]


def _width(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(map(_is_wide, text)))


def _is_wide(letter: str) -> bool:
    return unicodedata.east_asian_width(letter) in "WF"


def _columns(cells: list[_Word]) -> dict[int, int]:
    """Return the column of each cell, by its id. Cells that start at one place share one."""
    start, end = min(cell.left for cell in cells), max(cell.right for cell in cells)
    pitch = statistics.median((cell.right - cell.left) / _width(cell.text) for cell in cells)
    pitch = max(pitch, (end - start) / _WIDEST, 0.01)
    columns, shift = {}, -start / pitch
    ends: list[tuple[float, float]] = []
    for cell in sorted(cells, key=lambda cell: cell.left):
        # A cell of narrow letters needs more room than it had, and pushes all that lies beyond.
        while ends and ends[0][0] <= cell.left:
            right, column = heapq.heappop(ends)
            shift = max(shift, column - right / pitch)
        columns[id(cell)] = column = round(cell.left / pitch + shift)
        heapq.heappush(ends, (cell.right, column + _width(cell.text) + 0.5))
    return columns


def _block(glyphs: list[Glyph]) -> str:
    lines = [(lead.baseline, lead.size, _cells(line)) for lead, line in _lines(_runs(glyphs))]
    columns = _columns([cell for _, _, cells in lines for cell in cells])
    texts, above = [], math.inf
    for baseline, size, cells in lines:
        text, used = "\n" if baseline - above > 1.9 * size else "", 0
        for cell in cells:
            gap = max(columns[id(cell)] - used, 2 if used else 0)
            text, used = text + " " * gap + cell.text, used + gap + _width(cell.text)
        texts.append(text)
        above = baseline
    return "\n".join(texts)


def _with_vertical_writing(glyphs: list[Glyph]) -> list[Glyph]:
    """Turn Chinese and Japanese that runs down the page, from right to left, into lines."""
    stacked = set()
    for at, (one, other) in enumerate(pairwise(glyphs)):
        drop, aside = (other.baseline - one.baseline) / one.size, abs(other.left - one.left)
        if 0.7 < drop < 1.15 and aside < one.size * 0.7 and _is_wide(one.text[0]):
            stacked |= {at, at + 1}
    if len(stacked) < len(glyphs) / 2:
        return glyphs
    return [
        Glyph(g.text, g.baseline, g.baseline + g.size, -g.left, g.size, (g.angle - 90) % 360)
        if at in stacked
        else g
        for at, g in enumerate(glyphs)
    ]


def _with_accents(glyphs: list[Glyph]) -> list[Glyph]:
    """Join accents to their letters. TeX draws one by itself, before or after its letter."""
    joined: list[Glyph] = []
    for glyph in glyphs:
        if joined and (glyph.text in _ACCENTS or joined[-1].text in _ACCENTS):
            last = joined[-1]
            letter, accent = (last, glyph) if glyph.text in _ACCENTS else (glyph, last)
            over = letter.left < (accent.left + accent.right) / 2 < letter.right
            near = abs(letter.baseline - accent.baseline) < _SAME_LINE * letter.size
            if over and near and letter.text.isalpha():
                base = letter.text.replace("\u0131", "i")
                text = unicodedata.normalize("NFC", base + _ACCENTS[accent.text])
                joined[-1] = letter._replace(text=text, joined=last.joined)
                continue
        joined.append(glyph)
    return joined


def main_angle(glyphs: Iterable[Glyph], otherwise: int) -> int:
    counts = Counter(glyph.angle for glyph in glyphs if not glyph.angle % 90)
    return counts.most_common(1)[0][0] if counts else otherwise


def text_of(glyphs: list[Glyph]) -> str:
    """Lay a page out. Text that runs another way, such as a watermark, comes last."""
    by_angle = defaultdict(list)
    for glyph in _with_vertical_writing(_with_accents(glyphs)):
        by_angle[glyph.angle].append(glyph)
    return "\n\n".join(map(_block, sorted(by_angle.values(), key=len, reverse=True)))
