"""A row is sent whole, or it fails or is refused. An optional cell may be empty or missing."""

import json
from pathlib import Path

import pytest

from tests.rig.batches import failures_of, prompts_of, refusal
from tests.rig.samples.inputs import case


@pytest.mark.parametrize(
    ("name", "answers", "reason"),
    [
        ("joined-rows.csv", ["", "ok"], "line 2 runs over lines that look like rows"),
        ("missing-key.jsonl", ["late", ""], "blank or missing"),
        ("control-token.csv", ["a", ""], "it holds <|im_end|>"),
        ("empty-record.jsonl", ["a", "", "", "c"], "blank or missing"),
    ],
)
def test_a_doubtful_row_fails_and_is_never_sent(batch, llm, name, answers, reason):
    batch.run(source=case(name), code=3)
    assert batch.column("answer") == answers
    assert sorted(llm.prompts) == list(filter(None, answers))
    assert reason in batch.column("error")[answers.index("")]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (Path(case("split-row.csv")).read_text(), 3),
        (Path(case("broken-line.csv")).read_text(), 3),
        ("id,text\n1,My parcel is late\nRefund\n2,fine\n", 3),
        ("id\ttext\tn\nT-1\tDear team\n\nIt is late\nThanks\t2\n", 4),
        ("name;text;city\nAnn;Dear team\nMy parcel is very late;Paris\n", 3),
        ("id,text,n\n1,ends in a break\n,25\n", 3),
        ("title,text,n\nA long title of words,My parcel is very late\nso pay,25\n", 3),
    ],
)
def test_a_row_that_a_line_break_has_cut_is_refused(text, line):
    Path("in.csv").write_text(text)
    assert f"line {line}: it looks like the rest of the row on line 2" in refusal("in.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,text,note\n1,a\n2,b\n3,c,x\n4,d,\n", ["a", "b", "cx", "d"]),
        ("name,text,note\nAnn,a\nMary Jane,b\n", ["a", "b"]),
        ("text,note\nlate,x\nmy parcel is very late\n", ["latex", "my parcel is very late"]),
        ('id,text,note\n1,"Hi\nWell, yes, no",\n', ["Hi\nWell, yes, no"]),
        ('id,note,text\n1,,"Hi\nred,green,blue"\n', ["Hi\nred,green,blue"]),
        ("id,text,note\n1,,x\n,,\n2,NaN,\n3,0,\n", ["x", "NaN", "0"]),
    ],
)
def test_rows_that_only_resemble_those_are_ordinary(text, expected):
    Path("in.csv").write_text(text)
    assert prompts_of("in.csv", "{{ text }}{{ note }}") == expected


@pytest.mark.parametrize("blank", [None, "", " \n", "\u200b\xa0", float("nan")])
@pytest.mark.parametrize(
    "prompt", ["Sort: {{ text }}", "{{ ticket_id }}: {{ text }}", "{{ order.text }}"]
)
def test_a_blank_text_gets_no_answer(blank, prompt):
    records = [{"ticket_id": "T-1", "text": t, "order": {"text": t}} for t in (blank, False)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert [bool(why) for why in failures_of("in.jsonl", prompt)] == [True, False]


def test_a_blank_in_a_lone_column_is_a_failed_row_and_not_a_lost_one():
    Path("in.csv").write_text('text\na\n""\n\nb\n')
    assert [bool(why) for why in failures_of("in.csv")] == [False, True, False]


def test_the_template_may_say_what_a_blank_means_and_hold_its_own_tokens():
    Path("in.jsonl").write_text('{"text": null}\n{"text": "a<|eot_id|>"}')
    prompt = "[INST] {{ (text or 'none') | replace('<|', '< |') }}"
    assert prompts_of("in.jsonl", prompt) == ["[INST] none", "[INST] a< |eot_id|>"]


def test_ready_made_requests_are_held_to_the_same():
    near_miss, token = failures_of(case("special-token.requests.jsonl"), None)
    assert (near_miss, "<|im_end|>" in token) == (None, True)
    body = {"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": " "}]}
    Path("in.jsonl").write_text(json.dumps({"custom_id": "a", "body": body}))
    assert failures_of("in.jsonl", None) == ["its user message is blank"]


def test_the_whole_row_shows_both_columns_of_one_name():
    Path("in.csv").write_text("a,a\n1,2\n")
    assert prompts_of("in.csv", "{{ row }}") == ["a: 1\na: 2"]


@pytest.mark.parametrize("first", ["1,late", "2026-01-02 10:00,late", "My parcel is late."])
def test_a_first_row_does_not_pass_for_the_header(first):
    Path("in.csv").write_text(f"{first}\n{first}\n")
    assert "seems to have no header" in refusal("in.csv", "{{ row }}")


@pytest.mark.parametrize("header", ["0,1", "name,2026", "What could we do better?", "Q1,Q2"])
def test_a_header_may_hold_numbers_or_a_question(header):
    Path("in.csv").write_text(f"{header}\nlate{',lost' * header.count(',')}\n")
    assert failures_of("in.csv", "{{ row }}") == [None]
