"""--sample, --labels, --truth and `compare`."""

import json
from pathlib import Path

import pydantic
import pytest

from infer_cli import BadInput, Session
from infer_cli.batch import scoring, spec
from infer_cli.reporting import Reporter
from tests.rig.llm import stream


@pytest.fixture
def numbers():
    rows = "".join(f"{n} <script>,{'odd' if n % 2 else 'even'}\n" for n in range(400))
    Path("in.csv").write_text(f"text,kind\n{rows}")


def parity(wrong=lambda number: False):
    def reply(web, text):
        number = int(text.split()[0])
        stream(web, json.dumps({"label": "odd" if (number + wrong(number)) % 2 else "even"}))

    return reply


def test_a_sample_is_spread_nested_and_reused(batch, llm, numbers):
    batch.run("--sample", 20)
    drawn = [int(text.split()[0]) for text in batch.column("text")]
    assert (drawn, max(drawn) > 300, min(drawn) < 100) == (sorted(drawn), True, True)
    assert [batch.run(*more, "--json").json["sent"] for more in (("--sample", 50), ())] == [30, 350]


def test_labels_are_scored_and_a_failed_row_is_wrong(batch, llm, numbers):
    usual = parity(lambda number: number % 10 == 1)
    llm.reply = lambda web, text: (
        stream(web, "maybe") if text.startswith("0 ") else usual(web, text)
    )
    words = ("--labels", "odd,even", "--truth", "kind", "--limit", 100)
    found = batch.run(*words, "--json", code=3).json
    assert (found["accuracy"], found["failures"]) == (0.89, {"label": 1})
    assert found["confusions"] == [{"field": None, "truth": "odd", "answer": "even", "rows": 10}]
    assert batch.rows()[:3:2] == [
        ["text", "kind", "label", "confidence", "error"],
        ["1 <script>", "odd", "even", "", ""],
    ]
    assert "odd\neven" in llm.bodies[0]["messages"][0]["content"]
    assert "Accuracy: 89.0% of 100 rows (81.4% to 93.7%)." in batch.run(*words, code=3).out


@pytest.mark.parametrize(
    ("words", "prompt", "said"),
    [
        (("--truth", "kinds"), "{{ text }}", "Did you mean kind"),
        (("--truth", "kind"), "{{ row }}", "would show the model 'kind'"),
        (("--truth", "kind"), "{{ text }} {{ row.kind }}", "would show the model 'kind'"),
        (("--labels", "labels.txt"), "{{ text }}", "neither a file nor a list"),
        (("--labels", "a,a"), "{{ text }}", "from 2 to"),
        (("--sample", 2, "--limit", 2), "{{ text }}", "not both"),
        (("--extra-body", "[]"), "{{ text }}", "must be a JSON object"),
    ],
)
def test_mistakes_send_nothing(batch, llm, numbers, words, prompt, said):
    assert said in batch.run(*words, prompt=prompt, code=2).err
    assert llm.bodies == []


def test_a_pydantic_class_is_a_schema_whose_fields_are_scored(llm):
    class Order(pydantic.BaseModel):
        city: str
        count: int

    truth = {"city": "Paris", "count": 2}
    rows = [{"text": json.dumps({"city": "paris", "count": n}), "right": truth} for n in (2, 3)]
    asked = {"prompt": "{{ text }}", "schema": Order, "truth": "right", "model": "m"}
    result = Session().batch(rows, endpoint=f"{llm.url}/v1", **asked)
    assert (result.accuracy, result.field_accuracy) == (0.5, {"city": 1, "count": 0.5})


def test_answers_that_are_nearly_all_alike_get_a_warning(batch):
    batch.write(*["same"] * 19, "other")
    assert "19 of the 20 answers are the same" in batch.run().out
    batch.write(*["same"] * 17, *"abc")
    assert "Warning" not in batch.run().out


def test_a_sample_takes_rows_that_have_a_truth(batch, llm):
    rows = "".join(f"{n},{'even' if n % 50 == 0 else ''}\n" for n in range(1000))
    Path("in.csv").write_text(f"text,kind\n{rows}")
    llm.reply = parity()
    words = ("--labels", "odd,even", "--truth", "kind", "--json")
    assert [batch.run(*words, "--sample", n).json["scored"] for n in (5, 100)] == [5, 20]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("[1.10,1.1,2]", ["1.10", "1.1", "2"]),
        ("退款\u3000希望\n配送\n", ["退款\u3000希望", "配送"]),
        ("می\u200cشود\r\nنیست\r\n", ["می\u200cشود", "نیست"]),
        ("[bug] crash\n[idea] faster\n", ["[bug] crash", "[idea] faster"]),
        ('["a, b", true]', ["a, b", "true"]),
        ("late, or lost\nfine\n", ["late, or lost", "fine"]),
    ],
)
def test_labels_are_read_as_they_are_written(given, wanted):
    Path("labels.txt").write_bytes(given.encode())
    assert list(spec.load_labels("labels.txt", Reporter())) == wanted


@pytest.mark.parametrize("given", ["[a,b]", '["a", "b"', "{a: x, b: y}", '[["a"], ["b"]]'])
def test_broken_json_is_not_split_at_its_commas(given):
    with pytest.raises(BadInput, match=r"not valid JSON|not a label"):
        spec.load_labels(given, Reporter())


def test_the_model_sees_each_labels_description(batch, llm):
    batch.write("odd")
    batch.run("--labels", '{"odd": "1, 3 and 5", "even": "2, 4 and 6"}')
    assert llm.bodies[0]["messages"][0]["content"].endswith("odd: 1, 3 and 5\neven: 2, 4 and 6")
    assert batch.column("label") == ["odd"]


@pytest.mark.parametrize(
    ("truth", "given", "field", "listed", "right"),
    [
        ('["Émile"]', ["Émile"], "names", (), True),
        ("caf\u00e9", "cafe\u0301", "", (), True),
        ("1.1", "1.10", "", ("1.1", "1.10"), False),
        ("1.10", "1.10", "", ("1.1", "1.10"), True),
        ("1.0", "1", "", ("1", "2"), True),
        ("US", "us", "", ("US", "us"), False),
        ("1.1", "1.10", "version", (), False),
        ("007", "7", "", (), False),
        ("1.50", "1.5", "", (), True),
        ("0.30000000000000001", "0.3", "", (), False),
        ("TRUE", True, "paid", (), True),
    ],
)
def test_what_counts_as_the_truth(truth, given, field, listed, right):
    assert scoring.Truth("t", ["t"], [], listed).is_met(truth, given, field) == right


def test_the_interval_and_the_test_agree_with_published_values():
    assert scoring.interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998
    assert scoring.interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert [scoring.differ([True] * n, [False] * n) for n in (0, 5, 6)] == [False, False, True]


def test_compare_tells_candidates_apart_resumes_and_escapes_its_report(cli, llm, numbers):
    slips = {"best": lambda n: False, "near": lambda n: n % 50 == 0, "poor": lambda n: n % 2}
    llm.reply = lambda web, text: parity(slips[llm.bodies[-1]["model"]])(web, text)
    words = ["compare", "in.csv", "--endpoint", f"{llm.url}/v1", "--prompt", "{{ text }}"]
    words += ["--labels", "odd,even", "--concurrency", 1, *(f"--model={name}" for name in slips)]
    found = cli(*words, "--truth", "kind", "--report", "r.html", "--json").json
    assert [(c["model"], c["rows"], c["usd_total"]) for c in found["candidates"]] == [
        (n, 100, None) for n in slips
    ]
    best, _, poor = found["candidates"]
    assert poor["accuracy_low"] < poor["accuracy"] < poor["accuracy_high"] < best["accuracy"] == 1
    assert "&lt;script&gt;" in (page := Path("r.html").read_text())
    assert "<script" not in page
    said = cli(*words, "--truth", "kind").out
    assert "best cannot be told apart from near" in said
    assert "best is more accurate than poor" in said
    assert f"best and poor agree on {poor['accuracy']:.0%}" in cli(*words).out
    assert len(llm.bodies) == 300


def test_compare_asks_once_for_all_models_before_anything_bills(cli, cloud, numbers):
    words = (
        "--prompt",
        "{{ text }}",
        "--model",
        "qwen3-8b",
        "--model",
        "gpt-oss-20b",
        "--budget",
        9,
    )
    said = cli("compare", "in.csv", *words, code=2).err
    assert all(
        part in said for part in ("qwen3-8b", "gpt-oss-20b", "at most $9.00 in all", "Add --yes")
    )
    assert cloud.everything() == []
