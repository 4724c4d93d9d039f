"""Tell a page of unread writing from a cover, a figure or a blank page, by how it looks."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps

PIXELS = 850 * 1100
"""The size at which a page is looked at. The lengths here are in its pixels."""
_STRIP, _SHORTEST_LINE, _TALLEST_LINE = 128, 3, 48
_STROKES_IN_A_LETTER = 1.6
MOST_LETTERS = 1500
"""A page with this much text of its own is read as text, whatever else it shows."""


def _writing(ink: NDArray[np.bool_], is_paper: NDArray[np.bool_]) -> tuple[float, int]:
    """Estimate how many letters there are, and their ink.

    A line of writing is a low band of rows that cross several strokes, between rows that cross few.
    Narrow strips keep such bands apart on a page that lies askew.
    """
    letters, inked = 0.0, 0
    for left in range(0, ink.shape[1], _STRIP):
        strip = ink[:, left : left + _STRIP]
        strokes = (strip[:, 1:] & ~strip[:, :-1]).sum(axis=1)
        edges = np.flatnonzero(np.diff(strokes >= 3, prepend=False, append=False))
        for top, bottom in edges.reshape(-1, 2):
            band = strip[top:bottom]
            # The bars of a chart cross the same strokes in every row. Letters change.
            changes = (band[1:] ^ band[:-1]).sum()
            if not _SHORTEST_LINE <= len(band) <= _TALLEST_LINE or changes < 2 * len(band):
                continue
            around = is_paper[max(top - len(band), 0) : bottom + len(band), left : left + _STRIP]
            if around.mean() > 0.6:  # and not the grain of a photograph
                letters += float(strokes[top:bottom].mean()) / _STROKES_IN_A_LETTER
                inked += int(band.sum())
    return letters, inked


def is_scan(page: Image.Image, covered: float, own_letters: int) -> bool:
    """Say whether a page, drawn without its text, shows writing. Images fill `covered` of it."""
    if _is_on_paper(page, covered, own_letters):
        return True
    # Microfilm and dark screens have light writing. A dark photograph is no whole sheet.
    is_dark = np.median(np.asarray(page.reduce(8))) < 90
    return bool(is_dark) and _is_on_paper(ImageOps.invert(page), min(covered, 0.8), own_letters)


def _is_on_paper(page: Image.Image, covered: float, own_letters: int) -> bool:
    width, height = page.size
    page = page.crop((width // 40, height // 40, width - width // 40, height - height // 40))
    grey = page.convert("L")
    # Paper may be grey, yellow or in shadow, so ink is what is darker than its surroundings.
    around = grey.reduce(8).filter(ImageFilter.MaxFilter(5)).resize(grey.size, Image.Resampling.BOX)
    light, paper = np.asarray(grey, np.int16), np.asarray(around, np.int16)
    ink = (paper - light > paper // 5) & (paper > 110)
    is_paper = (paper - light < 25) & (paper > 110)
    if not ink.any() or is_paper.mean() < 0.25 or ink.mean() > 0.3:
        return False
    letters, inked = max(_writing(ink, is_paper), _writing(ink.T, is_paper.T))
    if letters < 2 * own_letters:
        return False
    marks = max(int(ink.sum()), int((light < np.median(light) * 0.75).sum()))
    if letters >= 200 and inked > ink.sum() / 4:
        return True
    if inked > marks / 2 and letters >= (4 if covered > 0.5 else 25 if covered else 60):
        return True
    # Handwriting may form no lines. It is still ink, and little else, on a whole sheet of paper.
    sheet = covered > 0.85 and is_paper.mean() > 0.75 and own_letters < 40
    coloured = np.ptp(np.asarray(page.reduce(4)), axis=2) > 70
    return bool(sheet and ink.mean() > 0.003 and coloured.mean() < 0.02)
