"""Read a file of mail: one message, or an mbox of them."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, pairwise

from infer_cli.batch.readers.attachments import with_attachments
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.message import COLUMNS, MAX_MESSAGE_BYTES, Mail
from infer_cli.batch.readers.text import preview
from infer_cli.batch.record import MAX_ROW_CHARACTERS, Record
from infer_cli.errors import BadInput

# The mailbox module would split a message at any line of its text that begins with "From ".
_HEADER = re.compile(rb"[!-9;-~]+:")
ENVELOPE = re.compile(
    rb"From (.*\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? .{1,16} \d\d?:\d\d.*|\S+@\S+|-)?\s*"
)
_MBOX_START = re.compile(r"\s*From \S*.*\d:\d\d.*[\r\n]+[\w-]+:")
_HEADERS = re.compile(r"([!-9;-~]+:.*\n([ \t].*\n)*)+")
_USUAL_HEADERS = {"from", "subject", "date", "received", "mime-version", "message-id"}


def _lines(file: InputFile) -> Iterator[bytes]:
    """Each message names its own encodings, unless an editor has saved the file as UTF-16."""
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
        mail = Mail(raw)
        record = Record(line, COLUMNS, mail.cells, missing=mail.missing)
        if file.in_folder:
            record = record._replace(
                header=("file", *COLUMNS),
                values=[file.name, *mail.cells],
                custom_id=None if several else file.name,
            )
        yield with_attachments(record, mail, context)


FORMAT = InputFormat(_evidence, _records, row_suffixes=(".mbox",), document_suffixes=(".eml",))
