import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT, COMPLETIONS, assemble, events, seconds_asked
from infer_cli.http.transport import NoReply
from tests.rig.llm import stream
from tests.rig.serving import until


def chunk(finish=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


@given(st.lists(st.text(), min_size=1), st.integers(1, 40))
def test_any_text_survives_any_cut_of_the_stream(pieces, step):
    chunks = [*(chunk(content=piece) for piece in pieces), chunk("stop")]
    raw = "".join(f"data: {json.dumps(c, ensure_ascii=False)}\r\n\r\n" for c in chunks).encode()
    reply = assemble(events(raw[at : at + step] for at in range(0, len(raw), step)), CHAT)
    assert reply.body["choices"][0]["message"]["content"] == "".join(pieces)


def test_reasoning_tool_calls_and_several_choices_are_put_together():
    def call(**function):
        return chunk(tool_calls=[{"index": 0, "id": "t", "function": function}])

    chunks = [
        chunk("stop", index=1, content="other"),
        *(chunk(reasoning_content=word) for word in ("Let me ", "see")),
        *(call(name="f", arguments='{"a"'), call(arguments=":1}"), chunk("tool_calls")),
    ]
    first, second = (choice["message"] for choice in assemble(chunks, CHAT).body["choices"])
    assert first["reasoning_content"] == "Let me see"
    assert first["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"a":1}'}
    assert second["content"] == "other"


def test_plain_completions_are_put_together():
    chunks = [{"choices": [{"text": "a"}]}, {"choices": [{"text": "b", "finish_reason": "stop"}]}]
    assert assemble(chunks, COMPLETIONS).body["choices"][0]["text"] == "ab"


def test_a_stream_that_breaks_off_or_ends_in_an_error_is_no_answer():
    with pytest.raises(NoReply):
        assemble([chunk(content="half")], CHAT)
    reply = assemble([chunk(content="half"), {"error": {"code": 400, "message": "No"}}], CHAT)
    assert reply.complaint == "HTTP 400: No"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("0.5", 0.5),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu Jan  1 00:02:00 1970", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("soon", None),
        ("-1", None),
    ],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert seconds_asked(header, now=100) == seconds


def test_a_key_that_the_server_quotes_is_hidden(llm):
    llm.reply = lambda web, text: web.send(400, {"error": web.headers["Authorization"]})
    client = Client(Endpoint(f"{llm.url}/v1", "sk-secret-1", "m"))
    reply = client.complete(CHAT, {"messages": [{"content": "a"}]})
    assert reply.complaint == "HTTP 400: Bearer [key]"


def answer_or_hang_up(web, text, answer):
    web.protocol_version, web.close_connection = "HTTP/1.1", not answer
    if answer:
        stream(web, text)


def test_a_server_that_hangs_up_on_kept_connections_fails_no_request(llm):
    def once_a_connection(web, text):
        answer_or_hang_up(web, text, not hasattr(web, "used"))
        web.used = True

    llm.reply = once_a_connection
    client = Client(Endpoint(f"{llm.url}/v1", "", "m"))
    for text in "abc":
        reply = client.complete(CHAT, {"messages": [{"content": text}]})
        assert reply.body["choices"][0]["message"]["content"] == text
    assert llm.prompts[:3] == ["a", "b", "b"]


def test_only_a_kept_connection_earns_a_second_try(llm):
    llm.reply = lambda web, text: answer_or_hang_up(web, text, text == "fine")
    client = Client(Endpoint(f"{llm.url}/v1", "", "m"))
    client.complete(CHAT, {"messages": [{"content": "fine"}]})
    for text in ("kept", "new"):
        with pytest.raises(NoReply):
            client.complete(CHAT, {"messages": [{"content": text}]})
    assert llm.prompts == ["fine", "kept", "kept", "new"]


def test_an_endpoint_does_not_print_its_key():
    assert "secret" not in repr(Endpoint("http://127.0.0.1/v1", "secret", "m"))


def test_routes_are_under_the_base_url_and_metrics_are_beside_it(llm):
    def answer(web):
        paths.append((web.command, web.path, web.body()[:1]))
        web.send(200, "llamacpp:requests_processing 0")

    paths, llm.answer = [], answer
    client = Client(Endpoint(f"{llm.url}/team/v1", "", "m"))
    assert (client.problem(), client.is_busy()) == (None, False)
    client.complete(CHAT, {})
    assert paths == [
        ("GET", "/team/v1/models", b""),
        ("GET", "/team/metrics", b""),
        ("POST", "/team/v1/chat/completions", b"{"),
    ]


def test_closing_a_client_ends_the_request_in_flight_and_sends_no_other(llm):
    llm.reply = lambda web, text: web.rfile.read(1)
    client = Client(Endpoint(f"{llm.url}/v1", "", "m"))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.complete, CHAT, {"messages": [{"content": "a"}]})
        until(lambda: llm.bodies)
        client.close()
        assert isinstance(waiting.exception(60), NoReply)
    assert client.problem() == "the client has been closed"
