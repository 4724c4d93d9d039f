"""The input as Python data: an iterable of mappings, or a data frame."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from infer_cli.batch.arrow import frames
from infer_cli.batch.arrow.parts import part_rows
from infer_cli.batch.readers.base import ReadContext
from infer_cli.batch.readers.openai_batch import is_request, refuse_request
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import Record
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import Json

_EXAMPLE = 'such as {"text": "…"}'


def _refuse_file_options(context: ReadContext) -> None:
    for option in ("sheet", "encoding"):
        if getattr(context.spec, option) is not None:
            raise BadInput(f"{flag(option)} applies only to files.", "Leave it out.")


class PythonSource:
    name = "The input"

    def __init__(self, items: object) -> None:
        if isinstance(items, Mapping | bytes | bytearray) or not isinstance(items, Iterable):
            raise BadInput(
                f"The input is of type {type(items).__name__}.",
                f"Give a path, or a list with one dict for each row, {_EXAMPLE}.",
            )
        self._items = items

    def _mappings(self, context: ReadContext) -> Iterator[tuple[int, Mapping[str, Any]]]:
        _refuse_file_options(context)
        problems = context.problems
        problems.unit = "row"
        for number, item in enumerate(self._items, 1):
            if not isinstance(item, Mapping):
                kind = type(item).__name__
                problems.add(number, f"it is of type {kind}; make each row a dict, {_EXAMPLE}")
            elif odd := [key for key in item if not isinstance(key, str)]:
                problems.add(number, f"its key {odd[0]!r} is not text; make every key a str")
            else:
                yield number, item

    def records(self, context: ReadContext) -> Iterator[Record]:
        for number, item in self._mappings(context):
            refuse_request(item, "the input", context.spec.template_option)
            yield Record(number, tuple(item), list(item.values()), native=True)

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        for number, item in self._mappings(context):
            try:
                yield number, json_values.copy(item) if is_request(item) else dict(item)
            except ValueError as error:
                context.problems.add(number, f"{error}; a request may hold only JSON values")


class FrameSource:
    name = "The input"

    def __init__(self, frame: object) -> None:
        self._table, self._cells = frames.contents(frame)

    def records(self, context: ReadContext) -> Iterator[Record]:
        from infer_cli.batch.readers.arrow_rows import records_in

        _refuse_file_options(context)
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
