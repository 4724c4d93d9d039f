"""Name the kinds of file that cannot be read, so that none is taken for text."""

from typing import NoReturn

from infer_cli.batch.readers.base import Evidence, InputFormat, ReadContext
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.errors import BadInput

_KINDS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook, or an Outlook message",
    b"\x1f\x8b": "compressed twice",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"ARROW1": "an Arrow or Feather file",
    b"PARE\x15": "an encrypted Parquet file",
}


def _evidence(file: InputFile, start: bytes) -> Evidence:
    return Evidence.SIGNATURE if start.startswith(tuple(_KINDS)) else Evidence.NONE


def _refuse(file: InputFile, context: ReadContext) -> NoReturn:
    kind = next(kind for mark, kind in _KINDS.items() if file.start().startswith(mark))
    raise BadInput(f"{file.name} is {kind}.", "Save it as xlsx, CSV, JSONL, Parquet or .eml.")


FORMAT = InputFormat(_evidence, _refuse, requests=_refuse)
