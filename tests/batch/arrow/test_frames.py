import pickle

import duckdb
import nbclient
import nbformat
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from infer_cli import BadInput, Session
from tests.rig.command import ROOT

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}}


@pytest.fixture
def run(llm):
    def call(rows, prompt="{{ text }}", **more):
        return Session().batch(rows, prompt=prompt, endpoint=f"{llm.url}/v1", model="m", **more)

    return call


def test_pandas_comes_back_with_its_index_and_resumes(run, llm):
    frame = pd.DataFrame(
        {"text": ['{"n": 1}', "no", '{"n": 3}'], 0: [1, "a", None], "gap": [0.5, None, 1]},
        index=pd.MultiIndex.from_tuples([("b", 2), ("a", 1), ("a", 1)], names=["shop", None]),
    )
    before = frame.copy()
    found = run(frame, schema=COUNT).to_pandas()
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(found.iloc[:, :3], before)
    assert (found["n"].tolist(), str(found["n"].dtype)) == ([1, pd.NA, 3], "Int64")
    assert run(frame, schema=COUNT).sent == 0
    assert run(frame, "{{ shop }}:{{ gap }}").frame["answer"].tolist() == ["b:0.5", "a:", "a:1.0"]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_sample_of_any_frame_comes_back_as_the_same_kind(run, make):
    frame = make({"text": [f"row {n}" for n in range(50)]})
    result = run(frame, sample=5)
    assert type(result.frame) is type(frame)
    for found in (result.to_pandas(), result.to_polars(), result.to_arrow().to_pydict()):
        assert list(found["answer"]) == list(found["text"]) != [f"row {n}" for n in range(5)]
    assert pickle.loads(pickle.dumps(result)).rows == 5


def test_every_other_input_gives_a_frame_too(run, batch):
    batch.write("a", "b")
    inputs = [("in.csv", "out.csv"), ("in.csv", None), ([{"text": "a"}, {"text": "b"}], None)]
    for rows, output in [*inputs, (duckdb.sql("FROM 'in.csv'"), None)]:
        assert run(rows, output=output).to_pandas()["answer"].tolist() == ["a", "b"]
    with pytest.raises(BadInput, match=r"collect\(\)"):
        run(pl.LazyFrame({"text": ["a"]}))


@pytest.mark.slow
def test_the_example_notebook_runs_and_shows_its_progress(parts, monkeypatch, tmp_path):
    from tests.rig.parts import CACHE

    assert parts.model
    assert parts.engine
    monkeypatch.setenv("INFER_CLI_CACHE", str(CACHE))
    monkeypatch.delenv("INFER_CLI_LLAMA_SOURCES")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    book = nbformat.read(ROOT / "examples/data-frame.ipynb", 4)
    nbclient.NotebookClient(book, timeout=600).execute()
    shown = str([output for cell in book.cells for output in cell.get("outputs", ())])
    assert '<progress value="4" max="4">' in shown
    assert "Sent 0 rows" in shown
