"""--chunk with --embed: a row of the output for each chunk."""

import json
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from infer_cli import Session
from tests.rig.reader import count, paragraphs, vector
from tests.rig.samples import pdfs


def text_of(seed, length=20):
    return "\n\n".join(paragraphs(random.Random(seed), length))


@pytest.fixture
def embed(batch):
    def run(*more, output="out.parquet", template="{{ text }}", **others):
        words = ("--embed", template, "--chunk", 100, "--json", *more)
        return batch.run(*words, prompt=None, output=output, **others).json

    return run


def read(name="out.parquet"):
    if name.endswith(".jsonl"):
        return list(map(json.loads, Path(name).read_text().splitlines()))
    return duckdb.sql(f"FROM '{name}'").to_arrow_table().to_pylist()


def check(rows, texts, key, before=""):
    """The rows are each text's chunks in order, with the right vectors."""
    assert list(dict.fromkeys(row[key] for row in rows)) == list(texts)
    for name, text in texts.items():
        own, reached = [row for row in rows if row[key] == name], 0
        for row in own:
            assert row["start"] <= reached < row["end"]
            assert row["chunk"] == text[row["start"] : (reached := row["end"])]
            assert row["embedding"] == vector(sent := before.format(name) + row["chunk"])
            assert count(sent) + 2 <= 100
        assert reached == len(text)


def write(texts):
    Path("in.jsonl").write_text(
        "".join(json.dumps({"id": k, "text": v}) + "\n" for k, v in texts.items())
    )


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
def test_each_chunk_has_a_row_with_the_documents_other_columns(embed, output):
    write(texts := {1: text_of(1), 2: "Short.", 3: "合同的双方。😀" * 80, 4: text_of(1)})
    done = embed(source="in.jsonl", output=output, template="Doc {{ id }}: {{ text }}")
    rows = read(output)
    assert list(rows[0]) == ["id", "chunk", "start", "end", "embedding", "error"]
    check(rows, texts, "id", "Doc {}: ")
    assert (done["rows"], done["succeeded"], done["parts"]) == (4, 4, len(rows))


def test_a_table_of_text_alone_and_a_csv_output(embed, batch):
    batch.write(text := text_of(1), "Short.")
    embed()
    embed(output="out.csv")
    assert batch.column("chunk") == [row["chunk"] for row in read()]
    assert batch.column("end")[-2:] == [str(len(text)), "6"]


def test_a_pdfs_chunks_name_their_pages(embed):
    Path("in").mkdir()
    made = pdfs.Pdf()
    for page in range(1, 9):
        lines = (pdfs.text(f"This is leaf {page} of it.", y=700 - 14 * n) for n in range(6))
        made.page("" if page == 3 else "".join(lines))
    Path("in/a.pdf").write_bytes(made.saved())
    Path("in/b.pdf").write_bytes(pdfs.Pdf().page().page(pdfs.text("On leaf 2 only.")).saved())
    Path("in/c.txt").write_text("No pages.")
    embed(source="in")
    assert any(len(row["pages"]) > 1 for row in read()[:-1])
    for row in read():
        leaves = sorted(set(map(int, re.findall(r"leaf (\d)", row["chunk"]))))
        assert row["pages"] == (leaves or None)


def test_a_failed_chunk_fails_its_document_and_a_retry_sends_only_it(embed, reader):
    write(texts := {1: f"{text_of(1)}\n\nPoison. {'So. ' * 30}", 2: " ", 3: text_of(3)})
    reader.refuses = lambda text: "Poison" in text
    assert embed(source="in.jsonl", code=3)["failures"] == {"http_400": 1, "unreadable": 1}
    failed = [row for row in read() if row["error"]]
    assert [(row["id"], row["embedding"]) for row in failed] == [(1, None), (2, None)]
    reader.refuses, reader.bodies = lambda text: False, []
    del texts[2]
    write(texts)
    embed("--retry-failed", source="in.jsonl")
    assert reader.texts == [failed[0]["chunk"]]
    check(read(), texts, "id")


def test_an_edit_and_a_new_name_send_only_the_changed_chunks(embed, reader):
    Path("in").mkdir()
    Path("in/a.txt").write_text(text := text_of(1, 100))
    embed(source="in")
    Path("in/a.txt").unlink()
    Path("in/b.txt").write_text(text := text.replace(".", ". A new sentence is here.", 1))
    reader.bodies.clear()
    embed(source="in")
    assert 1 <= len(reader.texts) <= 4
    check(read(), {"b.txt": text}, "file")


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
def test_a_narrower_run_replaces_all_of_its_documents_chunks_and_no_others(embed, output):
    write(texts := {n: text_of(n, 3 * n) for n in range(1, 6)})
    embed("--sample", 2, source="in.jsonl", output=output)
    embed(source="in.jsonl", output=output)
    write(texts := texts | {1: text_of(9, 12), 2: "Now short."})
    embed("--limit", 2, source="in.jsonl", output=output)
    check(read(output), texts, "id")
    embed("--sample", 3, source="in.jsonl", output=output)
    check(read(output), texts, "id")


def test_partitions_and_types_are_kept(embed):
    texts = {n: text_of(n, 8) for n in range(4)}
    table = pa.table(
        {"id": pa.array(texts, pa.int8()), "text": list(texts.values()), "day": [1, 1, 2, 2]}
    )
    pq.write_to_dataset(table, "in", ["day"])
    embed(source="in", output="out/")
    embed(source="in/day=2", output="out/")
    check(read("out/*/*.parquet"), texts, "id")
    assert pq.read_schema("out/day=2/part-0.parquet").field("id").type == pa.int8()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_data_frame_gives_one_of_its_kind(reader, kind):
    texts = {1: text_of(1), 2: "Short."}
    given = kind({"id": list(texts), "text": list(texts.values())})
    done = Session().batch(given, embed="{{ text }}", chunk=100, endpoint=reader.url, model="m")
    assert type(done.frame) is type(given)
    check(pa.table(done.frame).to_pylist(), texts, "id")


def test_a_result_reads_its_chunks_again(reader):
    write(texts := {1: text_of(1)})
    where = {"endpoint": reader.url, "model": "m", "output": "out.parquet"}
    check(
        Session().batch("in.jsonl", embed="{{ text }}", chunk=100, **where).to_arrow().to_pylist(),
        texts,
        "id",
    )


def test_a_chunk_that_the_journal_has_lost_is_sent_again(embed, reader):
    write(texts := {1: text_of(1)})
    embed(source="in.jsonl")
    with closing(sqlite3.connect("out.parquet.journal")) as db, db:
        db.execute("DELETE FROM results WHERE rowid = (SELECT min(rowid) FROM results)")
    assert embed(source="in.jsonl")["requests"] == 1
    check(read(), texts, "id")
