import datetime as dt
import json
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from infer_cli import extras
from infer_cli.batch.arrow import parquet_file, parts
from infer_cli.batch.writers import arrow_tables
from tests.rig.batches import prompts_of, refusal

PARQUET = {"source": "in.parquet", "output": "out.parquet"}
TYPES = {
    pa.bool_(): True,
    pa.int8(): -128,
    pa.uint64(): 2**64 - 1,
    pa.int64(): 2**63 - 1,
    pa.float16(): 1.5,
    pa.float32(): 0.1,
    pa.float64(): float("inf"),
    pa.decimal128(38, 10): Decimal("1.1000000000"),
    pa.decimal256(60, 2): Decimal("1e50"),
    pa.large_string(): "é",
    pa.string_view(): "a string that is longer than a view",
    pa.binary(): b"\0\xff",
    pa.binary(2): b"ab",
    pa.date32(): 3_000_000,  # after the year 9999
    pa.time32("ms"): 5,
    pa.time64("ns"): 1,
    pa.timestamp("ns"): 1,
    pa.timestamp("us", "Europe/Berlin"): 2**55,
    pa.duration("ns"): 1,
    pa.list_(pa.timestamp("ms")): [2**50, None],
    pa.large_list(pa.list_(pa.int8())): [[1], [], None],
    pa.struct({"a": pa.int8(), "b": pa.struct({"c": pa.date32()})}): {"b": {"c": 3_000_000}},
    pa.map_(pa.int8(), pa.string()): [(1, "a"), (1, "b")],
    pa.dictionary(pa.int8(), pa.string(), ordered=True): "a",
    pa.uuid(): uuid.UUID(int=1).bytes,
    pa.json_(): "{}",
    pa.null(): None,
}
ORDER = {
    "$defs": {
        "Person": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "boss": {"$ref": "#/$defs/Person"}},
        }
    },
    "type": "object",
    "properties": {
        "sender": {"anyOf": [{"$ref": "#/$defs/Person"}, {"type": "null"}]},
        "count": {"type": "integer"},
        "price": {"type": ["number", "null"]},
        "urgent": {"type": "boolean"},
        "day": {"type": "string", "format": "date"},
        "lines": {"type": "array", "items": {"properties": {"n": {"enum": [1, 2]}}}},
        "other": {"type": ["string", "integer"]},
    },
}
ANSWER = {
    "sender": {"name": "Ada", "boss": {"name": "Bo"}},
    "count": 2.0,
    "price": 3,
    "urgent": False,
    "day": "2026-01-02",
    "lines": [{"n": 1}],
    "other": 5,
}


@pytest.fixture(autouse=True)
def few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 2)
    monkeypatch.setattr(parquet_file, "PART_ROWS", 2)
    monkeypatch.setattr(arrow_tables, "_ROWS", 2)


@pytest.mark.parametrize("more", [(), ("--limit", 3), ("--sample", 3)])
def test_every_type_comes_back_as_it_went_in(batch, more):
    arrays = {str(kind): pa.array([v, None, v, None, v], kind) for kind, v in TYPES.items()}
    arrays["vector"] = pa.array([[1, 2]] * 5, pa.list_(pa.float32(), 2))
    pq.write_table(pa.table({"text": list("01234"), **arrays}), "in.parquet", row_group_size=3)
    batch.run(*more, **PARQUET)
    given, found = pq.read_table("in.parquet"), pq.read_table("out.parquet")
    assert found["answer"] == found["text"]
    assert (found.num_rows, found["error"].type) == (3 if more else 5, pa.string())
    for at, text in enumerate(found["text"].to_pylist()):
        assert found.slice(at, 1).drop_columns(["answer", "error"]) == given.slice(int(text), 1)
    assert prompts_of("in.parquet", "{{ uint64 }}")[:2] == [str(2**64 - 1), ""]


def test_files_of_pandas_polars_and_duckdb_open_there_again(batch):
    frame = pd.DataFrame(
        {"text": ["a", "b"], "n": pd.array([1, None], "Int16"), "kind": pd.Categorical(["x", "y"])},
        index=pd.Index([7, 3], name="id"),
    )
    frame.to_parquet("pandas.parquet")
    batch.run(source="pandas.parquet", output="1.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("1.parquet").iloc[:, :3], frame)

    polar = pl.DataFrame({"text": ["a"], "e": pl.Series(["x"], dtype=pl.Enum(["y", "x"]))})
    polar.write_parquet("polars.parquet")
    batch.run(source="polars.parquet", output="2.parquet")
    assert pl.read_parquet("2.parquet").drop("answer", "error").schema == polar.schema

    values = "'a' AS text, uuid() AS u, MAP {'k': 1} AS m, 1.5::DECIMAL(4, 1) AS d, [{'x': 1}] AS l"
    duckdb.sql(f"COPY (SELECT {values}) TO 'duck.parquet'")
    batch.run(source="duck.parquet", output="3.parquet")
    before = duckdb.sql("FROM 'duck.parquet'")
    after = duckdb.sql("SELECT * EXCLUDE (answer, error) FROM '3.parquet'")
    assert (after.types, after.fetchall()) == (before.types, before.fetchall())


def test_a_schemas_fields_get_real_types_and_flatten_into_columns(batch):
    batch.write(json.dumps(ANSWER), "not JSON", '{"sender": null}')
    batch.run("--schema", json.dumps(ORDER), output="out.parquet", code=3)
    table = pq.read_table("out.parquet")
    sender = {"name": "Ada", "boss": '{"name": "Bo"}'}
    expected = ANSWER | {"sender": sender, "day": dt.date(2026, 1, 2), "other": "5", "error": None}
    assert table.drop_columns("text").to_pylist()[0] == expected
    assert [str(table[name].type) for name in ("count", "price")] == ["int64", "double"]
    assert table["error"][1].as_py().startswith("schema: ")

    batch.run("--schema", json.dumps(ORDER), "--flatten", code=3)
    assert batch.rows()[0][:4] == ["text", "sender.name", "sender.boss", "count"]
    assert batch.column("sender.name") == ["Ada", "", ""]


def test_a_value_that_no_shared_type_holds_is_kept_as_text(batch):
    values = {"big": [2**60 + 1, 1, 0.5], "mixed": [True, 1.5, "a"], "late": [None, None, 3]}
    values |= {"nested": [{"a": 1}, {"a": 2}, {"b": "x"}], "empty": [{}, {}, {}]}
    texts = ['{"count": 1}', '{"count": 2}', f'{{"count": {10**30}}}']
    rows = [{"text": text, **{k: v[n] for k, v in values.items()}} for n, text in enumerate(texts)]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    told = batch.run("--schema", json.dumps(ORDER), source="in.jsonl", output="out.parquet").err
    found = pq.read_table("out.parquet").to_pydict()
    assert found["big"] == [str(2**60 + 1), "1", "0.5"]
    assert found["mixed"] == ["true", "1.5", "a"]
    assert found["count"] == ["1", "2", str(10**30)]
    assert (found["late"], found["nested"][2]) == ([None, None, 3], {"a": None, "b": "x"})
    assert "No one type fits big, count, empty" in told


def partitioned(place):
    rows = "VALUES ('a', 2025, 'x/y'), ('b', 2026, NULL), ('c', 2026, 'z')"
    duckdb.sql(
        f"COPY (FROM ({rows}) t(text, year, shop)) TO '{place}' "
        "(FORMAT parquet, PARTITION_BY (year, shop))"
    )
    Path(place, "_SUCCESS").touch()


def test_a_partitioned_folder_comes_out_partitioned_and_harms_no_other_file(batch):
    partitioned("in")
    batch.run(source="in", output="out/", prompt="{{ text }} {{ year + 1 }} {{ shop }}")
    found = duckdb.sql("SELECT answer, year, shop FROM 'out/**/*.parquet' ORDER BY 1").fetchall()
    assert found == [("a 2026 x/y", 2025, "x/y"), ("b 2027", 2026, None), ("c 2027 z", 2026, "z")]
    batch.run(source="in", output="one.parquet")
    assert pq.read_table("one.parquet")["year"].to_pylist() == [2025, 2026, 2026]

    Path("out/mine.txt").write_text("mine")
    assert "did not write" in batch.run(source="in", output="out/", code=2).err
    assert Path("out/mine.txt").exists()
    assert "is the input" in batch.run(source="in", output="in/", code=2).err


def test_a_prefix_in_s3_is_read_and_written(batch, cloud):
    partitioned("in")
    (s3 := cloud.aws.s3).create_bucket(Bucket="data")
    for path in filter(Path.is_file, Path("in").rglob("*")):
        s3.upload_file(str(path), "data", path.as_posix())

    def written():
        return [o["Key"] for o in s3.list_objects_v2(Bucket="data", Prefix="out/")["Contents"]]

    places = {"source": "s3://data/in", "output": "s3://data/out/"}
    batch.run(**places)
    assert len(written()) == 3
    batch.run("--limit", 1, **places)
    assert len(written()) == 3
    s3.put_object(Bucket="data", Key="out/theirs.parquet", Body=b"x")
    assert "did not write it" in batch.run(**places, code=2).err


def test_a_table_whose_files_hold_deleted_rows_is_refused():
    partitioned("in")
    Path("in/_delta_log").mkdir()
    Path("in/_delta_log/0.json").write_text("{}")
    assert "a Delta table" in refusal("in")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.data())
def test_a_cut_file_is_refused_clearly(data):
    pq.write_table(pa.table({"text": ["a", "b"]}), "in.parquet")
    assert prompts_of("in.parquet") == ["a", "b"]
    whole = Path("in.parquet").read_bytes()
    Path("in.parquet").write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    assert "cannot be read as Parquet" in refusal("in.parquet")


def test_a_missing_extra_is_named_before_a_row_is_sent(batch, llm, monkeypatch):
    monkeypatch.setitem(extras._MODULES, "parquet", ("absent",))
    batch.write("a")
    assert "pip install pyarrow" in batch.run(output="out.parquet", code=2).err
    assert llm.bodies == []
