"""The output formats. To add one, write a module with a `FORMAT`, and name it here.

Every batch loads all of these modules, so each imports a heavy library only when it writes.
"""

from importlib import import_module

from infer_cli.batch.writers.base import OutputFormat
from infer_cli.errors import BadInput

_MODULES = ("csv_file", "workbook", "json_lines", "parquet")
_LOADED = (import_module(f"{__package__}.{name}").FORMAT for name in _MODULES)
FORMATS: dict[str, OutputFormat] = {kind.suffix: kind for kind in _LOADED}


def rename_advice(rows: int = 0) -> str:
    *others, last = (kind.suffix for kind in FORMATS.values() if rows <= (kind.max_rows or rows))
    return f"End the output's name in {', '.join(others)} or {last}."


def check_room(suffix: str, rows: int) -> None:
    if suffix and (most := FORMATS[suffix].max_rows) and rows > most:
        raise BadInput(
            f"A {suffix} file holds {most:,} rows, and there are {rows:,}.", rename_advice(rows)
        )
