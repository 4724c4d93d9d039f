"""Judge a reply. Nothing here does any input or output."""

import json
from typing import TYPE_CHECKING, Literal, NamedTuple

from infer_cli.batch import strict_json
from infer_cli.batch.request import Row
from infer_cli.http.client import Json, Reply

if TYPE_CHECKING:  # a worker has no jsonschema
    from infer_cli.batch.schema import Schema

Next = Literal["record", "retry", "queue", "stop"]


class Outcome(NamedTuple):
    reply: Reply | None
    code: str | None = None
    """The kind of failure, or None for a good answer."""
    reason: str = ""


class Result(NamedTuple):
    """What a writer is given for each row."""

    number: int
    """Its place in the input, from 1."""
    row: Row
    outcome: Outcome


NOT_RUN = Outcome(None, "not_run", "the batch stopped first; run the same command to resume")
DUPLICATE = Outcome(None, "duplicate", "an earlier row has the same request")
"""In a job's shard, this keeps a row from being sent. It gets that row's outcome."""


def next_step(reply: Reply) -> Next:
    """`stop` means that every row would fail. `queue` means wait, without using up a try."""
    if reply.status == 429:
        return "stop" if "insufficient_quota" in str(reply.body) else "queue"
    if reply.status in (401, 403, 404, 405, 501) or 300 <= reply.status < 400:
        return "stop"
    return "retry" if reply.status >= 500 or reply.status == 408 else "record"


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _choice(reply: Reply) -> Json:
    return next(iter(_objects(reply.body.get("choices"))), {})


def _message(choice: Json) -> Json:
    message = choice.get("message")
    return message if isinstance(message, dict) else {}


def _is_json(text: str) -> bool:
    try:
        strict_json.loads(text)
    except ValueError:
        return False
    return True


def reasoning_and_answer(choice: Json) -> tuple[str, str]:
    """Reasoning comes in a field, or between tags of which the prompt may hold the first."""
    message = _message(choice)
    apart = str(message.get("reasoning_content") or message.get("reasoning") or "")
    text = str(message.get("content") or choice.get("text") or "")
    thought, closed, answer = text.partition("</think>")
    opened = thought.lstrip().startswith("<think>")
    if opened or (closed and not (apart or "<think>" in thought or _is_json(text))):
        return apart + thought.replace("<think>", "", 1).strip(), answer.strip()
    return apart, text


def with_reasoning_apart(body: Json) -> Json:
    """Whatever the engine did, reasoning ends up in `reasoning_content` and not in the answer."""

    def tidy(choice: Json) -> Json:
        reasoning, answer = reasoning_and_answer(choice)
        message = _message(choice)
        given = message.get("content") or choice.get("text") or ""
        if not reasoning and answer == str(given):
            return choice
        if message:
            content = answer if given else message.get("content")
            return choice | {
                "message": message | {"content": content, "reasoning_content": reasoning}
            }
        return choice | {"text": answer, "reasoning_content": reasoning}

    choices = _objects(body.get("choices"))
    return body | {"choices": [tidy(choice) for choice in choices]} if choices else body


def _vectors(reply: Reply) -> list[object]:
    return [item["embedding"] for item in _objects(reply.body.get("data")) if item.get("embedding")]


def embedding_of(reply: Reply) -> object:
    """The reply's vector, a list of them if it has several, or None."""
    vectors = _vectors(reply)
    return vectors if len(vectors) > 1 else next(iter(vectors), None)


def answer_of(reply: Reply) -> str:
    """Without reasoning. An embedding is given as JSON, and several as a list of them."""
    if value := embedding_of(reply):
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return reasoning_and_answer(_choice(reply))[1].strip()


def tokens_of(reply: Reply | None) -> tuple[int, int]:
    """Tokens in and out."""
    usage = reply.body.get("usage") if reply else None
    if not isinstance(usage, dict):
        return 0, 0
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return read if isinstance(read, int) else 0, written if isinstance(written, int) else 0


def judge(reply: Reply, schema: "Schema | None") -> Outcome:
    if reply.status != 200:
        return Outcome(reply, f"http_{reply.status}", reply.complaint)
    if _vectors(reply):
        return Outcome(reply)
    answer, choices = answer_of(reply), _objects(reply.body.get("choices"))
    endings = [choice.get("finish_reason") for choice in choices]
    if "length" in endings:
        if not answer and reasoning_and_answer(choices[0])[0]:
            why = "reasoning used up the reply; cap it with --reasoning-budget"
            return Outcome(reply, "cut_short", why)
        return Outcome(reply, "cut_short", "the reply ran out of tokens; raise --max-tokens")
    if "content_filter" in endings:
        return Outcome(reply, "cut_short", "the server's content filter stopped the reply")
    if not answer and not _message(_choice(reply)).get("tool_calls"):
        return Outcome(reply, "empty", "the reply has no answer")
    if schema and (violation := schema.violation(answer)):
        return Outcome(reply, "schema", violation)
    return Outcome(reply)
