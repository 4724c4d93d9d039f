import random
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from infer_cli.api.batch import endpoint
from tests.rig.command import Running
from tests.rig.llm import stream
from tests.rig.serving import until

ROWS = [f"row {n}" for n in range(60)]


def test_every_slot_is_busy_and_a_slow_row_holds_up_no_other(batch, llm):
    together = threading.Barrier(5, timeout=60)

    def reply(web, text):
        if text in ROWS[:5]:
            together.wait()
        if text == ROWS[0]:
            until(lambda: len(llm.bodies) == len(ROWS))
        stream(web, text)

    llm.reply = reply
    batch.write(*ROWS)
    batch.run("--concurrency", "5")
    assert batch.column("answer") == ROWS


def test_passing_faults_lose_no_row(batch, llm):
    faults = [
        lambda web: web.send(503, "<html>busy</html>"),
        lambda web: web.send(429, {}, Retry_After="0.01"),
        lambda web: stream(web, "half an ans", finish=None),
        lambda web: web.send(200, "data: {broken\n", Content_Type="text/event-stream"),
        lambda web: None,
    ]
    chance = random.Random(2)
    planned = {text: chance.sample(faults, chance.randrange(3)) for text in ROWS}
    llm.reply = lambda web, text: planned[text].pop()(web) if planned[text] else stream(web, text)
    batch.write(*ROWS)
    batch.run()
    assert batch.column("answer") == ROWS


def test_a_row_that_always_fails_is_recorded_and_retried_only_on_request(batch, llm):
    llm.reply = lambda web, text: (
        web.send(500, {"error": "no"}) if text == "b" else stream(web, text)
    )
    batch.write("a", "b", "c")
    batch.run(code=3)
    assert batch.column("error") == ["", "http_500: HTTP 500: no", ""]
    llm.bodies, llm.reply = [], stream
    batch.run(code=3)
    batch.run("--retry-failed")
    assert (llm.prompts, batch.column("answer")) == (["b"], ["a", "b", "c"])


def test_a_wrong_key_stops_the_run(batch, llm):
    llm.reply = lambda web, text: web.send(401, {"error": {"message": "Bad key"}})
    batch.write(*ROWS)
    assert "Bad key" in batch.run("--concurrency", "2", code=1).err
    assert len(llm.bodies) <= 2
    assert not list(Path().glob("out*"))


def test_a_server_that_dies_stops_the_run_with_every_row_in_the_output(batch, llm, monkeypatch):
    def reply(web, text):
        llm.healthy = text != "b"
        return stream(web, text) if llm.healthy else None

    monkeypatch.setattr(endpoint, "URL_PATIENCE_SECONDS", 0.05)
    llm.reply = reply
    batch.write("a", "b", "c")
    assert "stopped answering" in batch.run("--concurrency", "1", code=1).err
    assert [error[:7] for error in batch.column("error")] == ["", "not_run", "not_run"]
    llm.bodies, llm.reply, llm.healthy = [], stream, True
    batch.run()
    assert sorted(llm.prompts) == ["b", "c"]


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_a_killed_run_resumes_and_resends_only_what_was_in_flight(batch, llm, how, code):
    llm.reply = lambda web, text: stream(web, text) if len(llm.bodies) < 30 else hold.wait(60)
    hold = threading.Event()
    batch.write(*ROWS)
    first = Running(*batch.words("--concurrency", "4"))
    until(lambda: len(llm.bodies) >= 30)
    assert "Another batch is using" in batch.run(code=1).err
    first.process.send_signal(how)
    first.ends(code)
    hold.set()
    llm.reply = stream
    batch.run()
    assert batch.column("answer") == ROWS
    assert len(llm.bodies) <= len(ROWS) + 4


def test_only_unchanged_requests_to_the_same_model_are_reused(batch, llm):
    def sent(*words, **how):
        llm.bodies = []
        batch.run(*words, **how)
        return Counter(llm.prompts)

    batch.write("a", "b", "a", "c")
    assert sent("--limit", "2") == Counter("ab")
    assert sent() == Counter("ac")
    batch.write("new", "c", "a", "a", "a")
    assert sent() == Counter(["new", "a"])
    assert batch.column("answer") == ["new", "c", "a", "a", "a"]
    for change in (["--system", "s"], ["--max-tokens", "9"]):
        assert sent(*change).total() == 5
    assert sent(prompt="{{ text }}!").total() == 5
    batch.target = (*batch.target[:-1], "other")
    assert sent().total() == 5


def test_a_foreign_or_newer_journal_is_left_alone(batch):
    batch.write("a")
    journal = Path("out.csv.journal")
    journal.write_text("my notes, " * 50)
    assert "not a journal" in batch.run(code=2).err
    assert journal.read_text() == "my notes, " * 50
    journal.unlink()
    batch.run()
    with closing(sqlite3.connect(journal)) as database:
        database.execute("PRAGMA user_version = 3")
    assert "newer infer-cli" in batch.run(code=2).err


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "--model, --name or --endpoint"),
        (["--endpoint", "localhost:9"], "a server's base URL"),
        (["--endpoint", "http://127.0.0.1:9/v1"], "needs --model"),
        (["--endpoint", "http://127.0.0.1:9/v1", "--keep"], "--keep cannot go with"),
        (["--name", "a", "--quant", "Q8_0"], "--quant cannot go with"),
        (["--name", "a", "--local"], "no deployment named a"),
    ],
)
def test_an_unclear_target_is_refused(batch, cli, words, told):
    batch.write("a")
    run = cli("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", *words, code=2)
    assert told in run.err
