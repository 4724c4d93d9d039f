"""Word files, made by python-docx from Word's own template, with the parts that it cannot write."""

import io

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml

SPACES = " ".join(
    f'xmlns:{name}="{address}"'
    for name, address in {
        "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
        "m": "http://schemas.openxmlformats.org/officeDocument/2006/math",
        "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
        "v": "urn:schemas-microsoft-com:vml",
        "wps": "http://schemas.microsoft.com/office/word/2010/wordprocessingShape",
    }.items()
)


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*inside):
    return f"<w:p>{''.join(x if x.startswith('<') else run(x) for x in inside)}</w:p>"


def text_box(text):
    """As Word saves one: twice, for new readers and for old."""
    content = f"<w:txbxContent>{paragraph(text)}</w:txbxContent>"
    new = f"<w:drawing><wps:wsp><wps:txbx>{content}</wps:txbx></wps:wsp></w:drawing>"
    old = f"<w:pict><v:shape><v:textbox>{content}</v:textbox></v:shape></w:pict>"
    ways = f'<mc:Choice Requires="wps">{new}</mc:Choice><mc:Fallback>{old}</mc:Fallback>'
    return f"<w:r><mc:AlternateContent>{ways}</mc:AlternateContent></w:r>"


def table(*rows):
    cells = (
        "".join(f"<w:tc>{x if x[:1] == '<' else paragraph(x)}</w:tc>" for x in row) for row in rows
    )
    return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"


def word_file(*blocks, header=None, footer=None, footnotes=(), numbering=""):
    made = docx.Document()
    for block in list(parse_xml(f"<w:body {SPACES}>{''.join(blocks)}</w:body>")):
        made.element.body.sectPr.addprevious(block)
    for margin, text in ((made.sections[0].header, header), (made.sections[0].footer, footer)):
        if text:
            margin.paragraphs[0].text = text
    made.part.numbering_part.element.extend(parse_xml(f"<w:x {SPACES}>{numbering}</w:x>"))
    if footnotes:
        notes = (
            f'<w:footnote w:id="{n}">{paragraph(x)}</w:footnote>'
            for n, x in enumerate(footnotes, 2)
        )
        kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.footnotes+xml"
        data = f"<w:footnotes {SPACES}>{''.join(notes)}</w:footnotes>".encode()
        part = Part(PackURI("/word/footnotes.xml"), kind, data, made.part.package)
        made.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    made.save(saved := io.BytesIO())
    return saved.getvalue()
