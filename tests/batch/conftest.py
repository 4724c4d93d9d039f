import csv
from pathlib import Path

import pytest

from infer_cli.batch.pipeline import prepared
from infer_cli.batch.send import runner
from infer_cli.batch.spec import BatchSpec
from infer_cli.errors import BadInput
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


@pytest.fixture
def batch(cli, llm, monkeypatch):
    monkeypatch.setattr(runner, "PAUSES", (0, 0))
    monkeypatch.setattr(runner, "OUTAGE_CHECK_SECONDS", 0.01)
    return Bench(cli, llm)
