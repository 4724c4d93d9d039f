"""Read a PDF as one record."""

from collections.abc import Iterator

from infer_cli.batch.media import pdf
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.rows.record import Record


def _evidence(file: InputFile, start: bytes) -> Evidence:
    if start.startswith(pdf.MARK):
        return Evidence.SIGNATURE
    return Evidence.NAME if file.suffix == ".pdf" else Evidence.NONE


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    record = Record(0, ("file", "text"), [file.name, ""], custom_id=file.name, pictures=())
    contents = context.keep(file)

    def read() -> Record:
        found = context.worker.run(pdf.read, contents(), context.pages_drawn("file", "text"))
        whole = record._replace(values=[file.name, found.text], pictures=found.pictures)
        return whole.lacking(found.missing) if found.missing else whole

    yield record._replace(rest=read)


FORMAT = InputFormat(_evidence, _records, media_suffixes=(".pdf",))
