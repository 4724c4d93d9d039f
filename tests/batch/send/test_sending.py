"""Which rows are sent, in what order, to which engine, and how many at once."""

import random
import threading
import time
from collections import Counter, defaultdict
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.journal.spool import twin_key
from infer_cli.batch.protocol.request import Request, Task
from infer_cli.batch.send import sender
from infer_cli.batch.send.routing import Lanes
from infer_cli.batch.send.sender import Silence
from infer_cli.http.client import Lane
from infer_cli.http.replies import CHAT, EMBEDDINGS
from tests.rig.llm import stream


def test_identical_rows_are_sent_once_only_where_sampling_is_fixed(batch, llm):
    batch.write("a", "b", "a", "a")
    told = batch.run("--temperature", 0).out
    assert (Counter(llm.prompts), batch.column("answer")) == (Counter("ab"), list("abaa"))
    assert "2 repeated an earlier row" in told
    assert "earlier run" not in told
    llm.bodies = []
    assert batch.run("--temperature", 0.5, "--json").json["duplicates"] == 0
    assert Counter(llm.prompts) == Counter("abaa")


def test_a_duplicate_fails_and_recovers_with_its_original(batch, llm):
    batch.write("a", "a")
    llm.reply = lambda web, text: web.send(400, {"error": {"message": "no"}})
    assert batch.run("--temperature", 0, "--json", code=3).json["failed"] == 2
    llm.reply = stream
    batch.run("--temperature", 0, "--retry-failed")
    assert (llm.prompts, batch.column("answer")) == (["a", "a"], ["a", "a"])


@pytest.mark.parametrize(
    ("route", "body", "safe"),
    [
        (CHAT, {"temperature": 0}, True),
        (CHAT, {"temperature": 1, "seed": 7}, True),
        (CHAT, {"seed": -1}, False),
        (CHAT, {}, False),
        (EMBEDDINGS, {}, True),
    ],
)
def test_when_one_answer_serves_for_both(route, body, safe):
    assert bool(twin_key(Request(None, route, body))) == safe


def test_rows_about_one_document_go_together_and_long_ones_first(batch, llm):
    texts = [
        f"{name * size} {n}"
        for name, size in (("a", 1200), ("b", 1200), ("c", 9000))
        for n in range(4)
    ]
    texts += ["short 1", "short 2"]
    random.Random(0).shuffle(texts)
    batch.write(*texts)
    batch.run("--concurrency", 1, "--system", "A long instruction. " * 40)
    turns = [start for start, _ in groupby(prompt[0] for prompt in llm.prompts)]
    assert (turns[0], sorted(turns[1:3]), turns[3:]) == ("c", ["a", "b"], ["s"])
    assert batch.column("answer") == texts


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(1, 4), st.randoms())
def test_every_row_gets_one_lane_and_only_the_last_groups_are_split(sizes, engines, chance):
    groups = [[Task(100 * g + n, None) for n in range(size)] for g, size in enumerate(sizes)]
    lanes = Lanes(iter(groups), lambda: [Lane(str(n)) for n in range(engines)])
    sent, flying, places = [], [], defaultdict(set)
    for task in lanes:
        sent.append(task.number)
        flying.append(task.number)
        places[task.number // 100].add(task.lane)
        if len(flying) >= 2 * engines:
            lanes.finished(flying.pop(chance.randrange(len(flying))))
    assert sorted(sent) == [task.number for group in groups for task in group]
    assert sum(len(used) > 1 for used in places.values()) <= engines


def test_replies_are_streamed_at_first_and_for_good_once_one_is_slow():
    now = [0]
    silence = Silence(30, lambda: now[0])

    def streams(seconds):
        with silence.request() as streamed:
            now[0] += seconds
        return streamed

    assert [streams(seconds) for seconds in (1, 1, 9, 11, 1, 1)] == [1, 0, 0, 0, 1, 1]


def test_a_second_try_is_streamed(batch, llm):
    def flaky(web, text):
        return stream(web, text) if web.streams else web.send(504, {})

    batch.write("a", "b")
    llm.reply = flaky
    batch.run("--concurrency", 1)
    assert [bool(body.get("stream")) for body in llm.bodies] == [True, False, True]


@pytest.mark.parametrize(("slots", "settles"), [(1, 8), (32, 32), (100, 128), (5000, 256)])
def test_the_limit_grows_for_as_long_as_the_server_keeps_up(slots, settles):
    finder = sender.Throttle()
    for _ in range(5000):
        finder.answered(finder.round, max(finder.limit / slots, 1), 1)
    assert finder.limit == settles


def test_a_burst_of_refusals_halves_the_limit_once():
    finder = sender.Throttle()
    for began_in in [finder.round] * 8:
        finder.refused(began_in)
    assert finder.limit == sender.FIRST // 2


def test_an_endpoint_that_takes_three_at_once_is_seldom_asked_for_more(batch, llm):
    places, refused = threading.Semaphore(3), []

    def narrow(web, text):
        if not places.acquire(blocking=False):
            refused.append(text)
            return web.send(429, {}, Retry_After="0.01")
        time.sleep(0.01)
        places.release()
        return stream(web, text)

    llm.reply = narrow
    batch.write(*map(str, range(200)))
    batch.run()
    assert batch.column("answer") == list(map(str, range(200)))
    assert 0 < len(refused) < 100


def test_thinking_is_switched_in_the_template_and_refused_without_a_switch(batch, llm, cli):
    batch.write("a")
    batch.run("--thinking", "off")
    assert llm.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}

    def dry_run(model, *words, code=0):
        job = ("batch", "in.csv", "--prompt", "{{ text }}", "--model", model, "--dry-run", "--json")
        return cli(*job, *words, code=code)

    assert dry_run("qwen3-8b").json["output_tokens"] == 750
    assert dry_run("qwen3-8b", "--thinking", "off").json["output_tokens"] == 150
    assert "always reasons" in dry_run("r1-distill-8b", "--thinking", "off", code=2).err
    assert "never reasons" in dry_run("llama-3.1-8b", "--thinking", "on", code=2).err


def test_a_gpus_context_and_concurrency_follow_the_rows(batch, cli):
    def planned(*texts):
        batch.write(*texts)
        job = ("batch", "in.csv", "--prompt", "{{ text }}", "--model", "llama-3.1-8b")
        found = cli(*job, "--host", "gpu", "--dry-run", "--json").json
        return found["context"], found["parallel"]

    assert planned("short") == (8192, 256)
    context, parallel = planned(*(f"{n} " * 40_000 for n in range(3)))
    assert 20_000 < context < 40_000
    assert parallel < 40
