"""An exact stand-in for a model: it finds every planted fact, and refuses what passes its window.

Its routes /props and /tokenize, and its refusal, are those of llama.cpp's server README.
"""

import json
import re
import zlib

import jsonschema

from tests.rig.llm import stream
from tests.rig.serving import Server

_TOKEN = re.compile(r" ?[A-Za-z]{1,6}|\s+|[\s\S]")
WORDS = [
    "harbour",
    "valley",
    "window",
    "letter",
    "garden",
    "market",
    "winter",
    "bridge",
    "candle",
    "forest",
    "meadow",
    "engine",
    "paper",
    "stone",
    "river",
    "cloud",
    "table",
    "music",
    "field",
    "light",
    "road",
    "hill",
    "rain",
    "wind",
    "sand",
]


def count(text):
    return len(_TOKEN.findall(text))


def sentence(chance):
    return " ".join(chance.choices(WORDS, k=chance.randint(5, 14))).capitalize() + "."


def paragraphs(chance, number):
    return [" ".join(sentence(chance) for _ in range(chance.randint(2, 5))) for _ in range(number)]


def _plain(schema):
    return next((way for way in schema.get("anyOf", ()) if way != {"type": "null"}), schema)


def extracted(schema, text, name=""):
    """A field is written as `<name>` and then `=value;`, and the last one holds."""
    schema, found = _plain(schema), re.findall(rf"<{name}>\s*=([^;]*);", text)
    if "properties" in schema:
        return {key: extracted(inner, text, key) for key, inner in schema["properties"].items()}
    if schema.get("type") == "array":
        given = re.findall(rf"gave {name} as (\[.*?\])", text)
        found = [value for some in given for value in json.loads(some)] or found
        return [value.lower() for value in found][: schema.get("maxItems")]
    if schema.get("type") == "boolean":
        return True if found else False if "No part" in text else None
    return (int if schema.get("type") == "integer" else str)(found[-1]) if found else None


class Reader(Server):
    def __init__(self, window=1024):
        self.window, self.tells, self.bodies = window, True, []
        self.refuses = lambda text: False
        self.rewrites = lambda answer, text: answer
        super().__init__()

    @property
    def texts(self):
        """What it was asked about since the last look."""
        given = [b["input"] if "input" in b else b["messages"][-1]["content"] for b in self.bodies]
        self.bodies = []
        return [text for one in given for text in ([one] if isinstance(one, str) else one)]

    def _refusal(self, texts, around):
        if any(count(text) + around > self.window for text in texts):
            message = "the request exceeds the available context size, try increasing it"
            return {"code": 400, "message": message, "type": "exceed_context_size_error"}
        return {"code": 400, "message": "no"} if any(map(self.refuses, texts)) else None

    def _embed(self, request, given):
        texts = [given] if isinstance(given, str) else given
        if error := self._refusal(texts, 2):
            return request.send(400, {"error": error})
        data = [{"index": at, "embedding": vector(text)} for at, text in enumerate(texts)]
        return request.send(200, {"data": data, "usage": {"prompt_tokens": sum(map(count, texts))}})

    def _chat(self, request, body):
        whole, text = (
            "\n".join(m["content"] for m in body["messages"]),
            body["messages"][-1]["content"],
        )
        if error := self._refusal([whole], 20):
            return request.send(400, {"error": error})
        request.streams = body.get("stream")
        if "grammar" in body:
            return stream(request, "urgent" if "<fire>" in text else "calm")
        if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
            answer = self.rewrites(extracted(schema, text), text)
            jsonschema.Draft202012Validator.check_schema(schema)
            return stream(request, json.dumps(answer))
        return stream(request, " ".join(["Facts:", *re.findall(r"<\w+>\s*=[^;]*;", text)]))

    def answer(self, request):
        body = json.loads(request.body() or "{}")
        if request.path == "/v1/models":
            return request.send(200, {"data": [{"id": "m", "owned_by": "llamacpp"}]})
        if request.path == "/props" and self.tells:
            return request.send(200, {"default_generation_settings": {"n_ctx": self.window}})
        if request.path == "/tokenize" and self.tells:
            return request.send(200, {"tokens": [1] * count(body["content"])})
        if not request.path.endswith(("/embeddings", "/chat/completions")):
            return request.send(404, {"error": {"code": 404, "message": "File Not Found"}})
        self.bodies.append(body)
        return self._embed(request, body["input"]) if "input" in body else self._chat(request, body)


def vector(text):
    return [float(len(text)), float(zlib.crc32(text.encode()) % 1000)]
