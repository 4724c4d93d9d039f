"""Read a reply's answer, tool calls or vectors, and judge whether it is whole and valid."""

import base64
import json
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from infer_cli.batch.protocol import reasoning
from infer_cli.batch.protocol.request import (
    Row,
    function_name,
    is_one_text,
    labels_of,
    texts_in,
    token_limit,
)
from infer_cli.batch.rows import json_values
from infer_cli.errors import BadInput
from infer_cli.http.replies import Json, Reply, with_plain_content
from infer_cli.runtime.features import FORCED_TOOL, features_of

Next = Literal["record", "retry", "queue", "doubt", "stop"]
# Some servers give no reason at all.
_NORMAL_ENDS = {"", "stop", "eos", "eos_token", "end_turn", "stop_sequence"}
_NORMAL_ENDS |= {"tool_calls", "function_call"}
_LIMITS = ("length", "max_tokens", "model_length")
_OVER_A_BATCH = "too large to process"  # llama.cpp says this with the status 500
_TOO_LONG = re.compile(rf"(?i){_OVER_A_BATCH}|context (size|length)|too long|maximum input")
_LOOPING_SPACES = 40
Check = Callable[[Json, str], str | None]
"""Takes a request's body and its answer, and says how that breaks the request's schema."""
# How models begin a call. It stays in the text if the server has no parser for it.
_UNREAD_CALL = re.compile(
    r"(?<!`)(<tool_call>\s*(\{|<function=|[\w.-]+\s*<arg_key>)|\[TOOL_CALLS\]\S|<\|python_tag\|>\S"
    r"|<\|tool_call>call:|<function=[\w.-]+>|<.tool.calls.(section.)?begin.>)"
)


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
UNREADABLE, BAD_VECTOR = "unreadable", "vector"
DUPLICATE = Outcome(None, "duplicate", "an earlier row has the same request")
"""In a job's shard, this keeps a row from being sent. It gets that row's outcome."""


def next_step(reply: Reply) -> Next:
    """Decide what to do about a reply.

    `stop` means that every row would fail, and `doubt` that every row might. `queue` means wait,
    without using up a try.
    """
    if reply.status == 200:
        return "retry" if _strange_ending(reply) else "record"
    if reply.status == 429:
        return "stop" if "insufficient_quota" in str(reply.body) else "queue"
    if reply.status in (401, 407) or 300 <= reply.status < 400:
        return "stop"
    if reply.status == 500 and _OVER_A_BATCH in reply.complaint:
        return "record"
    if reply.status in (402, 403, 404, 405, 501):
        return "doubt"
    return "retry" if reply.status >= 500 or reply.status == 408 else "record"


def _endings(reply: Reply) -> list[str]:
    return [str(c.get("finish_reason") or "").lower() for c in _objects(reply.body.get("choices"))]


def gives_reason(reply: Reply) -> bool:
    """Say whether each choice has a finish_reason."""
    return all(_endings(reply))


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


def _text(choice: Json) -> str:
    """Return a choice's text. Some servers give a JSON answer already parsed."""
    given = _message(choice).get("content")
    given = choice.get("text") if given in (None, "") else given
    if given is None or isinstance(given, str):
        return given or ""
    return json.dumps(given, ensure_ascii=False)


def reasoning_and_answer(choice: Json) -> tuple[str, str]:
    """Separate a choice's reasoning, which comes in a field or in the text, from its answer."""
    message = _message(choice)
    apart = str(message.get("reasoning_content") or message.get("reasoning") or "")
    thought, answer = reasoning.split(_text(choice), has_reasoning=bool(apart))
    return apart + thought, answer


def with_reasoning_apart(body: Json) -> Json:
    """Move any reasoning out of the answer and into `reasoning_content`."""

    def tidy(choice: Json) -> Json:
        thought, answer = reasoning_and_answer(choice)
        message, given = _message(choice), _text(choice)
        if not thought and answer == given:
            return choice
        if message:
            content = answer if given else message.get("content")
            return choice | {
                "message": message | {"content": content, "reasoning_content": thought}
            }
        return choice | {"text": answer, "reasoning_content": thought}

    choices = _objects(body.get("choices"))
    return body | {"choices": [tidy(choice) for choice in choices]} if choices else body


def embedding_of(reply: Reply) -> object:
    """Return the reply's vector, a list of them if it has several, or None."""
    found = [item["embedding"] for item in vector_items(reply) or () if item.get("embedding")]
    return found if len(found) > 1 else next(iter(found), None)


def _calls(choice: Json) -> list[Json]:
    message = _message(choice)
    calls = [call.get("function") or {} for call in _objects(message.get("tool_calls"))]
    return _objects(calls or [message.get("function_call")])


def answer_of(reply: Reply) -> str:
    """Return the answer without reasoning. Embeddings and tool calls are given as JSON."""
    if value := embedding_of(reply):
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    choice = _choice(reply)
    text = reasoning_and_answer(choice)[1].strip()
    if calls := _calls(choice):
        return f"{text}\n{json.dumps(calls, ensure_ascii=False)}".lstrip()
    return text


def tokens_of(reply: Reply | None) -> tuple[int, int]:
    """Return the counts of input and output tokens."""
    usage = reply.body.get("usage") if reply else None
    if not isinstance(usage, dict):
        return 0, 0
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return read if isinstance(read, int) else 0, written if isinstance(written, int) else 0


def _offered(body: Json) -> dict[str, Json]:
    """Return the request's tools by name. `functions` is the older name of `tools`."""
    tools, older = (x if isinstance(x := body.get(k), list) else [] for k in ("tools", "functions"))
    functions = [tool["function"] for tool in tools if function_name(tool)] + older
    return {str(one.get("name")): one for one in functions if isinstance(one, dict)}


def _argument_fault(given: object, parameters: object, check: Check | None) -> str | None:
    text = given if isinstance(given, str) else json.dumps({} if given is None else given)
    try:
        arguments = json_values.loads(text := text.strip() or "{}")
    except ValueError:
        return "are not JSON"
    if not isinstance(arguments, dict):
        return "are not a JSON object"
    if not (check and isinstance(parameters, dict)):
        return None
    try:
        violation = check({"response_format": {"schema": parameters}}, text)
    except BadInput:  # servers take loose schemas, such as one whose type is "dict"
        required = x if isinstance(x := parameters.get("required"), list) else []
        violation = next((f"{x!r} is missing" for x in required if str(x) not in arguments), None)
    return violation and f"break its schema: {violation}"


def _calls_fault(
    calls: list[Json], answer: str, ending: str, body: Json, check: Check | None
) -> str | None:
    """Say what is wrong with the tool calls, if anything. `answer` is the text beside them."""
    offered, choice = _offered(body), body.get("tool_choice")
    if offered and _UNREAD_CALL.search(answer):
        return "the server left a tool call in the reply's text; it may lack a tool parser"
    if not calls and FORCED_TOOL in features_of(body):
        return "the request requires a tool call, and the reply has none"
    if not calls and ending in ("tool_calls", "function_call"):
        return "the reply ends for a tool call, and has none"
    if len(calls) > 1 and body.get("parallel_tool_calls") is False:
        return f"the reply has {len(calls)} tool calls, and the request allows one"
    for call in calls:
        name = str(call.get("name"))
        if name not in offered or choice == "none" or function_name(choice) not in (None, name):
            return f"the reply has a tool call to {name[:80]!r}, which the request does not allow"
        if why := _argument_fault(call.get("arguments"), offered[name].get("parameters"), check):
            return f"the arguments of the tool call to {name} {why}"
    return None


def _why_cut_short(thought: str, answer: str) -> str:
    if len(answer) - len(answer.rstrip()) >= _LOOPING_SPACES:
        return "the model kept writing whitespace; try another --temperature or a simpler schema"
    if thought and not answer.strip():
        return "reasoning used up the reply; cap it with --reasoning-budget"
    return "the reply ran out of tokens; raise --max-tokens"


def _choice_fault(choice: Json, body: Json, check: Check | None) -> tuple[str, str] | None:
    (thought, answer), calls = reasoning_and_answer(choice), _calls(choice)
    ending = str(choice.get("finish_reason") or "").lower()
    if refusal := _message(choice).get("refusal"):
        return "refused", f"the model refused: {refusal}"
    if ending in _LIMITS and not (token_limit(body) == 1 and answer):
        return "cut_short", _why_cut_short(thought, answer)
    if ending == "content_filter":
        return "cut_short", "the server's content filter stopped the reply"
    if why := _calls_fault(calls, answer, ending, body, check):
        return "schema", why
    if calls:
        return None
    if not answer.strip():
        return "empty", "the reply has no answer"
    if (allowed := labels_of(body)) and answer not in allowed:
        return "label", f"the reply is none of the labels: {answer[:200]}"
    violation = check(body, answer.strip()) if check else None
    return ("schema", violation) if violation else None


def _too_few_choices(choices: list[Json], body: Json) -> str | None:
    """Say how many answers are missing. A request may ask for `n` to each of several prompts."""
    each = body["n"] if isinstance(body.get("n"), int) else 1
    asked = len(texts_in(body.get("prompt"))) * each
    if 0 < len(choices) < asked:
        return f"the reply has {len(choices)} of the {asked} answers that were asked for"
    return None


def _asks_for_vectors(body: Json) -> bool:
    return "input" in body and not body.keys() & {"messages", "prompt"}


def vector_items(reply: Reply) -> list[Json] | None:
    """Return the vectors' items in the order of the texts, or None if the indexes give none."""
    data = reply.body.get("data")
    items = [x if isinstance(x, dict) else {} for x in data] if isinstance(data, list) else []
    # Some servers leave out an index of 0, or every index.
    places = {str(item.get("index", at)): item for at, item in enumerate(items)}
    if places.keys() == set(map(str, range(len(items)))):
        return [places[str(at)] for at in range(len(items))]
    return items if len(items) == 1 else None


def _numbers(vector: object, body: Json) -> "array[float] | None":
    """Parse a vector as 32-bit numbers, which is how it is stored."""
    try:
        if isinstance(vector, str) and body.get("encoding_format") == "base64":
            return array("f", base64.b64decode(vector, validate=True))
        if isinstance(vector, list) and bool not in set(map(type, vector)):
            return array("f", vector)
    except (TypeError, ValueError, OverflowError):
        pass
    return None


def _vector_length(reply: Reply, body: Json) -> int:
    return len(_numbers(reply.body["data"][0]["embedding"], body) or ())


def _too_few_vectors(reply: Reply, body: Json) -> str | None:
    asked, data = len(texts_in(body.get("input"))), reply.body.get("data")
    given = len(data) if isinstance(data, list) else 0
    return f"the reply has {given} embeddings for {asked} texts" if given != asked else None


def _vector_fault(reply: Reply, body: Json) -> str | None:
    if not (items := vector_items(reply)):
        return "the indexes in the reply do not say which vector is whose"
    lengths = set()
    for item in items:
        if not (numbers := _numbers(item.get("embedding"), body)):
            return "the vector is not a list of numbers"
        if not math.isfinite(sum(numbers)):
            return "the vector holds NaN or infinity"
        if not any(numbers):
            return "the vector is all zeros"
        lengths.add(len(numbers))
    if len(lengths) > 1:
        return "the vectors in the reply have different lengths"
    if (wanted := body.get("dimensions")) and wanted != (length := lengths.pop()):
        return f"the vector has {length} numbers, and the request asked for {wanted}"
    return None


def _without_vectors(reply: Reply) -> Reply:
    """Drop a failed reply's vectors. NaN has no place in a JSON or Parquet output."""
    return Reply(reply.status, {name: x for name, x in reply.body.items() if name != "data"})


def judge(reply: Reply, body: Json, check: Check | None) -> Outcome:
    """Decide a row's outcome from the reply to the request `body`. Every choice must be good."""
    if reply.status != 200:
        too_long = is_one_text(body) and _TOO_LONG.search(reply.complaint)
        return Outcome(reply, "too_long" if too_long else f"http_{reply.status}", reply.complaint)
    if _asks_for_vectors(body):
        short = _too_few_vectors(reply, body)
        if why := short or _vector_fault(reply, body):
            code = "cut_short" if short else BAD_VECTOR
            return Outcome(_without_vectors(reply), code, why)
        return Outcome(reply)
    if ending := _strange_ending(reply):
        return Outcome(reply, "cut_short", f"the server ended the reply with {ending[:80]!r}")
    choices = _objects(reply.body.get("choices"))
    if why := _too_few_choices(choices, body):
        return Outcome(reply, "cut_short", why)
    written = tokens_of(reply)[1] / max(len(choices), 1)
    if not gives_reason(reply) and 1 < token_limit(body) <= written:
        return Outcome(reply, "cut_short", _why_cut_short(*reasoning_and_answer(choices[0])))
    faults = (_choice_fault(choice, body, check) for choice in choices or [{}])
    return Outcome(reply, *next(filter(None, faults), (None, "")))


def odd_vectors(results: Callable[[], Iterable[Result]]) -> list[tuple[int, Outcome]]:
    """Fail the rows whose vectors differ in length from most, or were stored unchecked and bad."""
    lengths: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def passed() -> Iterator[tuple[int, Reply, Counter[int], int, str | None]]:
        for number, row, (reply, code, _) in results():
            if not _asks_for_vectors(body := row.request.body):
                return  # a batch never mixes embeddings with completions
            if reply and not code:
                why = _vector_fault(reply, body)
                alike = lengths[f"{body.get('model')} {body.get('dimensions')}"]
                yield number, reply, alike, 0 if why else _vector_length(reply, body), why

    has_fault = False
    for _, _, alike, length, why in passed():
        alike[length] += not why
        has_fault |= bool(why)
    if not has_fault and all(len(alike) == 1 for alike in lengths.values()):
        return []
    odd = []
    for number, reply, alike, length, why in passed():
        if why or length != (usual := alike.most_common(1)[0][0]):
            why = why or f"the vector has {length} numbers, and most rows have {usual}"
            odd.append((number, Outcome(_without_vectors(reply), BAD_VECTOR, why)))
    return odd
