"""Replies that come with the status 200 and are not whole answers, and odd ones that are."""

import base64
import json
from array import array
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infer_cli.batch.protocol import reasoning, schema
from infer_cli.batch.protocol.reply import answer_of, embedding_of, judge
from infer_cli.http.replies import CHAT, Reply, assemble, events
from tests.rig import llm as fake
from tests.rig.batches import reply

EMBED = ("--embed", "{{ text }}")


@pytest.mark.parametrize(
    "text",
    [
        "<think> Hm </think> Yes",
        "<think></think>\n<think>Hm</think>Yes",
        "[THINK]Hm[/THINK]Yes",
        "Hm[/THINK]Yes",
        "Hm </think>\nYes",
        "<|channel>thought\nHm<channel|>Yes",
        "Hm<channel|>Yes",
        "◁think▷Hm◁/think▷Yes",
        "<seed:think>Hm</seed:think>Yes",
        "<reasoning>Hm</reasoning>Yes",
        "<thought>Hm</thought>\n\nYes",
        "<|START_THINKING|>Hm<|END_THINKING|><|START_RESPONSE|>Yes<|END_RESPONSE|>",
        "Here is my thought process: Hm\nHere is my response: Yes",
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes",
        "<|start|>assistant<|channel|>analysis<|message|>Hm<|end|>"
        "<|channel|>final <|constrain|>json<|message|>Yes<|return|>",
        "Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes",
        "analysisHmassistantfinalYes",
    ],
)
def test_reasoning_stays_out_in_every_form(text):
    assert reasoning.split(text) == ("Hm", "Yes")


@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ("the tag </think> is odd, hmm\n", "real"),
        ('They ask of "</think>".\n', "It ends with </think> and a blank line."),
        ("Hm ", "It is:\n</think>\nand no more"),
        ("Hm ", "like this:\n<think>\nHm\n</think>\nYes"),
    ],
)
def test_either_part_may_mention_the_closing_tag(thought, answer):
    gap = "\n\n" if thought.endswith("\n") else " "
    assert reasoning.split(f"<think>{thought}</think>{gap}{answer}") == (thought.strip(), answer)


@pytest.mark.parametrize(
    "text",
    [
        "<think> and </think> are the tags of R1.",
        "<think>...</think> holds the reasoning.",
        "[THINK] is Mistral's tag, and [/THINK] ends it.",
        "</think> is the closing tag.",
        "The closing tag is </think>\n",
        "Cut at the tag (</think>) and go on.",
        "使用</think>标签结束",
        "It prints:\n```\nHm\n</think>\nYes\n```",
        "Gemma ends with `<channel|>`.",
        "The answer follows <|channel|>final<|message|> in Harmony.",
        "<|channel|>analysis<|message|> starts the reasoning.",
        '{"raw": "Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes"}',
        "analysis shows that assistantfinal is a marker",
        "<reasoning>It is late.</reasoning>\n<score>2</score>",
        "<thought>Only this.</thought>",
    ],
)
def test_an_answer_that_mentions_a_tag_is_left_whole(text):
    assert reasoning.split(text) == ("", text)


@settings(max_examples=60, derandomize=True)
@given(st.text("ab .\n{}"), st.text("ab .\n{}"), st.sampled_from(sorted(reasoning._TAGS.items())))
def test_any_reasoning_and_answer_come_apart(thought, answer, tags):
    text = f"{tags[0]}\n{thought}{tags[1]}{answer}"
    assert reasoning.split(text) == (thought.strip(), answer.strip())
    assert reasoning.split(answer) == ("", answer)


@pytest.mark.parametrize("text", ["[THINK]Hm", "<|channel|>analysis<|message|>Hm<|end|>"])
def test_reasoning_alone_is_no_answer(text):
    assert judge(reply(text), {}, None).code == "empty"


def tool(name, **parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def calling(*calls):
    made = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return reply(None, "tool_calls", tool_calls=made)


TOOLS = {
    "tools": [
        tool("size", type="object", properties={"n": {"type": "integer"}}, required=["n"]),
        tool("loose", type="dict", required=["n"]),
        tool("now"),
    ]
}


@pytest.mark.parametrize(
    ("given_reply", "more", "words"),
    [
        (calling(("size", '{"n": 1}'), ("now", ""), ("loose", {"n": 1})), {}, ""),
        (reply("Write `<tool_call>{}` to call."), {}, ""),
        (calling(("sise", '{"n": 1}')), {}, "'sise'"),
        (calling(("size", '{"n": "1"}')), {}, "not of type 'integer'"),
        (calling(("size", "")), {}, "'n' is a required"),
        (calling(("size", {"n": 1.5})), {}, "not of type 'integer'"),
        (calling(("loose", "{}")), {}, "'n' is missing"),
        (calling(("now", "[]")), {}, "not a JSON object"),
        (calling(("now", "{}")), {"tool_choice": "none"}, "does not allow"),
        (calling(("now", "{}")), {"tool_choice": tool("size")}, "does not allow"),
        (calling(("now", "{}"), ("now", "{}")), {"parallel_tool_calls": False}, "allows one"),
        (reply("Let me look.", "tool_calls"), {}, "has none"),
        (reply('<tool_call>\n{"name": "now"}</tool_call>'), {}, "left a tool call"),
    ],
)
def test_a_tool_call_is_held_to_the_request(given_reply, more, words):
    _, code, reason = judge(given_reply, TOOLS | more, schema.violation)
    assert (code, words in reason) == ("schema" if words else None, True)


@pytest.mark.parametrize("body", [{"n": 2}, {"prompt": ["a", "b"]}])
def test_fewer_answers_than_asked_for_fail(body):
    assert "1 of the 2" in judge(reply("a"), body, None).reason


def test_a_reply_at_the_limit_with_no_reason_is_cut_short():
    full = Reply(200, reply("half", None).body | {"usage": {"completion_tokens": 9}})
    assert [judge(full, {"max_tokens": n}, None).code for n in (9, 10)] == ["cut_short", None]


def test_an_answer_that_comes_parsed_is_json():
    assert answer_of(reply({"a": None})) == '{"a": null}'


HALF = 'data: {"choices": [{"delta": {"content": "half"}, "finish_reason": null}]}\n\n'
STOP = 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'
DONE = "data: [DONE]\n\n"


@pytest.mark.parametrize(
    "rest",
    [
        DONE,
        'event: error\ndata: {"message": "Overloaded"}\n\n' + STOP + DONE,
        "event: error\ndata: Overloaded\n\n" + STOP,
        'error: {"code": 500, "message": "Overloaded"}\n\n' + STOP,
        '{"detail": "Overloaded"}\n' + STOP,
        'data: {"type": "error", "message": "Overloaded"}\n\n' + STOP,
        'data: {"choices": [{"error": {"message": "Overloaded"}}]}\n\n' + STOP,
        'data: {"choices": [{"delta": {"cont\n\n' + STOP,
        STOP.replace("stop", "length") + STOP + DONE,
        HALF.replace("half", "\udce9") + STOP,
    ],
)
def test_a_stream_that_goes_wrong_fails_its_row(batch, llm, rest):
    def answer(web, text):
        if text != "b":
            return fake.stream(web, text)
        sent = (HALF + rest).encode(errors="surrogateescape")
        return web.send(200, sent, Content_Type="text/event-stream")

    llm.reply = answer
    batch.write("b", "a")
    batch.run("--concurrency", 1, code=3)
    assert list(map(bool, batch.column("error"))) == [True, False]


def test_a_reply_that_is_not_utf_8_fails_its_row(batch, llm):
    sent = json.dumps(reply("Zoë").body, ensure_ascii=False).encode("latin-1")
    llm.reply = lambda web, text: web.send(200, sent)
    batch.write("a")
    batch.run(code=3)
    assert "not UTF-8" in batch.column("error")[0]


def test_a_server_that_never_gives_a_reason_is_believed(batch, llm):
    llm.reply = lambda web, text: web.send(200, reply(text, None).body)
    batch.write("a", "b", "c")
    batch.run()
    assert (batch.column("answer"), len(llm.bodies)) == (["a", "b", "c"], 4)


def test_an_event_may_have_several_lines_and_comments():
    sent = "\ufeff" + HALF.replace('"half"},', '"half"},\ndata:') + ": ping\n\n" + STOP[:-1] + DONE
    assert answer_of(assemble(events([sent.encode()]), CHAT)) == "half"


def with_vectors(*found, indexes=range(9)):
    data = [{"index": at, "embedding": x} for at, x in zip(indexes, found, strict=False)]
    return Reply(200, {"data": data})


@pytest.mark.parametrize(
    ("given_reply", "more"),
    [
        (with_vectors([1, 2], [1, 2, 3]), {}),
        (with_vectors([1], [2], indexes=[0, 0]), {}),
        (with_vectors([1], [2], indexes=[1, 2]), {}),
        (with_vectors([1], [2]), {"dimensions": 2}),
        (with_vectors("AAAAAA==", "AACAPw=="), {"encoding_format": "base64"}),
    ],
)
def test_vectors_that_do_not_fit_their_request_fail(given_reply, more):
    assert judge(given_reply, {"input": ["a", "b"], **more}, None).code == "vector"


def test_shuffled_vectors_are_put_in_order():
    one, two = (base64.b64encode(array("f", [n])).decode() for n in (1, 2))
    shuffled = with_vectors(two, one, indexes=[1, 0])
    assert judge(shuffled, {"input": ["a", "b"], "encoding_format": "base64"}, None).code is None
    assert embedding_of(shuffled) == [one, two]


def serve_vectors(monkeypatch, vector_of, indexes=range(99)):
    def embed(web, given):
        texts = [given] if isinstance(given, str) else given
        web.send(200, with_vectors(*map(vector_of, texts), indexes=indexes).body)

    monkeypatch.setattr(fake, "embed", embed)


def embedded(batch, *more, code):
    batch.run(*EMBED, *more, prompt=None, output="out.parquet", code=code)
    return pq.read_table("out.parquet")["embedding"].to_pylist()


@pytest.mark.parametrize("indexes", [range(99), [0] * 99])
def test_only_the_rows_with_bad_vectors_fail(batch, monkeypatch, indexes):
    bad = ["[1,2,3]", "[null,null]", "[NaN,1]", "[1e39,1]", "[0,0]", "[]", '["1","2"]', "[[1,2]]"]
    serve_vectors(monkeypatch, json.loads, indexes)
    batch.write(*bad, "[1,2]", "[3,4]")
    assert embedded(batch, code=3) == [*[None] * len(bad), [1, 2], [3, 4]]
    batch.run(*EMBED, prompt=None, output="out.jsonl", code=3)
    assert "null, null" not in Path("out.jsonl").read_text()
    serve_vectors(monkeypatch, lambda text: [5, 6])
    assert embedded(batch, "--retry-failed", code=0) == [*[[5, 6]] * len(bad), [1, 2], [3, 4]]


def test_a_bad_vector_that_an_earlier_release_passed_fails(batch, monkeypatch):
    serve_vectors(monkeypatch, json.loads)
    batch.write("[0,0]", "[1,2]")
    with monkeypatch.context() as patch:
        patch.setattr("infer_cli.batch.protocol.reply._vector_fault", lambda *_: None)
        embedded(batch, code=0)
    assert embedded(batch, code=3) == [None, [1, 2]]
    assert pq.read_table("out.parquet")["error"][0].as_py().startswith("vector")


@pytest.mark.parametrize(("limit", "code", "most_requests"), [(1000, 3, 20), (10**6, 0, 3)])
def test_a_text_that_an_unknown_server_cuts_fails(
    batch, llm, monkeypatch, limit, code, most_requests
):
    serve_vectors(monkeypatch, lambda text: [1000, sum(text[:limit].encode()) % 997])
    batch.write("short", "fits " * 100, "long " * 300)
    assert [bool(vector) for vector in embedded(batch, code=code)] == [True, True, not code]
    assert len(llm.bodies) <= most_requests


@pytest.mark.parametrize(("version", "words"), [(None, "/api do not answer"), ("0.9.6", "0.12.6")])
def test_an_ollama_that_must_cut_prompts_is_refused(batch, llm, version, words):
    def answer(web):
        if web.path == "/v1/models":
            return web.send(200, {"data": [{"id": "m:latest", "owned_by": "library"}]})
        return web.send(200, {"version": version}) if version else web.send(404)

    llm.answer = answer
    batch.write("a")
    assert words in batch.run(code=2).err
