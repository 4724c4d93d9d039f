"""A batch inside a program that lives on, such as a notebook."""

import asyncio
import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from infer_cli.batch.pipeline import prepared
from infer_cli.batch.send import runner
from infer_cli.batch.send.routing import Pool
from infer_cli.batch.send.sender import Sender
from infer_cli.batch.spec import BatchSpec
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.reporting import Reporter
from tests.rig.llm import Llm, stream
from tests.rig.serving import until

KEY = "sk-secret-key"


def pooled(endpoint):
    return Pool(endpoint, lambda: ([endpoint], 1))


def answers(llm, texts, kind=Client, check=lambda done: None):
    spec = BatchSpec(input=[{"text": text} for text in texts], prompt="{{ text }}")
    with prepared(spec, Reporter()) as work:
        work.unfinished_for("m")
        with closing(kind(Endpoint(f"{llm.url}/v1", KEY, "m"))) as client:
            work.run(Sender(client), lambda: 3, lambda _: True, None, check)
        return [record["answer"] for record in work.records()]


def stream_and_keep_open(web, text):
    web.protocol_version, web.close_connection = "HTTP/1.1", False
    stream(web, text)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("infer-cli")]


def connections_to(llm):
    return [c for c in psutil.Process().net_connections() if c.raddr[1:] == (llm.server_port,)]


@pytest.fixture
def no_collector():
    """Or it would close what the batch forgot."""
    gc.disable()
    yield
    gc.enable()


def test_it_runs_inside_an_event_loop_and_off_the_main_thread(llm):
    async def cell():
        return answers(llm, "abc")

    assert asyncio.run(cell()) == list("abc")
    with ThreadPoolExecutor() as threads:
        assert threads.submit(answers, llm, "def").result() == list("def")


@pytest.mark.parametrize("kind", [Client, pooled])
def test_a_finished_run_leaves_no_thread_or_connection(llm, kind, no_collector):
    llm.reply, before = stream_and_keep_open, set(our_threads())
    assert answers(llm, "abcdef", kind) == list("abcdef")
    until(lambda: set(our_threads()) <= before)
    assert connections_to(llm) == []


@pytest.mark.parametrize("kind", [Client, pooled])
def test_an_interrupted_run_does_not_wait_for_slow_replies(llm, kind, no_collector):
    def interrupt(done):
        until(lambda: len(llm.bodies) == 3)
        raise KeyboardInterrupt

    llm.reply = lambda web, text: stream(web, text) if text == "a" else web.rfile.read(1)
    before = set(our_threads())
    with pytest.raises(KeyboardInterrupt):
        answers(llm, "abc", kind, interrupt)
    until(lambda: set(our_threads()) <= before and not connections_to(llm))
    assert len(llm.bodies) == 3


def test_a_pool_closes_its_connections_to_a_host_that_has_left(llm, no_collector):
    with Llm() as other:
        llm.reply, hosts = stream_and_keep_open, [Endpoint(f"{llm.url}/v1", "", "m")]
        with closing(Pool(hosts[0], lambda: (hosts, 1))) as pool:
            (held,) = pool._members.values()
            pool.complete("/v1/chat/completions", {"messages": [{"content": "a"}]})
            assert connections_to(llm)
            hosts[0] = Endpoint(f"{other.url}/v1", "", "m")
            pool._look()
            assert (connections_to(llm), held.in_flight) == ([], 0)


def test_the_log_names_each_try_and_holds_no_text_or_key(llm, caplog, monkeypatch):
    def reply(web, text):
        if len(llm.bodies) == 1:
            web.wfile.write(f"{text}\r\n".encode())
        else:
            web.send(500 if len(llm.bodies) == 2 else 400, {"error": f"{text} {KEY}"})

    monkeypatch.setattr(runner, "PAUSES", (0, 0))
    caplog.set_level(logging.DEBUG, "infer_cli")
    llm.reply = reply
    assert answers(llm, ["private words"]) == [None]
    for attempt, status in enumerate(["none, no_reply", "500, http_500", "400, http_400"], 1):
        assert f"Row 1, try {attempt}: /v1/chat/completions, status {status}, in " in caplog.text
    assert "/v1/models: HTTP 200 in " in caplog.text
    assert [secret for secret in ("private", KEY) if secret in caplog.text] == []
