"""Other libraries write seeded tables, and judge what the model saw and what was written."""

import csv
import random
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
import xlsxwriter
from python_calamine import load_workbook

from tests.rig.batches import failures_of, prompts_of

PIECES = [*"ab7,;|\t\n\"'\\é€注", ", ", "NULL", "{{ x }}", "😀", "_x0041_", "007", "<b>", "&amp;"]
NAMES = ["id", "text", "note", "amount"]


def table_of(seed):
    """Some texts are null, and so are many of the optional notes."""
    rng = random.Random(seed)

    def text(empty):
        words = "".join(rng.choices(PIECES, k=rng.randint(0, 8)))
        return None if rng.random() < empty else f"T{words}."

    def amount():
        return rng.choice([round(rng.uniform(-1e4, 1e4), rng.randint(0, 6)), rng.random()])

    rows = [(n, text(0.15), text(0.5), amount()) for n in range(40)]
    return pl.DataFrame(rows, NAMES, orient="row")


def by_duckdb(frame, path, options):
    duckdb.from_arrow(frame.to_arrow()).query("t", f"COPY t TO '{path}' ({options})")


def by_pandas(frame):
    return pd.DataFrame(frame.rows(), columns=NAMES)


WRITERS = {
    "pandas.csv": lambda t, path: by_pandas(t).to_csv(path, index=False),
    "pandas-excel.csv": lambda t, path: by_pandas(t).to_csv(
        path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "pandas.tsv": lambda t, path: by_pandas(t).to_csv(path, index=False, sep="\t"),
    "polars.csv": lambda t, path: t.write_csv(path),
    "duckdb.csv.gz": lambda t, path: by_duckdb(t, path, "FORMAT csv, DELIMITER '|'"),
    "arrow.csv": lambda t, path: pyarrow.csv.write_csv(t.to_arrow(), path),
    "pandas.jsonl": lambda t, path: by_pandas(t).to_json(path, orient="records", lines=True),
    "duckdb.tsv": lambda t, path: by_duckdb(t, path, "FORMAT csv, DELIMITER '\t'"),
    "polars.jsonl": lambda t, path: t.write_ndjson(path),
    "duckdb.json": lambda t, path: by_duckdb(t, path, "FORMAT json, ARRAY true"),
    "polars.xlsx": lambda t, path: t.write_excel(path),
    "pandas.xlsx": lambda t, path: by_pandas(t).to_excel(path, index=False, engine="xlsxwriter"),
}


def sheet_of(path):
    return load_workbook(path).get_sheet_by_index(0).to_python()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("seed", range(2))
def test_the_model_sees_each_value_and_the_output_keeps_it(batch, llm, name, seed):
    WRITERS[name](frame := table_of(f"{name}{seed}"), name)
    rows = frame.rows()
    if name.endswith(".xlsx"):  # its writer keeps 16 digits
        rows = [(*row[:3], found[3]) for row, found in zip(rows, sheet_of(name)[1:], strict=True)]
    if name == "pandas.jsonl":  # and this one keeps 10
        rows = duckdb.read_json(name).fetchall()
    asked = [(text or "") + (note or "") for _, text, note, _ in rows]
    code = 0 if all(asked) else 3
    batch.run(source=name, prompt="{{ text }}{{ note }}", code=code)
    assert set(llm.prompts) == set(filter(None, asked))
    written = duckdb.read_csv("out.csv", all_varchar=True, sep=",", quotechar='"').fetchall()
    assert [(int(n), t, o, float(a.replace(",", ""))) for n, t, o, a, *_ in written] == rows
    assert [(answer or "", bool(error)) for *_, answer, error in written] == [
        (text, not text) for text in asked
    ]
    batch.run(source=name, output="out.xlsx", prompt="{{ text }}{{ note }}", code=code)
    assert [row[1:3] for row in sheet_of("out.xlsx")[1:]] == [
        [text or "", note or ""] for _, text, note, _ in rows
    ]


@pytest.mark.parametrize("seed", range(3))
def test_no_format_loses_a_digit_and_nothing_hidden_is_sent(batch, llm, seed):
    rng = random.Random(seed)
    numbers = ["0", "0.0", "#,##0.00", "0%", "0.0E+00", '"$"#,##0', "General"]
    moments = ["yyyy-mm-dd", "yyyy-mm-dd hh:mm", "mmm-yy", "h:mm"]
    hidden = set(rng.sample(range(1, 41), 8))
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["number", "pay", "bonus", "at"])
        sheet.set_column(1, 2, None, None, {"hidden": True})
        for line in range(1, 41):
            value = round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 9), rng.randint(0, 5))
            sheet.write(line, 0, value, book.add_format({"num_format": rng.choice(numbers)}))
            sheet.write_row(line, 1, ["secret", "secret"])
            at = datetime.fromisoformat("2020-01-02 00:00:01") + timedelta(
                minutes=rng.randrange(10**6)
            )
            sheet.write(line, 3, at, book.add_format({"num_format": rng.choice(moments)}))
            sheet.set_row(line, None, None, {"hidden": line in hidden})
    batch.run(source="in.xlsx", prompt="{{ row }}", code=3)

    def value_of(shown):
        plain = Decimal(shown.translate(str.maketrans("", "", "$,%")).lstrip("'"))
        return float(plain / 100 if shown.endswith("%") else plain)

    seen = [[line.partition(": ")[2] for line in text.split("\n")] for text in llm.prompts]
    truth = [(number, at) for number, _, _, at in sheet_of("in.xlsx")[1:]]
    assert sorted((value_of(n), datetime.fromisoformat(at)) for n, at in seen) == sorted(
        row for line, row in enumerate(truth, 1) if line not in hidden
    )
    assert list(map(value_of, batch.column("number"))) == [number for number, _ in truth]


def test_the_zero_that_a_library_stores_for_a_formula_is_not_its_value():
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", 0, "=1+1"])
        sheet.write_formula(3, 0, "=1+2", None, 3)
    assert [bool(why) for why in failures_of("in.xlsx")] == [False, True, False]


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_leave_out_their_empty_last_cells_are_ordinary(seed):
    with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [
            [n, text or "T", *([note.replace("\n", " ")] if note else [])]
            for n, text, note, _ in table_of(seed).rows()
        ]
        csv.writer(file).writerows([NAMES[:3], *rows])
    assert failures_of("in.csv") == [None] * len(rows)


@pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])
def test_the_unnamed_index_of_pandas_costs_no_row(name):
    frame = pd.DataFrame({"text": ["a", "b"]})
    (frame.to_csv if name == "in.csv" else frame.to_excel)(name)
    assert prompts_of(name, "{{ row }}") == [": 0\ntext: a", ": 1\ntext: b"]


def test_a_side_note_does_not_make_its_row_the_header():
    pd.DataFrame([["text", None], ["a", None], ["b", "see"], ["c", None]]).to_excel(
        "in.xlsx", index=False, header=False
    )
    assert len(prompts_of("in.xlsx", "{{ row }}")) == 3
