"""Hold a reply to one of some labels, and say how sure the model was of it."""

import json
import math
from collections.abc import Sequence

from infer_cli.batch.outcome import reasoning_and_answer
from infer_cli.http.client import Json, Reply

RIVALS = 20
"""The likeliest tokens that are asked for at each step. No engine gives more by default."""


def instruction(labels: Sequence[str]) -> str:
    return "Reply with exactly one of these labels, and nothing else:\n" + "\n".join(labels)


def constraint(labels: Sequence[str], field: str | None) -> Json:
    """An engine's own field allows the bare label, which takes the fewest tokens. A server that we
    do not know is asked for a JSON object, which is the only schema that all accept."""
    if field == "grammar":
        return {field: "root ::= " + " | ".join(json.dumps(x, ensure_ascii=False) for x in labels)}
    if field == "structured_outputs":
        return {field: {"choice": labels}}
    schema: Json = {"type": "string", "enum": labels}
    if field != "enum":
        whole = {"type": "object", "required": ["label"], "additionalProperties": False}
        schema = whole | {"properties": {"label": schema}}
    described = {"name": "label", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def _label_in(text: str, labels: Sequence[str]) -> str | None:
    text = text.strip()
    if text not in labels and text[:1] in '{"':
        try:
            value = json.loads(text)
        except ValueError:
            return None
        text = str(value.get("label") if isinstance(value, dict) else value)
    folded = {label.casefold(): label for label in labels}
    return text if text in labels else folded.get(text.removesuffix(".").casefold())


def _step(chosen: Json, written: str, ours: str, others: list[str]) -> float | None:
    """The share of this step's probability that leads to our text, of what leads to any.

    It is None if the server lists too few tokens to tell.
    """
    rivals = {str(rival["token"]): rival["logprob"] for rival in chosen.get("top_logprobs") or ()}
    toward, away = math.exp(chosen["logprob"]), 0.0

    def leads_to(token: str, text: str) -> bool:
        ends = not token or token.startswith("<|")
        return text == written if ends else text.startswith(written + token)

    for token, logprob in rivals.items():
        if token != chosen["token"]:
            if any(leads_to(token, text) for text in others):
                away += math.exp(logprob) * (not leads_to(token, ours))
            elif leads_to(token, ours):
                toward += math.exp(logprob)
    forks = any(not text.startswith(written + chosen["token"]) for text in others)
    if forks and not away:  # the next best is not listed, so it is at most as likely as the last
        away = min(math.exp(min(rivals.values(), default=0)), max(0, 1 - toward))
        if away >= toward:
            return None
    return toward / (toward + away) if toward else 0


def confidence(steps: list[Json], label: str, labels: Sequence[str]) -> float | None:
    """The probability of the label, with each step's probabilities taken among the labels alone.

    llama.cpp and Ollama report them before the constraint, when most may lie on words that are no
    label. vLLM reports them after it.
    """
    whole = "".join(step["token"] for step in steps)
    spellings = (label, json.dumps(label)[1:-1])
    if (spelt := next((text for text in spellings if text in whole), None)) is None:
        return None
    before, _, after = whole.rpartition(spelt)
    after = after.partition("<|")[0]
    others = [before + other + after for other in labels if other != label]
    written, product = "", 1.0
    for step in steps:
        if others := [text for text in others if text.startswith(written)]:
            if (share := _step(step, written, before + spelt + after, others)) is None:
                return None
            product *= share
        written += step["token"]
    return round(product, 4)


def read(reply: Reply, labels: Sequence[str]) -> Reply:
    """The reply with the bare label as its content, and `confidence` in place of its logprobs."""
    try:
        (choice,) = reply.body["choices"]
        reasoning, answer = reasoning_and_answer(choice)
        # A template may open the reasoning, and the label is then taken for that.
        if (label := _label_in(answer or reasoning, labels)) is None:
            return reply
        steps = (choice.get("logprobs") or {}).get("content")
        sure = confidence(steps, label, labels) if steps else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return reply
    message = {"role": "assistant", "content": label}
    message |= {"reasoning_content": reasoning} if answer and reasoning else {}
    tidy = choice | {"message": message, "logprobs": None}
    return Reply(200, reply.body | {"choices": [tidy], "confidence": sure})
