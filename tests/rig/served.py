"""Use a model that a real engine serves."""

import csv
import json
from pathlib import Path

import openai
import pytest

from tests.rig.engines import Model
from tests.rig.proxy import KEY


def on(*engines):
    return pytest.mark.parametrize("served", engines, indirect=True, scope="class")


class User:
    """What a user does with a served model: batches, and a client of their own."""

    def __init__(self, cli, served):
        self.cli, self.engine, self.model = cli, served.engine, served.model
        self.url = f"{served.proxy.plain_url}/v1"
        self.client = openai.OpenAI(base_url=self.url, api_key=KEY, max_retries=0)

    def batch(self, records, *flags, code=0, output="out.jsonl"):
        Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        target = ("--endpoint", self.url, "--model", self.model)
        return self.cli("batch", "in.jsonl", "-o", output, *target, *flags, code=code)

    def rows(self, texts, *flags, code=0):
        """The rows of the output, for a prompt of each text."""
        records = [{"text": text} for text in texts]
        flags = ("--prompt", "{{ text }}", "--temperature", 0, *flags)
        self.batch(records, *flags, code=code, output="out.csv")
        with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def requests(self, *bodies, flags=(), code=0):
        """The first choice of each reply, for an OpenAI Batch file of these requests."""
        usual = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
        line = {"method": "POST", "url": "/v1/chat/completions"}
        lines = [line | {"custom_id": str(n), "body": usual | b} for n, b in enumerate(bodies)]
        run = self.batch(lines, *flags, code=code)
        if code == 2:
            return run.err
        records = map(json.loads, Path("out.jsonl").read_text().splitlines())
        return [record["response"]["body"]["choices"][0]["message"] for record in records]

    def chat(self, text="Hi", **fields):
        messages = [{"role": "user", "content": text}]
        fields = {"temperature": 0, "max_tokens": 200} | fields
        return self.client.chat.completions.create(model=self.model, messages=messages, **fields)


def scripted(parts, name, script, **more):
    return Model(name, parts.scripted / script, parts.scripted / f"{script}.gguf", **more)
