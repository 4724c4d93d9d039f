"""Lay results out as a table: the input's columns, the answer or its fields, and the error."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from infer_cli import extras
from infer_cli.batch.arrow.parts import unused
from infer_cli.batch.parts.document import count_parts
from infer_cli.batch.protocol import schema
from infer_cli.batch.protocol.cheap import cheap_model_of
from infer_cli.batch.protocol.reply import Outcome, Result, answer_of, embedding_of
from infer_cli.batch.protocol.request import Row, failure_of
from infer_cli.batch.protocol.schema import FieldPath, Shape
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import cell
from infer_cli.batch.rows.template import fold, numbered
from infer_cli.batch.writers.base import OutputLayout, Weave

_Column = tuple[str, int]


def _answer_columns(layout: OutputLayout) -> dict[FieldPath, Shape]:
    if layout.labelled:
        by: dict[FieldPath, Shape] = {("answered_by",): "string"} if layout.large_model else {}
        return {("label",): "string", ("confidence",): "number", **by}
    if layout.embedded:
        return {("embedding",): ["float32"]}
    if layout.fields and layout.flatten:
        return dict(schema.leaves(layout.fields))
    return {(name,): shape for name, shape in (layout.fields or {"answer": "string"}).items()}


def _chunk_columns(layout: OutputLayout) -> dict[str, Shape]:
    if not layout.chunks:
        return {}
    pages: dict[str, Shape] = {"pages": ["integer"]} if layout.chunks.has_pages else {}
    return {"chunk": "string", "start": "integer", "end": "integer", **pages}


def _added(layout: OutputLayout) -> list[tuple[str, Shape]]:
    answer = ((".".join(path), shape) for path, shape in _answer_columns(layout).items())
    parts = [("parts", "integer")] if layout.in_parts else []
    return [*_chunk_columns(layout).items(), *answer, *parts, ("error", "string")]


def added_shapes(layout: OutputLayout) -> list[Shape]:
    return [shape for _, shape in _added(layout)]


def parts_of(row: Row) -> int | None:
    return None if failure_of(row.request.body) else count_parts(row.request)


def _around_answer(row: Row, layout: OutputLayout) -> tuple[list[object], list[object]]:
    """Return the values that --chunk puts before a row's answer, and after it."""
    before: list[object] = [*(row.chunk or [None] * 4)][: len(_chunk_columns(layout))]
    return before, [parts_of(row)] if layout.in_parts else []


def _as_cells(values: list[object]) -> list[str]:
    return [json_values.text_of(json_values.from_python(value)) for value in values]


def column_names(layout: OutputLayout) -> list[str]:
    """List the output's columns. A new one whose name is taken gets a number: `answer_2`."""
    names = list(layout.header)
    for name, _ in _added(layout):
        names.append(unused(name, set(map(fold, names)), fold))
    return names


def _answer_and_error(outcome: Outcome, fields: list[FieldPath]) -> tuple[str, str]:
    answer = answer_of(outcome.reply) if outcome.reply else ""
    error = f"{outcome.code}: {outcome.reason}" if outcome.code else ""
    if fields and error and answer:  # no column will hold the reply
        error += f"; it began: {answer[:200]}"
    return answer, error


def _label(outcome: Outcome, answer: str) -> tuple[str | None, float | None]:
    if outcome.code or not outcome.reply:
        return None, None
    return answer, outcome.reply.body.get("confidence")


def answered_by(outcome: Outcome, layout: OutputLayout) -> list[str | None]:
    """Return the cell that names who answered, if the output has that column."""
    by = None if outcome.code else cheap_model_of(outcome.reply) or layout.large_model
    return [by] if layout.large_model else []


def text_rows(results: Iterable[Result], layout: OutputLayout) -> Iterator[list[str]]:
    """Yield each row as text. A number that a workbook can store is a `Cell`."""
    width, fields = len(layout.header), list(_answer_columns(layout) if layout.fields else ())
    for _, row, outcome in results:
        cells = row.cells + [""] * (width - len(row.cells))
        for at, value, number_format in row.numbers:
            cells[at] = cell(cells[at], value, (value, number_format))
        answer, error = _answer_and_error(outcome, fields)
        before, after = map(_as_cells, _around_answer(row, layout))
        if layout.labelled:
            label, sure = _label(outcome, answer)
            shown = "" if sure is None else cell(str(sure), sure, (sure, "General"))
            own = [label or "", shown, *(name or "" for name in answered_by(outcome, layout))]
        elif fields:
            found = {} if error else json_values.REPLIES.decode(answer)
            values = (schema.value_at(found, path) for path in fields)
            own = ["" if v is None else json_values.text_of(v) for v in values]
        else:
            own = [answer]
        yield [*cells, *before, *own, *after, error]


def typed_rows(results: Iterable[Result], layout: OutputLayout) -> Iterator[list[object]]:
    """Yield each row with its values' types, and None where it has no value."""
    width, fields = len(layout.header), list(_answer_columns(layout) if layout.fields else ())
    for _, row, outcome in results:
        values = [*(row.cells if row.values is None else row.values)]
        values += [None] * (width - len(values))
        before, after = _around_answer(row, layout)
        values += before
        if layout.embedded and outcome.reply and not outcome.code:
            yield [*values, embedding_of(outcome.reply), None]
            continue
        answer, error = _answer_and_error(outcome, fields)
        if layout.labelled:
            values += [*_label(outcome, answer), *answered_by(outcome, layout)]
        elif fields:
            found = {} if error else json_values.to_python(json_values.REPLIES.decode(answer))
            values += (schema.value_at(found, path) for path in fields)
        else:
            values.append((outcome.reply and embedding_of(outcome.reply)) or answer or None)
        yield [*values, *after, error or None]


def unique_names(layout: OutputLayout) -> list[str]:
    """List the columns, numbering those that share a name, since a dict would keep only one."""
    names, seen = column_names(layout), set()
    for at, name in enumerate(names):
        if name in seen:
            names[at] = unused(name, set(map(fold, names)), fold)
        seen.add(name)
    return names


def dicts(results: Iterable[Result], layout: OutputLayout) -> Iterator[dict[str, Any]]:
    names = unique_names(layout)
    return (dict(zip(names, row, strict=True)) for row in typed_rows(results, layout))


def table_of(records: list[dict[str, Any]], layout: OutputLayout) -> Any:
    """Convert what `dicts` gave to an Arrow table."""
    extras.need("parquet", "A data frame")
    import pyarrow as pa

    from infer_cli.batch.writers.arrow_tables import array_of

    kinds = zip(records[0], [*[None] * len(layout.header), *added_shapes(layout)], strict=True)
    return pa.table({name: array_of([row[name] for row in records], kind) for name, kind in kinds})


def all_columns(old: Sequence[_Column], new: Sequence[_Column]) -> list[_Column]:
    """Join two lists of columns. Those that end both, such as `answer` and `error`, stay last."""
    last = 0
    while last < min(len(old), len(new)) and old[-last - 1] == new[-last - 1]:
        last += 1
    return list(dict.fromkeys([*old[: len(old) - last], *new]))


def woven_text(
    old: Iterator[list[str]], new: Iterator[list[str]], weave: Weave
) -> Iterator[list[str]]:
    """Merge two tables of text, each of which begins with its header."""
    headers = numbered(next(old)), numbered(next(new))
    columns = all_columns(*headers)

    def widened(header: list[_Column], rows: Iterator[list[str]]) -> Iterator[list[str]]:
        for row in rows:
            cells = dict(zip(header, row, strict=False))
            yield [cells.get(column, "") for column in columns]

    yield [name for name, _ in columns]
    yield from weave(widened(headers[0], old), widened(headers[1], new))
