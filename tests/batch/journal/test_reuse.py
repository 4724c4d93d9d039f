"""An answer is reused only for the same request to the same model, and paying again is said."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from infer_cli import Session
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.protocol import payload
from infer_cli.batch.protocol.reply import Outcome
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.storage import sha256_of
from infer_cli.http.replies import Reply
from tests.rig.batches import Notes, answers_in, as_an_earlier_release_left_it
from tests.rig.llm import Llm, stream

ROWS = [f"row {n}" for n in range(40)]
SCHEMA = '{"type": "object", "properties": {"order": {"type": "string"}}}'


def on(batch, server):
    batch.target = ("--endpoint", f"{server.url}/v1", "--model", "m")


def test_another_server_with_the_same_name_answers_for_itself(batch, llm):
    batch.write(*ROWS)
    batch.run()
    with Llm() as other:
        other.reply = lambda web, text: stream(web, text.upper())
        on(batch, other)
        assert "another --output" in batch.run("--limit", 3, code=2).err
        told = batch.run().err
        assert "40 answered rows will be sent again" in told
        assert llm.url in told
        assert batch.column("answer") == [row.upper() for row in ROWS]
    on(batch, llm)
    batch.run()
    assert (batch.column("answer"), len(llm.bodies)) == (ROWS, 40)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_changed_port_costs_a_few_rows_once(batch, llm, sampled):
    chance = random.Random(0)
    llm.reply = lambda web, text: stream(web, text + str(chance.random()) * sampled)
    batch.write(*ROWS)
    batch.run()
    answers = batch.column("answer")
    with Llm() as moved:
        moved.reply = llm.reply
        on(batch, moved)
        for _ in range(2):
            assert batch.run("--json").json["reused"] == 40
        assert (len(moved.bodies), batch.column("answer")) == (5 + 5 * sampled, answers)


def test_other_weights_at_the_same_address_and_name_answer_for_themselves(batch, llm, monkeypatch):
    answer, listed = llm.answer, {"id": "m", "root": "/models/base", "created": 1}
    monkeypatch.setattr(
        llm,
        "answer",
        lambda web: web.send(200, {"data": [listed]}) if web.command == "GET" else answer(web),
    )
    batch.write("a")
    batch.run()
    listed["created"] = 2
    assert batch.run("--json").json["sent"] == 0
    listed["root"] = "/models/tuned"
    assert batch.run("--json").json["sent"] == 1


def test_a_finished_batch_needs_no_server(batch, llm):
    batch.write("a")
    batch.run()
    llm.healthy = False
    assert batch.run("--json").json["reused"] == 1


def test_paying_again_is_said_with_its_cause(batch):
    batch.write(*"abc")
    assert "again" not in batch.run("--sample", 1).err + batch.run().err
    batch.write(*"abcd")
    assert "again" not in batch.run().err
    batch.write(*"aXcd")
    assert "1 answered rows will be sent again: their text" in batch.run().err
    for more in (["--dry-run"], []):
        told = batch.run("--system", "s", *more).err
        assert (
            "4 answered rows will be sent again: they were answered with another --system" in told
        )
    as_an_earlier_release_left_it()
    batch.write(*"aYcd")
    assert "Up to 1 answered rows" in batch.run("--system", "s").err


def test_extraction_is_not_sampled_and_sampled_answers_can_be_reused(batch, llm):
    llm.reply = lambda web, text: stream(web, f'{{"order": "{len(llm.bodies)}"}}')
    batch.write(*["same"] * 8)
    sampled = ("--schema", SCHEMA, "--extra-body", '{"temperature": null}')
    batch.run(*sampled)
    assert ["temperature" in body for body in llm.bodies] == [False] * 8
    as_an_earlier_release_left_it()
    assert sampled[-1] in batch.run("--schema", SCHEMA).err
    assert (batch.column("order"), llm.bodies[8]["temperature"]) == (["9"] * 8, 0)
    batch.run(*sampled)
    batch.run("--schema", SCHEMA, "--temperature", 0)
    assert len(llm.bodies) == 9


@pytest.mark.parametrize("was_shown", [False, True])
def test_answers_for_which_the_schema_was_not_shown_are_not_mixed_in(
    batch, llm, monkeypatch, was_shown
):
    def reply(web, text):
        read = sum(len(message["content"]) // 4 + 5 for message in llm.bodies[-1]["messages"])
        choice = {"finish_reason": "stop", "message": {"content": "{}"}}
        web.send(200, {"choices": [choice], "usage": {"prompt_tokens": read}})

    llm.reply, options = reply, ("--schema", SCHEMA, "--temperature", 0, "--concurrency", 1)
    batch.write(*ROWS[:4])
    with monkeypatch.context() as first_release:
        if not was_shown:
            first_release.setattr(payload, "told", lambda messages, text: messages)
        batch.run(*options, "--limit", 2)
    as_an_earlier_release_left_it()
    run = batch.run(*options, "--json")
    assert (run.json["sent"], "add --hide-schema" in run.err) == (4 - 2 * was_shown, not was_shown)
    assert batch.run(*options, "--hide-schema", "--json").json["sent"] == 2 + 2 * was_shown


def test_answers_with_a_repeat_penalty_are_counted_before_they_are_replaced(batch):
    batch.write("a", "b")
    spec, notes = BatchSpec(input="in.csv", output="out.csv", prompt="{{ text }}"), Notes()
    with prepared(spec, notes) as work:
        work.unfinished_for("qwen3-8b:Q4_K_M:1a2b3c4d")
        work.journal.record([(1, Outcome(Reply(200, {})))])
        work.check_repeats("qwen3-8b:Q4_K_M:1a2b3c4d:no-penalty")
    assert notes.said.startswith("1 answered rows will be sent again: a repeat penalty")


def test_two_threads_with_the_same_rows_both_run_and_neither_pays_twice(llm):
    both = threading.Barrier(2, timeout=60)
    llm.reply = lambda web, text: (both.wait(), stream(web, text))

    def run(prompt):
        target = {"endpoint": f"{llm.url}/v1", "model": "m"}
        return Session().batch([{"text": "x"}], prompt=prompt + "{{ text }}", **target)

    with ThreadPoolExecutor(2) as pool:
        assert [found.records[0]["answer"] for found in pool.map(run, "ab")] == ["ax", "bx"]
    assert [run(prompt).sent for prompt in "ab"] == [0, 0]
    with prepared(BatchSpec(input=[{"text": "x"}], prompt="{{ text }}"), Notes()) as other:
        other.claim()
        assert [run(prompt).sent for prompt in "ab"] == [0, 0]


def test_a_comparison_speaks_only_of_rows_whose_text_has_changed(batch, cli):
    prompts = ("--prompt", "{{ text }}", "--prompt", "new {{ text }}")
    words = ("compare", "in.csv", *prompts, *batch.target, "--model", "n")
    batch.write("a", "b")
    assert "again" not in cli(*words).err
    batch.write("a", "c")
    assert "1 answered rows will be sent again: their text" in cli(*words).err


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_a_part_of_a_releases_input_loses_no_row(batch, output):
    Path("in").mkdir()
    for name in "ab":
        Path(f"in/{name}.csv").write_text(f"text\n{name}\n")
    batch.run(source="in", output=output)
    as_an_earlier_release_left_it(output)
    before = sha256_of(Path(output))
    for _ in range(2):
        batch.run(source="in/a.csv", output=output)
    assert list(map(sha256_of, Path().glob("*.bak*"))) == [before]


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_a_trial_does_not_guess_the_order_of_a_releases_rows(batch, output):
    batch.write(*"abcd")
    batch.run(output=output)
    as_an_earlier_release_left_it(output)
    batch.write(*"dcba")
    assert "as they are" in batch.run("--limit", 2, output=output).err
    batch.write(*"dXba")
    assert "another --output" in batch.run("--limit", 2, output=output, code=2).err
    assert answers_in("out/part-0.parquet" if output == "out/" else output) == list("abcd")


def test_what_rows_share_is_stored_once():
    Path("in.csv").write_text("text\n" + "".join(f"row {n}\n" for n in range(2000)))

    def size(**options):
        with prepared(BatchSpec(input="in.csv", **options), Notes()) as work:
            return work.journal.size_bytes()

    labels = [f"the label number {n}" for n in range(77)]
    shared = size(prompt="Read this. " * 300 + "{{ text }}", system="s" * 3000, labels=labels)
    assert shared < 1.5 * size(prompt="{{ text }}", temperature=0)
