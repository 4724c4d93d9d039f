"""Read a PDF as one record."""

from collections.abc import Iterator

from infer_cli.batch import pdf
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.image_column import contents
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.record import Record, Unreadable

PARTLY_SCANNED = "have scanned pages, which are left out. --image shows them to a vision model."


def _evidence(file: InputFile, start: bytes) -> Evidence:
    if start.startswith(pdf.MARK):
        return Evidence.SIGNATURE
    return Evidence.NAME if file.suffix == ".pdf" else Evidence.NONE


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    record = Record(0, ("file", "text"), [file.name, ""], custom_id=file.name)
    try:
        found = pdf.read(contents(file.path), context.pages_drawn("file", "text"))
    except Unreadable as error:
        yield record.lacking(str(error))
        return
    if found.unread_pages:
        context.notice(PARTLY_SCANNED, 0)
    yield record._replace(values=[file.name, found.text], pictures=found.pictures)


FORMAT = InputFormat(_evidence, _records, media_suffixes=(".pdf",))
