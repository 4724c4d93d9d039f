"""OpenAI Batch JSONL, in and out."""

from infer_cli.batch.outcome import Outcome, with_reasoning_apart
from infer_cli.batch.rows import Row
from infer_cli.http.client import CHAT, COMPLETIONS, EMBEDDINGS, Json


def check_messages(messages: object) -> None:
    if not (isinstance(messages, list) and messages and all(isinstance(m, dict) for m in messages)):
        raise ValueError('its body needs "messages", a list of objects')
    for message in messages:
        silent = message.get("content") is None and "tool_calls" not in message
        if "role" not in message or silent:
            raise ValueError('each message needs a "role" and a "content"')


def parse_request(record: Json) -> Row:
    """Raises ValueError with the reason."""
    custom_id, body = record.get("custom_id"), record.get("body")
    route = record.get("url", CHAT)
    if not isinstance(body, dict):
        raise ValueError('it has no "body" object, so it is not an OpenAI Batch request')
    if not isinstance(custom_id, str) or not custom_id:
        raise ValueError('"custom_id" must be a string')
    if str(record.get("method", "POST")).upper() != "POST":
        raise ValueError('"method" must be POST')
    if route not in (CHAT, COMPLETIONS, EMBEDDINGS):
        raise ValueError(f'"url" must be {CHAT}, {COMPLETIONS} or {EMBEDDINGS}')
    if route == CHAT:
        check_messages(body.get("messages"))
    elif not body.get(needed := "prompt" if route == COMPLETIONS else "input"):
        raise ValueError(f'its body has no "{needed}"')
    return Row(custom_id, route, body, [custom_id])


def output_record(number: int, row: Row, outcome: Outcome) -> Json:
    """As at OpenAI, a refusal by the server is a response and no `error`."""
    response = error = None
    if reply := outcome.reply:
        request_id = str(reply.body.get("id", ""))
        body = with_reasoning_apart(reply.body)
        response = {"status_code": reply.status, "request_id": request_id, "body": body}
    if outcome.code and (reply is None or reply.status == 200):
        error = {"code": outcome.code, "message": outcome.reason}
    return {
        "id": f"batch_req_{number}",
        "custom_id": row.custom_id or f"row-{number}",
        "response": response,
        "error": error,
    }
