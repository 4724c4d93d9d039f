"""`batch --agree` at an endpoint."""

import json
from pathlib import Path

import duckdb
import pytest

from infer_cli import Session
from infer_cli.batch.spec import CHEAP_MODEL
from tests.rig.agree import LABELS, WORDS, agreement, label_of, read, tickets, write
from tests.rig.llm import stream

ROWS = 800


@pytest.fixture(autouse=True)
def large(llm, cheap):
    llm.reply = lambda request, prompt: stream(request, label_of(prompt))
    write(tickets(ROWS))


@pytest.fixture
def run(batch):
    def run(target=0.9, *more, **given):
        agreeing = ("--agree", target) if target is not None else ()
        return batch.run(*LABELS, *agreeing, *more, **given)

    return run


def by(name, rows=None):
    return {row["text"] for row in rows or read() if row["answered_by"] == name}


def test_each_row_says_who_answered_it_and_a_rerun_asks_nothing(run, llm, cheap):
    prompt = "Say which team should take this: {{ text }}"
    result = run(0.9, "--json", prompt=prompt).json
    rows, found = read(), result["agreement"]
    assert list(rows[0]) == ["text", "label", "confidence", "answered_by", "error"]
    assert by("m") == {text.partition(": ")[2] for text in llm.prompts}
    assert len(by(CHEAP_MODEL)) == found["cheap"] == ROWS - len(llm.prompts) > ROWS / 2
    assert 0.9 <= agreement(rows) < 1
    assert (found["target"], found["confidence"], found["usd_saved"]) == (0.9, 0.95, None)
    assert (found["asked"], result["sent"], result["reused"]) == (len(llm.prompts),) * 2 + (0,)
    assert 60 <= found["checked"] < found["asked"]
    for label in found["by_label"]:
        assert label["large"] + label["cheap"] == sum(r["label"] == label["label"] for r in rows)
    assert cheap.texts == [*tickets(ROWS), *WORDS]
    assert list(Path().glob("*.cheap*")) == []

    before = Path("out.csv").read_bytes(), len(llm.prompts), len(cheap.texts)
    run(0.9, prompt=prompt)
    assert (Path("out.csv").read_bytes(), len(llm.prompts), len(cheap.texts)) == before
    runs = json.loads(Path(result["manifest"]).read_text())["runs"].values()
    assert found in [each["agreement"] for each in runs]


def test_a_higher_target_or_none_keeps_only_the_large_models_answers(run, llm):
    said = run(0.85).out
    assert "at least 85% of those with a label have the large model's" in said
    assert "Agreement is not accuracy" in said
    first = by("m")
    higher = run(0.95, "--json")
    assert "have only a cheap model's label" in higher.err
    assert first < by("m") == set(llm.prompts)
    assert (higher.json["agreement"]["rows"], bool(by(CHEAP_MODEL))) == (ROWS, True)
    assert agreement(read()) >= 0.95
    assert run(0.9, "--json").json["sent"] == 0
    run(None)
    assert "answered_by" not in read()[0]
    assert agreement(read()) == 1
    assert sorted(llm.prompts) == sorted(tickets(ROWS))


def test_a_stopped_run_writes_no_cheap_label_and_resumes_with_the_same_rows(
    run, llm, cheap, monkeypatch
):
    monkeypatch.setattr("infer_cli.batch.agree.promise.randbits", lambda _: 5)
    run(0.95, output="whole.csv")
    answer, whole, answered, read_before = llm.reply, len(llm.prompts), [], len(cheap.texts)

    def until_the_limit(request, prompt):
        if len(answered) >= limit:
            return request.send(401, {"error": "no"})
        answered.append(prompt)
        return answer(request, prompt)

    llm.reply = until_the_limit
    for limit in (70, whole // 2, whole - 1):  # noqa: B007
        run(0.95, "--concurrency", 1, code=1)
        assert {row["answered_by"] for row in read()} == {"m", ""}
        monkeypatch.setattr("infer_cli.batch.agree.promise.randbits", lambda _: 6)
    limit = ROWS
    run(0.95)
    assert len(answered) == len(set(answered)) == whole
    assert read() == read("whole.csv")
    assert len(cheap.texts) == 2 * read_before


def test_new_rows_get_a_promise_of_their_own_from_what_was_learnt(run):
    first = run(0.9, "--json").json["agreement"]
    old, repeated = read(), min(by(CHEAP_MODEL))
    write([*tickets(ROWS), *tickets(500, ROWS), repeated])
    second = run(0.9, "--json").json["agreement"]
    assert second["rows"] == 501
    assert second["checked"] >= 60
    assert second["asked"] - second["checked"] < first["asked"] - first["checked"] + 30
    assert agreement(read()[ROWS:]) >= 0.9
    assert {row["text"] for row, was in zip(read(), old, strict=False) if row != was} == {repeated}
    assert repeated not in by(CHEAP_MODEL)


def test_what_was_learnt_outlasts_the_rows(run, monkeypatch):
    run()
    write(tickets(ROWS, ROWS))
    monkeypatch.setattr("infer_cli.batch.agree.guessers.Classifier.varied", None)
    assert run(0.9, "--json").json["agreement"]["cheap"] > ROWS / 2
    assert agreement(read()) >= 0.9


def test_a_sorted_file_with_duplicates_long_rows_and_failures(run, llm):
    long = [f"{'word ' * 200}{text}" for text in tickets(5, 9000)]
    write([*sorted([*tickets(600), *tickets(20) * 30, *long], key=label_of), " "])
    answer = llm.reply
    llm.reply = lambda request, p: stream(request, "?") if p[-2:] == "77" else answer(request, p)
    result = run(0.9, "--json", code=3).json
    rows = [row for row in read() if row["label"]]
    assert len(llm.prompts) == len(set(llm.prompts)) == result["agreement"]["asked"] < 400
    assert agreement(rows) >= 0.9
    assert set(long) <= by("m")
    assert result["agreement"]["unread"] == 5
    assert len({(row["text"], row["label"], row["answered_by"]) for row in rows}) == len(
        {row["text"] for row in rows}
    )
    assert {row["answered_by"] for row in read() if row["error"]} == {""}


@pytest.mark.parametrize(
    ("rows", "target", "why"),
    [(100, 0.9, "too few rows"), (100, 1, "cannot show"), (400, 0.9, "did not learn")],
)
def test_it_goes_to_the_large_model_where_nothing_can_be_gained(run, llm, cheap, rows, target, why):
    write(tickets(rows))
    llm.reply = lambda request, prompt: stream(request, [*WORDS][int(prompt.split()[-1]) % 3])
    said = run(target).out
    assert f"All {rows} rows went to the large model" in said
    assert why in said
    assert len(llm.prompts) == len(by("m")) == rows
    assert bool(cheap.texts) == (rows > 100)


def test_other_formats_and_python_have_the_column(run, llm):
    run()
    wanted, asked = [row["answered_by"] for row in read()], len(llm.prompts)
    run(output="out.jsonl")
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [line["answered_by"] for line in lines] == wanted
    given = {"prompt": "{{ text }}", "labels": [*WORDS], "agree": 0.9, "model": "m"}
    result = Session().batch("in.csv", output="out.parquet", endpoint=f"{llm.url}/v1", **given)
    assert result.to_arrow()["answered_by"].to_pylist() == wanted
    assert [x for (x,) in duckdb.sql("SELECT answered_by FROM 'out.parquet'").fetchall()] == wanted
    assert len(llm.prompts) == asked


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--agree", 0.9), "--agree goes with --labels"),
        ((*LABELS, "--agree", 95), "from 0 to 1"),
        ((*LABELS, "--agree", "nan"), "from 0 to 1"),
        ((*LABELS, "--cheap-model", "smollm2-135m"), "goes with --agree"),
        ((*LABELS, "--agree", 0.9, "--cheap-model", "m"), "another model"),
    ],
)
def test_refusals(batch, llm, words, said):
    assert said in batch.run(*words, code=2).err
    assert llm.prompts == []


def test_a_row_in_parts_is_asked_whole_and_counted_once(run, llm):
    llm.reply = lambda request, prompt: stream(
        request, "card" if "word word" in prompt else label_of(prompt)
    )
    write([*tickets(ROWS), " ".join(f"word word {n}" for n in range(200))])
    found = run(0.9, "--chunk", 200, "--json").json
    *short, long = read()
    requests = sum("messages" in body for body in llm.bodies)
    assert (found["requests"], found["reused"]) == (requests, 0)
    assert found["sent"] == found["agreement"]["asked"] == requests - int(long["parts"]) + 1
    assert (long["label"], long["answered_by"] != CHEAP_MODEL) == ("card", True)
    assert (agreement(short) >= 0.9, {row["parts"] for row in short}) == (True, {"1"})


def test_a_new_partition_takes_no_cheap_label_from_an_equal_row(run):
    for day in (1, 2):
        Path(f"in/day={day}").mkdir(parents=True)
    write(tickets(ROWS), "in/day=1/a.csv")
    run(source="in/day=1/")
    write(repeated := sorted(by(CHEAP_MODEL))[:50], "in/day=2/a.csv")
    assert run(0.9, "--json", source="in/day=2/").json["sent"] == 50
    assert [row["label"] for row in read()[ROWS:]] == list(map(label_of, repeated))


def test_the_manifest_keeps_the_promise_for_as_long_as_its_labels(run):
    made = run(0.9, "--json").json["agreement"]
    assert f"{made['cheap']} rows keep a cheap label" in (said := run(0.8)).out + said.err
    runs = json.loads(Path("out.csv.manifest.json").read_text())["runs"].values()
    assert [(x["agreement"]["cheap"], x["agreement"]["kept"]) for x in runs] == [
        (made["cheap"], 0),
        (0, made["cheap"]),
    ]


def test_what_a_killed_run_left_is_removed_although_no_row_needs_it(run, cheap):
    run(None)
    (left := Path("out.csv.journal.cheap")).touch()
    released = []
    cheap.on_read = lambda: released.append(True)
    run()
    assert (released, left.exists()) == ([True], False)
