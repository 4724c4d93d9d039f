"""Turn a request into the body that is sent.

A journal is keyed by the request, so a change to what is added here sends no row again.
"""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from infer_cli.batch.protocol import labels
from infer_cli.batch.protocol.reply import judge
from infer_cli.batch.protocol.request import (
    OURS,
    Request,
    function_name,
    labels_of,
    ours,
    schema_of,
)
from infer_cli.http.client import CHAT, Json, Reply
from infer_cli.runtime.features import FORCED_TOOL, REASONING_BUDGET, features_of

# What is left out is not lost: each reply is checked against the whole schema afterwards.
_MOST_REPEATS = 500  # llama.cpp writes each repetition out, and refuses a grammar with too many
_FORMATS = ("date", "time", "date-time", "uuid")
_UNSUPPORTED = (
    *("not", "if", "then", "else", "dependentRequired", "dependentSchemas", "dependencies"),
    *("contains", "minContains", "maxContains", "uniqueItems", "unevaluatedItems"),
    *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
    *("multipleOf", "discriminator"),
)
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", *_DEFINITIONS)
_MOST_INLINED = 200  # references within references would otherwise multiply without bound
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_", r"\s": " "}
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])+\]|\(\?.|[*+?}]\?|\{[\d,]+(?=\})|.", re.DOTALL)
_IN_A_STRING = r'[^"\\\x00-\x1F]'
"""A grammar matches the JSON text, in which the other characters need an escape."""


def _class(token: str) -> str | None:
    def plain(escape: re.Match[str]) -> str:
        return _CLASSES.get(
            escape[0], {r"\-": r"\x2D", r"\]": r"\x5D"}.get(escape[0], escape[0][1])
        )

    if '"' in token or any(
        e not in _CLASSES and (e[1].isalnum() or e[1] in "\\^") for e in re.findall(r"\\.", token)
    ):
        return None
    inner = re.sub(r"\\.", plain, token[1:-1])
    return f"[{_IN_A_STRING[1:-1]}{inner[1:]}]" if token[1] == "^" else f"[{inner}]"


def _piece(token: str) -> str | None:
    if token in _CLASSES:
        return f"[{_CLASSES[token]}]"
    if token == "(?:":
        return "("
    if token == ".":
        return _IN_A_STRING
    if token[0] == "[" and token[1:]:
        return _class(token)
    if token[0] == "\\":
        return (
            None
            if token[1:].isalnum() or token[1:] in ('"', "\\", "^", "")
            else _class(f"[{token}]")
        )
    if token[0] == "{" and any(int(n) > _MOST_REPEATS for n in re.findall(r"\d+", token)):
        return None
    if token[0] in "*+?}":
        return token[0]  # a lazy repeat matches the same texts
    return None if token.startswith("(?") or token in '^$"' else token


def grammar_pattern(pattern: str) -> str | None:
    """An anchored pattern in the plain syntax that all engines read, or None if there is none."""
    tokens = _TOKEN.findall(pattern)
    starts, ends = tokens[:1] == ["^"], tokens[-1:] == ["$"]
    pieces = [_piece(token) for token in tokens[starts : len(tokens) - ends]]
    if None in pieces or not pieces:
        return None
    lead, tail = ("" if anchored else f"{_IN_A_STRING}*" for anchored in (starts, ends))
    return f"^{lead}({''.join(map(str, pieces))}){tail}$"


def _in_todays_words(schema: dict[str, Any]) -> dict[str, Any]:
    """Older drafts spell a tuple and an exclusive bound in ways that grammars refuse or ignore."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    return schema


def _merged(schema: dict[str, Any]) -> dict[str, Any]:
    """Without allOf, for which xgrammar allows anything. Where parts overlap, the first wins."""
    parts = [part for part in schema["allOf"] if isinstance(part, dict)]
    if any("$ref" in part for part in parts):
        return schema
    merged = {key: value for key, value in schema.items() if key != "allOf"}
    for key, value in (pair for part in parts for pair in part.items()):
        if key == "required":
            merged[key] = list(dict.fromkeys([*merged.get(key, ()), *value]))
        elif key == "properties":
            merged[key] = merged.get(key, {}) | value | merged.get(key, {})
        else:
            merged.setdefault(key, value)
    return merged


class _Rewriter:
    """References are written out, because Ollama allows anything for one within another."""

    def __init__(self, root: Any) -> None:
        self.root, self.inlined, self.keeps_references = root, 0, False

    def _target(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        found = self.root if start == "#" else None
        for step in steps:
            if isinstance(found, list):
                found = {str(place): item for place, item in enumerate(found)}
            name = step.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def rewrite(self, schema: Any, inside: tuple[str, ...] = ("#",)) -> Any:
        """`inside` lists the references that led here."""
        if isinstance(schema, list):
            return [self.rewrite(item, inside) for item in schema]
        if not isinstance(schema, dict):
            return schema
        if isinstance(reference := schema.get("$ref"), str):
            target = self._target(reference)
            if (
                isinstance(target, dict)
                and reference not in inside
                and self.inlined < _MOST_INLINED
            ):
                self.inlined += 1
                beside = {key: value for key, value in schema.items() if key != "$ref"}
                return self.rewrite(target | beside, (*inside, reference))
            self.keeps_references = True
        found: dict[str, Any] = {}
        for key, value in _in_todays_words(schema).items():
            if key in _BY_NAME and isinstance(value, dict):
                found[key] = {name: self.rewrite(inner, inside) for name, inner in value.items()}
            elif key in _NESTED:
                renamed = "anyOf" if key == "oneOf" and "anyOf" not in schema else key
                found[renamed] = self.rewrite(value, inside)
            elif key == "pattern":
                found |= {key: plain} if (plain := grammar_pattern(str(value))) else {}
            elif key in ("minLength", "maxLength", "minItems", "maxItems"):
                found |= {key: value} if value <= _MOST_REPEATS else {}
            elif key not in _UNSUPPORTED and (key != "format" or value in _FORMATS):
                found[key] = value
        return _merged(found) if isinstance(found.get("allOf"), list) else found


def for_engines(schema: dict[str, Any]) -> dict[str, Any]:
    rewriter = _Rewriter(schema)
    whole = rewriter.rewrite({key: schema[key] for key in schema if key not in _DEFINITIONS})
    if rewriter.keeps_references:
        whole |= rewriter.rewrite({key: schema[key] for key in _DEFINITIONS if key in schema})
    # Its keywords are now those of the latest draft, whichever it named.
    return {key: value for key, value in whole.items() if key != "$schema"}


SCHEMA_NAME = "answer"
"""What the schema of --schema is called in a request."""
_UNPARSED = re.compile(r"(?i)expected [\w-]+ format|failed to parse input")


@lru_cache(64)
def _rewritten(schema: str) -> Json:
    return for_engines(json.loads(schema))


def _schema_text(body: Json) -> str:
    schema = schema_of(body)
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":")) if schema else ""


def instruction(request: Request) -> str:
    """An engine enforces a schema or labels, but does not show them to the model."""
    return _instruction(request, _schema_text(request.body))


def _instruction(request: Request, schema: str) -> str:
    body = request.body
    if wanted := labels_of(body):
        return labels.instruction(wanted, ours(body).get("descriptions", {}))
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


def asks_for_reasoning(body: Json) -> bool:
    switch = (body.get("chat_template_kwargs") or {}).get("enable_thinking")
    return bool(switch) or "thinking_budget_tokens" in body


def _for_labels(body: Json, wanted: list[str], label_field: str | None, second_form: bool) -> Json:
    """Unless reasoning is asked for, the label is all that the model writes."""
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
    """llama.cpp takes a named tool as `auto`. Offering only that tool, as required, means the same
    to every server."""
    if not (name := function_name(body.get("tool_choice"))) or not isinstance(
        body.get("tools"), list
    ):
        return body
    named = [tool for tool in body["tools"] if function_name(tool) == name]
    return body | {"tools": named, "tool_choice": "required"} if named else body


def _with_strict_tools(body: Json) -> Json:
    """Otherwise vLLM holds the arguments of a required call to no schema."""
    if FORCED_TOOL not in features_of(body) or not isinstance(body.get("tools"), list):
        return body
    tools = [
        tool | {"function": {"strict": True} | tool["function"]} if function_name(tool) else tool
        for tool in body["tools"]
    ]
    return body | {"tools": tools}


def body_of(request: Request, label_field: str | None, second_form: bool = False) -> Json:
    """`label_field` is how the engine is held to labels. See `needs_second_form` for the other."""
    body = _with_one_tool({name: value for name, value in request.body.items() if name != OURS})
    if label_field == labels.VLLM:
        body = _with_strict_tools(body)
    if text := _instruction(request, schema := _schema_text(body)):
        body["messages"] = _told(body["messages"], text)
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
    """Whether the engine lost the answer because of how it was constrained.

    llama.cpp's grammar forces a label inside R1's reasoning, and before gpt-oss has named its
    channel. vLLM lets gpt-oss name its channel `final json` for a schema, and then drops the text.
    """
    constrained = {labels.LLAMACPP: labels_of, labels.VLLM: schema_of}.get(str(label_field))
    if request.route != CHAT or not (constrained and constrained(request.body)):
        return False
    if reply.status != 200:
        return bool(_UNPARSED.search(reply.complaint))
    return judge(reply, request.body, None).code == "empty"
