import json
from pathlib import Path

from openai.types.chat import ChatCompletion

from tests.rig.llm import stream
from tests.rig.samples.inputs import request

SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "tags": {"type": "array"}, "n": {"type": "integer"}},
    "required": ["text"],
}


def test_openai_batch_in_and_out(batch, llm):
    def reply(web, prompt):
        return (
            web.send(400, {"error": {"message": "long"}}) if "b" in prompt else stream(web, prompt)
        )

    llm.reply = reply
    Path("in.jsonl").write_text(f"{request('a')}\r\n\r\n{request('b')}", encoding="utf-16")
    run = batch.run("--max-tokens", "5", source="in.jsonl", output="o.jsonl", prompt=None, code=3)
    good, bad = map(json.loads, Path("o.jsonl").read_text().splitlines())
    assert (good["custom_id"], good["error"], good["response"]["status_code"]) == ("a", None, 200)
    assert (
        ChatCompletion.model_validate(good["response"]["body"]).choices[0].message.content == "to a"
    )
    assert (bad["custom_id"], bad["error"], bad["response"]["status_code"]) == ("b", None, 400)
    assert {(body["model"], body["max_tokens"]) for body in llm.bodies} == {("m", 5)}
    assert "m answers in place of gpt" in run.err


def test_a_schemas_fields_become_columns_and_bad_replies_say_why(batch, llm):
    llm.reply = lambda web, text: stream(web, text, "length" if text == '{"te' else "stop")
    good = '<think>Hm {}</think> {"text": "é", "tags": ["a"], "n": 7}'
    batch.write(good, '{"text": 5}', "prose", '{"te')
    summary = batch.run("--schema", json.dumps(SCHEMA), "--json", code=3).json
    assert batch.rows()[:2] == [
        ["text", "text_2", "tags", "n", "error"],
        [good, "é", '["a"]', "7", ""],
    ]
    _, mistyped, prose, cut = batch.column("error")
    assert mistyped.startswith("schema: at $.text")
    assert prose.startswith("schema: the reply is not JSON")
    assert cut.startswith("cut_short")
    assert summary["failures"] == {"schema": 2, "cut_short": 1}
    assert llm.bodies[0]["response_format"]["json_schema"]["schema"] == SCHEMA


def test_an_empty_reply_is_a_failed_row(batch, llm):
    llm.reply = lambda web, text: stream(web, "<think>only thought</think>")
    batch.write("a")
    batch.run(code=3)
    assert batch.column("error") == ["empty: the reply has no answer"]


def test_text_never_becomes_a_formula_and_numbers_stay_numbers(batch):
    batch.write("=1+1", "@SUM(A1)", "+cmd", "-2+3", "-12.5", "007")
    batch.run()
    expected = ["'=1+1", "'@SUM(A1)", "'+cmd", "'-2+3", "-12.5", "007"]
    assert batch.column("answer") == batch.column("text") == expected


def test_system_message_and_temperature_reach_the_server(batch, llm):
    batch.write("a")
    batch.run("--system", "Be {{ brief }}", "--temperature", "0")
    assert llm.bodies[0]["messages"][0] == {"role": "system", "content": "Be {{ brief }}"}
    assert llm.bodies[0]["temperature"] == 0
