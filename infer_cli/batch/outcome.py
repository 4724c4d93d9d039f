"""Judge a reply. Nothing here does any input or output."""

import json
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from infer_cli.batch import strict_json
from infer_cli.batch.request import Row, is_one_text, labels_of
from infer_cli.http.client import Json, Reply
from infer_cli.http.replies import with_plain_content
from infer_cli.runtime.features import FORCED_TOOL, features_of

Next = Literal["record", "retry", "queue", "doubt", "stop"]
Check = Callable[[Json, str], str | None]
"""Takes a request's body and its answer, and says how that breaks the request's schema."""
# Some servers give no reason at all.
_NORMAL_ENDS = (
    "",
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
)
_LIMITS = ("length", "max_tokens", "model_length")
_OVER_A_BATCH = "too large to process"  # llama.cpp says this with the status 500
_TOO_LONG = re.compile(rf"(?i){_OVER_A_BATCH}|context (size|length)|too long|maximum input")
_LOOPING_SPACES = 40
# A reply that only mentions the tag has a space or a quote before it, and goes on in that line.
_CLOSING_TAG = re.compile(r"(?<![ `'\"])</think>|</think>(?=\s*\n)")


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
UNREADABLE = "unreadable"
DUPLICATE = Outcome(None, "duplicate", "an earlier row has the same request")
"""In a job's shard, this keeps a row from being sent. It gets that row's outcome."""


def next_step(reply: Reply) -> Next:
    """`stop` means that every row would fail, and `doubt` that every row might. `queue` means wait,
    without using up a try."""
    if reply.status == 200:
        return "retry" if _strange_ending(reply) else "record"
    if reply.status == 429:
        return "stop" if "insufficient_quota" in str(reply.body) else "queue"
    if reply.status == 401 or 300 <= reply.status < 400:
        return "stop"
    if reply.status == 500 and _OVER_A_BATCH in reply.complaint:
        return "record"
    if reply.status in (402, 403, 404, 405, 501):
        return "doubt"
    return "retry" if reply.status >= 500 or reply.status == 408 else "record"


def _endings(reply: Reply) -> list[str]:
    return [str(c.get("finish_reason") or "").lower() for c in _objects(reply.body.get("choices"))]


def _strange_ending(reply: Reply) -> str | None:
    known = (*_NORMAL_ENDS, *_LIMITS, "content_filter")
    return next((ending for ending in _endings(reply) if ending not in known), None)


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _choice(reply: Reply) -> Json:
    return next(iter(_objects(reply.body.get("choices"))), {})


def _message(choice: Json) -> Json:
    message = choice.get("message")
    return with_plain_content(message) if isinstance(message, dict) else {}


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
    if opened:
        return apart + thought.replace("<think>", "", 1).strip(), answer.strip()
    tag = _CLOSING_TAG.search(text) if closed else None
    if tag and not (apart or "<think>" in thought or _is_json(text)):
        return text[: tag.start()].strip(), text[tag.end() :].strip()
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


def _calls(choice: Json) -> list[Json]:
    message = _message(choice)
    calls = [call.get("function") for call in _objects(message.get("tool_calls"))]
    return _objects(calls or [message.get("function_call")])


def answer_of(reply: Reply) -> str:
    """Without reasoning. Embeddings and tool calls are given as JSON."""
    if value := embedding_of(reply):
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    choice = _choice(reply)
    text = reasoning_and_answer(choice)[1].strip()
    if calls := _calls(choice):
        return f"{text}\n{json.dumps(calls, ensure_ascii=False)}".lstrip()
    return text


def tokens_of(reply: Reply | None) -> tuple[int, int]:
    """Tokens in and out."""
    usage = reply.body.get("usage") if reply else None
    if not isinstance(usage, dict):
        return 0, 0
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return read if isinstance(read, int) else 0, written if isinstance(written, int) else 0


def _why_cut_short(reasoning: str, answer: str) -> str:
    if len(answer) - len(answer.rstrip()) >= _LOOPING_SPACES:
        return "the model kept writing whitespace; try another --temperature or a simpler schema"
    if reasoning and not answer.strip():
        return "reasoning used up the reply; cap it with --reasoning-budget"
    return "the reply ran out of tokens; raise --max-tokens"


def _fault(choice: Json, body: Json, check: Check | None) -> tuple[str, str] | None:
    (reasoning, answer), calls = reasoning_and_answer(choice), _calls(choice)
    ending = str(choice.get("finish_reason") or "").lower()
    one_token = (body.get("max_completion_tokens") or body.get("max_tokens")) == 1
    if refusal := _message(choice).get("refusal"):
        return "refused", f"the model refused: {refusal}"
    if ending in _LIMITS and not (one_token and answer):
        return "cut_short", _why_cut_short(reasoning, answer)
    if ending == "content_filter":
        return "cut_short", "the server's content filter stopped the reply"
    for arguments in (call.get("arguments") for call in calls):
        if arguments and isinstance(arguments, str) and not _is_json(arguments):
            return "schema", "the arguments of a tool call are not JSON"
        if arguments and isinstance(arguments, str) and not arguments.lstrip().startswith("{"):
            return "schema", "the arguments of a tool call are not a JSON object"
    if calls:
        return None
    if FORCED_TOOL in features_of(body):
        return "schema", "the request requires a tool call, and the reply has none"
    if not answer.strip():
        return "empty", "the reply has no answer"
    if (allowed := labels_of(body)) and answer not in allowed:
        return "label", f"the reply is none of the labels: {answer[:200]}"
    violation = check(body, answer.strip()) if check else None
    return ("schema", violation) if violation else None


def judge(reply: Reply, body: Json, check: Check | None) -> Outcome:
    """`body` is the request's. Every one of the reply's choices must be good."""
    if reply.status != 200:
        too_long = is_one_text(body) and _TOO_LONG.search(reply.complaint)
        return Outcome(reply, "too_long" if too_long else f"http_{reply.status}", reply.complaint)
    if vectors := _vectors(reply):
        texts = body.get("input")
        asked = len(texts) if isinstance(texts, list) and not isinstance(texts[0], int) else 1
        short = f"the reply has {len(vectors)} embeddings for {asked} texts"
        return Outcome(reply) if len(vectors) == asked else Outcome(reply, "cut_short", short)
    if ending := _strange_ending(reply):
        return Outcome(reply, "cut_short", f"the server ended the reply with {ending[:80]!r}")
    faults = (_fault(choice, body, check) for choice in _objects(reply.body.get("choices")) or [{}])
    return Outcome(reply, *next(filter(None, faults), (None, "")))
