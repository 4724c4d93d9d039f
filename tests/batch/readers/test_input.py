import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.readers.table import CsvRows
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS, Problems
from tests.rig.batches import refusal
from tests.rig.samples.inputs import request, values

CLEAN = 'id,text\n007,"Café, ""quoted""\nand £5"\n2,plain\n'
CELLS = [["007", 'Café, "quoted"\nand £5'], ["2", "plain"]]
SEMICOLONS = CLEAN.replace("id,", "id;").replace("7,", "7;").replace("2,", "2;")


SAVED = {
    "clean": CLEAN.encode(),
    "mark": CLEAN.encode("utf-8-sig"),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "blank rows": f"\n{CLEAN}\n,\n \n".encode(),
    "semicolons": SEMICOLONS.encode(),
    "declared": f"sep=;\n{SEMICOLONS}".encode(),
    "tabs": SEMICOLONS.replace(";", "\t").encode(),
    "spaced": SEMICOLONS.replace(";", ", ").encode(),
    "title": f"Export of May,\n\n{CLEAN}".encode(),
    "powershell type": f"#TYPE System.Management.Automation.PSCustomObject\n{CLEAN}".encode(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "header case": CLEAN.replace("text", " Text ").encode(),
    "trailing separator": CLEAN.replace("plain", "plain,,").encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(batch, saved):
    Path("in.csv").write_bytes(saved)
    batch.run()
    assert batch.rows()[1:] == [[*cells, cells[1], ""] for cells in CELLS]


cell = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), max_size=12)


@given(
    st.lists(st.tuples(cell, cell.filter(str.strip)).map(list), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_cells_come_back_unchanged(rows, separator):
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator, lineterminator="\n").writerows([["id", "text"], *rows])
    problems = Problems("in.csv")
    read = [cells for _, cells in CsvRows(io.StringIO(saved.getvalue()), {"text"}, problems)]
    assert (read, problems.found) == (rows, {})


@given(values)
def test_any_json_comes_back_unchanged(value):
    assert json_values.loads(json.dumps(value)) == value


@pytest.mark.parametrize(
    "prompt",
    ['{{ row["Customer name"] }}', "{{ customer_name }}", "{{ row.CUSTOMER_NAME }}", "{{ range }}"],
)
def test_ways_to_name_a_column(batch, llm, prompt):
    Path("in.csv").write_text("Customer name,range\n{{ 7*7 }},{{ 7*7 }}\n")
    batch.run(prompt=prompt)
    assert llm.prompts == ["{{ 7*7 }}"]


def test_one_column_may_hold_bare_commas(batch, llm):
    Path("in.csv").write_text("text\nHello, world\n")
    batch.run()
    assert llm.prompts == ["Hello, world"]


@pytest.mark.parametrize(
    ("content", "prompt", "words"),
    [
        (CLEAN, "{{ txt }}", "Did you mean text?\nIts columns are 'id', 'text'"),
        (CLEAN + "3,last\n", "{{ plain }}", "does not have"),
        (CLEAN, "{{ text", "not a valid template"),
        (CLEAN, "{text}", "uses no column"),
        (CLEAN, "{{ text.__class__.__name__ }}", "line 2: --prompt fails"),
        (CLEAN, None, "needs --prompt"),
        (CLEAN + "3,a,b\n", "{{ text }}", "line 5: 3 cells under 2 columns"),
        (CLEAN + '3,"open\n4,x\n', "{{ text }}", "line 5: a quoted cell is not closed"),
        ("text,text\na,b\n", "{{ text }}", "Several columns"),
        ("id,text\n", "{{ text }}", "has no rows"),
        ("", "{{ text }}", "empty"),
        (b"PK\x03\x04", "{{ text }}", "Excel workbook"),
        pytest.param(
            CLEAN.encode() * 1000 + b"3,\xe9\n", "{{ text }}", "line 4001 is not", id="mixed"
        ),
        pytest.param(
            "text\n" + "x" * MAX_ROW_CHARACTERS, "{{ text }}", "over the limit", id="long"
        ),
        (request(), "{{ text }}", "--prompt is for CSV"),
        (f"{request()}\n{request()}", None, "line 2: the custom_id 'a' is also on line 1"),
        (request(body={"messages": [{"role": "user"}]}), None, 'and a "content"'),
        (request(url="/v1/images"), None, '"url" must be'),
        (request(body={"messages": "hi"}), None, "a list of objects"),
        (request(body={"temperature": float("nan")}), None, "NaN is not a JSON number"),
        pytest.param('{"a":' + "[" * 100_000, None, "nested more than 64", id="deep"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(batch, llm, content, prompt, words):
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert words in batch.run(prompt=prompt, code=2).err
    assert llm.bodies == []
    assert not list(Path().glob("out*"))


def test_every_problem_is_reported_at_once_even_past_the_limit(batch):
    Path("in.jsonl").write_text(f"{request()}\n{{broken\n\n[]\n{request(None)}\n")
    told = batch.run("--limit", "1", source="in.jsonl", prompt=None, code=2).err
    assert [f"line {n}:" in told for n in range(1, 6)] == [False, True, False, True, True]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("absent.json", "is not a file"),
        ("{type: object}", "not valid JSON"),
        ('{"type": "thing"}', "not valid at $.type"),
        ('{"name": "string"}', "would allow anything"),
        ('{"$ref": "http://127.0.0.1:9/s.json"}', "which is not in it"),
    ],
)
def test_a_bad_schema_is_refused(batch, schema, words):
    batch.write("a")
    assert words in batch.run("--schema", schema, code=2).err


@pytest.mark.parametrize(
    ("output", "words"),
    [("in.csv", "is the input"), ("out.txt", "no known format"), ("no/out.csv", "does not exist")],
)
def test_a_bad_output_is_refused(batch, output, words):
    batch.write("a")
    assert words in batch.run(output=output, code=2).err
    assert Path("in.csv").read_text() == "text\na\n"


@pytest.mark.parametrize(("name", "rows"), [("in.csv", "text\na"), ("in.jsonl", '{"text": "a"}')])
def test_a_code_fence_is_refused(batch, name, rows):
    Path(name).write_text(f"```\n{rows}\n```\n")
    assert f"{name} begins with a Markdown code fence" in refusal(name)


def test_a_problem_of_many_rows_is_said_once(batch):
    Path("in.csv").write_text("id,text\n" + "1,a\n" * 50 + "2,b,c\n" * 30)
    said = refusal("in.csv")
    assert said.count("3 cells under 2 columns") == 1
    assert "line 52: 3 cells" in said
    assert "(also line 53; line 54; line 55 and 16 more)" in said
