"""Turn a request into the body that is sent.

A journal is keyed by the request, so a change to what is added here sends no row again.
"""

import json
import re
from functools import lru_cache

from infer_cli.batch.protocol import labels
from infer_cli.batch.protocol.grammar import for_engines
from infer_cli.batch.protocol.reply import judge
from infer_cli.batch.protocol.request import (
    META_FIELD,
    Request,
    function_name,
    labels_of,
    meta_of,
    schema_of,
)
from infer_cli.http.replies import CHAT, Json, Reply
from infer_cli.runtime.features import FORCED_TOOL, REASONING_BUDGET, features_of

SCHEMA_NAME = "answer"
"""What the schema of --schema is called in a request."""
_SHOWN = "Reply with JSON that follows this schema:\n"
_UNPARSED = re.compile(r"(?i)expected [\w-]+ format|failed to parse input")


@lru_cache(64)
def _rewritten(schema: str) -> Json:
    return for_engines(json.loads(schema))


def _schema_text(body: Json) -> str:
    schema = schema_of(body)
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":")) if schema else ""


def instruction(request: Request) -> str:
    """Return the text that shows the model its schema or labels, which engines only enforce."""
    return _instruction(request, _schema_text(request.body))


def _instruction(request: Request, schema: str) -> str:
    body = request.body
    if wanted := labels_of(body):
        return labels.instruction(wanted, meta_of(body).get("descriptions", {}))
    if request.route != CHAT or meta_of(body).get("hide_schema") or not schema:
        return ""
    if (body["response_format"].get("json_schema") or {}).get("name") != SCHEMA_NAME:
        return ""  # a request with its own schema has its own prompt too
    return _SHOWN + schema


def told(messages: list[Json], text: str) -> list[Json]:
    """Add text to the system message, which every row shares."""
    first, *rest = messages
    if first.get("role") != "system":
        return [{"role": "system", "content": text}, *messages]
    if isinstance(content := first["content"], list):
        return [first | {"content": [*content, {"type": "text", "text": text}]}, *rest]
    return [first | {"content": f"{content}\n\n{text}"}, *rest]


def with_schema_shown(messages: list[Json], body: Json) -> list[Json]:
    """Show the model the schema of `body`, for a server that cannot enforce it."""
    return told(messages, _SHOWN + _schema_text(body))


def asks_for_reasoning(body: Json) -> bool:
    switch = (body.get("chat_template_kwargs") or {}).get("enable_thinking")
    return bool(switch) or "thinking_budget_tokens" in body


def _for_labels(body: Json, wanted: list[str], label_field: str | None, second_form: bool) -> Json:
    """Return the fields for a labelled request. They turn reasoning off, unless it is asked for."""
    reasons = asks_for_reasoning(body)
    # llama.cpp starts a grammar at once, and a schema only when the answer begins.
    waits = label_field == labels.LLAMACPP and (reasons or second_form)
    fields = labels.constraint(wanted, "enum" if waits else label_field)
    fields |= labels.probabilities(label_field)
    if label_field and not reasons:
        fields["chat_template_kwargs"] = {"enable_thinking": False}
        # A model such as R1 has no such switch.
        if label_field == labels.VLLM or waits:
            fields["thinking_budget_tokens" if waits else REASONING_BUDGET] = 0
    return fields


def _with_one_tool(body: Json) -> Json:
    """Offer only the named tool, as required. llama.cpp takes a named tool as `auto`."""
    name = function_name(body.get("tool_choice"))
    if not (name and isinstance(body.get("tools"), list)):
        return body
    named = [tool for tool in body["tools"] if function_name(tool) == name]
    return body | {"tools": named, "tool_choice": "required"} if named else body


def _with_strict_tools(body: Json) -> Json:
    """Mark a required call's tools as strict, or vLLM holds its arguments to no schema."""
    if FORCED_TOOL not in features_of(body) or not isinstance(body.get("tools"), list):
        return body
    tools = [
        tool | {"function": {"strict": True} | tool["function"]} if function_name(tool) else tool
        for tool in body["tools"]
    ]
    return body | {"tools": tools}


def body_of(request: Request, label_field: str | None, second_form: bool = False) -> Json:
    """Build the body for the engine whose `label_field` this is. See `needs_second_form` too."""
    body = _with_one_tool(
        {name: value for name, value in request.body.items() if name != META_FIELD}
    )
    if label_field == labels.VLLM:
        body = _with_strict_tools(body)
    if text := _instruction(request, schema := _schema_text(body)):
        body["messages"] = told(body["messages"], text)
    if wanted := labels_of(request.body):
        return _for_labels(body, wanted, label_field, second_form) | body
    if schema and second_form and label_field == labels.VLLM:
        answer = {"type": "json_schema", "json_schema": _rewritten(schema)}
        alone = {"type": "sequence", "elements": [answer]}
        return body | {"response_format": {"type": "structural_tag", "format": alone}}
    described = body["response_format"].get("json_schema") if schema else None
    if isinstance(described, dict) and "schema" in described:
        described = described | {"schema": _rewritten(schema)}
        body["response_format"] = body["response_format"] | {"json_schema": described}
    return body


def needs_second_form(request: Request, label_field: str | None, reply: Reply) -> bool:
    """Say whether the engine lost the answer because of how it was constrained.

    llama.cpp's grammar forces a label inside R1's reasoning, and before gpt-oss has named its
    channel. vLLM lets gpt-oss name its channel `final json` for a schema, and then drops the text.
    """
    constrained = {labels.LLAMACPP: labels_of, labels.VLLM: schema_of}.get(str(label_field))
    if request.route != CHAT or not (constrained and constrained(request.body)):
        return False
    if reply.status != 200:
        return bool(_UNPARSED.search(reply.complaint))
    return judge(reply, request.body, None).code == "empty"
