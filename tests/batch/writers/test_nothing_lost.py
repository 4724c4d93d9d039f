"""An output replaces nothing that is not ours, and a narrower run leaves the other rows."""

import json
import shutil
from datetime import date
from pathlib import Path

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from infer_cli import Session
from infer_cli.batch.writers.report import Report
from infer_cli.errors import BadInput
from tests.release.stored import contents
from tests.rig.batches import answers_in
from tests.rig.llm import stream
from tests.rig.samples.inputs import write_input

DAYS = {1: ["a", "b"], 2: ["c"], 3: ["d", "e"]}


def everything():
    found = (path for path in Path().rglob("*") if path.is_file() and ".journal" not in path.name)
    return {path: path.read_bytes() for path in found}


def test_a_file_that_is_not_ours_is_refused_before_anything_is_sent(batch, llm):
    batch.write("a")
    Path("out.csv").write_text("mine")
    assert "did not write it" in batch.run(code=2).err
    assert (Path("out.csv").read_text(), llm.bodies) == ("mine", [])
    Path("out.csv").write_text("")
    batch.run()
    batch.run()
    Path("out.csv").write_text("edited")
    assert "was edited since" in batch.run(code=2).err
    assert Path("out.csv").read_text() == "edited"


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.jsonl", "out.parquet"])
def test_an_output_whose_journal_was_deleted_is_kept_as_a_copy(batch, output):
    batch.write(*"abc")
    Path(output).write_bytes(b"PK\xff mine")
    assert "did not write it" in batch.run(output=output, code=2).err
    Path(output).unlink()
    batch.run(output=output)
    Path(f"{output}.journal").unlink()
    before = Path(output).read_bytes()
    batch.write(*"xy")
    assert "did not write it" in batch.run("--limit", 2, output=output, code=2).err
    for _ in range(2):
        batch.run(output=output)
    assert [path.read_bytes() for path in Path().glob("*.bak*")] == [before]
    assert answers_in(output) == ["x", "y"]


def test_a_trial_that_a_spreadsheet_saved_is_kept_as_a_copy(batch):
    batch.write(*"abc")
    batch.run("--limit", 2)
    Path("out.csv").write_text(edited := "text;answer;error;mine\na;a;;good\nb;b;;\n")
    assert "out.csv.bak" in batch.run("--limit", 2, prompt="new {{ text }}").err
    assert (Path("out.csv.bak").read_text(), answers_in("out.csv")) == (edited, ["new a", "new b"])


def test_no_input_is_replaced(batch):
    write_input(DAYS)
    batch.run(source="in", output="out/")
    batch.run(source="in", output="out.parquet")
    Path("links").mkdir()
    Path("links/a.parquet").symlink_to("../out.parquet")
    before = everything()
    for source, output in (
        ("out/day=1/part-0.parquet", "out/"),
        ("out/day=1", "out/"),
        ("links", "out.parquet"),
    ):
        assert "input" in batch.run(source=source, output=output, code=2).err
    assert everything() == before


def test_a_partition_is_written_where_a_whole_run_would_and_alone(batch, llm):
    write_input(DAYS)
    places = {"output": "out/", "prompt": "{{ text }}{{ day }}"}
    batch.run(source="in/day=2/rows.parquet", **places)
    batch.run(source="in/day=1", **places)
    assert answers_in("out/") == ["a1", "b1", "c2"]
    batch.run(source="in", **places)
    Path("out/.DS_Store").write_text("the Finder's")
    first = Path("out/day=1/part-0.parquet").stat()
    write_input({3: ["f"]})
    batch.run(source="in/day=3/rows.parquet", **places)
    assert answers_in("out/") == ["a1", "b1", "c2", "f3"]
    assert Path("out/day=1/part-0.parquet").stat().st_mtime_ns == first.st_mtime_ns
    shutil.rmtree("in/day=2")
    shutil.rmtree("out/day=1")
    batch.run(source="in", **places)
    assert (answers_in("out/"), len(llm.bodies)) == (["a1", "b1", "f3"], 6)
    assert Path("out/.DS_Store").exists()


def test_a_subfolder_is_a_part_even_after_the_project_has_moved(batch, monkeypatch):
    for name in ("a/1.txt", "b/2.txt", "b/3.txt"):
        Path("p/docs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("p/docs", name).write_text(name)
    batch.run(source="p/docs", output="p/out.csv")
    monkeypatch.chdir(Path("p").rename("q"))
    Path("docs/b/2.txt").unlink()
    batch.run(source="docs/b")
    assert batch.column("file") == batch.column("answer") == ["a/1.txt", "b/3.txt"]


def test_a_trial_finds_rows_that_have_moved_or_were_edited(batch):
    batch.write(*"abaca")
    batch.run()
    batch.write(*"nabaca")
    batch.run("--limit", 2)
    assert batch.column("answer") == list("nabaca")
    batch.write(*"nXbac")
    batch.run("--limit", 2)
    assert sorted(batch.column("answer")) == sorted("nXbaca")


def write_table(header, rows):
    Path("in.csv").write_text("\n".join([header, *rows.split(), ""]))


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("id,text,cat", "4,d,x 3,a,x 2,b,y 1,a,y", "1a 2b 3a 4d"),
        ("id,text,cat", "3,a,x 2,b,y 1,a,y 4,d,x", "1a 2b 3a 4d"),
        ("cat,text,id", "x,n,0 x,a,1 y,b,2 y,a,3 x,d,4", "0n 1a 2b 3a 4d"),
        ("id,text,cat", "2,b,y 3,a,y 4,d,x", "1a 2b 3a 4d"),
        ("id,text", "4,fixed 3,a 2,b 1,a", "1a 2b 3a 4fixed"),
        ("text", "d b a a", "1a 3a b d"),
    ],
)
def test_a_trial_finds_rows_that_moved_while_cells_or_columns_changed(
    batch, header, rows, expected
):
    write_table("id,text", "1,a 2,b 3,a 4,d")
    batch.run()
    write_table(header, rows)
    batch.run("--limit", 2)
    assert sorted(map(str.__add__, batch.column("id"), batch.column("answer"))) == expected.split()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("id,text", "1,a 2,b 3,c"), ("id,text", "7,x 8,y 9,z")),
        (("id,text", "1,a 2,b 3,c"), ("id,text", "1,n 2,a 3,b 4,c")),
        (("text", "a b c"), ("text", "fixed b a")),
        (("text", "a b c"), ("text", "C b A")),
    ],
)
def test_a_trial_is_refused_where_rows_cannot_be_matched(batch, llm, before, after):
    write_table(*before)
    batch.run()
    write_table(*after)
    assert "lost or appear twice" in batch.run("--limit", 1, code=2).err
    assert (batch.column("answer"), len(llm.bodies)) == (list("abc"), 3)
    batch.run()
    assert batch.column("answer") == [row.split(",")[-1] for row in after[1].split()]


def test_a_trial_replaces_its_own_rows_when_all_were_edited(batch):
    for texts in ("abc", "ABC"):
        batch.write(*texts)
        batch.run("--limit", 2)
    assert batch.column("answer") == list("AB")


def test_a_trial_finds_rows_whose_file_was_renamed(batch):
    write_input({1: ["a", "b", "c"]})
    batch.run(source="in", output="out/")
    Path("in/day=1/rows.parquet").rename("in/day=1/new.parquet")
    batch.run("--limit", 2, source="in", output="out/")
    assert answers_in("out/") == list("abc")


@pytest.mark.parametrize(
    ("output", "mine"),
    [
        ("out.csv", "id,error\n1,disk full\n"),
        ("out.csv", "answer,id,error\n4,1,\n"),
        ("out.jsonl", '{"answer": 4, "error": null}\n'),
    ],
)
def test_a_column_called_error_does_not_make_a_file_ours(batch, llm, output, mine):
    batch.write("a")
    Path(output).write_text(mine)
    assert "did not write it" in batch.run(output=output, code=2).err
    assert (Path(output).read_text(), llm.bodies) == (mine, [])


def test_an_edited_output_is_known_by_its_schemas_fields(batch, llm):
    llm.reply = lambda web, _: stream(web, '{"text": "x"}')
    batch.write("a")
    Path("out.csv").write_text(edited := '"text","text_2","error"\na,mine,\n')
    batch.run("--schema", '{"type": "object", "properties": {"text": {"type": "string"}}}')
    assert (Path("out.csv.bak").read_text(), batch.column("text_2")) == (edited, ["x"])


def test_a_trial_of_another_input_asks_for_another_output(batch):
    batch.write(*"abc")
    batch.run()
    Path("other.csv").write_text("text\nx\ny\n")
    assert "another input" in batch.run("--limit", 1, source="other.csv", code=2).err
    shutil.copy("in.csv", "copy.csv")
    batch.run("--limit", 1, source="copy.csv")
    assert batch.column("answer") == list("abc")
    batch.run(source="other.csv")
    assert batch.column("answer") == list("xy")


def test_python_data_follows_the_same_rules(llm):
    def run(texts, prompt="{{ text }}", **more):
        rows, target = [{"text": text} for text in texts], {"endpoint": f"{llm.url}/v1"}
        return Session().batch(rows, output="out.csv", prompt=prompt, model="m", **target, **more)

    run("abc")
    assert [record["answer"] for record in run("aBc", limit=2).records] == ["a", "B"]
    with pytest.raises(BadInput, match="another input"):
        run("xyz", limit=1)
    with pytest.raises(BadInput, match="another prompt"):
        run("aBc", "new {{ text }}", limit=1)
    assert answers_in("out.csv") == list("aBc")


def test_a_trial_of_another_sheet_asks_for_another_output(batch):
    book = openpyxl.Workbook()
    for name in "AB":
        sheet = book.create_sheet(name)
        for text in ("text", f"{name}1", f"{name}2"):
            sheet.append([text])
    book.save("in.xlsx")
    batch.run("--sheet", "A", source="in.xlsx")
    assert "another --sheet" in batch.run("--sheet", "B", "--limit=1", source="in.xlsx", code=2).err


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.jsonl", "out.parquet", "out/"])
def test_rows_that_stay_are_unchanged(batch, output):
    book = openpyxl.Workbook()
    book.active.append(["text", "on", "price", "note", "note"])
    for note in ("", "=1+1", "a\r\nb _x000D_", "é" * 20_000 + "\t" * 9, "007"):
        book.active.append([f"t{len(note)}", date(2024, 3, 5), 0.0449, note, None])
        book.active.cell(book.active.max_row, 4).data_type = "s"
    book.save("in.xlsx")
    places = {"source": "in.xlsx", "output": output, "prompt": "{{ text }}" + "x" * 33_000}
    batch.run(**places)
    whole = contents(output)
    for trial in (("--limit", 1), ("--sample", 2)):
        batch.run(*trial, **places)
        assert contents(output) == whole


def test_a_part_may_have_other_columns_and_types(batch):
    Path("in").mkdir()
    pq.write_table(pa.table({"text": ["a"], "n": [2**60 + 1]}), "in/1.parquet")
    for output in ("out.csv", "out.parquet"):
        batch.run(source="in", output=output)
    pq.write_table(pa.table({"text": ["b"], "n": [0.5], "new": [True]}), "in/2.parquet")
    for output in ("out.csv", "out.parquet"):
        batch.run(source="in/2.parquet", output=output)
    assert batch.rows()[:2] == [
        ["text", "n", "new", "answer", "error"],
        ["a", str(2**60 + 1), "", "a", ""],
    ]
    assert duckdb.sql("SELECT n, new, answer FROM 'out.parquet'").fetchall() == [
        (str(2**60 + 1), None, "a"),
        ("0.5", True, "b"),
    ]


def test_a_sample_has_the_ids_of_its_rows_in_the_input(batch):
    batch.write(*"123456")
    batch.run("--sample", 2, output="out.jsonl")
    ids = [json.loads(line)["custom_id"] for line in Path("out.jsonl").read_text().splitlines()]
    assert ids == [f"row-{answer}" for answer in answers_in("out.jsonl")]


def test_a_run_in_which_every_row_fails_leaves_the_earlier_answers(batch, llm):
    batch.write("a", "b")
    batch.run()
    llm.reply = lambda web, text: web.send(400, {"error": {"message": "no such field"}})
    assert "no such field" in batch.run("--system", "s", code=1).err
    assert batch.column("answer") == ["a", "b"]


@pytest.mark.parametrize("command", ["compare", "bench"])
def test_a_report_replaces_no_page_of_the_users(batch, cli, llm, command):
    batch.write("a")
    Path("index.html").write_text("<!doctype html><title>Mine</title>")
    words = ["in.csv", "--prompt", "{{ text }}"] * (command == "compare")
    told = cli(command, *words, *batch.target, "--report", "index.html", code=2).err
    assert ("did not write it" in told, llm.bodies) == (True, [])
    assert "Mine" in Path("index.html").read_text()


def test_a_report_replaces_our_own_until_it_is_edited(batch, cli):
    batch.write("a")
    for _ in range(2):
        cli("compare", "in.csv", "--prompt", "{{ text }}", *batch.target, "--report", "r.html")
    page = Path("r.html").read_text()
    Path("r.html").write_text(page.rpartition("<!--")[0])  # as earlier releases wrote it
    Report("r.html", "report")
    Path("r.html").write_text(page.replace("<style>", "<p>My notes<style>"))
    with pytest.raises(BadInput, match="edited since"):
        Report("r.html", "report")


def test_a_refused_report_names_its_keyword_in_python(batch, llm):
    batch.write("a")
    Path("r.html").write_text("Mine")
    with pytest.raises(BadInput, match=r"another report=\.$"):
        Session().compare("in.csv", prompt=["{{ text }}"], model=["m"], report="r.html")
