"""Seeded tables of every type, as pandas, Polars, Arrow and DuckDB make them."""

import datetime as dt
import random
import uuid
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 7
_EPOCH = dt.datetime.fromisoformat("1970-01-01")


def _kinds(rng):
    """Each Arrow type, with what makes a value of it."""

    def whole(low, high):
        return lambda: rng.choice([low, high, 0, rng.randint(low, high)])

    def text():
        return "x" + "".join(rng.choices('aé退🙂 ,"\\\n', k=rng.randrange(20))) + "z"

    def number():
        return rng.choice(
            [round(rng.uniform(-99, 99), 2), rng.random() * 10 ** rng.randint(-9, 30)]
        )

    def decimal(digits, scale):
        return lambda: Decimal(f"{whole(1 - 10**digits, 10**digits - 1)()}E-{scale}")

    def moment():
        return _EPOCH + dt.timedelta(microseconds=whole(-6 * 10**16, 25 * 10**16)())

    def some(make):
        return lambda: [rng.choice([make(), make(), None]) for _ in range(rng.randrange(3))]

    kinds = {pa.bool_(): lambda: rng.random() < 0.5}
    for bits in (8, 16, 32, 64):
        kinds[pa.type_for_alias(f"int{bits}")] = whole(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        kinds[pa.type_for_alias(f"uint{bits}")] = whole(0, 2**bits - 1)
    line = pa.struct({"price": pa.float32(), "fee": pa.decimal128(20, 9), "on": pa.date32()})
    return kinds | {
        pa.float32(): number,
        pa.float64(): number,
        pa.decimal128(38, 18): decimal(38, 18),
        pa.decimal128(9, 0): decimal(9, 0),
        pa.string(): text,
        pa.binary(): lambda: f"order {rng.random()}".encode(),
        pa.date32(): lambda: moment().date(),
        pa.time64("us"): lambda: moment().time(),
        pa.timestamp("us"): moment,
        pa.timestamp("us", "UTC"): lambda: moment().replace(tzinfo=dt.UTC),
        pa.timestamp("ns"): whole(-(2**62), 2**62),
        pa.dictionary(pa.int32(), pa.string()): text,
        pa.list_(pa.float32()): some(number),
        pa.list_(pa.list_(pa.string())): some(some(text)),
        pa.list_(line): some(
            lambda: {"price": number(), "fee": decimal(20, 9)(), "on": moment().date()}
        ),
        pa.map_(pa.string(), pa.int64()): lambda: {text(): whole(0, 2**62)(), "k": None},
        pa.uuid(): lambda: uuid.UUID(int=rng.getrandbits(128)).bytes,
    }


def arrow_table(seed):
    rng = random.Random(seed)
    columns = {
        f"c{at}": pa.array([None if rng.random() < 0.2 else make() for _ in range(ROWS)], kind)
        for at, (kind, make) in enumerate(_kinds(rng).items())
    }
    return pa.table({"n": range(ROWS), **columns})


def _without(table, *starts):
    return table.select([f.name for f in table.schema if not str(f.type).startswith(starts)])


def pandas_frame(seed):
    """With pandas' own types, and Python objects for the rest."""
    nullable = {"int": "Int", "uint": "UInt"}
    types = {f"{a}{n}": f"{b}{n}" for a, b in nullable.items() for n in (8, 16, 32, 64)}
    table = _without(arrow_table(seed), "map", "extension", "list<item: float")
    return table.to_pandas(
        types_mapper=lambda kind: (name := types.get(str(kind))) and pd.api.types.pandas_dtype(name)
    )


def polars_frame(seed):
    return pl.DataFrame(_without(arrow_table(seed), "extension"))


def duckdb_relation(seed):
    more = """to_months(n::INT * 5) + to_days(n::INT) + to_milliseconds(n * 40_000_001) AS span,
        [to_days(n::INT)] AS spans, DATE '9999-12-31' + n::INT * 999 AS far,
        ['infinity', '-infinity', '12000-01-01 10:00:00.5'][n % 3 + 1]::TIMESTAMP AS endless,
        ['24:00:00', '10:00:00.25'][n % 2 + 1]::TIME AS closing, 'b'::ENUM('a', 'b') AS choice"""
    return (
        duckdb.connect().from_arrow(_without(arrow_table(seed), "extension")).select(f"*, {more}")
    )


FRAMES = {
    "arrow": arrow_table,
    "pandas": pandas_frame,
    "polars": polars_frame,
    "duckdb": duckdb_relation,
}


def write(library, seed, path):
    frame = FRAMES[library](seed)
    if library == "arrow":
        pq.write_table(frame, path, row_group_size=3)
    elif library == "polars":
        frame.write_parquet(path, row_group_size=3)
    else:
        frame.to_parquet(path)


def sql(query):
    (connection := duckdb.connect()).execute("SET TimeZone = 'UTC'")
    return connection.sql(query)


def wrong_texts(path, texts):
    """The columns whose texts DuckDB does not parse back into the values that it reads itself."""
    given = sql(f"FROM '{path}'")
    (connection := duckdb.connect()).register("shown", pa.table(texts))
    checks = []
    for name, kind in zip(given.columns, map(str, given.types), strict=True):
        text = f"nullif(shown.{name}, '')"
        value = f"{text}::JSON" if kind.endswith("]") or kind.startswith("MAP") else text
        checks.append(f"bool_and({value}::{kind} IS NOT DISTINCT FROM given.{name})")
    query = f"SELECT {', '.join(checks)} FROM '{path}' given POSITIONAL JOIN shown"
    (right,) = connection.sql(query).fetchall()
    return {name: texts[name] for name, ok in zip(given.columns, right, strict=True) if not ok}


def wrong_parquet(path, written):
    """The columns that DuckDB reads differently. Arrow writes no interval, so that is text."""
    given, found = (sql(f"FROM '{place}' ORDER BY n") for place in (path, written))
    types = dict(zip(found.columns, map(str, found.types), strict=True))
    texts = found.select("COLUMNS(*)::VARCHAR").to_arrow_table().to_pydict()
    before = given.select("COLUMNS(*)::VARCHAR").to_arrow_table().to_pydict()
    wrong = []
    for name, kind in zip(given.columns, map(str, given.types), strict=True):
        if "INTERVAL" in kind:
            texts[name] = [text.replace('"', "") for text in texts[name]]
            before[name] = [text.replace("'", "") for text in before[name]]
            kind = "VARCHAR"
        if (types[name], texts[name]) != (kind, before[name]):
            wrong.append((name, types[name], texts[name], kind, before[name]))
    return wrong
