"""Read each text file of a folder as one record."""

from collections.abc import Iterator

from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.rows.record import Record

_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".log")


def _evidence(file: InputFile, start: bytes) -> Evidence:
    return Evidence.NAME if file.in_folder and file.suffix in _SUFFIXES else Evidence.NONE


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    try:
        text = context.text(file).whole().rstrip("\n")
    except ValueError as error:
        context.problems.add(0, str(error))
    else:
        yield Record(0, ("file", "text"), [file.name, text], custom_id=file.name, pictures=())


FORMAT = InputFormat(_evidence, _records, document_suffixes=_SUFFIXES)
