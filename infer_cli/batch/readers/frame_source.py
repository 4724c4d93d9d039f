"""The input as a data frame."""

from collections.abc import Iterator

from infer_cli.batch.arrow import frames
from infer_cli.batch.arrow.parts import part_rows
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.readers.python_source import PythonSource, refuse_file_options
from infer_cli.batch.rows.record import Record
from infer_cli.http.client import Json


class FrameSource:
    name = "The input"

    def __init__(self, frame: object) -> None:
        self._table, self._cells = frames.contents(frame)

    def records(self, context: ReadContext) -> Iterator[Record]:
        from infer_cli.batch.readers.arrow_rows import records_in

        refuse_file_options(context)
        table, context.problems.unit = self._table, "row"
        rows = part_rows(table.get_total_buffer_size(), table.num_rows, table.num_columns)
        parts = (table.slice(start, rows) for start in range(0, table.num_rows, rows))
        return records_in(parts, context, self._cells)

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        rows = (
            {name: row.values[at] for at, name in enumerate(row.header) if at not in row.hidden}
            for row in self.records(context)
        )
        return PythonSource(rows).requests(context)
