"""Which record a template gets, and what its values mean there."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from infer_cli import Session
from infer_cli.batch import scoring
from infer_cli.batch.rows.template_values import as_json
from infer_cli.batch.tokens import count_images
from tests.rig.batches import Notes, failures_of, prompts_of, refusal, rows_of
from tests.rig.samples.inputs import save, values

COMMENTS = [{"text": "c1"}, {"text": "c2"}]


def lines(*records):
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    return "in.jsonl"


def test_a_record_is_not_replaced_by_its_children():
    Path("in").mkdir()
    Path("in/1.json").write_text(json.dumps({"id": 1, "text": "A", "note": "!", "comments": []}))
    Path("in/2.json").write_text(json.dumps({"id": 2, "text": "B", "comments": COMMENTS}))
    assert prompts_of("in") == ["A", "B"]
    assert prompts_of("in", "{{ text }}{{ note }}") == ["A!", "B"]
    assert "text: B" in prompts_of("in", "{{ row }}")[1]


@pytest.mark.parametrize(
    "wrapper", [{"id": 1, "tickets": COMMENTS}, {"text": COMMENTS}, {"text": "OK", "a": COMMENTS}]
)
def test_a_wrapper_gives_its_list(wrapper):
    Path("in.json").write_text(json.dumps(wrapper))
    assert prompts_of("in.json") == ["c1", "c2"]
    assert prompts_of("in.json", "{{ row }}") == ["text: c1", "text: c2"]


@pytest.mark.parametrize("own", [{"comments": COMMENTS}, {"id": 1, "data": COMMENTS}])
def test_an_object_that_may_be_either_is_refused(own):
    Path("in.json").write_text(json.dumps({"text": "A", **own}))
    assert "both itself and in its list" in refusal("in.json")


@pytest.mark.parametrize("title", ["Feedback", "Feedback,,", "Report,Feedback"])
def test_a_title_may_be_a_columns_name(title):
    text = f"{title}\n\nid,Customer,Feedback\n1,Ann,great\n2,Bob,awful\n"
    Path("in.csv").write_text(text)
    save(Data=[line.split(",") for line in text.splitlines()])
    for source in ("in.csv", "in.xlsx"):
        assert prompts_of(source, "{{ feedback }}") == ["great", "awful"]


def test_a_lone_column_may_hold_its_own_name():
    save(Data=[["text"], ["a"], ["text", "a side note"], ["b"]])
    assert prompts_of("in.xlsx") == ["a", "text", "b"]


@pytest.mark.parametrize(
    ("expression", "printed"),
    [
        ("rate", "1.10"),
        ("price * 2 ~ ' ' ~ (price + qty) ~ ' ' ~ (1 - qty) ~ ' ' ~ price / 4", "20 19 -8 2.5"),
        ("price > qty and price == 10 and rate < 1.5 and price != 9 and price >= '9'", "True"),
        ("vip == true and vip is true and nil is none and price is number", "True"),
        ("price in [10] and price is even and price is not string and -qty < 0", "True"),
        ("l|max ~ ' ' ~ l|sum ~ ' ' ~ l|sort|join(',') ~ ' ' ~ l[:2]", "100 119 9,10,100 [10, 9]"),
        ("l|select('>', 9)", "[10, 100]"),
        ("'%.1f %d %s'|format(rate, qty, rate) ~ ' {:.3f}'.format(rate)", "1.1 9 1.10 1.100"),
        ("rate|round ~ ' ' ~ rate|int ~ ' ' ~ vip|int ~ ' ' ~ '-' * qty", "1.0 1 1 ---------"),
        ("{10: 'a'}[price] ~ {'10': 'b'}[price]", "ab"),
        ("[rate, l, vip, nil]|tojson", "[1.10, [10, 9, 100], true, null]"),
        ("'#' + rate + '!' ~ rate[:3] ~ rate|truncate(9) ~ '%s' % rate", "#1.10!1.11.101.10"),
        ("price == '10' and vip == 'true' and nil == ''", "True"),
    ],
)
def test_numbers_and_booleans_have_their_meaning_and_print_as_written(expression, printed):
    Path("in.jsonl").write_text(
        '{"price": 10, "qty": 9, "rate": 1.10, "vip": true, "nil": null, "l": [10, 9, 100]}'
    )
    assert prompts_of("in.jsonl", f"{{{{ {expression} }}}}") == [printed]


def test_a_workbooks_numbers_are_numbers():
    save(Data=[["a", "b", "ok"], [10, 9, False]])
    prompt = "{{ a + b }} {{ ok }} {{ 'y' if ok else 'n' }} {{ row|tojson }}"
    assert prompts_of("in.xlsx", prompt) == ['19 FALSE n {"a": 10, "b": 9, "ok": false}']


@given(values, st.sampled_from([None, 0, 2]))
def test_json_is_laid_out_as_python_does(value, indent):
    assert as_json(value, indent) == json.dumps(value, indent=indent, sort_keys=True)


@pytest.mark.parametrize("source", [lambda *records: list(records), lines])
def test_a_nested_key_that_a_record_lacks_is_empty(source):
    orders = [{"items": [{"n": "mug"}]}, {"items": []}, {"id": 2}, None]
    given = source(*({"text": "a", "order": order} for order in orders), {"text": "a"})
    assert prompts_of(given, "{{ text }}{{ order.items[0].n }}") == ["amug", *"aaaa"]
    assert prompts_of(given, "{{ text }}{{ order.items or '-' }}")[1:] == ["a-"] * 4
    assert prompts_of(given, "{{ text }}{{ order.no|default('-') }}") == ["a-"] * 5
    for typo in ("{{ order.values }}", "{{ order.n|upper }}", "{% if order.text %}{% endif %}"):
        assert "which no record has" in refusal(given, "{{ text }}{{ order.items[0].n }}" + typo)
    assert "'a' has no 'title'" in refusal(given, "{{ text.title }}")
    assert prompts_of(given, "{{ text.title() }}") == ["A"] * 5


def test_a_column_may_have_a_methods_name():
    Path("in.csv").write_text("items,self\nI,S\n")
    assert prompts_of("in.csv", "{{ row.items }}{{ self }}{{ row.get('no') }}") == ["IS"]
    loop = "{% for k, v in row.items() %}{{ loop.index }}{{ k }}{% endfor %} {{ row.values() }}"
    assert prompts_of("in.csv", loop) == ['1items2self ["I", "S"]']
    assert "uses 'keys', which the input does not have" in refusal("in.csv", "{{ row.keys }}")


def test_a_row_as_json():
    source = lines({"id": 1, "text": "a"}, {"id": 2, "text": None})
    assert prompts_of(source, "{{ row|tojson }}")[0] == '{"id": 1, "text": "a"}'
    assert "blank" in failures_of(source, "{{ row|tojson }}")[1]


def test_a_row_with_text_needs_no_image():
    Image.new("RGB", (8, 8)).save("a.png")
    Path("in.csv").write_text('id,text,photo\n1,a,"[""a.png"", ""a.png""]"\n2,b,\n3,,\n')
    rows = rows_of("in.csv", notes=(notes := Notes()), image="photo")
    assert [bool(count_images(row.request)) for row in rows] == [True, False, False]
    assert "1 of the rows, first at line 3, have no image" in notes.said
    assert failures_of("in.csv", image="photo") == [None, None, "it has no image"]
    assert failures_of("in.csv", "{{ id }}", image="photo")[1] == "it has no image"


@pytest.mark.parametrize("missing", [float("nan"), pd.NA, pd.NaT, None])
def test_a_missing_truth_is_not_scored(llm, missing):
    rows = [{"text": "a", "t": "a"}, {"text": "b", "t": missing}]
    target = {"endpoint": f"{llm.url}/v1", "model": "m"}
    result = Session().batch(rows, prompt="{{ text }}", truth="t", **target)
    assert (result.scored, result.accuracy) == (1, 1)


def test_commas_may_group_a_numbers_digits():
    assert scoring.plain("1,000.50") == scoring.plain("1000.5")
    assert scoring.plain("1,5") != scoring.plain("15")
