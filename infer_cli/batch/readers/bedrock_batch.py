"""Bedrock batch records. Their Anthropic, Converse and OpenAI chat bodies become chat requests."""

from infer_cli.batch.protocol.payload import SCHEMA_NAME
from infer_cli.batch.protocol.request import Request
from infer_cli.batch.readers.openai_batch import check_messages, settings_in
from infer_cli.batch.rows import json_values
from infer_cli.batch.spec import BUDGET_FIELDS
from infer_cli.http.replies import CHAT, Json

_SETTINGS = {
    **dict.fromkeys(("max_tokens", "maxTokens", "max_new_tokens"), "max_tokens"),
    **dict.fromkeys(("stop", "stop_sequences", "stopSequences"), "stop"),
    **dict.fromkeys(("top_p", "topP"), "top_p"),
    **dict.fromkeys(("top_k", "topK"), "top_k"),
    **{name: name for name in ("temperature", "seed", "reasoning_effort")},
    **{name: name for name in ("presence_penalty", "frequency_penalty", "response_format")},
}
_GROUPS = ("inferenceConfig", "additionalModelRequestFields")
_THINKING = ("thinking", "reasoning_config", "reasoningConfig")
_OUTPUT = ("output_config", "outputConfig")
# These concern billing, routing, caching or the reply's envelope, and change no answer.
_NO_EFFECT = """additionalModelResponseFieldPaths anthropic_beta anthropic_version cache_control
inference_geo metadata model modelId performanceConfig projectIdentifier requestMetadata
schemaVersion service_tier serviceTier speed stream"""
_KNOWN = {*_SETTINGS, *_GROUPS, *_THINKING, *_OUTPUT, *_NO_EFFECT.split(), "output_format"}
_NOT_OPENAI = {
    *(*_GROUPS, *_THINKING, *_OUTPUT, "anthropic_version", "schemaVersion", "system"),
    *("stop_sequences", "guardrailConfig", "promptVariables", "toolConfig"),
}


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        raise ValueError("a message's content must be text or a list of blocks")
    blocks = [block for block in content if "cachePoint" not in block]
    for block in blocks:
        if not isinstance(block.get("text"), str):
            kind = block.get("type") or next(iter(block), "empty")
            raise ValueError(f"it has a block of the kind {kind!r}, and only text can be sent")
    return "\n".join(block["text"] for block in blocks)


def _is_openai(given: Json) -> bool:
    lists = (m["content"] for m in given["messages"] if isinstance(m.get("content"), list))
    typed = all(isinstance(block, dict) and "type" in block for found in lists for block in found)
    return typed and not given.keys() & _NOT_OPENAI


def _thinking(given: object, where: str) -> Json:
    found = settings_in(given, where, ("type", "budget_tokens", "display", "maxReasoningEffort"))
    thinks = found.get("type") != "disabled"
    body: Json = {"chat_template_kwargs": {"enable_thinking": thinks}}
    if thinks and "budget_tokens" in found:
        body |= dict.fromkeys(BUDGET_FIELDS, found["budget_tokens"])
    if thinks and "maxReasoningEffort" in found:
        body["reasoning_effort"] = found["maxReasoningEffort"]
    return body


def _response_format(given: object, where: str) -> Json:
    """Translate a schema. Anthropic's form holds it, and Converse its text, two levels down."""
    found = settings_in(given, where, ("type", "schema", "structure"))
    if "structure" in found:
        inner = settings_in(found["structure"], "structure", ("jsonSchema",)).get("jsonSchema")
        found = settings_in(inner, "jsonSchema", ("schema", "name", "description"))
    if isinstance(schema := found.get("schema"), str):
        schema = json_values.loads(schema)
    if not isinstance(schema, dict):
        raise ValueError(f'"{where}" has no schema')
    # Under this name the model is shown the schema, as it would be on Bedrock.
    described = {"name": SCHEMA_NAME, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def _settings(group: object, where: str) -> Json:
    """Translate a group of settings. Raise ValueError for one that has no equivalent."""
    body: Json = {}
    found = settings_in(group, where, _KNOWN)
    for key, value in group.items() if isinstance(group, dict) else ():
        if key in _SETTINGS:
            body[_SETTINGS[key]] = value
        elif key not in found:
            continue
        elif key in _THINKING:
            body |= _thinking(value, key)
        elif key == "output_format":
            body |= _response_format(value, key)
        elif key in _OUTPUT:
            for name, part in settings_in(value, key, ("effort", "format", "textFormat")).items():
                is_effort = name == "effort"
                body |= {"reasoning_effort": part} if is_effort else _response_format(part, name)
    for name in _GROUPS:
        if name in found:
            body |= _settings(found[name], name)
    return body


def _translated(given: Json) -> Json:
    if given.get("tools") or given.get("toolConfig"):
        raise ValueError("it uses tools, which are taken only in an OpenAI-style body")
    system = [{"role": "system", "content": given["system"]}] if given.get("system") else []
    turns = [*system, *given["messages"]]
    messages = [{"role": m["role"], "content": _text(m.get("content"))} for m in turns]
    rest = {key: value for key, value in given.items() if key not in ("system", "messages")}
    return {"messages": messages, **_settings(rest, "modelInput")}


def parse_request(record: Json) -> Request:
    """Make a chat request of a Bedrock record, or raise ValueError with the reason."""
    name, given = record.get("recordId"), record["modelInput"]
    if not isinstance(name, str | int | None):
        raise ValueError('"recordId" must be a string')
    if not isinstance(given, dict) or "messages" not in given:
        raise ValueError('its "modelInput" has no "messages", and only chat bodies can be sent')
    check_messages(given["messages"])
    body = given if _is_openai(given) else _translated(given)
    custom_id = "" if name is None else str(name)
    return Request(custom_id or None, CHAT, body)
