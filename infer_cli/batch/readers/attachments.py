"""Read a mail's attachments, if the prompt or --image asks for them."""

from collections.abc import Callable
from email.message import Message
from typing import NamedTuple

from infer_cli.batch import pdf, pictures
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.readers.image_file import SUFFIXES
from infer_cli.batch.readers.input_file import suffix_of
from infer_cli.batch.readers.pdf_file import PARTLY_SCANNED
from infer_cli.batch.record import Picture, Record, Unreadable

COLUMN = "attachment_text"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".md", ".json", ".xml", ".log")
_UNREAD = f"have an attachment of a kind that is not read, and that {COLUMN} leaves out."


class Attachment(NamedTuple):
    name: str
    part: Message
    decode: Callable[[Message], str]


def _read(found: Attachment, line: int, context: ReadContext) -> tuple[str, list[Picture]]:
    """Mail programs often label a file as mere bytes, so its name counts too."""
    data, suffix = found.part.get_payload(decode=True), suffix_of(found.name)
    data, kind = data if isinstance(data, bytes) else b"", found.part.get_content_maintype()
    if data.startswith(pdf.MARK) or suffix == ".pdf":
        document = pdf.read(data, context.pages_drawn("attachments", COLUMN))
        if document.unread_pages:
            context.notice(PARTLY_SCANNED, line)
        return document.text, document.pictures
    if kind == "text" or suffix in _TEXT_SUFFIXES:
        return found.decode(found.part), []
    if suffix in SUFFIXES and context.shows("attachments"):
        return "", pictures.of_image(data)
    context.notice(_UNREAD, line)
    return "", []


def with_attachments(record: Record, attached: list[Attachment], context: ReadContext) -> Record:
    """The column is there only if the prompt names it."""
    if not (context.names(COLUMN) or context.shows("attachments")):
        return record
    texts, shown = [], []
    for found in attached:
        try:
            text, more = _read(found, record.line, context)
        except Unreadable as error:
            record = record.lacking(f"in {found.name}, {error}")
            break
        texts += [f"{found.name}:\n{text}"] * bool(text)
        shown += more
    if context.names(COLUMN):
        values = [*record.values, "\n\n".join(texts)]
        record = record._replace(header=(*record.header, COLUMN), values=values)
    return record._replace(pictures=shown)
