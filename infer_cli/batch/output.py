"""Write one record for each row, in input order, as CSV, xlsx or OpenAI Batch output."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from infer_cli.batch import openai_file, verbatim
from infer_cli.batch.outcome import Outcome, answer_of
from infer_cli.batch.prompt import fold
from infer_cli.batch.rows import Row, number
from infer_cli.reporting import Reporter

FORMATS = (".csv", ".xlsx", ".jsonl")
MAX_WORKBOOK_ROWS = 1_048_575
Results = Iterable[tuple[int, Row, Outcome]]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-](\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?\s*")


class OutputLayout(NamedTuple):
    suffix: str
    header: list[str]
    fields: list[str]
    for_excel: bool


def as_text(cell: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def columns(header: list[str], fields: list[str]) -> list[str]:
    """A new column whose name is taken gets a number: `answer_2`."""
    names = list(header)
    for name in [*(fields or ["answer"]), "error"]:
        taken = set(map(fold, names))
        choices = (f"{name}_{n}" if n > 1 else name for n in count(1))
        names.append(next(choice for choice in choices if fold(choice) not in taken))
    return names


def result_cells(outcome: Outcome, fields: list[str]) -> list[str]:
    answer = answer_of(outcome.reply) if outcome.reply else ""
    error = f"{outcome.code}: {outcome.reason}" if outcome.code else ""
    if not fields:
        return [answer, error]
    if error:
        return [*[""] * len(fields), f"{error}; it began: {answer[:200]}" if answer else error]
    values = verbatim.REPLIES.decode(answer)
    return [*(verbatim.cell(values.get(field, "")) for field in fields), ""]


def _table(results: Results, shape: OutputLayout) -> Iterator[list[str]]:
    width = len(shape.header)
    for _, row, outcome in results:
        cells = row.cells + [""] * (width - len(row.cells))
        for at, value, number_format in row.numbers:
            cells[at] = number(cells[at], value, number_format)
        yield cells + result_cells(outcome, shape.fields)


def write(path: Path, results: Results, shape: OutputLayout, reporter: Reporter) -> Counter[str]:
    """Counts the failures by kind."""
    failures: Counter[str] = Counter()

    def counted() -> Results:
        for result in results:
            if code := result[2].code:
                failures[code] += 1
            yield result

    names = columns(shape.header, shape.fields)
    if shape.suffix == ".xlsx":
        from infer_cli.batch import workbook_out

        workbook_out.write(path, names, _table(counted(), shape), reporter)
    elif shape.suffix == ".csv":
        # Excel reads UTF-8 only with a byte-order mark, which most other programs dislike.
        encoding = "utf-8-sig" if shape.for_excel else "utf-8"
        with path.open("w", encoding=encoding, errors="replace", newline="") as sink:
            rows = chain([names], _table(counted(), shape))
            csv.writer(sink).writerows(map(as_text, cells) for cells in rows)
    else:
        with path.open("w", encoding="utf-8", newline="") as sink:
            sink.writelines(json.dumps(openai_file.output_record(*r)) + "\n" for r in counted())
    return failures
