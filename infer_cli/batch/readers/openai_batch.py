"""Check the requests of an OpenAI Batch file."""

from collections.abc import Collection, Mapping
from typing import Any

from infer_cli.batch.protocol.request import Request
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import CHAT, COMPLETIONS, EMBEDDINGS, Json

_PARTS = ("input_text", "output_text", "input_image")
_SAME = "model temperature top_p top_k seed stop presence_penalty frequency_penalty top_logprobs"
_RENAMED = {"max_output_tokens": "max_tokens"} | {name: name for name in _SAME.split()}
# These concern billing, storage, caching or tools, and change no answer.
_NO_EFFECT = """background max_tool_calls metadata parallel_tool_calls prompt_cache_key
prompt_cache_options prompt_cache_retention safety_identifier service_tier storage_routing store
stream stream_options truncation user"""
_TRANSLATED = ("input", "instructions", "text", "reasoning", "include")
_LOGPROBS = "message.output_text.logprobs"


def settings_in(group: object, where: str, known: Collection[str]) -> Json:
    """Return the settings that have a value. Raise ValueError if one would be ignored."""
    if not isinstance(group, dict | None):
        raise ValueError(f'"{where}" must be an object')
    given = {key: value for key, value in (group or {}).items() if value not in (None, [], {})}
    if unknown := [f'"{key}"' for key in given if key not in known]:
        raise ValueError(
            f'{", ".join(unknown)} in "{where}" cannot be applied here, and may change the '
            "answer; remove it to run without it"
        )
    return given


def is_request(keys: Collection[str]) -> bool:
    """Say whether an object with these keys is an OpenAI Batch or Bedrock request."""
    return "modelInput" in keys or ("body" in keys and ("custom_id" in keys or "url" in keys))


def refuse_request(found: Mapping[str, object], where: str, option: str) -> None:
    """Refuse a ready-made request in a batch that has a template."""
    if "modelInput" in found or ("custom_id" in found and isinstance(found.get("body"), dict)):
        raise BadInput(
            f"{flag(option)} is for CSV and other records, and {where} holds requests.",
            f"Leave {flag(option)} out.",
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
        if not part.get("image_url"):
            raise ValueError('an image needs an "image_url"; a "file_id" cannot be sent')
        detail = {} if part.get("detail") in (None, "auto") else {"detail": part["detail"]}
        return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
    return {"type": "text", "text": part.get("text")}


def _as_chat(body: Json) -> Json:
    """Translate a request to /v1/responses, which few servers have, into a chat request."""
    known = [*_RENAMED, *_NO_EFFECT.split(), *_TRANSLATED]
    if body.get("tool_choice") in ("auto", "none"):
        known.append("tool_choice")
    settings_in(body, "body", known)
    text = settings_in(body.get("text"), "text", ("format", "verbosity"))
    reasoning = settings_in(
        body.get("reasoning"), "reasoning", ("effort", "summary", "generate_summary", "context")
    )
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
    if isinstance(shape := text.get("format"), dict):
        described = {key: value for key, value in shape.items() if key != "type"}
        schema = {"json_schema": described} if described else {}
        chat["response_format"] = {"type": shape.get("type"), **schema}
    if "effort" in reasoning:
        chat["reasoning_effort"] = reasoning["effort"]
    if text.get("verbosity", "medium") != "medium":
        chat["verbosity"] = text["verbosity"]
    if chat.get("top_logprobs") or _LOGPROBS in str(body.get("include")):
        chat["logprobs"] = True
    else:
        chat.pop("top_logprobs", None)
    return chat


def _route(given: Json) -> str:
    """Find a request's route by its end, since providers differ in what comes before."""
    path = "/" + str(given.get("url", CHAT)).partition("?")[0].strip("/")
    for route in (CHAT, COMPLETIONS, EMBEDDINGS):
        if path.endswith(route.removeprefix("/v1")):
            return route
    raise ValueError(f'"url" must be {CHAT}, {COMPLETIONS}, {EMBEDDINGS} or /v1/responses')


def parse_request(given: Json) -> Request:
    """Check a line of an OpenAI Batch file, or raise ValueError with the reason."""
    custom_id, body = given.get("custom_id"), given.get("body")
    if not isinstance(body, dict):
        raise ValueError('it has no "body" object, so it is not an OpenAI Batch request')
    if not isinstance(custom_id, str) or not custom_id:
        raise ValueError('"custom_id" must be a string')
    if str(given.get("method", "POST")).upper() != "POST":
        raise ValueError('"method" must be POST')
    route, body = (CHAT, _as_chat(body)) if is_for_responses(given) else (_route(given), body)
    if route == CHAT:
        check_messages(body.get("messages"))
    elif not body.get(needed := "prompt" if route == COMPLETIONS else "input"):
        raise ValueError(f'its body has no "{needed}"')
    return Request(custom_id, route, body)
