"""Read a file as one record: a PDF, an image, or a text file of a folder."""

from collections.abc import Iterator

from infer_cli.batch.media import pdf, pictures
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext, known_by
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.rows.record import Record

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".log")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")


def _text_evidence(file: InputFile, start: bytes) -> Evidence:
    return Evidence.NAME if file.in_folder and file.suffix in _TEXT_SUFFIXES else Evidence.NONE


def _text_records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    try:
        text = context.text(file).whole().rstrip("\n")
    except ValueError as error:
        context.problems.add(0, str(error))
    else:
        yield Record(0, ("file", "text"), [file.name, text], custom_id=file.name, pictures=())


def _pdf_records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    record = Record(0, ("file", "text"), [file.name, ""], custom_id=file.name, pictures=())
    contents = context.keep(file)

    def read() -> Record:
        found = context.worker.run(pdf.read, contents(), context.pages_drawn("file", "text"))
        whole = record._replace(values=[file.name, found.text], pictures=found.pictures)
        return whole.lacking(found.missing) if found.missing else whole

    yield record._replace(rest=read)


def _image_records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    record = Record(0, ("file",), [file.name], custom_id=file.name, pictures=())
    contents = context.keep(file)

    def read() -> Record:
        return record._replace(pictures=context.worker.run(pictures.of_image, contents()))

    yield record._replace(rest=read)


TEXT = InputFormat(_text_evidence, _text_records, document_suffixes=_TEXT_SUFFIXES)
PDF = InputFormat(known_by((pdf.MARK,), (".pdf",)), _pdf_records, media_suffixes=(".pdf",))
IMAGE = InputFormat(
    known_by(IMAGE_SIGNATURES, IMAGE_SUFFIXES), _image_records, media_suffixes=IMAGE_SUFFIXES
)
