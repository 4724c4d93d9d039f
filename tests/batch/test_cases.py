"""Files and schemas that have gone wrong elsewhere, and their siblings."""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.protocol import schema
from infer_cli.batch.protocol.grammar import for_engines, grammar_pattern
from infer_cli.batch.readers.table import CsvRows
from infer_cli.batch.rows.record import Problems
from infer_cli.reporting import Reporter
from tests.rig.batches import Notes, prompts_of, refusal, rows_of
from tests.rig.samples.inputs import case


@pytest.mark.parametrize("prompt", ["{{ row }}", "{{ note }}"])
def test_a_row_with_a_cell_too_many_never_becomes_the_header(prompt):
    assert "line 4: 3 cells under 2 columns" in refusal(case("extra-cell.csv"), prompt)


def test_a_comma_in_a_lone_column_does_not_make_a_header():
    Path("in.csv").write_text("text\nhello, world\nsecond\nthird\n")
    assert len(prompts_of("in.csv", "{{ row }}")) == 3


def test_a_line_of_separators_is_no_row():
    Path("in.csv").write_text("id,text\n1,a\n,\n2,b\n")
    assert prompts_of("in.csv", notes=(notes := Notes())) == ["a", "b"]
    assert "1 of the rows, first at line 3, have only empty cells" in notes.said


@pytest.mark.parametrize(
    ("name", "prompt", "expected"),
    [
        ("stray-quote.tsv", "{{ text }}", ['"Great product', "fine", 'the screen is 15"', "ok"]),
        ("from-in-body.mbox", "{{ subject }}", ["one", "two"]),
        ("crlf-in-cell.csv", "{{ text }}", ["one\ntwo"]),
        ("flat-package.xlsx", "{{ text }}", ["hello"]),
    ],
)
def test_the_right_rows(name, prompt, expected):
    assert prompts_of(case(name), prompt) == expected


def test_merged_cells_and_dates_of_other_calendars():
    rows = [row.cells for row in rows_of(case("merged-and-formats.xlsx"), "{{ row }}")]
    assert rows[0][1] == rows[1][1] == "merged"
    assert any(re.fullmatch(r"\d{4}-03-15", cell) for cells in rows for cell in cells)


def test_what_a_folder_leaves_out_is_said():
    for name in ("a.txt", ".draft.txt", ".old/b.txt"):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text("x")
    assert len(rows_of("in", notes=(notes := Notes()))) == 1
    assert "Leaving out 2 hidden" in notes.said


def test_requests_for_other_routes_become_chats():
    (row,) = rows_of(case("responses.requests.jsonl"), None, notes := Notes())
    roles = [message["role"] for message in row.request.body["messages"]]
    assert (roles, row.request.body["max_tokens"]) == (["system", "user"], 40)
    assert "sent as chat completions" in notes.said
    for url in ("/chat/completions", "v1/chat/completions/", "/api/paas/v4/chat/completions"):
        Path("in.jsonl").write_text(
            json.dumps({"custom_id": "a", "url": url, "body": row.request.body})
        )
        assert rows_of("in.jsonl", None)[0].request.route == "/v1/chat/completions"


def test_images_are_refused_for_a_text_model_before_anything_starts(cli):
    content = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]
    body = {"messages": [{"role": "user", "content": content}]}
    Path("in.jsonl").write_text(json.dumps({"custom_id": "a", "body": body}))
    assert (
        "reads only text"
        in cli("batch", "in.jsonl", "--dry-run", "--model", "qwen3-8b", code=2).err
    )
    assert (
        cli("batch", "in.jsonl", "--dry-run", "--model", "qwen3-vl-8b", "--json").json["rows"] == 1
    )


CELLS = st.text(st.sampled_from('ab ,;"\t\né'), max_size=6).map(lambda text: f"x{text}")


@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
def test_whatever_a_csv_writer_writes_is_read_back(rows, mark, by_name):
    csv.writer(held := io.StringIO(), delimiter=mark, lineterminator="\n").writerows(
        [list("abc"), *rows]
    )
    read = CsvRows(io.StringIO(held.getvalue()), ["b"] * by_name, problems := Problems("in"))
    assert ([cells for _, cells in read], problems.found) == (rows, {})


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", {"day": "2024-02-29"}, {"day": "2023-02-30"}),
        ("cents", {"price": 19.99}, {"price": 19.995}),
        ("digit-class", {"order": "1234"}, {"order": "1234\n"}),
        ("digit-class", {"order": "0000"}, {"order": "١٢٣٤"}),
        ("unanchored", {"order": "no. 1234"}, {"order": "123"}),
        ("unicode-class", {"name": "Zoë"}, {"name": "R2"}),
        ("long-string", {"who": "a" * 2000}, {"who": "a" * 2001}),
        ("wrapped", {"n": 1}, {"n": "1"}),
    ],
)
def test_each_schema_is_checked_in_full(name, good, bad):
    wanted = schema.load(case(f"{name}.schema.json"), Reporter())
    assert wanted.violation(json.dumps(good)) is None
    assert wanted.violation(json.dumps(bad))


@pytest.mark.parametrize(
    "kind",
    [
        "date",
        "time",
        "date-time",
        "duration",
        "email",
        "hostname",
        "ipv4",
        "ipv6",
        "uri",
        "iri",
        "uuid",
    ],
)
def test_every_standard_format_is_checked(kind):
    assert schema.Schema({"type": "string", "format": kind}).violation('"no good: \\\\"')


def test_fields_come_by_reference_and_by_composition():
    part = {"$defs": {"base": {"properties": {"a": {}}}}, "properties": {"z": {}}}
    part |= {"allOf": [{"$ref": "#/$defs/base"}], "oneOf": [{"properties": {n: {}}} for n in "bc"]}
    assert list(schema.Schema(part).fields) == list("zabc")


@given(
    st.sampled_from(
        [r"^\d{4}$", "[0-9]{2}", r"^[\w.-]+@\w+\.com$", r"^(?:a|b)+?$", "^a-", r"^[^a]\s?$"]
    ),
    st.text("ab01-. @com", max_size=9),
)
def test_a_rewritten_pattern_allows_the_same_texts(pattern, text):
    assert bool(re.fullmatch(grammar_pattern(pattern), text)) == bool(re.search(pattern, text))


def test_what_an_engine_cannot_take_is_left_to_the_check():
    fields = {"pattern": {"pattern": r"^(?!x)\p{L}$", "maxLength": 2000, "format": "email"}}
    assert for_engines({"properties": fields, "not": {}}) == {"properties": {"pattern": {}}}


def test_references_are_written_out_unless_they_recur():
    leaf = {"$ref": "#/$defs/Leaf"}
    nested = {"$ref": "#/$defs/Pair", "$defs": {"Pair": {"items": leaf}, "Leaf": {"const": 1}}}
    assert for_engines(nested) == {"items": {"const": 1}}
    endless = for_engines({"properties": {"a": leaf}, "$defs": {"Leaf": {"items": leaf}}})
    assert endless["properties"] == {"a": {"items": leaf}}
    assert "Leaf" in endless["$defs"]


def test_references_that_multiply_stay_small():
    levels = {f"L{n}": {"anyOf": [{"$ref": f"#/$defs/L{n + 1}"}] * 2} for n in range(40)}
    schema = {"$ref": "#/$defs/L0", "$defs": levels | {"L40": {"const": 1}}}
    assert len(json.dumps(for_engines(schema))) < 20_000
