"""The input formats. To add one, write a module with a `FORMAT`, and name it here.

Every batch loads all of these modules, so each imports a heavy library only when it reads.
"""

from typing import NoReturn

from infer_cli.batch.readers import document, json_file, mail, parquet, table, workbook
from infer_cli.batch.readers.base import InputFormat, ReadContext, known_by
from infer_cli.batch.readers.input_file import InputFile
from infer_cli.errors import BadInput

# These are named, so that none is taken for text.
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook, or an Outlook message",
    b"\x1f\x8b": "compressed twice",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"ARROW1": "an Arrow or Feather file",
    b"PARE\x15": "an encrypted Parquet file",
}


def _refuse(file: InputFile, context: ReadContext) -> NoReturn:
    kind = next(kind for mark, kind in _UNSUPPORTED.items() if file.start().startswith(mark))
    raise BadInput(f"{file.name} is {kind}.", "Save it as xlsx, CSV, JSONL, Parquet or .eml.")


UNSUPPORTED = InputFormat(known_by(tuple(_UNSUPPORTED)), _refuse, requests=_refuse)
# When two formats have equal evidence for a file, the earlier one reads it.
FORMATS = (
    parquet.FORMAT,
    document.PDF,
    document.IMAGE,
    workbook.FORMAT,
    mail.FORMAT,
    document.TEXT,
    json_file.FORMAT,
    table.FORMAT,
    UNSUPPORTED,
)


def format_of(file: InputFile) -> InputFormat:
    start = file.start()
    return max(FORMATS, key=lambda candidate: candidate.evidence(file, start))
