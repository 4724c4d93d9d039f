"""What a batch will take, judged from its real input."""

from dataclasses import replace
from functools import cache

from infer_cli.api import ranking_json
from infer_cli.api.choosing import candidate_for
from infer_cli.api.descriptions import forecast_text, plan_text
from infer_cli.api.ranking_text import ranking_text
from infer_cli.api.resolving import Draft, Resolver
from infer_cli.api.results import CommandResult, plan_json
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.workload import Workload
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.fit import DEFAULT_CONTEXT
from infer_cli.planning.ranking import JobFor

# Assumed until a trial has measured them.
ANSWER_TOKENS, REASONING_TOKENS = 150, 600


def _reply_tokens(work: Batch, load: Workload, reasons: bool) -> int:
    if load.output_tokens is not None:
        return load.output_tokens
    budget = work.spec.reasoning_budget
    thinking = REASONING_TOKENS if budget is None else min(budget, REASONING_TOKENS)
    assumed = 0 if work.embeddings else ANSWER_TOKENS + thinking * reasons
    return min(assumed, work.spec.max_tokens or assumed)


def job_of(work: Batch, draft: Draft, deadline: int | None) -> JobFor:
    weights = draft.plan.weights
    # One long row must not set the context for all, nor rule every host out.
    most = draft.options.context or min(DEFAULT_CONTEXT, weights.shape.max_context)

    @cache
    def job_for(model_id: str) -> WorkloadEstimate:
        load = work.workload(model_id)
        written = _reply_tokens(work, load, bool(weights.reasoning))
        longest = min(load.longest_input_tokens + written, most)
        read = min(load.input_tokens, most)
        return WorkloadEstimate(load.rows, read, min(written, most - read), deadline, longest)

    return job_for


def workload(work: Batch, model_id: str, reasons: bool = False) -> CommandResult:
    load = work.workload(model_id)
    written, tried = _reply_tokens(work, load, reasons), load.output_tokens is not None
    source = (
        f"measured on {load.trial_rows:,} rows" if tried else "assumed: `--limit 20` measures it"
    )
    text = (
        f"{load.rows:,} of {work.rows:,} rows are to be sent, each of about {load.input_tokens:,} "
        f"tokens in and {written:,} out ({source})."
    )
    fields = {
        "rows": work.rows,
        "requests": load.rows,
        "input_tokens": load.input_tokens,
        "output_tokens": written,
        "output_tokens_basis": "measured" if tried else "estimated",
        "trial_rows": load.trial_rows,
    }
    return CommandResult(fields, text)


def on_aws(work: Batch, resolver: Resolver) -> CommandResult:
    """The plan, its time and cost for this input, and the other candidates."""
    plan, prices = resolver.resolve()[1], resolver.account.prices
    ranked = resolver.chooser.everything(replace(resolver.asked.options, cheapest=False))
    model_id = plan.serving.weights_id
    load = workload(work, model_id, bool(plan.weights.reasoning))
    chosen = ranking_json.candidate_json(resolver.candidate, prices)
    fields = {
        **load,
        **{key: chosen[key] for key in ("hours", "usd_total", "figures")},
        **ranking_json.ranking_json(ranked, prices, resolver.job_for(model_id)),
        **plan_json(plan),
    }
    others = ranking_text(ranked._replace(rejected=[]), prices, False, candidate_for(ranked, plan))
    estimate = f"Estimated: {forecast_text(resolver.candidate)}."
    return CommandResult(fields, f"{plan_text(plan)}\n\n{load}\n{estimate}\n\n{others}")
