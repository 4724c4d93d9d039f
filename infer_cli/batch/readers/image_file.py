"""Read an image as one record."""

from collections.abc import Iterator

from infer_cli.batch.media import pictures
from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.batch.rows.record import Record

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")


def _evidence(file: InputFile, start: bytes) -> Evidence:
    if start.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        return Evidence.SIGNATURE
    return Evidence.NAME if file.suffix in SUFFIXES else Evidence.NONE


def _records(file: InputFile, context: ReadContext) -> Iterator[Record]:
    record = Record(0, ("file",), [file.name], custom_id=file.name, pictures=())
    contents = context.keep(file)

    def read() -> Record:
        return record._replace(pictures=context.worker.run(pictures.of_image, contents()))

    yield record._replace(rest=read)


FORMAT = InputFormat(_evidence, _records, media_suffixes=SUFFIXES)
