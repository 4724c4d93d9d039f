"""Hold a reply to one of some labels, and read the label from it."""

import json
from collections.abc import Mapping, Sequence

from infer_cli.batch.confidence import Likeliest, confidence
from infer_cli.batch.outcome import reasoning_and_answer
from infer_cli.http.client import Json, Reply

LLAMACPP, VLLM = "grammar", "structured_outputs"
"""The field with which each holds a reply to labels. A batch knows its engine by this."""
RIVALS = 20
"""The likeliest tokens that are asked for at each step. No engine gives more by default."""


def instruction(labels: Sequence[str], descriptions: Mapping[str, str]) -> str:
    if descriptions:
        lines = (f"{x}: {descriptions[x]}" if x in descriptions else x for x in labels)
        lead = "Reply with exactly one of these labels, without its description, and nothing else:"
        return "\n".join([lead, *lines])
    return "Reply with exactly one of these labels, and nothing else:\n" + "\n".join(labels)


def constraint(labels: Sequence[str], field: str | None) -> Json:
    """An engine's own field allows the bare label, which takes the fewest tokens. A server that we
    do not know is asked for a JSON object, which is the only schema that all accept."""
    if field == LLAMACPP:
        return {field: "root ::= " + " | ".join(json.dumps(x, ensure_ascii=False) for x in labels)}
    if field == VLLM:
        return {field: {"choice": labels}}
    schema: Json = {"type": "string", "enum": labels}
    if field != "enum":
        whole = {"type": "object", "required": ["label"], "additionalProperties": False}
        schema = whole | {"properties": {"label": schema}}
    described = {"name": "label", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def probabilities(field: str | None) -> Json:
    """The fields that ask for what a confidence needs. See engines/llamacpp/label-probs.inc."""
    more = {"response_fields": ["constrained_logprobs"]} if field == LLAMACPP else {}
    return {"logprobs": True, "top_logprobs": 0 if field == VLLM else RIVALS, **more}


def _label_in(text: str, labels: Sequence[str]) -> str | None:
    text = text.strip()
    if text not in labels and text[:1] in '{"':
        try:
            value = json.loads(text)
        except ValueError:
            return None
        text = str(value.get("label") if isinstance(value, dict) else value)
    alike = [x for x in labels if x.casefold() == text.removesuffix(".").casefold()]
    return text if text in labels else alike[0] if len(alike) == 1 else None


def read(
    reply: Reply, labels: Sequence[str], field: str | None, likeliest: Likeliest | None
) -> Reply:
    """The reply with the bare label as its content, and `confidence` in place of its logprobs."""

    def is_constrained(step: Json) -> bool:
        """Our build of llama.cpp shows that by listing no alternatives."""
        return field == VLLM or (field == LLAMACPP and step.get("top_logprobs") == [])

    try:
        (choice,) = reply.body["choices"]
        reasoning, answer = reasoning_and_answer(choice)
        # A template may open the reasoning, and the label is then taken for that.
        if (label := _label_in(answer or reasoning, labels)) is None:
            return reply
        steps = (choice.get("logprobs") or {}).get("content")
        sure = confidence(steps, label, labels, is_constrained, likeliest) if steps else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return reply
    message = {"role": "assistant", "content": label}
    message |= {"reasoning_content": reasoning} if answer and reasoning else {}
    tidy = choice | {"message": message, "logprobs": None}
    return Reply(200, reply.body | {"choices": [tidy], "confidence": sure})
