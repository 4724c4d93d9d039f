"""Read a mail's attachments, if the prompt or --image asks for them."""

import re

from infer_cli.batch import pdf, pictures
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.readers.html_text import readable
from infer_cli.batch.readers.image_file import SUFFIXES
from infer_cli.batch.readers.input_file import suffix_of
from infer_cli.batch.readers.message import Attachment, Mail, content_of, decoded
from infer_cli.batch.record import Picture, Record, Unreadable

COLUMN = "attachment_text"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".md", ".json", ".xml", ".log", ".ics", ".vcf")
_TEXT_TYPES = ("json", "xml", "ics", "pgp-keys")
_ARCHIVES = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # Office's files are among them
_LOGO_SIDE, _BANNER_HEIGHT = 320, 160  # pixels


def _is_logo(found: Attachment, data: bytes, mail: Mail, context: ReadContext) -> bool:
    """Whether it is a small image that is set in the message's text, as in a signature."""
    content_id = str(found.part.get("Content-ID", "")).strip("<> ")
    in_text = content_id in mail.images
    if in_text or found.part.get_content_disposition() != "attachment":
        if re.search(r"logo|signature|icon|banner", found.name, re.I):
            return True
        in_text |= bool(content_id and re.fullmatch(r"image\d{3}\.\w+", found.name))  # Outlook's
    if not in_text:
        return False
    try:
        width, height = context.worker.run(pictures.size_of, data)
    except Unreadable:
        return False
    shown = mail.images.get(content_id) or width
    height = height * shown // width
    return height <= (_LOGO_SIDE if shown <= _LOGO_SIDE else _BANNER_HEIGHT)


def _read(found: Attachment, mail: Mail, context: ReadContext) -> tuple[str, list[Picture]]:
    """Mail programs often label a file as mere bytes, so its name counts too."""
    if found.cut_short:
        raise Unreadable("the message is cut short")
    if found.in_text is not None:
        if context.names("text") or not context.names(COLUMN):
            return "", []
        if lacks := [reason for reason, column in mail.missing if column == "text"]:
            raise Unreadable(lacks[0])
        return found.in_text, []
    data, suffix = content_of(found.part), suffix_of(found.name)
    kind, _, subtype = found.part.get_content_type().partition("/")
    if not data:
        return "", []
    if data.startswith(pdf.MARK) or "pdf" in (suffix[1:], subtype):
        drawn = context.pages_drawn("attachments", COLUMN)
        text, shown, missing = context.worker.run(pdf.read, data, drawn)
        if missing:
            raise Unreadable(missing)
        return text, shown
    if kind == "image" or suffix in SUFFIXES or data.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        if context.shows("attachments"):
            try:
                return "", context.worker.run(pictures.of_image, data)
            except Unreadable:
                if not _is_logo(found, data, mail, context):
                    raise
        elif not _is_logo(found, data, mail, context):
            raise Unreadable("the file is an image; --image attachments shows it to a vision model")
        return "", []
    is_html = subtype == "html" or suffix in (".html", ".htm")
    is_text = is_html or kind == "text" or suffix in _TEXT_SUFFIXES or subtype in _TEXT_TYPES
    if is_text and not data.startswith(_ARCHIVES):
        if not context.names(COLUMN):
            return "", []
        text = decoded(data, found.part.get_content_charset())
        return readable(text).text if is_html else text.strip(), []
    raise Unreadable("the file is of a kind that is not read; only PDFs, text and images are")


def with_attachments(record: Record, mail: Mail, context: ReadContext) -> Record:
    """The column is there only if the prompt names it."""
    named = context.names(COLUMN)
    if not (named or context.shows("attachments")):
        return record
    if named:
        record = record._replace(header=(*record.header, COLUMN), values=[*record.values, ""])

    def read() -> Record:
        whole, texts, shown = record, [], []
        for found in mail.attachments:
            try:
                text, more = _read(found, mail, context)
            except Unreadable as error:
                whole = whole.lacking(
                    f"in {found.name}, {error}", COLUMN if named else "attachments"
                )
                continue
            texts += [f"{found.name}:\n{text}"] * bool(text)
            shown += more
        values = [*record.values[:-1], "\n\n".join(texts)] if named else record.values
        return whole._replace(values=values, pictures=shown)

    return record._replace(rest=read)
