"""The input as a data frame."""

from collections.abc import Iterator

from infer_cli.batch import frames
from infer_cli.batch.readers.arrow_rows import batch_rows, records_in
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.readers.python_source import PythonSource, refuse_file_options
from infer_cli.batch.record import Record
from infer_cli.batch.table_parts import Table
from infer_cli.http.client import Json


def _without_the_rest(part: Table) -> Table:
    """A slice of string views would be written with the text of the whole column."""
    import pyarrow as pa

    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    for at, field in enumerate(part.schema):
        if kind := next((to for view, to in plain.items() if field.type == view), None):
            part = part.set_column(at, field, part.column(at).cast(kind).cast(field.type))
    return part


class FrameSource:
    name = "The input"

    def __init__(self, frame: object) -> None:
        self._table = frames.to_table(frame)

    def records(self, context: ReadContext) -> Iterator[Record]:
        refuse_file_options(context)
        table, context.problems.unit = self._table, "row"
        rows = batch_rows(table.get_total_buffer_size(), table.num_rows)
        parts = (table.slice(start, rows) for start in range(0, table.num_rows, rows))
        return records_in(map(_without_the_rest, parts), context)

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        rows = (dict(zip(row.header, row.values, strict=True)) for row in self.records(context))
        return PythonSource(rows).requests(context)
