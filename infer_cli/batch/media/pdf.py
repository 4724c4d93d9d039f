"""Take the text of a PDF's pages, and draw those that a model is to see, in a `LimitedProcess`."""

import io
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from infer_cli.batch.media import pdf_layout, pictures, process
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS, Picture, Unreadable

MARK = b"%PDF-"
MAX_PAGES = 2000
_SECONDS_FOR_A_PAGE = 0.5  # on top of those that any file gets
_FINEST_SCALE = 200 / 72  # dots for each point
_DEEPEST = 3  # PDFs within PDFs
_SCAN, _GARBLED = "a scan with no text", "in a font that does not say which letters it draws"
_LONGEST_DICTIONARY, _STEP = 8192, 16_384  # bytes


Drawn = Literal["none", "scans", "all"]
File = tuple[str, bytes]


class Pdf(NamedTuple):
    text: str
    pictures: list[Picture]
    missing: str | None = None
    """Why some of its writing is in neither."""
    pages: Sequence[tuple[int, int]] = ()
    """Where each page starts in the text, with its number. What is attached is on page 0."""


class _Page(NamedTuple):
    text: str
    unread: str | None
    """What the page is, if its text lacks some of its writing."""
    only_pictures: bool
    pinned: list[File]


def _packed_pages(data: bytes) -> Iterator[bytes]:
    """Yield the pages' compressed streams, known by a dictionary that says nothing else."""
    for found in re.finditer(rb">>\s*stream\r?\n", data):
        head = data[max(found.start() - _LONGEST_DICTIONARY, 0) : found.start()]
        head = head.rpartition(b"obj")[2]
        names = set(re.findall(rb"/(\w+)", head))
        is_page = b"Form" in names or names == {b"Length", b"Filter", b"FlateDecode"}
        if is_page and re.search(rb"/Filter[\s\[]*/FlateDecode", head):
            yield data[found.end() : data.find(b"endstream", found.end())].rstrip(b"\r\n")


def _check_damage(data: bytes, is_encrypted: bool) -> None:
    """Raise Unreadable for a file that is cut short, or has a page that cannot be unpacked."""
    if data.rfind(b" obj") > max(map(data.rfind, (b"%%EOF", b"startxref", b"trailer"))):
        raise Unreadable("the PDF is damaged: it is cut short")
    for packed in () if is_encrypted else _packed_pages(data):
        stream = zlib.decompressobj()
        try:
            for at in range(0, len(packed), _STEP):
                stream.decompress(packed[at : at + _STEP])
        except zlib.error:
            raise Unreadable("the PDF is damaged: part of a page cannot be unpacked") from None


def _open(data: bytes) -> Any:
    import pypdfium2

    document = pypdfium2.PdfDocument(data)
    document.init_forms()
    if document.formenv:  # a viewer's tint on the fields is no part of the page
        pypdfium2.raw.FPDF_RemoveFormFieldHighlight(document.formenv)
    return document


def _area(page: Any) -> float:
    return float(max(page.get_width(), 1) * max(page.get_height(), 1))


def _drawn(page: Any) -> Picture:
    process.allow(_SECONDS_FOR_A_PAGE)
    scale = min(math.sqrt(pictures.SENT_PIXELS / _area(page)), _FINEST_SCALE)
    return pictures.encoded(page.render(scale=scale).to_pil())


def _page(document: Any, number: int) -> _Page:
    import pypdfium2.raw as pdfium

    from infer_cli.batch.media import pdf_page, scans

    process.allow(_SECONDS_FOR_A_PAGE)
    own = pdf_page.printed(page := document[number])
    angle = pdf_layout.main_angle(own.glyphs, page.get_rotation())
    typed, comments = pdf_page.added(page, angle)
    pinned = list(pdf_page.pinned(page))
    if pdf_page.print_stamps(page):
        page.close()
        own = pdf_page.printed(page := document[number])
    text, unread = pdf_page.text_of(own.glyphs + typed, comments), None
    shapes = pdfium.FPDFPage_CountObjects(page)
    # A text layer counts for more, since a figure or handwriting beside it is never in it.
    letters = own.in_body + 4 * own.invisible
    if own.garbled:
        unread = _GARBLED
    elif letters < scans.MOST_LETTERS:
        covered = pdf_page.image_area(page) / _area(page)
        if covered > 0.05 or (shapes and letters < 20):  # letters may be drawn as outlines
            for drawn_by in own.objects:
                pdfium.FPDFPageObj_SetIsActive(drawn_by, False)
            scale = math.sqrt(scans.PIXELS / _area(page))
            seen = page.render(scale=scale, draw_annots=False, may_draw_forms=False).to_pil()
            unread = _SCAN if scans.is_scan(seen.convert("RGB"), covered, letters) else None
    page.close()
    return _Page(text, unread, bool(shapes and not text), pinned)


def _is_portfolio(document: Any) -> bool:
    """Search a saved copy, where no object is compressed, for a portfolio. PDFium has no call."""
    document.save(copy := io.BytesIO())
    return bool(re.search(rb"/Collection\s*(<<|\d+ \d+ R)", copy.getvalue()))


def _attached(document: Any, pinned: list[File], drawn: Drawn, depth: int) -> list[Pdf]:
    """Read attached PDFs, and name other files. Raise if the pages are only their wrapper."""
    found, listed = [], map(document.get_attachment, range(document.count_attachments()))
    files = [(file.get_name(), bytes(file.get_data())) for file in listed]
    for name, data in dict.fromkeys(files + pinned):
        try:
            if data.startswith(MARK) and depth < _DEEPEST:
                text, shown, missing, _ = read(data, drawn, depth + 1)
                found.append(Pdf(f"{name}:\n{text}", shown, missing and f"in {name}, {missing}"))
            elif data.startswith(MARK) or _is_portfolio(document):
                raise Unreadable("the file is of a kind that is not read; save it from the PDF")
            else:
                found.append(Pdf(f"[Attached file: {name}]", []))
        except Unreadable as error:
            raise Unreadable(f"in {name}, {error}") from None
    return found


def _read(data: bytes, document: Any, drawn: Drawn, depth: int) -> Pdf:
    import pypdfium2.raw as pdfium

    if len(document) > MAX_PAGES:
        raise Unreadable(f"the PDF has {len(document):,} pages; the limit is {MAX_PAGES:,}")
    if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
        raise Unreadable("the PDF is an XFA form; print it to a new PDF from Adobe Reader")
    _check_damage(data, pdfium.FPDF_GetSecurityHandlerRevision(document) >= 0)
    if drawn == "all":
        pictures.check_count(len(document))
    pages, length = [], 0
    for number in range(len(document)):
        pages.append(page := _page(document, number))
        if (length := length + len(page.text)) > MAX_ROW_CHARACTERS:
            raise Unreadable(f"its text is over the limit of {MAX_ROW_CHARACTERS:,} characters")
    unread = [number for number, page in enumerate(pages) if page.unread]
    shown, missing = list(range(len(pages))) if drawn == "all" else [], None
    if drawn == "scans":
        shown = [number for number, page in enumerate(pages) if page.unread or page.only_pictures]
        if length and len(shown) > pictures.MAX_PICTURES:
            shown = unread
        pictures.check_count(len(shown))
    elif drawn == "none" and unread:
        others = f", and {len(unread) - 1:,} more pages cannot be read" if unread[1:] else ""
        missing = (
            f"page {unread[0] + 1} of the PDF is {pages[unread[0]].unread}{others}; "
            "--image shows such pages to a vision model"
        )
    texts = {
        n: page.text for n, page in enumerate(pages, 1) if page.text and page.unread != _GARBLED
    }
    starts = accumulate((len(text) + 2 for text in texts.values()), initial=0)
    text = "\n\n".join(texts.values())
    pinned = [file for page in pages for file in page.pinned]
    parts = [Pdf(text, [], missing), *_attached(document, pinned, drawn, depth)]
    if shown:
        with _open(data) as unchanged:
            parts.insert(0, Pdf("", [_drawn(unchanged[number]) for number in shown]))
    whole = Pdf(
        "\n\n".join(part.text for part in parts if part.text),
        [picture for part in parts for picture in part.pictures],
        next((part.missing for part in parts if part.missing), None),
    )
    if any(whole):
        return whole._replace(pages=list(zip(starts, [*texts, 0], strict=True)))
    if any(page.only_pictures for page in pages):
        return Pdf("", [], "the PDF has no text; --image shows its pages to a vision model")
    return Pdf("", [], "the PDF's pages are blank")


def read(data: bytes, drawn: Drawn, depth: int = 0) -> Pdf:
    import pypdfium2

    try:
        with _open(data) as document:
            return _read(data, document, drawn, depth)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower() or "security" in str(error).lower():
            raise Unreadable("the PDF is encrypted; save a copy with no password") from None
        raise Unreadable(f"the PDF is damaged: {str(error).rstrip('.')}") from None
