"""The output formats. To add one, write a module with a `FORMAT`, and name it here.

Every batch loads all of these modules, so each imports a heavy library only when it writes.
"""

from infer_cli.batch.writers import csv_file, json_lines, parquet, workbook
from infer_cli.errors import BadInput

_ALL = (csv_file.FORMAT, workbook.FORMAT, json_lines.FORMAT, parquet.FORMAT)
FORMATS = {kind.suffix: kind for kind in _ALL}


def rename_advice(rows: int = 0) -> str:
    *others, last = (kind.suffix for kind in FORMATS.values() if rows <= (kind.max_rows or rows))
    return f"End the output's name in {', '.join(others)} or {last}."


def check_room(suffix: str, rows: int) -> None:
    if suffix and (most := FORMATS[suffix].max_rows) and rows > most:
        raise BadInput(
            f"A {suffix} file holds {most:,} rows, and there are {rows:,}.", rename_advice(rows)
        )
