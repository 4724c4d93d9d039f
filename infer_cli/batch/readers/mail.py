"""Decode mail to what its reader would see, however badly it was made."""

import codecs
import email
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import Header, decode_header
from email.message import Message
from email.utils import collapse_rfc2231_value
from itertools import chain, pairwise

from infer_cli.batch.readers.attachments import Attachment, with_attachments
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.html_text import readable
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.text import preview
from infer_cli.batch.record import MAX_ROW_CHARACTERS, Record
from infer_cli.errors import BadInput

COLUMNS = ("subject", "sender", "to", "date", "text", "attachments")
MAX_MESSAGE_BYTES, MAX_HEADER_CHARACTERS = 64 << 20, 100_000
# The mailbox module would split a message at any line of its text that begins with "From ".
_HEADER = re.compile(rb"[!-9;-~]+:")
ENVELOPE = re.compile(
    rb"From (.*\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? .{1,16} \d\d?:\d\d.*|\S+@\S+|-)?\s*"
)
_MBOX_START = re.compile(r"\s*From \S*.*\d:\d\d.*[\r\n]+[\w-]+:")
_HEADERS = re.compile(r"([!-9;-~]+:.*\n([ \t].*\n)*)+")
_USUAL_HEADERS = {"from", "subject", "date", "received", "mime-version", "message-id"}


def _decoded(data: bytes, charset: str | None) -> str:
    """Labels are often wrong, and text that is valid UTF-8 is hardly ever anything else."""
    label = (charset or "utf-8").lower().partition("*")[0]
    wider = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "ks_c_5601-1987": "cp949"}
    named = wider.get(label, label)
    for encoding in (named,) if data.isascii() else ("utf-8", named):
        with suppress(ValueError, LookupError):
            return data.decode(encoding)
    with suppress(ValueError, LookupError):
        if named not in ("utf-8", "us-ascii", "ascii"):
            return data.decode(named, "replace")
    return data.decode("cp1252", "replace")


def _words(value: str | Header | None) -> str:
    if isinstance(value, Header):  # it holds bytes beyond ASCII
        value = _decoded(b"".join(data for data, _ in decode_header(value)), None)
    unfolded = re.sub(r"[\r\n]+[ \t]*", " ", value or "").strip()
    if len(unfolded) > MAX_HEADER_CHARACTERS:
        return unfolded  # decoding would take the square of its length

    def decode(run: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            pieces = decode_header(run[0])
            return "".join(d if isinstance(d, str) else _decoded(d, c) for d, c in pieces)
        return run[0]

    word = r"=\?[^?\s]+\?[bBqQ]\?[ ->@-~]*\?="
    return re.sub(rf"{word}(\s*{word})*", decode, unfolded)


def _body_text(part: Message) -> str:
    data = part.get_payload(decode=True)
    text = _decoded(data if isinstance(data, bytes) else b"", part.get_content_charset())
    text = re.sub(r"\r\n?", "\n", text).replace("\0", "")
    return readable(text) if part.get_content_type() == "text/html" else text.strip()


def _text_of(part: Message, attachments: list[Attachment]) -> str:
    # With a space or a comment after its name, Python would leave the content encoded.
    if encoding := re.search(r"[\w-]+", str(part.get("Content-Transfer-Encoding", ""))):
        part.replace_header("Content-Transfer-Encoding", encoding[0])
    kind, inner = part.get_content_type(), part.get_payload()
    name = _words(collapse_rfc2231_value(part.get_filename() or ""))
    if isinstance(inner, list):
        children = [child for child in inner if isinstance(child, Message)]
        if kind == "multipart/alternative":
            children.sort(key=lambda child: child.get_content_type() != "text/plain")
            return next(filter(None, [_text_of(child, attachments) for child in children]), "")
        texts = [_text_of(child, attachments) for child in children]
        if kind == "message/rfc822" and children:
            shown = [(h, _words(children[0].get(h))) for h in ("From", "Date", "Subject")]
            texts.insert(0, "\n".join(f"{header}: {value}" for header, value in shown if value))
        return "\n\n".join(filter(None, texts))
    # A multipart with a broken boundary still has text.
    is_text = part.get_content_maintype() in ("text", "multipart")
    if not is_text or part.get_content_disposition() == "attachment":
        attachments.append(Attachment(name or kind, part, _body_text))
        return ""
    return _body_text(part)


def parse(raw: bytes) -> tuple[list[str], list[Attachment]]:
    """The cells are in the order of COLUMNS. Raises ValueError with the reason."""
    if len(raw) > MAX_MESSAGE_BYTES:
        raise ValueError(f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    attachments: list[Attachment] = []
    try:
        message = email.message_from_bytes(raw.lstrip())
        text = _text_of(message, attachments)
    except RecursionError:
        raise ValueError("the message's parts are nested too deep") from None
    if len(text) > MAX_ROW_CHARACTERS:
        raise ValueError(f"its text is over the limit of {MAX_ROW_CHARACTERS:,} characters")
    headers = [_words(message.get(name)) for name in ("Subject", "From", "To", "Date")]
    return [*headers, text, ", ".join(found.name for found in attachments)], attachments


def _lines(file: InputFile) -> Iterator[bytes]:
    """Each message names its own encodings, unless an editor has saved the file as UTF-16."""
    wide = (found := json.detect_encoding(file.start())).startswith(("utf-16", "utf-32"))
    with file.path.open(encoding=found if wide else "latin-1", errors="replace") as stream:
        while line := stream.readline(MAX_ROW_CHARACTERS):
            yield line.encode("utf-8" if wide else "latin-1").removeprefix(codecs.BOM_UTF8)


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
            usual = bool(ENVELOPE.fullmatch(line[:500]))
        # A line of a body can look like an envelope, but no header follows it.
        opens = line.startswith(b"From ") and (not began or _HEADER.match(following))
        if opens and (not usual or ENVELOPE.fullmatch(line[:500])):
            if held.strip():
                yield began, bytes(held)
            began, held = number, bytearray()
        elif len(held) <= MAX_MESSAGE_BYTES:
            held += line[1:] if line[:1] == b">" and re.match(rb">+From ", line) else line
    if held.strip():
        yield began, bytes(held)


def _is_mbox(file: InputFile, start: bytes) -> bool:
    by_content = file.suffix != ".eml" and bool(_MBOX_START.match(preview(start)))
    return by_content or file.suffix in (".mbox", ".mbx")


def _is_message(start: bytes) -> bool:
    block = _HEADERS.match(preview(start).replace("\r\n", "\n"))
    names = set(re.findall(r"(?m)^([\w-]+):", block[0].lower())) if block else set()
    return len(names & _USUAL_HEADERS) > 1


def _evidence(file: InputFile, start: bytes) -> Evidence:
    if file.suffix in (".eml", ".mbox", ".mbx"):
        return Evidence.NAME
    if file.suffix in (".csv", ".tsv"):  # its first cell may hold a message
        return Evidence.NONE
    return Evidence.CONTENT if _is_mbox(file, start) or _is_message(start) else Evidence.NONE


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    several = _is_mbox(file, file.start())
    for line, raw in _messages(file) if several else _whole(file):
        try:
            cells, attachments = parse(raw)
        except ValueError as error:
            context.problems.add(line, str(error))
            continue
        record = Record(line, COLUMNS, cells)
        if file.in_folder:
            custom_id = None if several else file.name
            record = Record(line, ("file", *COLUMNS), [file.name, *cells], custom_id)
        yield with_attachments(record, attachments, context)


FORMAT = InputFormat(_evidence, _records, row_suffixes=(".mbox",), document_suffixes=(".eml",))
