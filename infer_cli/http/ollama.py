"""Translate OpenAI's requests for Ollama's own routes, and their replies back.

Ollama's OpenAI routes cut a prompt that is too long, and apply a repeat penalty that changes copied
values. Only its own routes can turn those off.
"""

import base64
import json
import re
import time
import uuid
from array import array
from collections.abc import Iterable, Iterator

from infer_cli.http.replies import CHAT, COMPLETIONS, EMBEDDINGS, Json, Reply, assemble, lines

ROUTES = {CHAT: "/api/chat", COMPLETIONS: "/api/generate", EMBEDDINGS: "/api/embed"}
LIBRARY = "library"
"""Who owns a model that has no namespace."""
OLDEST = (0, 12, 6)
"""The first release that can refuse a long prompt."""
# The first two are what its OpenAI routes set.
_DEFAULTS = {"temperature": 1, "top_p": 1}
_DEFAULTS |= {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_OPTIONS = {name: name for name in (*_DEFAULTS, "seed", "top_k", "min_p", "stop")}
_OPTIONS |= {"repetition_penalty": "repeat_penalty"}
_OPTIONS |= {"max_tokens": "num_predict", "max_completion_tokens": "num_predict"}


def is_listing(body: Json) -> bool:
    """Say whether a list of models is Ollama's, where each is owned by its namespace."""
    models = body["data"] if isinstance(body.get("data"), list) else []
    return bool(models) and all(
        isinstance(model, dict)
        and model.keys() <= {"id", "object", "created", "owned_by"}
        and (name := re.search(r"(?:([^/]+)/)?[^/]+:[^/:]+$", str(model.get("id"))))
        and model.get("owned_by") == (name[1] or LIBRARY)
        for model in models
    )


def _image(part: Json) -> str:
    url = part["image_url"]["url"] if isinstance(part["image_url"], dict) else part["image_url"]
    if not (found := re.fullmatch(r"(?s)data:[^,]*;base64,(.*)", url)):
        raise ValueError("an image must be a data: URL")
    return found[1]


def _messages(given: list[Json]) -> Iterator[Json]:
    called: dict[object, str] = {}
    for message in given:
        content, texts, images = message.get("content") or "", [], []
        parts: list[Json] = content if isinstance(content, list) else [{"text": content}]
        for part in parts:
            kind = part.get("type", "text")
            if kind == "image_url":
                images.append(_image(part))
            elif kind == "input_audio":
                images.append(part["input_audio"]["data"])
            elif kind == "text":
                texts.append(part["text"])
            else:
                raise ValueError(f"a part of the type {kind!r}")
        calls = []
        for call in message.get("tool_calls") or ():
            name = called[call.get("id")] = call["function"]["name"]
            arguments = json.loads(call["function"].get("arguments") or "{}")
            calls.append({"id": call.get("id"), "function": {"name": name, "arguments": arguments}})
        turn = {
            # Its templates would drop a message from `developer`, OpenAI's newer word.
            "role": "system" if message["role"] == "developer" else message["role"],
            "content": "\n\n".join(texts),
            "thinking": message.get("reasoning") or message.get("reasoning_content"),
            "images": images,
            "tool_calls": calls,
        }
        if message["role"] == "tool":
            asked = message.get("tool_call_id")
            turn |= {"tool_call_id": asked, "tool_name": message.get("name") or called.get(asked)}
        yield turn


def _think(body: Json) -> object:
    effort = (body.get("reasoning") or {}).get("effort") or body.get("reasoning_effort")
    switch = (body.get("chat_template_kwargs") or {}).get("enable_thinking")
    return False if effort == "none" or switch is False else effort or switch


def request_for(route: str, body: Json) -> Json:
    """Translate a request, or raise ValueError, LookupError, TypeError or AttributeError."""
    shared = {"model": body.get("model"), "truncate": False}
    if route == EMBEDDINGS:
        return shared | {"input": body["input"], "dimensions": body.get("dimensions")}
    given = {ours: body[name] for name, ours in _OPTIONS.items() if body.get(name) is not None}
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    # Without `shift`, a reply that fills the context ends, and does not push the prompt out.
    shared |= {"shift": False, "stream": bool(body.get("stream")), "options": _DEFAULTS | given}
    asked = body.get("response_format") or {}
    if asked.get("type") in ("json_object", "json_schema"):
        shared["format"] = (asked.get("json_schema") or asked).get("schema") or "json"
    if route == COMPLETIONS:
        return shared | {"prompt": body["prompt"], "suffix": body.get("suffix")}
    return shared | {
        "messages": list(_messages(body["messages"])),
        "tools": None if body.get("tool_choice") == "none" else body.get("tools"),
        "think": _think(body),
        "logprobs": bool(body.get("logprobs")),
        "top_logprobs": body.get("top_logprobs"),
    }


def has_images(request: Json) -> bool:
    return any(message["images"] for message in request.get("messages", ()))


def _usage(event: Json) -> Json:
    read, written = event.get("prompt_eval_count", 0), event.get("eval_count", 0)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _call(call: Json) -> Json:
    arguments = json.dumps(call["function"].get("arguments") or {}, ensure_ascii=False)
    function = {"name": call["function"]["name"], "arguments": arguments}
    name = call.get("id") or f"call_{uuid.uuid4().hex[:8]}"
    return {"id": name, "type": "function", "function": function}


def _chunks(events: Iterable[Json], route: str) -> Iterator[Json]:
    stamps = {"id": f"ollama-{uuid.uuid4().hex}", "created": int(time.time())}
    has_called = False
    for event in events:
        message, ending = event.get("message") or {}, event.get("done_reason")
        delta = {"content": message.get("content")}
        if message.get("thinking"):
            delta["reasoning"] = message["thinking"]
        if calls := message.get("tool_calls"):
            delta["tool_calls"], has_called = list(map(_call, calls)), True
        choice: Json = {"delta": delta} if route == CHAT else {"text": event.get("response")}
        choice["finish_reason"] = "tool_calls" if has_called and ending == "stop" else ending
        if event.get("logprobs"):
            choice["logprobs"] = {"content": event["logprobs"]}
        about = {"object": "text_completion", "model": event.get("model"), "usage": _usage(event)}
        yield event if "error" in event else stamps | about | {"choices": [choice | {"index": 0}]}


def reply_from(blocks: Iterable[bytes], route: str, body: Json) -> Reply:
    """Translate the reply to the request `body`: one line of JSON, or a stream of them."""
    events = (json.loads(line) for line in lines(blocks) if line.strip())
    if route != EMBEDDINGS:
        return assemble(_chunks(events, route), route)
    (whole,) = events
    vectors = whole.get("embeddings") or []
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(array("f", vector)).decode() for vector in vectors]
    data = [{"object": "embedding", "index": at, "embedding": x} for at, x in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), whole.get("prompt_eval_count", 0))
    return Reply(200, {"object": "list", "model": whole.get("model"), "data": data, "usage": usage})
