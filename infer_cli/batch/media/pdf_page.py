"""Take a page's characters, form fields and annotations from PDFium, each with its position."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from infer_cli.batch.media import pdf_layout
from infer_cli.batch.media.pdf_layout import Glyph, upright

_UNKNOWN = "\ufffd"
_TEX_LIGATURES = dict(enumerate(("ff", "fi", "fl", "ffi", "ffl"), 0x0B))
_TEX_LIGATURES |= dict(enumerate(("ff", "fi", "fl", "ffi", "ffl"), 0x1B))
_SYMBOL_FONTS = re.compile(
    rb"(?i)math|symbol|(wing|web)dings|dingbat|awesome|icons"
    rb"|(^|\+)(cm(ex|b?sy|mi)|ms[ab]m|xy[a-z]*|linew?|l?circlew?|wasy)-?(\d|medium)|[tp]x(ex|sy)"
)
_HIDDEN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_STAMPS = (pdfium.FPDF_ANNOT_STAMP, pdfium.FPDF_ANNOT_WATERMARK)
_SILENT = (pdfium.FPDF_ANNOT_LINK, pdfium.FPDF_ANNOT_POPUP)
_BUTTONS = (pdfium.FPDF_FORMFIELD_PUSHBUTTON, pdfium.FPDF_FORMFIELD_SIGNATURE)
_BOXES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_PASSWORD, _INK = 1 << 13, "[Marks made with a pen]"
_MARGIN = 0.1  # of the page, where scanners and clerks put their stamps


class Printed(NamedTuple):
    glyphs: list[Glyph]
    garbled: bool
    """Whether a font draws words without saying which letters they are."""
    in_body: int
    """How many characters are visible and outside the margins."""
    invisible: int
    """How many are invisible, as in the text layer of a scan."""
    objects: list[Any]
    """PDFium's objects that draw the text."""


class _Style(NamedTuple):
    size: float
    angle: int
    is_bitmap: bool
    invisible: bool
    is_symbols: bool


def _style(text: Any, at: int, drawn_by: Any) -> _Style:
    pdfium.FPDFText_GetMatrix(text, at, m := pdfium.FS_MATRIX())
    size = pdfium.FPDFText_GetFontSize(text, at)
    angle = round(math.degrees(math.atan2(m.b, m.a))) + 180 * (size < 0)
    if abs(angle - (square := round(angle / 90) * 90)) <= 8:  # a scan lies a little askew
        angle = square
    font, length = pdfium.FPDFTextObj_GetFont(drawn_by), ctypes.c_size_t()
    pdfium.FPDFFont_GetFontData(font, None, 0, length)
    mode = pdfium.FPDFTextObj_GetTextRenderMode(drawn_by)
    invisible = mode == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE
    pdfium.FPDFFont_GetBaseFontName(font, name := ctypes.create_string_buffer(128), len(name))
    size, is_symbols = abs(size) * math.hypot(m.c, m.d), bool(_SYMBOL_FONTS.search(name.value))
    return _Style(size, angle % 360, not length.value, invisible, is_symbols)


def _letter(code: int, unmapped: bool, is_bitmap: bool) -> str:
    """Decode a character. If unmapped it has its font's code, which is ASCII in TeX's bitmaps."""
    if unmapped and is_bitmap and code in _TEX_LIGATURES:
        return _TEX_LIGATURES[code]
    if code > 0x10FFFF or (unmapped and not (is_bitmap and 32 <= code < 127)):
        return _UNKNOWN
    letter = chr(code)
    if letter.isspace():
        return " "
    if 0xFB00 <= code <= 0xFB06:
        return unicodedata.normalize("NFKC", letter)
    return _UNKNOWN if unicodedata.category(letter) == "Cc" else letter


def _is_garbled(letters: str, codes: list[int]) -> bool:
    """Say whether words or numbers are unmapped. A lone symbol, such as a bullet, often is."""
    letters = re.sub("[\ue000-\uf8ff]", _UNKNOWN, letters)
    if letters.count(_UNKNOWN) > max(len(letters) / 4, 3) and len(set(codes)) > 3:
        return True
    runs = re.finditer(f"{_UNKNOWN}{{3,}}", letters)
    in_word = re.search(f"[a-z]{{2}}{_UNKNOWN}[a-z]{{2}}|[a-z]{_UNKNOWN}[a-z]{{3}}", letters)
    return bool(in_word) or any(len(set(codes[run.start() : run.end()])) > 1 for run in runs)


def _emoji(page: Any, seen: list[Any]) -> Iterator[Glyph]:
    """Yield the emoji that browsers store as a picture's "actual text", which PDFium skips."""
    done = {ctypes.addressof(drawn_by.contents) for drawn_by in seen if drawn_by}
    buffer, length = (ctypes.c_ubyte * 256)(), ctypes.c_ulong()
    for at in range(pdfium.FPDFPage_CountObjects(page)):
        drawn_by = pdfium.FPDFPage_GetObject(page, at)
        count = pdfium.FPDFPageObj_CountMarks(drawn_by)
        if count < 1 or ctypes.addressof(drawn_by.contents) in done:
            continue
        mark = pdfium.FPDFPageObj_GetMark(drawn_by, count - 1)
        has = pdfium.FPDFPageObjMark_GetParamBlobValue(mark, b"ActualText", buffer, 256, length)
        if not has or length.value > 256 or ctypes.addressof(mark.contents) in done:
            continue
        done.add(ctypes.addressof(mark.contents))
        data = bytes(buffer[: length.value])
        text = data.decode("utf-16", "replace") if data.startswith(b"\xfe\xff") else ""
        if text[:1] > "\uffff":
            pdfium.FPDFPageObj_GetBounds(drawn_by, *(box := [ctypes.c_float() for _ in range(4)]))
            left, bottom, right, top = (side.value for side in box)
            size = max(top - bottom, 1)
            yield Glyph(text, left, right, -bottom - size / 5, size, 0, filled_in=True)


def printed(page: Any) -> Printed:
    """Read the characters that are printed within the page's bounds."""
    held = page.get_textpage()
    text, (x0, y0, x1, y1) = held.raw, page.get_bbox()
    inset_x, inset_y = (x1 - x0) * _MARGIN, (y1 - y0) * _MARGIN
    box, x, y = pdfium.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    glyphs: list[Glyph] = []
    letters, codes, objects = [], [], []
    owner, style, spaced, in_body, invisible = None, _Style(0, 0, False, False, False), False, 0, 0
    for at in range(pdfium.FPDFText_CountChars(text)):
        code = pdfium.FPDFText_GetUnicode(text, at)
        if code in (10, 13, 32) and pdfium.FPDFText_IsGenerated(text, at):
            spaced |= code == 32
            letters.append(" ")
            codes.append(32)
            continue
        drawn_by = pdfium.FPDFText_GetTextObject(text, at)
        address = ctypes.addressof(drawn_by.contents) if drawn_by else None
        if not (same := address == owner):
            owner, style = address, _style(text, at, drawn_by)
            objects.append(drawn_by)
        if code in (2, 0xFFFE) and pdfium.FPDFText_IsHyphen(text, at):
            letter = "-"
        else:
            letter = _letter(code, pdfium.FPDFText_HasUnicodeMapError(text, at), style.is_bitmap)
        pdfium.FPDFText_GetLooseCharBox(text, at, box)
        if box.right < x0 or box.left > x1 or box.top < y0 or box.bottom > y1:
            continue
        letters.append(" " if style.is_symbols else letter[0])
        codes.append(code)
        if letter == " ":
            spaced = True
            continue
        pdfium.FPDFText_GetCharOrigin(text, at, x, y)
        left, baseline = upright(x.value, y.value, style.angle)
        if style.angle % 90:
            right = left + style.size * 0.6
        else:
            corners = (box.left, box.bottom), (box.right, box.top)
            left, right = sorted(upright(*corner, style.angle)[0] for corner in corners)
        size = style.size
        if style.is_bitmap and not size / 30 < right - left < size * 2:  # it has its own scale
            size = max(box.top - box.bottom, box.right - box.left)
        joined = False if spaced else (same or None)
        glyphs.append(Glyph(letter, left, right, baseline, max(size, 0.1), style.angle, joined))
        spaced, invisible = False, invisible + style.invisible
        if x0 + inset_x < x.value < x1 - inset_x and y0 + inset_y < y.value < y1 - inset_y:
            in_body += not style.invisible
    held.close()
    glyphs += _emoji(page, objects)
    return Printed(glyphs, _is_garbled("".join(letters), codes), in_body, invisible, objects)


def _string(get: Callable[..., int], *arguments: object) -> str:
    buffer = ctypes.create_string_buffer(length := get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), length)
    return "\n".join(buffer.raw[:-2].decode("utf-16-le", "replace").splitlines()).strip()


def _entry(annotation: Any, key: bytes) -> str:
    return _string(pdfium.FPDFAnnot_GetStringValue, annotation, key)


def _annotations(page: Any) -> Iterator[tuple[Any, int]]:
    for at in range(pdfium.FPDFPage_GetAnnotCount(page)):
        if annotation := pdfium.FPDFPage_GetAnnot(page, at):
            if not pdfium.FPDFAnnot_GetFlags(annotation) & _HIDDEN:
                yield annotation, pdfium.FPDFAnnot_GetSubtype(annotation)
            pdfium.FPDFPage_CloseAnnot(annotation)


def _value(form: Any, field: Any) -> str:
    kind, state = pdfium.FPDFAnnot_GetFormFieldType(form, field), _entry(field, b"AS")
    if kind in _BOXES or (kind < 0 and state):
        ticked = state != "Off" if state else _entry(field, b"V") not in ("", "Off")
        return "[x]" if ticked else "[ ]"
    if kind < 0:  # the file does not list it among its fields, and viewers still show it
        return _entry(field, b"V")
    if kind in _BUTTONS:
        return ""
    options = range(pdfium.FPDFAnnot_GetOptionCount(form, field))
    if chosen := [at for at in options if pdfium.FPDFAnnot_IsOptionSelected(form, field, at)]:
        return ", ".join(_string(pdfium.FPDFAnnot_GetOptionLabel, form, field, n) for n in chosen)
    value = _string(pdfium.FPDFAnnot_GetFormFieldValue, form, field)
    secret = pdfium.FPDFAnnot_GetFormFieldFlags(form, field) & _PASSWORD
    return "*" * len(value) if secret else value


def _placed(text: str, annotation: Any, angle: int) -> Iterator[Glyph]:
    pdfium.FPDFAnnot_GetRect(annotation, box := pdfium.FS_RECTF())
    corners = upright(box.left, box.bottom, angle), upright(box.right, box.top, angle)
    (left, right), (top, bottom) = map(sorted, zip(*corners, strict=True))
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    height = max((bottom - top) / max(len(lines), 1), 1)
    size, step = min(height, 12), min(height, 14 if len(lines) > 1 else 28)
    for at, line in enumerate(lines):
        end, baseline = min(left + len(line) * size / 2, right), top + step * (at + 0.5) + size / 3
        yield Glyph(line, left, end, baseline, size, angle, filled_in=True)


def _marked(page: Any, annotation: Any) -> str:
    """Return the words that a highlight or a strike-out covers."""
    text, quad, found = page.get_textpage(), pdfium.FS_QUADPOINTSF(), []
    for at in range(pdfium.FPDFAnnot_CountAttachmentPoints(annotation)):
        pdfium.FPDFAnnot_GetAttachmentPoints(annotation, at, quad)
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        edge = (max(ys) - min(ys)) / 4
        found += text.get_text_bounded(min(xs), min(ys) + edge, max(xs), max(ys) - edge).split()
    text.close()
    return " ".join(found)


def added(page: Any, angle: int) -> tuple[list[Glyph], list[str]]:
    """Read what was typed into fields or on to the page, and the comments beside it."""
    glyphs: list[Glyph] = []
    comments = []
    for annotation, kind in _annotations(page):
        said = _entry(annotation, b"Contents")
        if kind == pdfium.FPDF_ANNOT_WIDGET:
            glyphs += _placed(_value(page.formenv, annotation), annotation, angle)
        elif kind == pdfium.FPDF_ANNOT_FREETEXT:
            glyphs += _placed(said, annotation, angle)
        elif kind == pdfium.FPDF_ANNOT_STRIKEOUT:
            comments.append(f'[Struck out: "{_marked(page, annotation)}"{said and " "}{said}]')
        elif kind == pdfium.FPDF_ANNOT_STAMP:
            if name := said or _entry(annotation, b"Name"):
                comments.append(f"[Stamp: {name}]")
        elif kind == pdfium.FPDF_ANNOT_INK and not said:
            comments += [] if _INK in comments else [_INK]
        elif said and kind not in _SILENT:
            about = _marked(page, annotation)
            comments.append(f'[Comment on "{about}": {said}]' if about else f"[Comment: {said}]")
    return glyphs, comments


def pinned(page: Any) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file that is attached to the page itself."""
    for annotation, kind in _annotations(page):
        is_file = kind == pdfium.FPDF_ANNOT_FILEATTACHMENT
        if is_file and (raw := pdfium.FPDFAnnot_GetFileAttachment(annotation)):
            file = pypdfium2.PdfAttachment(raw, page.pdf)
            yield file.get_name(), bytes(file.get_data())


def print_stamps(page: Any) -> bool:
    """Make stamps and signatures part of the page, which is the only way to their text.

    Return whether there were any. The page then has no annotations, and must be loaded again.
    """

    def is_stamp(annotation: Any, kind: int) -> bool:
        if kind == pdfium.FPDF_ANNOT_FREETEXT:
            return not _entry(annotation, b"Contents")
        field = pdfium.FPDFAnnot_GetFormFieldType(page.formenv, annotation)
        return kind in _STAMPS or field == pdfium.FPDF_FORMFIELD_SIGNATURE

    if not any([is_stamp(*found) for found in _annotations(page)]):  # noqa: C419, all get closed
        return False
    for annotation, kind in _annotations(page):
        if not is_stamp(annotation, kind):
            pdfium.FPDFAnnot_SetFlags(annotation, _HIDDEN)
    page.set_mediabox(*page.get_bbox())  # flattening overlooks a size that the page inherits
    return bool(pdfium.FPDFPage_Flatten(page, pdfium.FLAT_NORMALDISPLAY) == pdfium.FLATTEN_SUCCESS)


def text_of(glyphs: list[Glyph], comments: list[str]) -> str:
    text = "\n\n".join(filter(None, [pdf_layout.text_of(glyphs), "\n".join(comments)]))
    # PDFium gives a character beyond U+FFFF as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def image_area(holder: Any, is_page: bool = True) -> float:
    """Measure the area that images cover, in the units of the page or of the form object."""
    count = pdfium.FPDFPage_CountObjects if is_page else pdfium.FPDFFormObj_CountObjects
    get = pdfium.FPDFPage_GetObject if is_page else pdfium.FPDFFormObj_GetObject
    area, m = 0.0, pdfium.FS_MATRIX()
    for at in range(count(holder)):
        kind = pdfium.FPDFPageObj_GetType(found := get(holder, at))
        if kind in (pdfium.FPDF_PAGEOBJ_IMAGE, pdfium.FPDF_PAGEOBJ_FORM):
            pdfium.FPDFPageObj_GetMatrix(found, m)
            inner = 1 if kind == pdfium.FPDF_PAGEOBJ_IMAGE else image_area(found, False)
            area += abs(m.a * m.d - m.b * m.c) * inner
    return area
