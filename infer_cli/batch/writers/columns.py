"""Lay results out as a table: the input's columns, the answer or its fields, and the error."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from infer_cli.batch import verbatim
from infer_cli.batch.outcome import Outcome, Result, answer_of, embedding_of
from infer_cli.batch.prompt import fold
from infer_cli.batch.record import cell
from infer_cli.batch.writers.base import OutputLayout


def _unused(name: str, names: Iterable[str]) -> str:
    taken = set(map(fold, names))
    choices = (f"{name}_{n}" if n > 1 else name for n in count(1))
    return next(choice for choice in choices if fold(choice) not in taken)


def column_names(layout: OutputLayout) -> list[str]:
    """A new column whose name is taken gets a number, as in `answer_2`."""
    names = list(layout.header)
    added = ["label", "confidence"] if layout.labelled else layout.fields or ["answer"]
    for name in [*added, "error"]:
        names.append(_unused(name, names))
    return names


def _answer_and_error(outcome: Outcome, fields: list[str]) -> tuple[str, str]:
    answer = answer_of(outcome.reply) if outcome.reply else ""
    error = f"{outcome.code}: {outcome.reason}" if outcome.code else ""
    if fields and error and answer:  # no column will hold the reply
        error += f"; it began: {answer[:200]}"
    return answer, error


def _label(outcome: Outcome, answer: str) -> tuple[str | None, float | None]:
    if outcome.code or not outcome.reply:
        return None, None
    return answer, outcome.reply.body.get("confidence")


def text_rows(results: Iterable[Result], layout: OutputLayout) -> Iterator[list[str]]:
    """Each row as text. A number that a workbook can store is a `Cell`."""
    width, fields = len(layout.header), layout.fields
    for _, row, outcome in results:
        cells = row.cells + [""] * (width - len(row.cells))
        for at, value, number_format in row.numbers:
            cells[at] = cell(cells[at], value, (value, number_format))
        answer, error = _answer_and_error(outcome, fields)
        if layout.labelled:
            label, sure = _label(outcome, answer)
            shown = "" if sure is None else cell(str(sure), sure, (sure, "General"))
            yield [*cells, label or "", shown, error]
        elif fields:
            found = {} if error else verbatim.REPLIES.decode(answer)
            yield [*cells, *(verbatim.text_of(found.get(name, "")) for name in fields), error]
        else:
            yield [*cells, answer, error]


def typed_rows(results: Iterable[Result], layout: OutputLayout) -> Iterator[list[object]]:
    """Each row with its values' types, and None where it has no value."""
    width, fields = len(layout.header), layout.fields
    for _, row, outcome in results:
        values = [*(row.cells if row.values is None else row.values)]
        values += [None] * (width - len(values))
        answer, error = _answer_and_error(outcome, fields)
        if layout.labelled:
            values += _label(outcome, answer)
        elif fields:
            found = {} if error else json.loads(answer)
            values += map(found.get, fields)
        else:
            values.append((outcome.reply and embedding_of(outcome.reply)) or answer or None)
        yield [*values, error or None]


def dicts(results: Iterable[Result], layout: OutputLayout) -> Iterator[dict[str, Any]]:
    """Input columns that share a name are numbered, since a dict would keep only one."""
    names, seen = column_names(layout), set()
    for at, name in enumerate(names):
        if name in seen:
            names[at] = _unused(name, names)
        seen.add(name)
    return (dict(zip(names, row, strict=True)) for row in typed_rows(results, layout))
