"""A row is good only on positive evidence, and only a fault of all rows stops a batch."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.protocol import schema
from infer_cli.batch.protocol.reply import answer_of, judge
from infer_cli.batch.send import runner
from infer_cli.http.replies import CHAT, Reply, assemble, events
from tests.rig.batches import reply
from tests.rig.llm import stream
from tests.rig.samples.inputs import CASES, case

CALLS = [{"id": n, "function": {"name": n, "arguments": '{"a": 1}'}} for n in ("size", "price")]


def body_in(name):
    return json.loads((CASES / f"{name}.requests.jsonl").read_text().splitlines()[0])["body"]


@pytest.mark.parametrize(
    ("given_reply", "body", "code", "words"),
    [
        (reply("half", "abort"), {}, "cut_short", "'abort'"),
        (reply(None, refusal="I cannot help."), {}, "refused", "I cannot help."),
        (reply("{" + " \n" * 40, "length"), {}, "cut_short", "kept writing whitespace"),
        (reply('{"p": 12.5}'), body_in("own-schema"), "schema", "maximum of 1"),
        (reply("yes"), {"response_format": {"type": "json_object"}}, "schema", "not JSON"),
        (reply(None, tool_calls=[{"function": {"arguments": "{"}}]), {}, "schema", "tool call"),
        (
            Reply(200, {"data": [{"embedding": [1]}]}),
            {"input": ["a", "b"]},
            "cut_short",
            "for 2 texts",
        ),
        (
            Reply(200, {"choices": [*reply("a").body["choices"], *reply("").body["choices"]]}),
            {},
            "empty",
            "",
        ),
    ],
)
def test_a_doubtful_reply_is_a_failed_row(given_reply, body, code, words):
    outcome = judge(given_reply, body, schema.violation)
    assert (outcome.code, words in outcome.reason) == (code, True)


@pytest.mark.parametrize(
    ("given_reply", "body", "answer"),
    [
        (reply("Yes", "length"), body_in("one-token"), "Yes"),
        (
            reply("Close the block with `</think>` and go on."),
            {},
            "Close the block with `</think>` and go on.",
        ),
        (reply("End with </think> please"), {}, "End with </think> please"),
        (
            reply(
                [
                    {"type": "thinking", "thinking": [{"text": "Hm"}]},
                    {"type": "text", "text": "Yes"},
                ]
            ),
            {},
            "Yes",
        ),
        (
            reply(None, "tool_calls", tool_calls=CALLS),
            body_in("tools"),
            json.dumps([c["function"] for c in CALLS]),
        ),
    ],
)
def test_an_unusual_reply_is_an_answer(given_reply, body, answer):
    assert (judge(given_reply, body, schema.violation).code, answer_of(given_reply)) == (
        None,
        answer,
    )


@given(st.data(), st.text(min_size=1), st.sampled_from(["own", "zero", "none"]), st.booleans())
def test_a_stream_gives_the_same_reply_however_it_is_cut(data, text, numbering, says_why):
    def pieces(whole):
        cuts = sorted(data.draw(st.sets(st.integers(0, len(whole)), max_size=4)))
        return [whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    deltas = [
        {"content": data.draw(st.sampled_from([piece, [{"type": "text", "text": piece}]]))}
        for piece in pieces(text)
    ]
    for number, call in enumerate(CALLS):
        place = {"own": {"index": number}, "zero": {"index": 0}, "none": {}}[numbering]
        deltas.append(
            {"tool_calls": [place | {"id": call["id"], "function": {"name": call["id"]}}]}
        )
        deltas += [
            {"tool_calls": [place | {"function": {"arguments": x}}]} for x in pieces('{"a": 1}')
        ]
    step = {"index": 0, "logprobs": {"content": [{"token": "t"}]}}
    chunks = [{"choices": [step | {"delta": delta}]} for delta in deltas]
    last = (
        json.dumps({"choices": [{"index": 0, "finish_reason": "stop"}]}) if says_why else "[DONE]"
    )
    sent = "".join(f"data: {event}\r\n\r\n" for event in (*map(json.dumps, chunks), last)).encode()
    (choice,) = assemble(events(pieces(sent)), CHAT).body["choices"]
    message = choice["message"]
    assert choice["logprobs"]["content"] == [{"token": "t"}] * len(deltas)
    assert message["content"] == text
    assert [call["function"] for call in message["tool_calls"]] == [
        call["function"] for call in CALLS
    ]


@pytest.mark.parametrize("status", [403, 501, 429])
def test_a_refusal_of_one_row_fails_only_that_row(batch, llm, monkeypatch, status):
    monkeypatch.setattr(runner, "QUEUE_PAUSES", (0,))
    llm.reply = lambda web, text: web.send(status, {}) if text == "b" else stream(web, text)
    batch.write("a", "b", "c")
    run = batch.run("--json", code=3)
    assert (run.json["failures"], batch.column("answer")) == ({f"http_{status}": 1}, ["a", "", "c"])
    assert ("asks us to wait" in run.err) == (status == 429)


@pytest.mark.parametrize("status", [400, 402, 422])
def test_a_refusal_of_every_row_stops_early_and_overwrites_nothing(batch, llm, status):
    texts = list(map(str, range(300)))
    batch.write(*texts)
    batch.run()
    llm.bodies, llm.reply = [], lambda web, text: web.send(status, {"error": {"message": "Not so"}})
    assert "Not so" in batch.run("--system", "new", code=1).err
    assert (len(llm.bodies) < 60, batch.column("answer")) == (True, texts)
    llm.reply = stream
    assert batch.run("--system", "new", "--json").json["sent"] == 300


def test_long_rows_that_all_fail_do_not_stop_the_short_ones(batch, llm):
    llm.reply = lambda web, text: web.send(400, {}) if len(text) > 9 else stream(web, text)
    batch.write("short", *(f"{n} {'long ' * 900}" for n in range(40)))
    assert batch.run("--json", code=3).json["succeeded"] == 1


def test_an_error_with_status_200_is_that_error(batch, llm):
    llm.reply = lambda web, text: web.send(200, {"error": {"message": "No such", "code": 400}})
    batch.write("a")
    batch.run(code=3)
    assert batch.column("error") == ["http_400: HTTP 400: No such"]


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ("stream_options", "Unknown field: stream_options"),
        ("stream", "logprobs is not supported with tools + stream"),
    ],
)
def test_a_form_that_the_server_refuses_is_changed(batch, llm, field, complaint):
    def picky(web, text):
        return web.send(400, {"error": complaint}) if field in llm.bodies[-1] else stream(web, text)

    llm.reply = picky
    batch.write("a", "b")
    batch.run("--max-tokens", 9, "--concurrency", 1)
    assert (batch.column("answer"), len(llm.bodies)) == (["a", "b"], 3)
    assert 9 in (llm.bodies[-1].get("max_tokens"), llm.bodies[-1].get("max_completion_tokens"))


@pytest.mark.parametrize(
    ("given_path", "used"),
    [
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/d/x/chat/completions?api-version=1", "/d/x/chat/completions?api-version=1"),
        ("", "/v1/chat/completions"),
    ],
)
def test_any_base_url_runs(batch, llm, given_path, used):
    llm.reply = lambda web, text: stream(web, web.path)
    batch.target = ("--endpoint", llm.url + given_path, "--model", "m")
    batch.write("a")
    batch.run()
    assert batch.column("answer") == [used]


def test_another_format_of_the_same_output_sends_nothing(batch, llm):
    batch.write("a", "b")
    batch.run()
    assert "answers in out.csv.journal" in batch.run(output="out.xlsx").err
    assert len(llm.bodies) == 2
    Path("loop.csv").symlink_to("loop.csv")
    assert "loop of links" in batch.run(output="loop.csv", code=2).err


def test_the_model_is_shown_the_schema_unless_it_is_hidden(batch, llm):
    batch.write('{"day": "2024-02-29"}')
    words = ("--schema", case("date.schema.json"), "--system", "Be brief.")
    batch.run(*words)
    batch.run(*words, "--hide-schema", "--extra-body", '{"seed": 4}')
    shown, hidden = (body["messages"][0]["content"] for body in llm.bodies)
    assert (shown.startswith("Be brief.\n\n"), '"format":"date"' in shown, hidden) == (
        True,
        True,
        "Be brief.",
    )
    assert set(llm.bodies[1]) - set(llm.bodies[0]) == {"seed"}
