"""Take the text of a PDF's pages, and draw those that a model is to see."""

import math
import threading
from typing import Any, Literal, NamedTuple

from infer_cli import extras
from infer_cli.batch import pictures
from infer_cli.batch.record import MAX_ROW_CHARACTERS, Picture, Unreadable

MARK = b"%PDF-"
MAX_PAGES = 2000
_FINEST_SCALE = 200 / 72  # dots for each point
# PDFium marks a hyphen at the end of a line with a character of its own.
_TIDY = str.maketrans({"\r": None, "\0": None, "\ufffe": "-", "\x02": "-"})
_one_at_a_time = threading.Lock()  # PDFium is not safe for threads
Drawn = Literal["none", "scans", "all"]


class Pdf(NamedTuple):
    text: str
    pictures: list[Picture]
    unread_pages: int
    """Scanned pages that are in neither."""


def _drawn(page: Any) -> Picture:
    area = max(page.get_width(), 1) * max(page.get_height(), 1)
    scale = min(math.sqrt(pictures.SENT_PIXELS / area), _FINEST_SCALE)
    return pictures.encoded(page.render(scale=scale).to_pil())


def _read(document: Any, drawn: Drawn) -> Pdf:
    if len(document) > MAX_PAGES:
        raise Unreadable(f"the PDF has {len(document):,} pages; the limit is {MAX_PAGES:,}")
    texts, scans, length = [], [], 0
    for number, page in enumerate(document):
        texts.append(text := page.get_textpage().get_text_range().translate(_TIDY).strip())
        if (length := length + len(text)) > MAX_ROW_CHARACTERS:
            raise Unreadable(f"its text is over the limit of {MAX_ROW_CHARACTERS:,} characters")
        if not text and next(page.get_objects(), None):
            scans.append(number)
        page.close()
    shown = {"none": [], "scans": scans, "all": list(range(len(document)))}[drawn]
    pictures.check_count(len(shown))
    if not (length or shown):
        raise Unreadable(
            "the PDF is a scan with no text; --image shows its pages to a vision model"
            if scans
            else "the PDF's pages are blank"
        )
    found = [_drawn(document[number]) for number in shown]
    return Pdf("\n\n".join(filter(None, texts)), found, 0 if shown else len(scans))


def read(data: bytes, drawn: Drawn) -> Pdf:
    extras.need("documents", "Reading PDFs")
    import pypdfium2

    try:
        with _one_at_a_time, pypdfium2.PdfDocument(data) as document:
            return _read(document, drawn)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower() or "security" in str(error).lower():
            raise Unreadable("the PDF is encrypted; save a copy with no password") from None
        raise Unreadable(f"the PDF is damaged: {str(error).rstrip('.')}") from None
