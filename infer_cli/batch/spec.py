"""What the user asked of a batch, and how that changes each request."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from infer_cli.batch import strict_json
from infer_cli.batch.request import OURS, Request, with_ours
from infer_cli.batch.wire import SCHEMA_NAME
from infer_cli.config.option import flag
from infer_cli.config.rows import RowOptions
from infer_cli.errors import BadInput
from infer_cli.http.client import CHAT, EMBEDDINGS, Json

Rows = str | Iterable[Mapping[str, Any]]
"""A path, an s3:// address, - for stdin, or the rows themselves, which may be a data frame."""
# Servers differ in what they call the budget, and ignore a name that they do not know.
BUDGET_FIELDS = ("thinking_budget_tokens", "thinking_token_budget")
_EXTRA = """For example: --extra-body '{"top_k": 20}'"""


@dataclass(frozen=True, kw_only=True)
class BatchSpec(RowOptions):
    input: Rows = field(repr=False)
    output: str | None = None
    """With None no file is written, and `Batch.records` gives the results."""

    @property
    def template(self) -> str | None:
        """None if the input holds ready-made requests."""
        return self.prompt if self.embed is None else self.embed

    @property
    def trial(self) -> str:
        """The option that takes only some of the rows, if there is one."""
        given = (name for name in ("limit", "sample") if getattr(self, name))
        return " ".join(f"{flag(name)} {getattr(self, name)}" for name in given)

    def deciding(self, wanted: Json | None, labels: Mapping[str, str]) -> dict[str, object]:
        """The options that decide the answers and their columns. None is for one that is unset."""
        names = "prompt embed image system max_tokens reasoning_budget thinking sheet"
        greedy = 0.0 if wanted is not None or labels else None
        return {name: getattr(self, name) for name in names.split()} | {
            "temperature": greedy if self.temperature is None else self.temperature,
            "schema": wanted,
            "labels": dict(labels) or None,
            "hide_schema": self.hide_schema or None,
            "flatten": self.flatten or None,
            "extra_body": self.extra_fields or None,
        }

    @cached_property
    def extra_fields(self) -> Json:
        given = self.extra_body or {}
        try:
            fields = strict_json.loads(given) if isinstance(given, str) else strict_json.copy(given)
        except ValueError as error:
            raise BadInput(f"--extra-body is not JSON: {error}.", _EXTRA) from None
        if not isinstance(fields, dict):
            raise BadInput("--extra-body must be a JSON object.", _EXTRA)
        if taken := sorted(
            fields.keys() & {"model", "messages", "prompt", "input", "stream", OURS}
        ):
            raise BadInput(f"--extra-body cannot set {taken[0]}.", "infer-cli sets that itself.")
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
        raise BadInput(f"--reasoning-budget needs requests to {CHAT}.", "Leave it out.")
    longest = body.get("max_completion_tokens") or body.get("max_tokens")
    if isinstance(longest, int) and 0 < longest <= budget:
        raise BadInput(
            f"--reasoning-budget {budget} leaves no room for an answer in {longest} tokens.",
            "Lower it, or raise --max-tokens, which counts reasoning too.",
        )


def with_settings(
    request: Request, spec: BatchSpec, wanted: Json | None, labels: Mapping[str, str]
) -> Request:
    """Flags override what a request says, except that its own system message stays.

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
        body = with_ours(body | {"temperature": body.get("temperature", 0)}, labels=[*labels])
        if described := {label: about for label, about in labels.items() if about}:
            body = with_ours(body, descriptions=described)
    elif spec.hide_schema and wanted is not None:
        body = with_ours(body, hide_schema=True)
    body |= spec.extra_fields
    if spec.extra_fields.get("temperature", 0) is None:  # the model's own
        del body["temperature"]
    _check(spec, request.route, body)
    return Request(request.custom_id, request.route, body)
