"""Values of Parquet files and data frames, judged by the libraries that wrote them."""

import datetime as dt
import json
import random
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from infer_cli import Session
from infer_cli.batch.arrow import display, parquet_file
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.writers import arrow_tables
from infer_cli.reporting import Reporter
from tests.rig.batches import by_column, csv_texts, each_column, prompts_of, refusal, xlsx_texts
from tests.rig.samples import random_tables
from tests.rig.samples.inputs import CASES
from tests.rig.samples.random_tables import sql, wrong_parquet, wrong_texts

PARQUET = {"source": "in.parquet", "output": "out.parquet"}


@pytest.fixture
def run(llm):
    def call(rows, output=None, prompt="{{ text }}", **more):
        target = {"endpoint": f"{llm.url}/v1", "model": "m"}
        return Session().batch(rows, output, prompt=prompt, **target, **more)

    return call


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("library", random_tables.FRAMES)
def test_the_model_and_every_output_get_the_values_that_duckdb_reads(run, library, seed):
    random_tables.write(library, seed, "in.parquet")
    prompt = each_column(names := pq.read_schema("in.parquet").names)
    for output in ("out.csv", "out.xlsx", "out.parquet", "folder/"):
        assert run("in.parquet", output, prompt).failed == 0
    echoed = [answer.split("|") for answer in csv_texts("out.csv")["answer"]]
    for texts in (by_column(names, *echoed), csv_texts("out.csv"), xlsx_texts("out.xlsx")):
        assert wrong_texts("in.parquet", texts) == {}
    for written in ("out.parquet", "folder/*.parquet"):
        assert wrong_parquet("in.parquet", written) == []
    for output, written in (("out.parquet", "out.parquet"), ("folder/", "folder/*.parquet")):
        assert run("in.parquet", output, prompt, sample=3).sent == 0
        assert wrong_parquet("in.parquet", written) == []
    assert pl.read_parquet("out.parquet")["n"].to_list() == list(range(random_tables.ROWS))

    run("in.parquet", "out.jsonl", None, embed="row {{ n }}")
    lines = sql("FROM read_json_objects('out.jsonl')")
    found = lines.select(", ".join(f"json ->> '{name}' AS {name}" for name in names[:10]))
    exact = [json.loads(line, parse_float=str, parse_int=str) for (line,) in lines.fetchall()]
    texts = {
        name: [v if isinstance(v := row[name], str | None) else json.dumps(v) for row in exact]
        for name in names
    }
    assert wrong_texts("in.parquet", texts | found.to_arrow_table().to_pydict()) == {}


@pytest.mark.parametrize("library", random_tables.FRAMES)
def test_a_frame_gives_what_its_own_parquet_file_does(run, library):
    random_tables.write(library, 5, "in.parquet")
    prompt = each_column(names := pq.read_schema("in.parquet").names)
    result = run(frame := random_tables.FRAMES[library](5), "out.parquet", prompt)
    assert result.to_arrow()["error"].drop_null().to_pylist() == []
    echoed = [answer.split("|") for answer in result.to_arrow()["answer"].to_pylist()]
    assert wrong_texts("in.parquet", by_column(names, *echoed)) == {}
    assert wrong_parquet("in.parquet", "out.parquet") == []
    if library == "pandas":
        pd.testing.assert_frame_equal(result.frame[names], frame)
        before = pd.read_parquet("in.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[names], before)
    if library == "polars":
        assert result.frame[names].equals(frame)


def case(name, prompt="{{ row }}"):
    return prompts_of(str(CASES / f"{name}.parquet"), prompt)


def test_values_read_as_their_owner_sees_them():
    assert case("float32-and-zero") == ["price: 19.99\nfee: 0.000000000000000000"]
    assert case("float32-and-zero", "{{ price ~ ' ' ~ fee }}") == ["19.99 0.000000000000000000"]
    assert case("periods") == ["month: 2026-03", "month: 2026-01", "month: 2026-02"]
    assert case("binary-text", "{{ text | upper }}") == ["LATE PARCEL"]


def test_old_timestamps_keep_far_years_or_else_nanoseconds(batch):
    source = str(CASES / "far-dates.parquet")
    batch.run(source=source, output="out.parquet", prompt="{{ valid_to }}")
    given = duckdb.sql(f"SELECT valid_to, valid_to::VARCHAR FROM '{source}'").fetchall()
    assert duckdb.sql("SELECT valid_to, answer FROM 'out.parquet'").fetchall() == given
    assert given[0][1] == "9999-12-31 00:00:00"

    fine = pa.table({"text": pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": "timestamp[ns]"})))})
    pq.write_table(fine, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert prompts_of("in.parquet") == ['[{"at": "1970-01-01 00:00:00.000000001"}]']


@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-MAR", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms", "us", "ns"],
)
def test_periods_read_as_in_pandas(frequency):
    rng = random.Random(frequency)
    for ordinal in (rng.randint(-500, 5000) for _ in range(20)):
        period = pd.Period(ordinal=ordinal, freq=frequency)
        assert display.period(ordinal, period.freqstr) == str(period)


def test_business_days_skip_weekends():
    for ordinal in range(-12, 12):
        assert display.period(ordinal, "B") == str(np.busday_offset("1970-01-01", ordinal))


def test_pandas_own_types_and_indexes_survive_its_files(batch):
    frame = pd.DataFrame(
        {"month": pd.period_range("2026-01", periods=2, freq="M"), "band": pd.interval_range(0, 2)},
        index=pd.RangeIndex(10, 12, name="id"),
    )
    frame["size"] = pd.Categorical(["large", "small"], ["small", "medium", "large"], ordered=True)
    frame.to_parquet("in.parquet")
    for narrower in ((), ("--limit", 1)):
        batch.run(*narrower, **PARQUET, prompt="{{ id }} {{ month }} {{ band }}")
        found = pd.read_parquet("out.parquet")
        assert found["answer"].tolist() == ["10 2026-01 (0, 1]", "11 2026-02 (1, 2]"]
        pd.testing.assert_frame_equal(found[list(frame)], frame)


def test_a_cell_that_is_no_text_fails_only_the_row_that_needs_it(batch):
    broken = pa.array([b"fine", b"caf\xe9"]).view(pa.string())
    table = pa.table({"text": ["a", "b"], "blob": [b"ok", b"\x89PNG"], "broken": broken})
    pq.write_table(table, "in.parquet")
    batch.run(**PARQUET)
    assert pq.read_table("out.parquet").select(table.column_names) == table
    for name, reason in (("blob", "bytes that are not text"), ("broken", "not UTF-8")):
        batch.run(source="in.parquet", prompt=f"{{{{ {name} }}}}", code=3)
        assert batch.column("error")[0] == ""
        assert reason in batch.column("error")[1]


def test_a_page_that_fails_its_checksum_is_refused():
    table = pa.table({"text": ["pay 100"]})
    pq.write_table(table, "in.parquet", compression="none", write_page_checksum=True)
    Path("in.parquet").write_bytes(Path("in.parquet").read_bytes().replace(b"pay 1", b"pay 9"))
    assert "checksum" in refusal("in.parquet")


@pytest.mark.parametrize("version", ["V1", "NONE", "BOTH"])
def test_geometry_stays_geometry_and_reads_as_text(batch, version):
    shapes = [
        "POINT (1.5 -2)",
        "LINESTRING Z (0 0 1, 1 1 2)",
        "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)))",
        "GEOMETRYCOLLECTION (POINT EMPTY, POLYGON EMPTY)",
    ]
    rows = f"SELECT unnest({shapes})::GEOMETRY AS text"
    duckdb.sql(f"COPY ({rows}) TO 'in.parquet' (GEOPARQUET_VERSION '{version}')")
    for narrower in ((), ("--limit", 1)):
        batch.run(*narrower, **PARQUET)
        before, after = (duckdb.sql(f"SELECT text FROM '{name}'") for name in PARQUET.values())
        assert (after.types, after.fetchall()) == (before.types, before.fetchall())
        assert pq.read_table("out.parquet")["answer"].to_pylist() == shapes


@pytest.mark.parametrize("seed", range(2))
def test_variants_read_as_the_values_in_them(batch, seed):
    """DuckDB stores the commonest type in columns of its own, and encodes the others."""
    random_tables.write("duckdb", seed, "given.parquet")
    given = sql("FROM 'given.parquet'").select("* EXCLUDE (span, spans, c8, c14, c24)")
    cases = " ".join(f"WHEN {at} THEN {name}::VARIANT" for at, name in enumerate(given.columns))
    rows = f"""SELECT at_, CASE at_ {cases} END AS text, [{{'a': n, 'b': [c13]}}]::VARIANT AS inner_
        FROM 'given.parquet', range({len(given.columns)}) r(at_) ORDER BY at_, n"""
    sql(f"COPY ({rows}) TO 'in.parquet'")
    batch.run(**PARQUET, prompt="{{ at_ }} {{ inner_ }}")
    found, count = pq.read_table("out.parquet").to_pydict(), random_tables.ROWS
    texts = {name: found["text"][at * count :][:count] for at, name in enumerate(given.columns)}
    given.to_parquet("kept.parquet")
    assert wrong_texts("kept.parquet", texts) == {}
    inner = [[{"a": n, "b": [text]}] for n, text in given.select("n, c13").fetchall()]
    assert list(map(json.loads, found["inner_"][:count])) == inner


def test_each_object_in_a_pandas_column_stays_as_it_is(run):
    columns = {
        "flag": ([1.5, True], ["1.5", "true"]),
        "when": (
            [dt.date(2026, 1, 2), dt.datetime.fromisoformat("2026-01-02 10:30")],
            ["2026-01-02", "2026-01-02 10:30:00"],
        ),
        "keys": ([{"a": 1}, {"b": 2}], ['{"a": 1}', '{"b": 2}']),
        "inner": ([[1.5, True], np.array([0.1], "float32")], ["[1.5, true]", "[0.1]"]),
        "zones": (
            [pd.Timestamp("2026-01-02 10:00+02:00"), pd.Timestamp("2026-01-02 10:00")],
            ["2026-01-02 10:00:00+02:00", "2026-01-02 10:00:00"],
        ),
        "huge": ([2**70, 1], [str(2**70), "1"]),
    }
    frame = pd.DataFrame({k: pd.Series(v, dtype=object) for k, (v, _) in columns.items()})
    result = run(frame, "out.parquet", each_column(columns))
    expected = {name: texts for name, (_, texts) in columns.items()}
    assert by_column(columns, *(row.split("|") for row in result.frame["answer"])) == expected
    assert pq.read_table("out.parquet", columns=list(columns)).to_pydict() == expected


@pytest.mark.parametrize("output", [None, "out.parquet", "out.xlsx"])
def test_no_kind_of_pandas_column_fails_a_batch(run, output):
    months = pd.period_range("2026-01", periods=2, freq="M")
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, 7], [0, 5, 10]),
            "span": pd.interval_range(0, 2, closed="left"),
            "month": months,
            "months": pd.Categorical(months),
            "mixed": pd.Categorical([1, "a"]),
            "sizes": pd.Categorical([1.5, 2.5]),
            "sparse": pd.arrays.SparseArray([0, 3]),
            "complex": [1j, 2 + 1j],
            "half": np.array([0.1, 2], "float16"),
            "took": pd.to_timedelta([1, 2], "ns"),
        }
    )
    prompt, texts = each_column(frame), {k: list(map(str, v.array)) for k, v in frame.items()}
    frame["thing"], frame.index = [object(), object()], pd.cut([1, 7], [0, 5, 10])
    result = run(frame, output, prompt)
    assert by_column(texts, *(row.split("|") for row in result.frame["answer"])) == texts
    pd.testing.assert_frame_equal(result.frame.iloc[:, :-2], frame)
    assert result.to_polars().height == 2
    if output == "out.parquet":
        assert pd.read_parquet(output)["band"].tolist() == texts["band"]
    assert run(frame, None, "{{ thing }}").failed == 2


def test_arrows_rarer_types_are_shown_and_written(run):
    codes = pa.array([0, 1], pa.int8())
    columns = {
        "runs": (pc.run_end_encode(pa.array([False, None])), ["false", ""]),
        "either": (
            pa.UnionArray.from_sparse(codes, [pa.array([0, 0]), pa.array(["", "b"])]),
            ["0", "b"],
        ),
        "twice": (
            pa.StructArray.from_arrays([pa.array([1, 2]), pa.array([3, 4])], ["a", "a"]),
            ['{"a": 1, "a_2": 3}', '{"a": 2, "a_2": 4}'],
        ),
        "grid": (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2)),
            ["[[0, 1], [2, 3]]", "[[4, 5], [6, 7]]"],
        ),
        "hundreds": (pa.array([Decimal("1E3"), None], pa.decimal128(7, -2)), ["1000", ""]),
        "gaps": (pa.array(["a", None]).dictionary_encode("encode"), ["a", ""]),
        "views": (pa.array([["a"], None], pa.list_(pa.string_view())), ['["a"]', ""]),
    }
    table = pa.table({name: array for name, (array, _) in columns.items()})
    result = run(table, "out.parquet", each_column(columns))
    expected = {name: texts for name, (_, texts) in columns.items()}
    assert by_column(columns, *(row.split("|") for row in result.to_pandas()["answer"])) == expected
    found = pq.read_table("out.parquet", columns=["runs", "either", "hundreds", "gaps"]).to_pydict()
    assert found == {name: [text or None for text in expected[name]] for name in found}


def test_a_narrower_run_with_other_types_keeps_the_old_values(batch):
    def write(**columns):
        pq.write_table(pa.table({"text": ["a", "b"], **columns}), "in.parquet")

    write(money=[Decimal("1"), Decimal("1234567.89")], width=pa.array([1, 19.99], pa.float32()))
    batch.run(**PARQUET)
    write(money=pa.array([29.99, 0], pa.float32()), width=[0.1, 0])
    batch.run("--limit", 1, **PARQUET)
    found = pq.read_table("out.parquet", columns=["money", "width"]).to_pydict()
    assert found == {"money": ["29.99", "1234567.89"], "width": [0.1, 19.99]}


def test_polars_objects_and_wide_integers_are_shown(run):
    things = pl.Series([Path("a"), Path("b")], dtype=pl.Object)
    frame = pl.DataFrame({"p": things, "n": pl.Series([2**100, 1], dtype=pl.Int128)})
    assert run(frame, None, "{{ p }} {{ n }}").frame["answer"].to_list() == [f"a {2**100}", "b 1"]


def test_new_columns_overwrite_none_under_a_multiindex(run):
    frame = pd.DataFrame({("text", "a"): ["x"], ("error", "count"): [3], ("answer", ""): ["y"]})
    found = run(frame, None, "{{ row }}").frame
    pd.testing.assert_frame_equal(found.iloc[:, :3], frame)
    assert list(found.columns[3:]) == [("answer_2", ""), ("error_2", "")]


def test_a_files_own_column_is_kept_beside_a_partition_of_its_name(batch):
    for year, own in ((2025, 1999), (2026, 2026)):
        Path(f"in/year={year}").mkdir(parents=True)
        pq.write_table(pa.table({"text": ["a"], "year": [own]}), f"in/year={year}/0.parquet")
    batch.run(source="in", output="out/")
    files = sorted(Path("out").rglob("*.parquet"))
    assert [pq.ParquetFile(file).read()["year"][0].as_py() for file in files] == [1999, 2026]
    batch.run(source="in")
    assert (batch.column("year"), batch.column("year_2")[0]) == (["1999", "2026"], "2025")


@pytest.mark.parametrize("piece_rows", [1, 512])
def test_json_goes_to_parquet_as_the_same_value_or_as_text(batch, monkeypatch, piece_rows):
    monkeypatch.setattr(arrow_tables, "_ROWS", piece_rows)
    columns = {
        "money": ["12345678901234567.89", "1.5"],
        "flag": ["1.5", "true"],
        "list": ["[1.5]", "[true]"],
        "field": ['{"a": 1.5}', '{"a": true}'],
        "far": ["1E+400", "1"],
    }
    rows = (", ".join(f'"{k}": {v[at]}' for k, v in columns.items()) for at in range(2))
    Path("in.jsonl").write_text("".join(f'{{"text": "a", "plain": 0.1, {row}}}\n' for row in rows))
    batch.run(source="in.jsonl", output="out.parquet")
    found = pq.read_table("out.parquet").to_pydict()
    assert ({name: found[name] for name in columns}, found["plain"]) == (columns, [0.1, 0.1])


def test_a_long_number_in_an_answer_keeps_its_digits(batch):
    batch.write('{"n": 12345678901234567.89}')
    schema = {"type": "object", "properties": {"n": {"type": "number"}}}
    batch.run("--schema", json.dumps(schema), output="out.parquet")
    assert pq.read_table("out.parquet")["n"].to_pylist() == [Decimal("12345678901234567.89")]


def test_files_whose_types_differ_keep_their_values(batch):
    def periods(frequency):
        return pa.array(pd.period_range("2026-01-01", periods=1, freq=frequency).array)

    single = pa.array([19.99], pa.float32())
    pairs = {
        "money": ([Decimal("1234567.89")], single, ["1234567.89", "19.99"]),
        "width": (single, [0.1], [19.99, 0.1]),
        "count": ([2**24 + 1], single, [2**24 + 1, 19.99]),
        "period": (periods("M"), periods("D"), ["2026-01", "2026-01-01"]),
    }
    Path("in").mkdir()
    for at in range(2):
        columns = {name: pair[at] for name, pair in pairs.items()}
        pq.write_table(pa.table({"text": ["a"], **columns}), f"in/{at}.parquet")
    batch.run(source="in", output="out.parquet")
    found = pq.read_table("out.parquet", columns=list(pairs)).to_pydict()
    assert found == {name: pair[2] for name, pair in pairs.items()}


def test_the_categories_of_several_files_all_fit(batch):
    Path("in").mkdir()
    for at in range(2):
        kinds = pd.Categorical([f"{at}-{n}" for n in range(100)])
        pd.DataFrame({"text": "a", "kind": kinds}).to_parquet(f"in/{at}.parquet")
    batch.run("--temperature", 0, source="in", output="out.parquet")
    assert pd.read_parquet("out.parquet")["kind"].nunique() == 200


def test_many_categories_are_not_stored_again_with_every_part():
    names = [f"{n:0100}" for n in range(3000)]
    table = pa.table({"text": pa.array(names).dictionary_encode()})
    pq.write_table(table, "in.parquet", row_group_size=300)
    for given in (
        "in.parquet",
        pa.concat_tables(table[at : at + 300] for at in range(0, 3000, 300)),
    ):
        spec = BatchSpec(input=given, output="out.parquet", prompt="{{ text }}")
        with prepared(spec, Reporter()) as work:
            chunks = [chunk for part in work.layout.originals for chunk in part["text"].chunks]
        assert sum(len(chunk.dictionary) for chunk in chunks) == 3000
        assert pa.chunked_array(chunks).to_pylist() == names


def test_a_small_file_that_expands_is_read_a_few_megabytes_at_a_time():
    shared = pa.DictionaryArray.from_arrays([0] * 4096 + [1] * 200, ["a", "x" * 200_000])
    pq.write_table(pa.table({"text": shared}), "in.parquet", store_schema=False)
    parts = [(len(part), part.nbytes) for part in parquet_file.tables(Path("in.parquet"))]
    assert sum(rows for rows, _ in parts) == 4296
    assert max(size for _, size in parts) < 12 << 20


def test_a_wide_file_of_nulls_is_read_a_few_rows_at_a_time():
    pq.write_table(pa.table({f"c{n}": pa.nulls(2000) for n in range(500)}), "in.parquet")
    rows = [len(part) for part in parquet_file.tables(Path("in.parquet"))]
    assert (sum(rows), max(rows) < 1100) == (2000, True)


def test_a_long_cell_that_rows_share_waits_on_disk_once():
    terms = random.Random(0).randbytes(50_000).hex()
    table = pa.table({"text": ["a"] * 60, "n": range(60), "terms": [terms] * 59 + [terms[1:]]})
    spec = BatchSpec(input=table, output="out.parquet", prompt="{{ text }}")
    with prepared(spec, Reporter()) as work:
        ((pages,),) = work.journal.select("PRAGMA temp.page_count")
        assert pages * 4096 + work.layout.originals.path.stat().st_size < 1 << 20
        assert work.journal.size_bytes() > 60 * len(terms)
        work.claim()
        rows = [result.row for result in work.journal.results()]
        assert [row.stored() for row in work.journal.rows()] == [row.stored() for row in rows]
    assert [row.values[2] for row in rows] == table["terms"].to_pylist()
    assert [row.cells[2] for row in rows] == table["terms"].to_pylist()
