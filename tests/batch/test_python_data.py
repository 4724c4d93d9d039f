import csv
import json
import os
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import MappingProxyType
from uuid import UUID

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infer_cli import paths
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.send.sender import Sender
from infer_cli.batch.spec import BatchSpec
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.reporting import Reporter
from tests.rig.batches import prompts_of, refusal, rows_of
from tests.rig.llm import stream
from tests.rig.samples.inputs import embedding, request, values


def run(llm, source, prompt="{{ text }}", **more):
    """Its records, its failures and its destination."""
    with prepared(BatchSpec(input=source, prompt=prompt, **more), Reporter()) as work:
        if work.unfinished_for("m"):
            with closing(Client(Endpoint(f"{llm.url}/v1", "", "m"))) as client:
                work.run(Sender(client), lambda: 2, lambda _: False, None, lambda _: None)
        return list(work.records()), work.write(), work.destination


def test_values_come_back_with_their_types_and_an_output_shows_them(llm):
    class Size(Enum):  # a local class cannot be pickled
        SMALL = "s"

    first = {
        "text": "a",
        "n": 7,
        "x": 1.5,
        "ok": False,
        "none": None,
        "nested": {"on": [date(2024, 3, 5), None, True]},
        "at": datetime(2024, 3, 5, 10, tzinfo=UTC),
        "price": Decimal("1.10"),
        "nan": float("nan"),
        "id": UUID(int=1),
        "blob": b"\xff\0",
        "tags": {"b", "a"},
        "count": np.int64(3),
    }
    rows = [first, MappingProxyType({"size": Size.SMALL, "text": "b"}), {"text": "c"}]
    records, *_ = run(llm, iter(rows), "<{{ text }}>", output="out.csv")
    blank = dict.fromkeys([*first, "size", "answer", "error"])
    answers = [{"answer": answer} for answer in ("<a>", "<b>", "<c>")]
    wanted = [{**blank, **r, **a} for r, a in zip(rows, answers, strict=True)]
    tags = records[0]["tags"]
    assert (type(tags), tags) == (set, first["tags"])
    wanted[0]["tags"] = tags  # equal sets may print in different orders
    assert repr(records) == repr(wanted)
    with Path("out.csv").open(newline="") as file:
        assert list(csv.reader(file))[1] == [
            *("a", "7", "1.5", "false", "", '{"on": ["2024-03-05", null, true]}'),
            *("2024-03-05 10:00:00+00:00", "1.10", "NaN", str(UUID(int=1)), "/wA="),
            *('["a", "b"]', "3", "", "<a>", ""),
        ]


@settings(max_examples=25)
@given(values | st.booleans() | st.floats())
def test_a_dict_gives_the_same_prompt_and_cells_as_its_line_of_json(value):
    record, prompt = {"id": "a", "text": value}, "{{ text }}|{{ row }}"
    Path("in.jsonl").write_text(json.dumps(record))
    assert rows_of([record], prompt)[0][:3] == rows_of("in.jsonl", prompt)[0][:3]


def test_a_template_can_calculate_with_the_values():
    row = {"n": 2, "on": date(2024, 3, 5), "note": None, "v": np.arange(2000)}
    prompt = "{{ n + 1 }} {{ on.year }} <{{ note | upper }}> {{ note is none }} {{ v }}"
    assert prompts_of([row], prompt) == [f"3 2024 <> true {list(range(2000))}"]


def test_the_same_call_resumes_from_a_private_journal_and_writes_no_file(llm):
    rows = [{"text": text} for text in "aab"]
    _, failures, place = run(llm, rows, limit=2)
    assert (place.name, place.journal.parent) == (None, paths.home() / "batches")
    assert (failures, len(llm.bodies)) == ({}, 2)
    for _ in range(2):
        assert [r["answer"] for r in run(llm, (dict(row) for row in rows))[0]] == list("aab")
    assert len(llm.bodies) == 3
    assert run(llm, rows[1:])[2].journal != place.journal
    assert [path.stat().st_mode & 0o077 for path in (place.journal, place.journal.parent)] == [0, 0]
    assert {p.parent for p in Path.cwd().rglob("*") if p.is_file()} == {place.journal.parent}


def test_a_file_is_known_by_its_resolved_path(llm):
    Path("in.csv").write_text("text,n,n\na,007,\n")
    Path("link.csv").symlink_to("in.csv")
    expected = [{"text": "a", "n": "007", "n_2": "", "answer": "a", "error": None}]
    assert run(llm, "in.csv")[0] == run(llm, str(Path("link.csv").absolute()))[0] == expected
    assert len(llm.bodies) == 1


def test_a_dry_run_leaves_nothing_behind():
    with prepared(BatchSpec(input=[{"text": "a"}], prompt="{{ text }}"), Reporter()) as work:
        assert work.workload("m").rows == 1
    assert not work.destination.journal.parent.exists()


def test_json_and_workbooks_keep_their_types(llm):
    row = {"text": "a", "n": 7, "x": 1.5, "ok": True, "none": None}
    Path("in.jsonl").write_text(json.dumps(row | {"more": [{"n": 1}, None]}))
    book, when = openpyxl.Workbook(), datetime(2024, 3, 5, 10)  # noqa: DTZ001
    book.active.append([*row, "more"])
    book.active.append([*row.values(), when])
    book.save("in.xlsx")
    for source, more in (("in.jsonl", [{"n": 1}, None]), ("in.xlsx", when)):
        expected = row | {"more": more, "answer": "a", "error": None}
        assert repr(run(llm, source)[0]) == repr([expected])


def test_a_schema_may_be_a_mapping_and_its_fields_have_their_json_types(llm):
    schema = MappingProxyType({"properties": {"text": {}, "n": {"type": "integer"}, "tags": {}}})
    rows = [{"text": '{"text": false, "n": 0}'}, {"text": '{"tags": [1.5]}'}, {"text": "prose"}]
    records, failures, _ = run(llm, rows, schema=schema)
    found = [[record[name] for name in ("text_2", "n", "tags")] for record in records]
    assert repr(found) == repr([[False, 0, None], [None, None, [1.5]], [None] * 3])
    assert [bool(record["error"]) for record in records] == [False, False, True]
    assert failures == {"schema": 1}


def test_dicts_are_requests_when_there_is_no_prompt(llm):
    llm.reply = lambda web, text: web.send(400, {}) if text == "to b" else stream(web, text)
    records, *_ = run(llm, [json.loads(request(name)) for name in "ab"], None)
    assert records == [
        {"custom_id": "a", "answer": "to a", "error": None},
        {"custom_id": "b", "answer": None, "error": "http_400: HTTP 400: {}"},
    ]
    assert run(llm, [json.loads(embedding("a", "one"))], None)[0][0]["answer"] == [3, 0.5]


def circular():
    held = []
    held.append(held)
    return held


def asking(**body):
    return [{"custom_id": "a", "body": {"messages": [{"role": "user", "content": "a"}], **body}}]


@pytest.mark.parametrize(
    ("source", "more", "words"),
    [
        ([{"text": "a"}, "b"], {}, "row 2: it is of type str; make each row a dict"),
        ([{"text": "a", 0: 1}], {}, "row 1: its key 0 is not text"),
        ([{"text": object()}], {}, "row 1: in 'text', a value of type object has no text"),
        ([{"text": circular()}], {}, "row 1: in 'text', it is nested more than 64"),
        ([{"text": b"a"}], {}, "row 1: --prompt fails here: it would print bytes"),
        ([{"text": {}}], {"prompt": "{{ text.a }}"}, "'text.a', which no record has"),
        ([{"txt": "a"}], {}, "Did you mean txt?"),
        ([], {}, "The input has no rows"),
        ({"text": "a"}, {}, "one dict for each row"),
        (os.terminal_size((1, 2)), {}, "Give a data frame or a list of dicts"),
        ([{"text": "a"}], {"sheet": "s"}, "--sheet applies only to files"),
        ([{"text": "a"}], {"schema": {"const": date.min}}, "--schema is not JSON data"),
        ([{"text": date.min}], {"prompt": None}, "so it needs --prompt"),
        (asking(), {}, "Leave --prompt out"),
        (asking(seed=date.min), {"prompt": None}, "row 1: it holds a value of type date"),
        (asking(seed=float("nan")), {"prompt": None}, "row 1: NaN is not a JSON number"),
        (asking() * 2, {"prompt": None}, "row 2: the custom_id 'a' is also on row 1"),
    ],
)
def test_bad_data_is_refused_with_its_row_and_the_fix(source, more, words):
    assert words in refusal(source, **more)
