"""The input formats. To add one, write a module with a `FORMAT`, and name it here.

Every batch loads all of these modules, so each imports a heavy library only when it reads.
"""

from importlib import import_module

from infer_cli.batch.readers.base import InputFormat
from infer_cli.batch.readers.input_file import InputFile

# When two formats have equal evidence for a file, the earlier one reads it.
_MODULES = (
    "parquet",
    "pdf_file",
    "image_file",
    "workbook",
    "mail",
    "document",
    "json_file",
    "table",
    "unsupported",
)
FORMATS: list[InputFormat] = [import_module(f"{__package__}.{name}").FORMAT for name in _MODULES]


def format_of(file: InputFile) -> InputFormat:
    start = file.start()
    return max(FORMATS, key=lambda candidate: candidate.evidence(file, start))
