import json
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletion

from infer_cli import Options
from infer_cli.api.batch import targets
from infer_cli.api.call import Consent, Context
from infer_cli.api.deploy.lookup import Registry
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.protocol.reply import answer_of, judge, with_reasoning_apart
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.tally import Price, Tally
from infer_cli.batch.tokens import Sample, Workload, workload_of
from infer_cli.config.settings import BatchSettings
from infer_cli.deployment.base import Status
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import Reply
from infer_cli.planning.plan import Serving
from infer_cli.reporting import Reporter
from tests.rig.batches import refusal
from tests.rig.samples.inputs import request


def reply(finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}
    stamps = {"id": "c", "created": 1, "model": "m", "object": "chat.completion"}
    return Reply(200, stamps | {"choices": [choice]})


@pytest.mark.parametrize(
    "message",
    [
        {"content": "4", "reasoning_content": "Hm"},
        {"content": "4", "reasoning": "Hm"},
        {"content": " <think>\nHm\n</think>\n\n4"},
        {"content": "Hm\n</think>\n\n4"},
    ],
)
def test_reasoning_is_kept_apart_however_it_comes(message):
    assert answer_of(reply(**message)) == "4"
    tidy = ChatCompletion.model_validate(with_reasoning_apart(reply(**message).body))
    assert (tidy.choices[0].message.content, tidy.choices[0].message.reasoning_content) == (
        "4",
        "Hm",
    )


@pytest.mark.parametrize(
    "message",
    [
        {"content": '{"tag": "</think>"}'},
        {"content": "R1 writes <think> and </think>."},
        {"content": "It ends at </think>.", "reasoning": "Hm"},
    ],
)
def test_an_answer_may_speak_of_the_tags(message):
    assert answer_of(reply(**message)) == message["content"]


def test_a_reply_used_up_by_reasoning_names_the_flag():
    assert "--reasoning-budget" in judge(reply("length", content="<think>Hm"), {}, None).reason


def test_the_budget_is_sent_or_refused_and_never_ignored(batch, llm):
    batch.write("a")
    llm.owner = "library"
    assert "Ollama would ignore" in batch.run("--reasoning-budget", "9", code=2).err
    assert "no room for an answer" in refusal("in.csv", reasoning_budget=9, max_tokens=9)
    llm.owner = None
    assert "may ignore or refuse it" in batch.run("--reasoning-budget", "9").err
    (body,) = llm.bodies
    assert (body["thinking_budget_tokens"], body["thinking_token_budget"]) == (9, 9)


class Hosted:
    """A ready deployment at $3,600 an hour, which is a dollar a second."""

    name, removed, looks = "a", True, 0

    def __init__(self, llm):
        self.url = f"{llm.url}/v1"

    def status(self):
        self.looks += 1
        serving = Serving("m", "Q8_0", "llama.cpp", 100, 2, "m:Q8_0")
        return Status(
            name="a", state="ready", where="local", serving=serving, started_at=0, usd_per_hour=3600
        )

    def hold(self, seconds, reporter):
        return None

    def endpoint(self):
        return Endpoint(self.url, "", "m")

    def wait(self, reporter):
        pass


def test_a_run_says_what_is_too_long_what_was_replaced_and_what_it_cost(cli, llm, monkeypatch):
    hosted = Hosted(llm)
    monkeypatch.setattr(Registry, "pick", lambda self, name: hosted)
    Path("in.jsonl").write_text("\n".join(map(request, ["a", "long " * 100])))
    run = cli("batch", "in.jsonl", "-o", "out.csv", "--name", "a")
    assert hosted.looks == 1
    assert "1 of the rows may be too long for the context of 100 tokens (line 2)" in run.err
    assert " so far" in run.err
    assert "m answered in place of gpt" in run.out
    assert "per 1,000 rows" in run.out
    summary = cli("batch", "in.jsonl", "-o", "b.csv", "--name", "a", "--json").json
    assert (summary["too_long"], summary["models_replaced"]) == (1, ["gpt"])
    assert summary["usd"] == pytest.approx(summary["seconds"], abs=0.051)
    assert summary["usd_per_1000_rows"] == pytest.approx(summary["usd"] * 500, abs=0.001)


def test_boot_is_part_of_the_cost_of_a_host_that_the_batch_started(llm, monkeypatch):
    class Starter:
        context = Context(None, Reporter(), Consent(True, None))
        quote = SimpleNamespace(options=Options(), candidate=None)

        def wait(self, deployment):
            return deployment

        def start(self):
            return Hosted(llm)

    clock = type("Clock", (), {"monotonic": iter([100, 700]).__next__})
    monkeypatch.setattr(targets, "time", clock)
    price = targets.ModelTarget(Starter(), None, "out.csv", BatchSettings()).connect().price
    assert price == Price(3600, boot_seconds=600)
    tally = Tally(sent=500, seconds=400, price=price)
    assert (tally.usd, tally.usd_per_1000_rows) == (1000, 2000)


def test_a_trial_corrects_the_estimate_for_the_template_and_the_language():
    assert workload_of(5, 100, 1000, []) == Workload(5, 100, None, 0, 1000)
    trial = [Sample(guess, 30 + 2 * guess, out) for guess, out in [(10, 100), (50, 300)]]
    assert workload_of(5, 100, 1000, trial) == Workload(5, 230, 200, 2, 2030)


def test_a_workload_uses_the_trial_and_changes_no_file(batch):
    def workload(model_id):
        before = {path: path.read_bytes() for path in Path().rglob("*")}
        with prepared(
            BatchSpec(input="in.csv", output="out.csv", prompt="{{ text }}"), Reporter()
        ) as work:
            found = [work.workload(model_id), work.workload(model_id)]
        assert {path: path.read_bytes() for path in Path().rglob("*")} == before
        assert found[0] == found[1]
        return found[0]

    batch.write("x" * 4, "x" * 40, "x" * 400)
    assert workload("served:m") == Workload(3, 42, None, 0, 105)
    batch.run("--limit", "1")
    with closing(sqlite3.connect("out.csv.journal")) as db:
        (served,) = db.execute("SELECT model FROM results").fetchone()
    assert workload(served) == Workload(2, 57, 2, 1, 102)
    assert workload("m:Q4_0") == Workload(3, 39, 2, 1, 102)
    assert workload("m2:Q4_0") == Workload(3, 42, None, 0, 105)


def test_a_schemas_numbers_keep_their_digits(batch):
    batch.write('{"price": 1.10, "ok": false, "note": null}')
    fields = {"price": {}, "ok": {}, "note": {}, "absent": {}}
    batch.run("--schema", json.dumps({"properties": fields}))
    assert batch.rows()[1][1:] == ["1.10", "false", "", "", ""]
