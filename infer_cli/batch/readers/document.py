"""Read a file as one record: a PDF, a Word file, a web page, an image or a folder's text file."""

from collections.abc import Callable, Iterator

from infer_cli.batch.media import pdf, pictures, word
from infer_cli.batch.readers import web_page
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext, known_by
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.readers.text import preview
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
        whole = whole._replace(pages=found.pages)
        return whole.lacking(found.missing) if found.missing else whole

    yield record._replace(rest=read)


def _read_later(
    file: InputFile, context: ReadContext, text_of: Callable[[bytes], str]
) -> Iterator[Record]:
    record = Record(0, ("file", "text"), [file.name, ""], custom_id=file.name, pictures=())
    contents = context.keep(file)
    yield record._replace(rest=lambda: record._replace(values=[file.name, text_of(contents())]))


def _word_evidence(file: InputFile, start: bytes) -> Evidence:
    is_named = file.suffix in word.SUFFIXES
    if start.startswith((word.ZIP, word.OLE)) and (is_named or word.is_in(start)):
        return Evidence.SIGNATURE
    return Evidence.NAME if is_named else Evidence.NONE


def _word_records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    return _read_later(file, context, lambda data: context.worker.run(word.read, data))


def _page_evidence(file: InputFile, start: bytes) -> Evidence:
    if file.suffix in web_page.SUFFIXES:
        return Evidence.NAME
    is_page = b"<" in start[:64] and web_page.START.match(preview(start))
    return Evidence.CONTENT if is_page and file.suffix not in (".csv", ".tsv") else Evidence.NONE


def _page_records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    encoding = context.spec.encoding
    return _read_later(
        file, context, lambda data: context.worker.run(web_page.read, data, encoding)
    )


def _image_records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    record = Record(0, ("file",), [file.name], custom_id=file.name, pictures=())
    contents = context.keep(file)

    def read() -> Record:
        return record._replace(pictures=context.worker.run(pictures.of_image, contents()))

    yield record._replace(rest=read)


TEXT = InputFormat(_text_evidence, _text_records, document_suffixes=_TEXT_SUFFIXES)
PDF = InputFormat(known_by((pdf.MARK,), (".pdf",)), _pdf_records, media_suffixes=(".pdf",))
WORD = InputFormat(_word_evidence, _word_records, document_suffixes=word.SUFFIXES)
WEB_PAGE = InputFormat(_page_evidence, _page_records, document_suffixes=web_page.SUFFIXES)
IMAGE = InputFormat(
    known_by(IMAGE_SIGNATURES, IMAGE_SUFFIXES), _image_records, media_suffixes=IMAGE_SUFFIXES
)
