"""Turn a request into the body that is sent.

A journal is keyed by the request, so a change to what is added here sends no row again.
"""

import json
from functools import lru_cache

from infer_cli.batch import labels
from infer_cli.batch.engine_schema import for_engines
from infer_cli.batch.request import OURS, Request, labels_of, ours, schema_of
from infer_cli.http.client import CHAT, Json

SCHEMA_NAME = "answer"
"""What the schema of --schema is called in a request."""


@lru_cache(64)
def _rewritten(schema: str) -> Json:
    return dict(for_engines(json.loads(schema)))


def _schema_text(body: Json) -> str:
    schema = schema_of(body)
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":")) if schema else ""


def instruction(request: Request) -> str:
    """An engine enforces a schema or labels, but does not show them to the model."""
    return _instruction(request, _schema_text(request.body))


def _instruction(request: Request, schema: str) -> str:
    body = request.body
    if wanted := labels_of(body):
        return labels.instruction(wanted)
    if request.route != CHAT or ours(body).get("hide_schema") or not schema:
        return ""
    if (body["response_format"].get("json_schema") or {}).get("name") != SCHEMA_NAME:
        return ""  # a request with its own schema has its own prompt too
    return f"Reply with JSON that follows this schema:\n{schema}"


def _told(messages: list[Json], text: str) -> list[Json]:
    """It goes in the system message, which every row shares."""
    first, *rest = messages
    if first.get("role") != "system":
        return [{"role": "system", "content": text}, *messages]
    if isinstance(content := first["content"], list):
        return [first | {"content": [*content, {"type": "text", "text": text}]}, *rest]
    return [first | {"content": f"{content}\n\n{text}"}, *rest]


def _for_labels(body: Json, wanted: list[str], label_field: str | None) -> Json:
    """Unless reasoning is asked for, the label is all that the model writes."""
    switch = (body.get("chat_template_kwargs") or {}).get("enable_thinking")
    reasons = switch or "thinking_budget_tokens" in body
    fields = labels.constraint(
        wanted, "enum" if reasons and label_field == "grammar" else label_field
    )
    fields |= {"logprobs": True, "top_logprobs": labels.RIVALS}
    if label_field and not reasons:
        fields["chat_template_kwargs"] = {"enable_thinking": False}
    return fields


def body_of(request: Request, label_field: str | None) -> Json:
    """`label_field` is how the engine is held to labels."""
    body = {name: value for name, value in request.body.items() if name != OURS}
    if text := _instruction(request, schema := _schema_text(body)):
        body["messages"] = _told(body["messages"], text)
    if wanted := labels_of(request.body):
        return _for_labels(body, wanted, label_field) | body
    described = body["response_format"].get("json_schema") if schema else None
    if isinstance(described, dict) and "schema" in described:
        described = described | {"schema": _rewritten(schema)}
        body["response_format"] = body["response_format"] | {"json_schema": described}
    return body
