"""A server that answers as llama.cpp does, at once, and fails on request."""

import json

from tests.rig.serving import Server

_USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}


def stream(request, text, finish="stop"):
    """The reply is whole if no stream was asked for. With no `finish` it is cut off."""
    if finish and not request.streams:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        whole = {"id": "c1", "created": 1, "model": "m", "object": "chat.completion"}
        choices = [choice | {"finish_reason": finish}]
        return request.send(200, whole | {"choices": choices, "usage": _USAGE})
    half = len(text) // 2
    deltas = [
        {"role": "assistant", "content": None},
        {"content": text[:half]},
        {"content": text[half:]},
    ]
    chunks = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
    ]
    if finish:
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        chunks.append({"choices": [], "usage": _USAGE})
    shared = {"id": "c1", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    events = [json.dumps(shared | chunk, ensure_ascii=False) for chunk in chunks]
    body = "".join(f"data: {event}\n\n" for event in [*events, *["[DONE]"] * bool(finish)])
    return request.send(200, body, Content_Type="text/event-stream")


def embed(request, given):
    texts = [given] if isinstance(given, str) else given
    data = [
        {"object": "embedding", "index": at, "embedding": [len(text), 0.5]}
        for at, text in enumerate(texts)
    ]
    usage = {"prompt_tokens": 3, "total_tokens": 3}
    request.send(200, {"object": "list", "model": "m", "data": data, "usage": usage})


class Llm(Server):
    """Echoes the last message, unless `reply(request, prompt)` is replaced."""

    def __init__(self):
        self.bodies, self.healthy, self.owner = [], True, None
        self.reply = stream
        super().__init__()

    @property
    def prompts(self):
        return [body["messages"][-1]["content"] for body in self.bodies]

    def answer(self, request):
        if request.command == "GET":
            listed = [{"id": "m", "owned_by": self.owner}] if self.owner else []
            return request.send(200 if self.healthy else 503, {"data": listed})
        body = json.loads(request.body())
        self.bodies.append(body)
        request.streams = body.get("stream")
        if request.path.endswith("/embeddings"):
            return embed(request, body["input"])
        return self.reply(request, body["messages"][-1]["content"])
