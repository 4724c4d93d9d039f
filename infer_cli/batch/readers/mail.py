"""Read a file of mail, which is one message or an mbox, and the attachments that a prompt uses."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, pairwise

from infer_cli.batch.media import pdf, pictures, word
from infer_cli.batch.readers import web_page
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.document import IMAGE_SIGNATURES, IMAGE_SUFFIXES
from infer_cli.batch.readers.input_file import InputFile, suffix_of
from infer_cli.batch.readers.message import (
    COLUMNS,
    MAX_MESSAGE_BYTES,
    Attachment,
    Mail,
    content_of,
    decoded,
)
from infer_cli.batch.readers.text import preview
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS, Picture, Record, Unreadable
from infer_cli.errors import BadInput

ATTACHMENT_TEXT = "attachment_text"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".md", ".json", ".xml", ".log", ".ics", ".vcf")
_TEXT_TYPES = ("json", "xml", "ics", "pgp-keys")
_ARCHIVES = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # Office's files are among them
_LOGO_SIDE, _BANNER_HEIGHT = 320, 160  # pixels
# The mailbox module would split a message at any line of its text that begins with "From ".
_HEADER = re.compile(rb"[!-9;-~]+:")
_ENVELOPE = re.compile(
    rb"From (.*\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? .{1,16} \d\d?:\d\d.*|\S+@\S+|-)?\s*"
)
_MBOX_START = re.compile(r"\s*From \S*.*\d:\d\d.*[\r\n]+[\w-]+:")
_HEADERS = re.compile(r"([!-9;-~]+:.*\n([ \t].*\n)*)+")
_USUAL_HEADERS = {"from", "subject", "date", "received", "mime-version", "message-id"}


def _lines(file: InputFile) -> Iterator[bytes]:
    """Yield a file's lines undecoded, unless an editor has saved it as UTF-16."""
    wide = file.start().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with file.path.open(encoding="utf-16" if wide else "latin-1", newline="") as stream:
        try:
            while line := stream.readline(MAX_ROW_CHARACTERS):
                yield line.encode("utf-8" if wide else "latin-1").removeprefix(codecs.BOM_UTF8)
        except UnicodeError:
            raise BadInput(f"{file.name} is not valid UTF-16.", "Save it again.") from None


def _whole(file: InputFile) -> Iterator[tuple[int, bytes]]:
    held = bytearray()
    for line in _lines(file):
        held += line
        if len(held) > MAX_MESSAGE_BYTES:
            break
    yield 0, bytes(held)


def _messages(file: InputFile) -> Iterator[tuple[int, bytes]]:
    began, held, usual = 0, bytearray(), True
    for number, (line, following) in enumerate(pairwise(chain(_lines(file), [b""])), 1):
        if not began and line.strip():
            if not line.startswith(b"From "):
                raise BadInput(
                    f'{file.name} is not an mbox: it does not begin with "From ".',
                    "If it is one message, end its name in .eml.",
                )
            usual = bool(_ENVELOPE.fullmatch(line[:500]))
        # A line of a body can look like an envelope, but no header follows it.
        opens = line.startswith(b"From ") and (not began or _HEADER.match(following))
        if opens and (not usual or _ENVELOPE.fullmatch(line[:500])):
            if held.strip():
                yield began, bytes(held)
            began, held = number, bytearray()
        elif len(held) <= MAX_MESSAGE_BYTES:
            held += line[1:] if line[:1] == b">" and re.match(rb">+From ", line) else line
    if held.strip():
        yield began, bytes(held)


def _is_logo(found: Attachment, data: bytes, mail: Mail, context: ReadContext) -> bool:
    """Say whether it is a small image that is set in the message's text, as in a signature."""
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


def _read_attachment(
    found: Attachment, mail: Mail, context: ReadContext
) -> tuple[str, list[Picture]]:
    """Read an attachment's text and images. Its name counts too, as its type is often vague."""
    if found.cut_short:
        raise Unreadable("the message is cut short")
    if found.in_text is not None:
        if context.names("text") or not context.names(ATTACHMENT_TEXT):
            return "", []
        if lacks := [reason for reason, column in mail.missing if column == "text"]:
            raise Unreadable(lacks[0])
        return found.in_text, []
    data, suffix = content_of(found.part), suffix_of(found.name)
    kind, _, subtype = found.part.get_content_type().partition("/")
    if not data:
        return "", []
    if data.startswith(pdf.MARK) or "pdf" in (suffix[1:], subtype):
        drawn = context.pages_drawn("attachments", ATTACHMENT_TEXT)
        text, shown, missing, _ = context.worker.run(pdf.read, data, drawn)
        if missing:
            raise Unreadable(missing)
        return text, shown
    if kind == "image" or suffix in IMAGE_SUFFIXES or data.startswith(IMAGE_SIGNATURES):
        if context.shows("attachments"):
            try:
                return "", context.worker.run(pictures.of_image, data)
            except Unreadable:
                if not _is_logo(found, data, mail, context):
                    raise
        elif not _is_logo(found, data, mail, context):
            raise Unreadable("the file is an image; --image attachments shows it to a vision model")
        return "", []
    is_word = suffix in word.SUFFIXES or "wordprocessingml" in subtype
    if is_word or word.is_in(data[:4096]) or data.startswith(word.RTF):
        return context.worker.run(word.read, data), []
    is_html = subtype == "html" or suffix in web_page.SUFFIXES
    is_text = is_html or kind == "text" or suffix in _TEXT_SUFFIXES or subtype in _TEXT_TYPES
    if is_text and not data.startswith(_ARCHIVES):
        if not context.names(ATTACHMENT_TEXT):
            return "", []
        charset = found.part.get_content_charset()
        if is_html:
            return context.worker.run(web_page.read, data, charset), []
        return decoded(data, charset).strip(), []
    raise Unreadable("the file is of a kind that is not read; only PDFs, Word, text and images are")


def _with_attachments(record: Record, mail: Mail, context: ReadContext) -> Record:
    """Add a message's attachments to its record, if the batch uses their text or images."""
    named = context.names(ATTACHMENT_TEXT)
    if not (named or context.shows("attachments")):
        return record
    if named:
        record = record._replace(
            header=(*record.header, ATTACHMENT_TEXT), values=[*record.values, ""]
        )

    def read() -> Record:
        whole, texts, shown = record, [], []
        for found in mail.attachments:
            try:
                text, more = _read_attachment(found, mail, context)
            except Unreadable as error:
                whole = whole.lacking(
                    f"in {found.name}, {error}", ATTACHMENT_TEXT if named else "attachments"
                )
                continue
            if text:
                texts.append(f"{found.name}:\n{text}")
            shown += more
        values = [*record.values[:-1], "\n\n".join(texts)] if named else record.values
        return whole._replace(values=values, pictures=shown)

    return record._replace(rest=read)


def _is_mbox(file: InputFile, start: bytes) -> bool:
    by_content = file.suffix != ".eml" and bool(_MBOX_START.match(preview(start)))
    return by_content or file.suffix in (".mbox", ".mbx")


def _evidence(file: InputFile, start: bytes) -> Evidence:
    if file.suffix in (".eml", ".mbox", ".mbx"):
        return Evidence.NAME
    if file.suffix in (".csv", ".tsv"):  # its first cell may hold a message
        return Evidence.NONE
    block = _HEADERS.match(preview(start).replace("\r\n", "\n"))
    names = set(re.findall(r"(?m)^([\w-]+):", block[0].lower())) if block else set()
    is_message = len(names & _USUAL_HEADERS) > 1
    return Evidence.CONTENT if is_message or _is_mbox(file, start) else Evidence.NONE


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    several = _is_mbox(file, file.start())
    for line, raw in _messages(file) if several else _whole(file):
        mail = Mail(raw)
        record = Record(line, COLUMNS, mail.cells, missing=mail.missing)
        if file.in_folder:
            record = record._replace(
                header=("file", *COLUMNS),
                values=[file.name, *mail.cells],
                custom_id=None if several else file.name,
            )
        yield _with_attachments(record, mail, context)


FORMAT = InputFormat(_evidence, _records, row_suffixes=(".mbox",), document_suffixes=(".eml",))
