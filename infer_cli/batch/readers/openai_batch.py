"""Check the requests of an OpenAI Batch file."""

from collections.abc import Collection, Mapping

from infer_cli.batch.request import Request
from infer_cli.errors import BadInput
from infer_cli.http.client import CHAT, COMPLETIONS, EMBEDDINGS, Json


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


def parse_request(given: Json) -> Request:
    """Raises ValueError with the reason."""
    custom_id, body = given.get("custom_id"), given.get("body")
    route = given.get("url", CHAT)
    if not isinstance(body, dict):
        raise ValueError('it has no "body" object, so it is not an OpenAI Batch request')
    if not isinstance(custom_id, str) or not custom_id:
        raise ValueError('"custom_id" must be a string')
    if str(given.get("method", "POST")).upper() != "POST":
        raise ValueError('"method" must be POST')
    if route not in (CHAT, COMPLETIONS, EMBEDDINGS):
        raise ValueError(f'"url" must be {CHAT}, {COMPLETIONS} or {EMBEDDINGS}')
    if route == CHAT:
        check_messages(body.get("messages"))
    elif not body.get(needed := "prompt" if route == COMPLETIONS else "input"):
        raise ValueError(f'its body has no "{needed}"')
    return Request(custom_id, route, body)
