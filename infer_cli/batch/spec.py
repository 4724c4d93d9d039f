"""What the user asked of a batch: its options and labels, and how they change each request."""

import json
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from infer_cli.batch.protocol.payload import SCHEMA_NAME
from infer_cli.batch.protocol.request import META_FIELD, Request, token_limit, with_meta
from infer_cli.batch.readers.text import read_text
from infer_cli.batch.rows import json_values
from infer_cli.config.rows import RowOptions
from infer_cli.errors import BadInput, as_flag, flag
from infer_cli.http.replies import CHAT, EMBEDDINGS, Json
from infer_cli.reporting import Reporter

MOST_LABELS, MOST_CHARACTERS = 1000, 200
CHEAP_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CHEAP_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
_NOT_IN_A_LINE = ("Cc", "Cs", "Zl", "Zp")

Labels = Mapping[str, str]
"""Each label with its description, which may be empty."""
Rows = str | Iterable[Mapping[str, Any]]
"""A path, an s3:// address, - for stdin, or the rows themselves, which may be a data frame."""
# Servers differ in what they call the budget, and ignore a name that they do not know.
BUDGET_FIELDS = ("thinking_budget_tokens", "thinking_token_budget")


def _labels_error(message: str) -> BadInput:
    return BadInput(
        message,
        f"Give {flag('labels', 'yes,no')}, a file with one label on each line, or JSON such as "
        '{"yes": "what it means", "no": "what it means"}.',
    )


def _in_text(text: str, name: str) -> object:
    """Parse a list of labels. JSON keeps each number as written, so that 1.10 is not 1.1."""
    lines = [line for line in text.strip().split("\n") if line.strip()]
    as_json = text.lstrip().startswith(("[", "{"))
    if as_json:
        try:
            return json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
        except (ValueError, RecursionError) as error:
            if not all(line.count("[") == line.count("]") and '"' not in line for line in lines):
                raise _labels_error(f"{name} is not valid JSON: {error}.") from None
    found = lines if len(lines) > 1 else text.split(",")
    if as_json and any(item.count("[") != item.count("]") or "{" in item for item in found):
        raise _labels_error(f"{name} is not valid JSON. A shell may have taken its quotes.")
    return found  # such as "[bug] crash"


def _text_of(value: object) -> str:
    if isinstance(value, Mapping | list | tuple) or value is None:
        raise _labels_error(f"{flag('labels')} holds {str(value)[:40]}, which is not a label.")
    return (json.dumps(value) if isinstance(value, bool) else str(value)).strip()


def load_labels(given: str | Sequence[str] | Labels, reporter: Reporter) -> Labels:
    listed: object = given
    if isinstance(given, str):
        if os.path.isfile(path := os.path.expanduser(given)):  # noqa: PTH111, PTH113 - never raise
            listed = _in_text(read_text(Path(path), reporter), path)
        elif "," in given:
            listed = _in_text(given, flag("labels"))
        else:
            raise _labels_error(f"{flag('labels', given)} is neither a file nor a list.")
    assert isinstance(listed, Mapping | Sequence)
    pairs = listed.items() if isinstance(listed, Mapping) else ((label, "") for label in listed)
    labels = {_text_of(label): " ".join(_text_of(about or "").split()) for label, about in pairs}
    labels.pop("", None)
    if not 2 <= len(labels) <= MOST_LABELS:
        raise _labels_error(f"{flag('labels')} needs from 2 to {MOST_LABELS:,} different labels.")
    for label in labels:
        kinds = map(unicodedata.category, label)
        if len(label) > MOST_CHARACTERS or any(kind in _NOT_IN_A_LINE for kind in kinds):
            raise BadInput(
                f"{label[:40]!r} cannot be a label.",
                f"A label is one line of up to {MOST_CHARACTERS} characters, with no tab. "
                "To describe each label, give a JSON object.",
            )
    return labels


@dataclass(frozen=True, kw_only=True)
class BatchSpec(RowOptions):
    input: Rows = field(repr=False)
    output: str | None = None
    """With None no file is written, and `Batch.records` gives the results."""
    must_read: frozenset[str] | None = None
    """The partitions to read even if the output in S3 has them as they are. None means all."""

    @property
    def template(self) -> str | None:
        """The template of each row, or None if the input holds ready-made requests."""
        return self.prompt if self.embed is None else self.embed

    @property
    def template_option(self) -> str:
        return "prompt" if self.embed is None else "embed"

    @property
    def cheap_name(self) -> str:
        """The cheap model of --agree. The default may also be named without its maker."""
        is_default = (self.cheap_model or "").lower() in ("", CHEAP_MODEL.split("/")[1].lower())
        return CHEAP_MODEL if is_default else str(self.cheap_model)

    @property
    def trial(self) -> str:
        """The option that takes only some rows, such as "--limit 5". Journals store this text."""
        given = (name for name in ("limit", "sample") if getattr(self, name))
        return " ".join(as_flag(name, getattr(self, name)) for name in given)

    def recipe_options(self, wanted: Json | None, labels: Mapping[str, str]) -> dict[str, object]:
        """Return the options that decide the answers and their columns, with None if unset."""
        names = "prompt embed image system max_tokens reasoning_budget thinking sheet"
        greedy = 0.0 if wanted is not None or labels else None
        return {name: getattr(self, name) for name in names.split()} | {
            "temperature": greedy if self.temperature is None else self.temperature,
            "schema": wanted,
            "labels": dict(labels) or None,
            "chunk": None if self.chunk is None else str(self.chunk),
            "agree": self.agree,
            "cheap_model": None if self.agree is None else self.cheap_name,
            "hide_schema": self.hide_schema or None,
            "flatten": self.flatten or None,
            "extra_body": self.extra_fields or None,
        }

    @cached_property
    def extra_fields(self) -> Json:
        given = self.extra_body or {}
        example = "For example: " + flag("extra_body", '{"top_k": 20}')
        try:
            fields = json_values.loads(given) if isinstance(given, str) else json_values.copy(given)
        except ValueError as error:
            raise BadInput(f"{flag('extra_body')} is not JSON: {error}.", example) from None
        if not isinstance(fields, dict):
            raise BadInput(f"{flag('extra_body')} must be a JSON object.", example)
        reserved = {"model", "messages", "prompt", "input", "stream", META_FIELD}
        if taken := sorted(fields.keys() & reserved):
            raise BadInput(
                f"{flag('extra_body')} cannot set {taken[0]}.", "infer-cli sets that itself."
            )
        return fields


def _check(spec: BatchSpec, route: str, body: Json) -> None:
    if route == EMBEDDINGS:
        for name in ("system", "schema", "max_tokens", "temperature", "reasoning_budget"):
            if getattr(spec, name) is not None:
                raise BadInput(f"{flag(name)} has no use with embeddings.", "Leave it out.")
    for name in ("thinking", "labels"):
        if getattr(spec, name) and route != CHAT:
            raise BadInput(f"{flag(name)} needs requests to {CHAT}.", "Leave it out.")
    if (budget := spec.reasoning_budget) is None:
        return
    if route != CHAT:
        raise BadInput(f"{flag('reasoning_budget')} needs requests to {CHAT}.", "Leave it out.")
    if 0 < (longest := token_limit(body)) <= budget:
        raise BadInput(
            f"{flag('reasoning_budget', budget)} leaves no room for an answer in {longest} tokens.",
            f"Lower it, or raise {flag('max_tokens')}, which counts reasoning too.",
        )


def with_settings(
    request: Request, spec: BatchSpec, wanted: Json | None, labels: Mapping[str, str]
) -> Request:
    """Apply the batch's options to a request. They win, except over its own system message.

    Journals are keyed by the result, with its keys in this order.
    """
    body = dict(request.body)
    if spec.max_tokens is not None:
        body.pop("max_completion_tokens", None)
        body["max_tokens"] = spec.max_tokens
    if spec.temperature is not None:
        body["temperature"] = spec.temperature
    elif wanted is not None and not labels:  # extraction leaves nothing to sampling
        body.setdefault("temperature", 0.0)
    if wanted is not None:
        described = {"name": SCHEMA_NAME, "schema": wanted}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    if spec.system and request.route == CHAT and body["messages"][0].get("role") != "system":
        body["messages"] = [{"role": "system", "content": spec.system}, *body["messages"]]
    if spec.reasoning_budget is not None:
        body.pop("reasoning_budget_tokens", None)  # a server may prefer this name to ours
        body |= dict.fromkeys(BUDGET_FIELDS, spec.reasoning_budget)
    if spec.thinking:
        given = body.get("chat_template_kwargs")
        switch = {"enable_thinking": spec.thinking == "on"}
        body["chat_template_kwargs"] = (given if isinstance(given, dict) else {}) | switch
    if labels:
        body.pop("response_format", None)
        body = with_meta(body | {"temperature": body.get("temperature", 0)}, labels=[*labels])
        if described := {label: about for label, about in labels.items() if about}:
            body = with_meta(body, descriptions=described)
    elif spec.hide_schema and wanted is not None:
        body = with_meta(body, hide_schema=True)
    body |= spec.extra_fields
    if spec.extra_fields.get("temperature", 0) is None:  # the model's own
        del body["temperature"]
    _check(spec, request.route, body)
    return Request(request.custom_id, request.route, body)
