"""Take the text of a Word file with its tracked changes accepted, in a `LimitedProcess`.

python-docx opens the package. Its own `text` leaves out insertions, content controls, text boxes
and notes without a word, so here every element is entered unless it is known to show nothing.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from infer_cli.batch.media import process
from infer_cli.batch.media.word_lists import Lists, child, name_of, value_of
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS, Unreadable

SUFFIXES = (".docx", ".docm", ".dotx", ".doc")
ZIP, OLE, RTF = b"PK\3\4", b"\xd0\xcf\x11\xe0", rb"{\rtf"
_SECONDS_FOR_A_MEGABYTE = 2  # of XML, on top of those that any file gets
_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "sectPr", "instrText", "rt"}
_MARKS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOTES = {"footnote": "Footnote", "endnote": "Endnote", "comment": "Comment"}
_NOT_READ = {
    "altChunk": "it holds another document that Word has yet to merge; open it and save it again",
    "OLEObject": "it embeds another program's file, such as a spreadsheet; save it as PDF",
    "subDoc": "some of its text is in other files; save it as one document",
}
_FORMULA = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "rad": "\u221a({})"}
_SYMBOL_FONTS = ("Symbol", "Webdings", "Wingdings", "Wingdings 2", "Wingdings 3")


def is_in(start: bytes) -> bool:
    """Say whether a file's first bytes are those of a .docx, whatever its name."""
    return start.startswith(ZIP) and b"word/" in start and b"xl/" not in start


def _is_on(properties: Any, name: str) -> bool:
    found = child(properties, name)
    return found is not None and value_of(found) not in ("0", "false", "off")


def _root(part: Any) -> Any:
    from lxml import etree

    if (element := getattr(part, "element", None)) is not None:
        return element
    return etree.fromstring(part.blob, etree.XMLParser(resolve_entities=False, no_network=True))


def _related(part: Any, kind: str) -> list[Any]:
    links = (link for link in part.rels.values() if link.reltype.endswith(f"/{kind}"))
    return [link.target_part for link in links if not link.is_external]


def _field(data: Any) -> str:
    """Show an old form's tick box or choice, which has no text of its own."""
    if (box := child(data, "checkBox")) is not None:
        return (
            "[x]"
            if _is_on(box, "default" if child(box, "checked") is None else "checked")
            else "[ ]"
        )
    choices = child(data, "ddList")
    entries = [] if choices is None else [value_of(x) for x in choices.iterfind("{*}listEntry")]
    return "".join(entries[int(value_of(child(choices, "result")) or 0) :][:1])


def _symbol(font: str, code: int) -> str:
    """Give the character that a font of symbols shows, such as µ for an m."""
    from mammoth.docx.dingbats import dingbats

    if 0xFF < code < 0xE000 or code == ord(" "):
        return chr(code)
    if (found := dingbats.get((font, code & 0xFF))) is None:
        raise Unreadable(f"it has a symbol that only the font {font[:40]} can show")
    return chr(found)


def _sign(formula: Any, name: str, usual: str) -> str:
    found = child(child(formula, f"{name_of(formula)}Pr"), name)
    return usual if found is None else value_of(found)


class _Reader:
    def __init__(self, main: Any) -> None:
        self._main = self._part = main
        self._in_code: list[bool] = []
        """For each field that has begun, whether this is its code, and not yet what it shows."""
        styles, numbering = (
            next(map(_root, _related(main, kind)), None) for kind in ("styles", "numbering")
        )
        self._lists = Lists(styles, numbering)
        self._notes: dict[tuple[str, str], int] = {}
        """The number of each note that the text refers to, by its kind and id."""
        self._counts = dict.fromkeys(_NOTES, 0)

    def _note(self, kind: str, key: str) -> str:
        if (kind, key) not in self._notes:
            self._counts[kind] += 1
            self._notes[kind, key] = self._counts[kind]
        return f"[{_NOTES[kind]} {self._notes[kind, key]}]"

    def _figure(self, element: Any) -> str:
        """Give the words and numbers of a chart or a diagram, which are kept in another part."""
        link = self._part.rels.get(value_of(element, "dm") or value_of(element, "id"))
        if link is None or link.is_external:
            return ""
        words = (found.text for found in _root(link.target_part).iter("{*}t", "{*}v"))
        return f"[Figure: {'; '.join(filter(None, words))}]"

    def _run(self, run: Any) -> str:
        if _is_on(properties := child(run, "rPr"), "vanish"):
            for mark in run.iterfind("{*}fldChar"):  # a field may be hidden only in part
                self._inline(mark)
            return ""
        text = "".join(map(self._inline, run))
        if text.isdigit() and value_of(child(properties, "vertAlign")) == "superscript":
            return f"^{text}"
        is_struck = _is_on(properties, "strike") or _is_on(properties, "dstrike")
        return f"[Struck out: {text}]" if is_struck and text.strip() else text

    def _inline(self, element: Any) -> str:
        name = name_of(element)
        if name == "t":
            text, fonts = (
                str(element.text or ""),
                child(child(element.getparent(), "rPr"), "rFonts"),
            )
            if (font := value_of(fonts, "ascii")) in _SYMBOL_FONTS:
                text = "".join(_symbol(font, ord(one)) for one in text)
            return "" if any(self._in_code) else text
        if name == "fldChar":
            kind = value_of(element, "fldCharType")
            if kind == "begin":
                self._in_code.append(True)
            else:
                self._in_code[-1:] = [False] if kind == "separate" else []
        if name == "d":
            inside = _sign(element, "sepChr", "|").join(map(self._inline, element.findall("{*}e")))
            return _sign(element, "begChr", "(") + inside + _sign(element, "endChr", ")")
        if name == "nary":
            return _sign(element, "chr", "\u222b") + "".join(map(self._inline, element))
        if name == "r":
            return self._run(element)
        if name in _UNSEEN or name in _MARKS:
            return _MARKS.get(name, "")
        if (kind := name.removesuffix("Reference")) in _NOTES:
            return self._note(kind, value_of(element, "id"))
        if name in _NOT_READ:
            raise Unreadable(_NOT_READ[name])
        if name == "txbxContent":
            return "".join(f"\n{block}\n" for block in self._blocks(element))
        if name in ("chart", "relIds"):
            return self._figure(element)
        if name == "sym":
            return _symbol(value_of(element, "font"), int(value_of(element, "char"), 16))
        if name == "textpath":  # WordArt and watermarks
            return value_of(element, "string")
        if name == "ffData":
            return _field(element)
        return _FORMULA.get(name, "{}").format("".join(map(self._inline, _shown(element))))

    def _row(self, row: Any) -> str:
        cells = [""] * int(value_of(child(child(row, "trPr"), "gridBefore")) or 0)
        for cell in _each(row, "tc"):
            if child(properties := child(cell, "tcPr"), "cellDel") is None:
                text = re.sub(r"\s*\n\s*", " / ", "\n".join(self._blocks(cell)))
                cells.append(text if child(cell, "tbl") is None else text.replace(" | ", "; "))
                cells += [""] * (int(value_of(child(properties, "gridSpan")) or 1) - 1)
        return " | ".join(cells)

    def _blocks(self, parent: Any) -> Iterator[str]:
        """Yield each paragraph and table that has any text."""
        begun = ""
        for block in _each(parent, "p", "tbl", *_NOT_READ):
            if name_of(block) == "tbl":
                rows = (r for r in _each(block, "tr") if child(child(r, "trPr"), "del") is None)
                text, begun = begun + "\n".join(map(self._row, rows)), ""
            else:
                begun += self._inline(block)
                mark = child(properties := child(block, "pPr"), "rPr")
                if any(child(mark, gone) is not None for gone in ("del", "moveFrom")):
                    continue  # with its mark deleted, it runs on into the next
                lead = self._lists.lead(properties)
                text, begun = begun.strip() and lead + begun.strip(), ""
            if text.strip(" |\n"):
                yield text
        if begun.strip():
            yield begun.strip()

    def _margins(self, body: Any, kind: str) -> list[str]:
        """Give each distinct header or footer that a section uses."""
        settings = next(map(_root, _related(self._main, "settings")), None)
        shown = {
            "first": any(_is_on(section, "titlePg") for section in body.iter("{*}sectPr")),
            "even": _is_on(settings, "evenAndOddHeaders"),
        }
        found, links = [], body.iter(f"{{*}}{kind}Reference")
        used = (value_of(x, "id") for x in links if shown.get(value_of(x, "type"), True))
        for link in dict.fromkeys(used):
            self._part = self._main.rels[link].target_part
            found.append("\n".join(self._blocks(_root(self._part))))
        return [text for text in dict.fromkeys(found) if text]

    def _note_texts(self, kind: str) -> Iterator[str]:
        wanted = {key: number for (of, key), number in self._notes.items() if of == kind}
        texts = {}
        for part in _related(self._main, f"{kind}s"):
            self._part = part
            for note in _root(self._part).iterfind(f"{{*}}{kind}"):
                if (key := value_of(note, "id")) in wanted:
                    texts[key] = "\n".join(self._blocks(note))
        if wanted.keys() - texts.keys():
            raise Unreadable(f"the Word file is damaged: the text of a {kind} is missing")
        return (f"[{_NOTES[kind]} {number}] {texts[key]}" for key, number in wanted.items())

    def text(self) -> str:
        if (body := child(_root(self._main), "body")) is None:
            raise Unreadable("the file is not a Word document; save it as .docx")
        if not (blocks := list(self._blocks(body))):
            raise Unreadable("the Word file has no text; save any pictures as PDF, and use --image")
        if self._in_code:
            raise Unreadable("the Word file is damaged: a field has no end")
        headers, footers = self._margins(body, "header"), self._margins(body, "footer")
        notes = [text for kind in _NOTES for text in self._note_texts(kind)]
        return "\n\n".join([*headers, *blocks, *notes, *footers])


def _shown(element: Any) -> Iterable[Any]:
    """List an element's children. A drawing is often there twice, in a new form and an old."""
    return list(element[:1] if name_of(element) == "AlternateContent" else element)


def _each(parent: Any, *names: str) -> Iterator[Any]:
    """Yield the nearest elements of these names, through wrappers such as content controls."""
    for element in _shown(parent):
        if (name := name_of(element)) in names:
            yield element
        elif name not in _UNSEEN:
            yield from _each(element, *names)


def read(data: bytes) -> str:
    from docx.opc.package import OpcPackage

    if data.startswith(OLE) and "EncryptedPackage".encode("utf-16-le") in data:
        raise Unreadable("the Word file is encrypted; save a copy with no password")
    if data.startswith((OLE, RTF)):
        raise Unreadable("the file is in Word's older .doc format, or RTF; save it as .docx")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(one.file_size for one in archive.infolist() if one.filename.endswith(".xml"))
    except zipfile.BadZipFile:
        raise Unreadable("the file is damaged or cut short, or is not a Word file") from None
    process.allow(_SECONDS_FOR_A_MEGABYTE * min(size >> 20, 200))
    if not (found := _related(OpcPackage.open(io.BytesIO(data)), "officeDocument")):
        raise Unreadable("the file is not a Word document; save it as .docx")
    if len(text := _Reader(found[0]).text()) > MAX_ROW_CHARACTERS:
        raise Unreadable(f"its text is over the limit of {MAX_ROW_CHARACTERS:,} characters")
    return text
