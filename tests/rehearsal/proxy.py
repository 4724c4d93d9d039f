"""What the proxy must do, whichever engine is behind it."""

import contextlib
import http.client
import re
import ssl
import sys
from pathlib import Path

import httpx

from tests.rig.command import Running, infer
from tests.rig.serving import until

OPENAI_PROGRAM = """
import json, openai

client = openai.OpenAI(max_retries=0)
(model,) = client.models.list().data
question = [{"role": "user", "content": "What is the capital of France?"}]
ask = dict(model=model.id, messages=question, temperature=0, max_tokens=20)
reply = client.chat.completions.create(**ask)
assert "Paris" in reply.choices[0].message.content

chunks = client.chat.completions.create(**ask, stream=True)
pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
assert len(pieces) > 2 and "Paris" in "".join(pieces)

schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
shaped = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
text = client.chat.completions.create(**ask, response_format=shaped).choices[0].message.content
assert json.loads(text) == {"city": "Paris"}
assert client.models.retrieve(model.id).id == model.id
print(model.id, reply.model)
"""
OTHER_ROUTES_PROGRAM = """
import os, anthropic, openai

question, client = "What is the capital of France?", openai.OpenAI(max_retries=0)
model = client.models.list().data[0].id
reply = client.responses.create(model=model, input=question, temperature=0, max_output_tokens=20)
assert "Paris" in reply.output_text

root, key = os.environ["OPENAI_BASE_URL"].removesuffix("/v1"), os.environ["OPENAI_API_KEY"]
client = anthropic.Anthropic(base_url=root, api_key=key, max_retries=0)
ask = dict(model=model, messages=[{"role": "user", "content": question}])
sampling = dict(max_tokens=20, extra_body={"temperature": 0})
assert "Paris" in client.messages.create(**ask, **sampling).content[0].text
with client.messages.stream(**ask, **sampling) as stream:
    assert "Paris" in "".join(stream.text_stream)
assert client.messages.count_tokens(**ask).input_tokens > 5
"""
CLOSED = ("/", "/props", "/slots", "/invocations", "/api/pull", "/api/delete", "/v1/models/x")
CLOSED += ("/lora-adapters", "/v1/load_lora_adapter", "/v1/responses/x", "/models/load")


def shell(line):
    return Running("-c", line, program=["bash"]).ends().out


def unfinished_request(url, trust, headers):
    """Holds a place in the queue, by never sending its body."""
    if url.scheme == "https":
        connection = http.client.HTTPSConnection(url.host, context=trust)
    else:
        connection = http.client.HTTPConnection(url.host, url.port)
    connection.request("POST", "/v1/completions", headers={**headers, "Content-Length": "9"})
    return contextlib.closing(connection)


def check_proxy(model, slots=16, other_routes=True):
    if other_routes:
        Path("ask.py").write_text(OTHER_ROUTES_PROGRAM)
        shell(f'eval "$(infer-cli env)" && {sys.executable} ask.py')
    Path("ask.py").write_text(OPENAI_PROGRAM)
    assert shell(f'eval "$(infer-cli env)" && {sys.executable} ask.py').split() == [model, model]

    variables = infer("env", "--json").json
    trust = ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE"))
    key = {"Authorization": f"Bearer {variables['OPENAI_API_KEY']}"}
    root = variables["OPENAI_BASE_URL"].removesuffix("/v1")
    with httpx.Client(base_url=root, verify=trust, trust_env=False, timeout=300) as web:
        for wrong in ("", "Bearer", key["Authorization"].lower()):
            for route in ("/v1/models", "/v1/chat/completions", "/metrics", *CLOSED):
                assert web.get(route, headers={"Authorization": wrong}).status_code == 401
        assert web.get("/v1/models", headers={"X-Api-Key": "wrong"}).status_code == 401
        assert web.get("/health").status_code == 200
        assert re.search("requests_(processing|running)", web.get("/metrics", headers=key).text)
        assert {web.post(route, headers=key, json={}).status_code for route in CLOSED} == {404}
        assert web.post("/v1/completions", headers=key, content=bytes(17 << 20)).status_code == 413

        long = {"prompt": "1, 2, 3,", "max_tokens": 4000, "ignore_eos": True, "stream": True}
        with web.stream("POST", "/v1/completions", json=long, headers=key) as reply:
            assert len(next(reply.iter_raw())) < 4000  # a buffer would fill first

        def ask():
            return web.post("/v1/completions", json={"prompt": "1,", "max_tokens": 1}, headers=key)

        def hold():
            return queued.enter_context(unfinished_request(httpx.URL(root), trust, key))

        def refusal():
            if (reply := ask()).status_code == 429:
                return reply
            if len(held) < slots * 16 + 4:  # a request that has since ended may have kept one out
                held.append(hold())
            return None

        with contextlib.ExitStack() as queued:
            held = [hold() for _ in range(slots * 16)]
            busy = until(refusal)
            assert busy.headers["Retry-After"] == "2"
            assert web.get("/v1/models", headers=key).status_code == 200
        until(lambda: ask().status_code == 200)
