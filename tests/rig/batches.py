"""Run batches, and read what they would send and what they wrote."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import openpyxl
import pytest

from infer_cli.batch.pipeline import prepared
from infer_cli.batch.protocol.request import failure_of
from infer_cli.batch.spec import BatchSpec
from infer_cli.errors import BadInput
from infer_cli.http.replies import Reply
from infer_cli.reporting import Reporter


class Bench:
    """A batch against the fake server, in the current folder."""

    def __init__(self, cli, llm):
        self.cli, self.target = cli, ("--endpoint", f"{llm.url}/v1", "--model", "m")

    def words(self, *more, source="in.csv", output="out.csv", prompt="{{ text }}"):
        return [
            "batch",
            source,
            "-o",
            output,
            *self.target,
            *(["--prompt", prompt] if prompt else []),
            *more,
        ]

    def run(self, *more, code=0, **files):
        return self.cli(*self.words(*more, **files), code=code)

    def write(self, *texts):
        with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([text] for text in ("text", *texts))

    def rows(self):
        with Path("out.csv").open(newline="", encoding="utf-8-sig") as file:
            return list(csv.reader(file))

    def column(self, name):
        header, *rows = self.rows()
        return [row[header.index(name)] for row in rows]


class Notes(Reporter):
    def __init__(self):
        self.said = ""

    def note(self, text):
        self.said += f"{text}\n"


def rows_of(source, prompt="{{ text }}", notes=None, **more):
    """What a batch would send, without a server."""
    job = BatchSpec(input=source, output="out.csv", prompt=prompt, **more)
    with prepared(job, notes or Reporter()) as work:
        work.claim()
        return [result.row for result in work.journal.results()]


def prompts_of(*words, **more):
    return [row.request.body["messages"][-1]["content"] for row in rows_of(*words, **more)]


def refusal(*words, **more):
    with pytest.raises(BadInput) as caught:
        rows_of(*words, **more)
    return str(caught.value)


def failures_of(*words, **more):
    return [failure_of(row.request.body) for row in rows_of(*words, **more)]


def answers_in(output):
    """In order, by other readers than ours. A row with no answer is None."""
    if not Path(output).exists():
        return []
    if output == "out.csv":
        with Path(output).open(newline="") as file:
            return [row["answer"] or None for row in csv.DictReader(file)]
    if output == "out.xlsx":
        names, *rows = openpyxl.load_workbook(output).active.values
        return [row[names.index("answer")] for row in rows]
    if output == "out.jsonl":
        lines = list(map(json.loads, Path(output).read_text().splitlines()))
        assert len({line["custom_id"] for line in lines}) == len(lines)
        bodies = (line["response"] and line["response"]["body"] for line in lines)
        return [body and body["choices"][0]["message"]["content"] for body in bodies]
    files = "out/*/*.parquet" if output == "out/" else output
    return [answer for (answer,) in duckdb.sql(f"SELECT answer FROM '{files}'").fetchall()]


def by_column(header, *rows):
    return {name: [row[at] or "" for row in rows] for at, name in enumerate(header)}


def csv_texts(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return by_column(*([cell.removeprefix("'") for cell in row] for row in csv.reader(file)))


def xlsx_texts(path):
    rows = openpyxl.load_workbook(path).active.values
    return by_column(*([None if cell is None else str(cell) for cell in row] for row in rows))


def each_column(names):
    return "|".join(f"{{{{ {name} }}}}" for name in names) + "|"


def as_an_earlier_release_left_it(output="out.csv", journal=None):
    with closing(sqlite3.connect(journal or f"{Path(output)}.journal")) as db, db:
        db.execute("UPDATE results SET recipe = NULL, file = NULL, ordinal = NULL, cells = NULL")
        db.execute("DELETE FROM versions")
        db.execute("DELETE FROM lines")


def reply(content, ending="stop", **more):
    choice = {"message": {"content": content, **more}, "finish_reason": ending}
    return Reply(200, {"choices": [choice]})
