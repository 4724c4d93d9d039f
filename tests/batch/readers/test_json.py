import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types import CreateEmbeddingResponse

from infer_cli.batch.readers import json_file
from infer_cli.batch.readers.json_file import Scanner
from infer_cli.batch.rows import json_values
from tests.rig.batches import prompts_of, refusal, rows_of
from tests.rig.samples.inputs import BEDROCK, CHAT, embedding, request, values

RECORDS = [{"id": "007", "text": "Café"}, {"id": "2", "text": "two\nlines"}]
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)
SAVED = {
    "lines": LINES.encode(),
    "powershell": json.dumps(RECORDS, indent=4).replace("\n", "\r\n").encode("utf-16"),
    "array": json.dumps(RECORDS, ensure_ascii=False).encode(),
    "windows": json.dumps(RECORDS, ensure_ascii=False).encode("cp1252"),
    "concatenated": "".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "arrays joined": "\n".join(json.dumps([record]) for record in RECORDS).encode(),
    "commas": LINES.replace("}\n", "},\n").encode(),
    "wrapped": json.dumps({"tags": ["a"], "data": RECORDS, "links": [{"to": 1}]}).encode(),
    "wrapped twice": json.dumps({"text": "ok", "reply": {"items": RECORDS}}, indent=1).encode(),
    "key case": LINES.replace("text", "Text").encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_records_read_the_same_however_they_were_saved(saved):
    Path("in").write_bytes(saved)
    assert [row.cells for row in rows_of("in")] == [list(r.values()) for r in RECORDS]


@given(st.lists(values, max_size=4), st.integers(1, 9), st.sampled_from([None, 1]))
def test_any_values_survive_any_cut_of_the_text(items, step, indent):
    text = " ".join(json.dumps(item, indent=indent) for item in items)
    pieces = (text[at : at + step] for at in range(0, len(text), step))
    scanner = Scanner(pieces, json_values.DECODER)
    assert [scanner.value() for _ in items] == items
    assert (scanner.peek(), scanner.line) == ("", text.count("\n") + 1)


@given(values)
def test_any_value_prints_as_it_was_written(value):
    text = json.dumps({"a": value}, ensure_ascii=False)
    assert str(json_values.RECORDS.decode(text)) == text


def test_values_are_unchanged_and_keys_may_differ(batch, llm):
    Path("in.jsonl").write_text(
        '{"text": 1.10, "big": 12345678901234567890123, "ok": true}\n'
        '{"more": {"a": [1e3, null]}, "Text": "b", "ok": null}\n{"ok": false}\n'
    )
    told = batch.run(source="in.jsonl", prompt="<{{ text }}{{ ok }}>").err
    assert "'text' is missing from 1 of the records, first at line 3" in told
    assert batch.rows() == [
        ["text", "big", "ok", "more", "Text", "answer", "error"],
        ["1.10", "12345678901234567890123", "true", "", "", "<1.10true>", ""],
        ["", "", "", '{"a": [1e3, null]}', "b", "<b>", ""],
        ["", "", "false", "", "", "<false>", ""],
    ]


def test_a_template_reaches_into_nested_values():
    Path("in.jsonl").write_text('{"order": {"items": [{"n": 2.50}, {"n": 1}]}, "paid": false}')
    prompt = "{% for i in order.items %}{{ i.n }};{% endfor %}{{ 'paid' if paid else 'due' }}"
    assert prompts_of("in.jsonl", prompt) == ["2.50;1;due"]


def test_the_limit_is_on_a_record_and_not_on_the_array(monkeypatch):
    monkeypatch.setattr(json_file, "MAX_ROW_CHARACTERS", 100_000)
    Path("in.json").write_text(json.dumps({"data": [{"text": "x" * 90_000}] * 5}))
    assert len(rows_of("in.json")) == 5
    Path("in.json").write_text(json.dumps([{"text": "x" * 400_000}]))
    assert "over the limit" in refusal("in.json")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[\n {"text": 1},\n {"text" 2},\n {"text": 3},\n {oops}\n]', ["line 3:", "line 5:"]),
        ('[\n{"text": 1},\n{"text": 2}', ["line 1:", "cut short"]),
        ('{"data": [\n{"text": 1},\n{"text": 2', ["line 3:", "not valid JSON"]),
        ('{"text": "a", "text": "b"}', ["'text' is there twice"]),
        ('{"text": 1}\n/a"}', ["line 2:"]),
        ('["a"]', ["must be a JSON object"]),
        ('{"txt": 1}\n{"id": 2}', ["Did you mean txt?", "'txt', 'id'"]),
        ('{"a": [{"text": 1}], "b": [{"text": 2}]}', ["several lists of records: a, b"]),
        ('{"text": {"0": "a", "1": "b"}}', ['orient="records"']),
        ('{"text": ' + "[" * 70 + "]" * 70 + "}", ["nested more than 64"]),
    ],
)
def test_bad_records_are_refused_with_the_cause(content, words):
    Path("in.json").write_text(content)
    told = refusal("in.json")
    assert [word for word in words if word not in told] == []


def test_records_without_a_prompt_are_told_to_add_one():
    Path("in.jsonl").write_text(LINES)
    assert "needs --prompt. Its columns are 'id', 'text'" in refusal("in.jsonl", None)


@pytest.mark.parametrize("body", BEDROCK.values(), ids=BEDROCK)
def test_bedrock_bodies_become_one_chat_request(body):
    records = [{"recordId": "R1", "modelInput": body}, {"modelInput": body}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert [(r.request.custom_id, r.request.body) for r in rows_of("in.jsonl", None)] == [
        ("R1", CHAT),
        (None, CHAT),
    ]


def test_what_bedrock_bodies_cannot_carry_over_is_refused():
    def write(*changes):
        records = ({"modelInput": BEDROCK["converse"] | change} for change in changes)
        Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))

    write({"guardrailConfig": {"guardrailIdentifier": "g"}}, {"inferenceConfig": {"other": 1}})
    told = refusal("in.jsonl", None)
    assert 'line 1: "guardrailConfig" in "modelInput" cannot be applied' in told
    assert 'line 2: "other" in "inferenceConfig" cannot be applied' in told
    write({"messages": [{"role": "user", "content": [{"image": {}}]}]}, {"toolConfig": {"a": 1}})
    told = refusal("in.jsonl", None)
    assert "line 1: it has a block of the kind 'image'" in told
    assert "line 2: it uses tools" in told


SHAPE = {"type": "object", "required": ["a"]}
HELD_TO_SHAPE = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SHAPE}}
}
TEXT_FORMAT = {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(SHAPE)}}}


@pytest.mark.parametrize(
    ("kind", "given", "sent"),
    [
        ("converse", {"requestMetadata": {"a": "b"}, "guardrailConfig": None}, {}),
        ("converse", {"outputConfig": {"textFormat": TEXT_FORMAT}}, HELD_TO_SHAPE),
        (
            "converse",
            {"additionalModelRequestFields": {"inferenceConfig": {"topK": 5}}},
            {"top_k": 5},
        ),
        ("anthropic", {"output_config": {"effort": "low"}}, {"reasoning_effort": "low"}),
        (
            "anthropic",
            {"output_config": {"format": {"type": "json_schema", "schema": SHAPE}}},
            HELD_TO_SHAPE,
        ),
        (
            "anthropic",
            {"thinking": {"type": "enabled", "budget_tokens": 4}},
            {"chat_template_kwargs": {"enable_thinking": True}}
            | {"thinking_budget_tokens": 4, "thinking_token_budget": 4},
        ),
    ],
)
def test_bedrocks_settings_are_carried_over(kind, given, sent):
    Path("in.jsonl").write_text(json.dumps({"modelInput": BEDROCK[kind] | given}))
    assert rows_of("in.jsonl", None)[0].request.body == CHAT | sent


def test_a_responses_settings_are_carried_over_or_refused():
    def write(**more):
        Path("in.jsonl").write_text(request(url="/v1/responses", body={"input": "u", **more}))

    write(reasoning={"effort": "low"}, text={"verbosity": "low"}, top_logprobs=2, store=False)
    assert rows_of("in.jsonl", None)[0].request.body == {
        "messages": [{"role": "user", "content": "u"}],
        "reasoning_effort": "low",
        "verbosity": "low",
        "top_logprobs": 2,
        "logprobs": True,
    }
    for name in ("conversation", "previous_response_id", "tools", "tool_choice"):
        write(**{name: "required"})
        assert f'line 1: "{name}" in "body" cannot be applied' in refusal("in.jsonl", None)


def test_embeddings_in_and_out(batch, llm):
    Path("in.jsonl").write_text(f"{embedding('a', 'one')}\n{embedding('b', ['x', 'yy'])}")
    batch.run(source="in.jsonl", prompt=None)
    assert batch.column("answer") == ["[3,0.5]", "[[1,0.5],[2,0.5]]"]
    assert "stream" not in llm.bodies[0]
    batch.run(source="in.jsonl", output="out.jsonl", prompt=None)
    body = json.loads(Path("out.jsonl").read_text().splitlines()[0])["response"]["body"]
    assert CreateEmbeddingResponse.model_validate(body).data[0].embedding == [3, 0.5]
    assert "--max-tokens has no use" in refusal("in.jsonl", None, max_tokens=5)
    Path("in.jsonl").write_text(f"{embedding('a', 'one')}\n{request('b')}")
    assert "line 2: embeddings and completions need a batch each" in refusal("in.jsonl", None)
