"""What the user asked of a batch, and how that changes each request."""

from dataclasses import dataclass

from infer_cli.batch.rows import Row
from infer_cli.errors import BadInput
from infer_cli.http.client import CHAT, EMBEDDINGS, Json

# llama.cpp takes the first and vLLM the second, and each ignores the other's.
BUDGET_FIELDS = ("thinking_budget_tokens", "thinking_token_budget")


@dataclass(frozen=True, kw_only=True)
class BatchSpec:
    input: str
    output: str
    prompt: str | None = None
    system: str | None = None
    schema: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    reasoning_budget: int | None = None
    limit: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    retry_failed: bool = False


def _check(job: BatchSpec, route: str, body: Json) -> None:
    if route == EMBEDDINGS:
        for name in ("system", "schema", "max_tokens", "temperature", "reasoning_budget"):
            if getattr(job, name) is not None:
                flag = f"--{name.replace('_', '-')}"
                raise BadInput(f"{flag} has no use with embeddings.", "Leave it out.")
    if (budget := job.reasoning_budget) is None:
        return
    if route != CHAT:
        raise BadInput(f"--reasoning-budget needs requests to {CHAT}.", "Leave it out.")
    longest = body.get("max_completion_tokens") or body.get("max_tokens")
    if isinstance(longest, int) and 0 < longest <= budget:
        raise BadInput(
            f"--reasoning-budget {budget} leaves no room for an answer in {longest} tokens.",
            "Lower it, or raise --max-tokens, which counts reasoning too.",
        )


def with_settings(row: Row, job: BatchSpec, wanted: Json | None) -> Row:
    """Flags override what a request says, except that its own system message stays.

    Journals are keyed by the result, with its keys in this order.
    """
    body = dict(row.body)
    if job.max_tokens is not None:
        body.pop("max_completion_tokens", None)
        body["max_tokens"] = job.max_tokens
    if job.temperature is not None:
        body["temperature"] = job.temperature
    if wanted is not None:
        described = {"name": "answer", "schema": wanted}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    if job.system and row.route == CHAT and body["messages"][0].get("role") != "system":
        body["messages"] = [{"role": "system", "content": job.system}, *body["messages"]]
    if job.reasoning_budget is not None:
        body.pop("reasoning_budget_tokens", None)  # llama.cpp would prefer it
        body |= dict.fromkeys(BUDGET_FIELDS, job.reasoning_budget)
    _check(job, row.route, body)
    return Row(row.custom_id, row.route, body, row.cells, row.numbers)
