"""Bedrock batch records. Their Anthropic, Converse and OpenAI chat bodies become chat requests."""

from infer_cli.batch.readers.openai_batch import check_messages
from infer_cli.batch.request import Request
from infer_cli.http.client import CHAT, Json

_SETTINGS = {
    **dict.fromkeys(("max_tokens", "maxTokens", "max_new_tokens"), "max_tokens"),
    **dict.fromkeys(("stop", "stop_sequences", "stopSequences"), "stop"),
    **dict.fromkeys(("top_p", "topP"), "top_p"),
    **dict.fromkeys(("top_k", "topK"), "top_k"),
    "temperature": "temperature",
}
_GROUPS = ("inferenceConfig", "additionalModelRequestFields")
_NOT_OPENAI = {*_GROUPS, "anthropic_version", "schemaVersion", "system", "stop_sequences"}
_NOT_SETTINGS = {*_GROUPS, "anthropic_version", "schemaVersion", "system", "messages"}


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
    return typed and not given.keys() & {*_NOT_OPENAI, "toolConfig"}


def _translated(given: Json, left_out: set[str]) -> Json:
    if given.get("tools") or given.get("toolConfig"):
        raise ValueError("it uses tools, which are taken only in an OpenAI-style body")
    system = [{"role": "system", "content": given["system"]}] if given.get("system") else []
    turns = [*system, *given["messages"]]
    body: Json = {
        "messages": [{"role": m["role"], "content": _text(m.get("content"))} for m in turns]
    }
    for group in (given, *(given.get(name) or {} for name in _GROUPS)):
        if not isinstance(group, dict):
            raise ValueError(f"{' and '.join(_GROUPS)} must be objects")
        body |= {_SETTINGS[key]: value for key, value in group.items() if key in _SETTINGS}
        left_out.update(group.keys() - _SETTINGS.keys() - _NOT_SETTINGS)
    return body


def parse_request(record: Json, left_out: set[str]) -> Request:
    """Raises ValueError with the reason. Settings with no equivalent are added to `left_out`."""
    name, given = record.get("recordId"), record["modelInput"]
    if not isinstance(name, str | int | None):
        raise ValueError('"recordId" must be a string')
    if not isinstance(given, dict) or "messages" not in given:
        raise ValueError('its "modelInput" has no "messages", and only chat bodies can be sent')
    check_messages(given["messages"])
    body = given if _is_openai(given) else _translated(given, left_out)
    custom_id = "" if name is None else str(name)
    return Request(custom_id or None, CHAT, body)
