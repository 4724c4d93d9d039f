"""Check the requests of an OpenAI Batch file."""

from collections.abc import Collection, Mapping
from typing import Any

from infer_cli.batch.request import Request
from infer_cli.errors import BadInput
from infer_cli.http.client import CHAT, COMPLETIONS, EMBEDDINGS, Json

_PARTS = ("input_text", "output_text", "input_image")
_RENAMED = {"max_output_tokens": "max_tokens"} | {n: n for n in ("model", "temperature", "top_p")}


def is_request(keys: Collection[str]) -> bool:
    """Whether an object with these keys is an OpenAI Batch or Bedrock request."""
    return "modelInput" in keys or ("body" in keys and ("custom_id" in keys or "url" in keys))


def refuse_request(found: Mapping[str, object], where: str) -> None:
    """A batch with a prompt calls this for each record, since a request has its own prompt."""
    if "modelInput" in found or ("custom_id" in found and isinstance(found.get("body"), dict)):
        raise BadInput(
            f"--prompt is for CSV and other records, and {where} holds requests.",
            "Leave --prompt out.",
        )


def check_messages(messages: object) -> None:
    if not (isinstance(messages, list) and messages and all(isinstance(m, dict) for m in messages)):
        raise ValueError('its body needs "messages", a list of objects')
    for message in messages:
        silent = message.get("content") is None and "tool_calls" not in message
        if "role" not in message or silent:
            raise ValueError('each message needs a "role" and a "content"')


def is_for_responses(given: Json) -> bool:
    return str(given.get("url")).rstrip("/").endswith("responses")


def _part(part: Any) -> Json:
    if not isinstance(part, dict) or part.get("type") not in _PARTS:
        raise ValueError("of a response's input, only text and images can be sent")
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part.get("image_url")}}
    return {"type": "text", "text": part.get("text")}


def _as_chat(body: Json, left_out: set[str]) -> Json:
    """A request to /v1/responses, which few servers have."""
    if refused := [name for name in ("tools", "previous_response_id", "prompt") if body.get(name)]:
        raise ValueError(f'a request to /v1/responses cannot have "{refused[0]}"')
    given = body.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    check_messages(items)
    messages = (
        [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    )
    for item in items or ():
        content, role = item.get("content"), item["role"]
        parts = list(map(_part, content)) if isinstance(content, list) else content
        messages.append({"role": "system" if role == "developer" else role, "content": parts})
    chat = {"messages": messages} | {new: body[old] for old, new in _RENAMED.items() if old in body}
    if isinstance(text := body.get("text"), dict) and isinstance(shape := text.get("format"), dict):
        described = {key: value for key, value in shape.items() if key != "type"}
        chat["response_format"] = {
            "type": shape.get("type"),
            **({"json_schema": described} if described else {}),
        }
    left_out |= body.keys() - {*_RENAMED, "input", "instructions", "text"}
    return chat


def _route(given: Json) -> str:
    """Providers differ in what comes before a route's name."""
    path = "/" + str(given.get("url", CHAT)).partition("?")[0].strip("/")
    for route in (CHAT, COMPLETIONS, EMBEDDINGS):
        if path.endswith(route.removeprefix("/v1")):
            return route
    raise ValueError(f'"url" must be {CHAT}, {COMPLETIONS}, {EMBEDDINGS} or /v1/responses')


def parse_request(given: Json, left_out: set[str]) -> Request:
    """Raises ValueError with the reason."""
    custom_id, body = given.get("custom_id"), given.get("body")
    if not isinstance(body, dict):
        raise ValueError('it has no "body" object, so it is not an OpenAI Batch request')
    if not isinstance(custom_id, str) or not custom_id:
        raise ValueError('"custom_id" must be a string')
    if str(given.get("method", "POST")).upper() != "POST":
        raise ValueError('"method" must be POST')
    route, body = (
        (CHAT, _as_chat(body, left_out)) if is_for_responses(given) else (_route(given), body)
    )
    if route == CHAT:
        check_messages(body.get("messages"))
    elif not body.get(needed := "prompt" if route == COMPLETIONS else "input"):
        raise ValueError(f'its body has no "{needed}"')
    return Request(custom_id, route, body)
