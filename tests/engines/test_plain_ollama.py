"""Batches on a real Ollama that a user runs, without our adapter."""

import json
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pyarrow.parquet as pq
import pytest

from infer_cli import Options, make_plan
from infer_cli.engines import ollama, ollama_templates
from infer_cli.model_files.convert import convert_bert
from infer_cli.runtime.ollama import api
from tests.engines.schemas import holding
from tests.rig.samples.models import reference
from tests.rig.served import User
from tests.rig.serving import until

pytestmark = pytest.mark.slow
CONTEXT, CHAT_MODEL = 256, "team/scripted"
LONG = "word " * CONTEXT * 2


@pytest.fixture(scope="module")
def url(parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    plan = make_plan(Options(engine="ollama", context=CONTEXT, parallel=1))
    variables = ollama.environment(plan.engine_settings, "127.0.0.1:0", str(folder))
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [parts.ollama, "serve"],
            env=variables | {"HOME": str(folder), "PATH": os.defpath},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        found = until(psutil.Process(process.pid).net_connections)
        root = f"http://127.0.0.1:{found[0].laddr.port}"
        until(lambda: api.get(f"{root}/api/version"))
        weights = make_plan(Options(model="qwen3-8b", engine="llama.cpp")).weights
        chat = api.link(folder, parts.scripted / "qwen3.gguf")
        chat |= {"parameters": {}, "template": ollama_templates.template_for(weights)}
        api.create(root, CHAT_MODEL, chat, 1)
        convert_bert(parts.embedder, "mean", folder / "minilm.gguf")
        api.create(root, "minilm", api.link(folder, folder / "minilm.gguf") | {"parameters": {}}, 1)
        yield root
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def user(cli, url):
    proxy = SimpleNamespace(plain_url=url)
    return User(cli, SimpleNamespace(engine="ollama", model=CHAT_MODEL, proxy=proxy))


def test_a_confidence_is_given_where_the_likeliest_tokens_tell_it(user):
    """Inside quotes, the scripted model rates these two far above the tokens that go unlisted."""
    (row,) = user.rows(["Hi"], "--labels", "},]")
    assert (row["label"], float(row["confidence"])) == ("}", pytest.approx(0.6, abs=0.01))


def test_a_prompt_that_would_be_cut_fails_its_row(user):
    assert user.chat(LONG).choices[0].finish_reason == "stop", "Ollama no longer cuts it"
    short, long = user.rows(["Hi", LONG], "--labels", "negative,positive", code=3)
    assert short["label"] == "positive"
    assert "exceeds the context length" in long["error"]


def test_no_earlier_turn_is_dropped_and_no_image_is_ignored(user):
    turns = [("user", LONG), ("assistant", "Yes"), ("user", "Hi")]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    bodies = (
        {"messages": [{"role": role, "content": text} for role, text in turns]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}, image]}]},
    )
    line = {"method": "POST", "url": "/v1/chat/completions"}
    user.batch([line | {"custom_id": str(n), "body": b} for n, b in enumerate(bodies)], code=3)
    dropped, ignored = Path("out.jsonl").read_text().splitlines()
    assert ("exceeds the context" in dropped, "reads only text" in ignored) == (True, True)


def test_a_word_in_the_prompt_is_no_less_likely_in_the_answer(user):
    """The model finds both words equally likely, so any penalty decides between them."""
    schema, texts = {"type": "string", "enum": ["negative", "The"]}, ["negative", "The"]
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    penalised = [user.chat(x, response_format=asked).choices[0].message.content for x in texts]
    assert list(map(json.loads, penalised)) == texts[::-1], "Ollama no longer has a penalty"
    bodies = [
        {"messages": [{"role": "user", "content": x}], "response_format": asked} for x in texts
    ]
    assert len({message["content"] for message in user.requests(*bodies)}) == 1


def test_reasoning_tools_limits_and_plain_completions_are_translated(user):
    function = {"name": "weather", "parameters": holding(city={"type": "string"})}
    tools = {"tools": [{"type": "function", "function": function}]}
    quiet = tools | {"chat_template_kwargs": {"enable_thinking": False}}
    thinking, direct = user.requests(tools, quiet)
    assert thinking["reasoning_content"].strip() == "Well now let me see"
    assert "reasoning_content" not in direct
    assert json.loads(direct["tool_calls"][0]["function"]["arguments"]) == {"city": "Paris"}
    result = {"role": "tool", "tool_call_id": direct["tool_calls"][0]["id"], "content": "Sun"}
    assert user.requests(tools | {"messages": [{"role": "user", "content": "Hi"}, direct, result]})
    line = {"method": "POST", "url": "/v1/completions", "custom_id": "a"}
    user.batch([line | {"body": {"prompt": "Hi", "temperature": 0, "max_tokens": 3}}], code=3)
    record = json.loads(Path("out.jsonl").read_text())
    assert record["error"]["code"] == "cut_short"
    assert record["response"]["body"]["usage"]["completion_tokens"] == 3


@pytest.mark.parametrize("is_known", [True, False])
def test_a_text_that_would_be_cut_gets_no_vector(user, parts, monkeypatch, is_known):
    """A gateway in front of Ollama hides what it is."""
    if not is_known:
        monkeypatch.setattr("infer_cli.api.batch.endpoint.server_at", lambda _: (None, False))
    texts, user.model = ["my card is lost", "where is the money ? " * 20, LONG], "minilm"
    user.batch([{"text": x} for x in texts], "--embed", "{{ text }}", output="o.parquet", code=3)
    *good, long = pq.read_table("o.parquet").to_pylist()
    for text, row in zip(texts, good, strict=False):
        assert reference(parts.embedder, text) @ row["embedding"] > 0.999
    assert (long["embedding"], long["error"][:9]) == (None, "too_long:")
