"""What a batch will take, judged from its real input."""

from dataclasses import replace
from functools import cache

from infer_cli.api import ranking_json
from infer_cli.api.advice import runners_up
from infer_cli.api.descriptions import cap_text, plan_text
from infer_cli.api.remarks import remarks
from infer_cli.api.resolving import Draft, Resolver
from infer_cli.api.results import CommandResult, plan_json
from infer_cli.api.survey import survey
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.tokens import Workload
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.fit import DEFAULT_CONTEXT
from infer_cli.planning.ranking import JobFor

# Assumed until a trial has measured them.
ANSWER_TOKENS, REASONING_TOKENS, LABEL_TOKENS = 150, 600, 6
_MISCOUNT = 1.5  # tokens are estimated from bytes, and code or another script has more


def _reply_tokens(work: Batch, load: Workload, reasons: bool) -> int:
    if load.output_tokens is not None:
        return load.output_tokens
    budget = work.spec.reasoning_budget
    if work.labels and work.spec.thinking != "on" and budget is None:
        return LABEL_TOKENS
    thinking = REASONING_TOKENS if budget is None else min(budget, REASONING_TOKENS)
    assumed = (
        0 if work.embeddings else ANSWER_TOKENS + thinking * reasons * (work.spec.thinking != "off")
    )
    return min(assumed, work.spec.max_tokens or assumed)


def job_of(work: Batch, draft: Draft, deadline: int | None, concurrency: int | None) -> JobFor:
    weights = draft.plan.weights
    # One long row must not set the context for all, nor rule every host out.
    most = draft.options.context or min(DEFAULT_CONTEXT, weights.shape.max_context)

    @cache
    def job_for(model_id: str) -> WorkloadEstimate:
        load = work.workload(model_id)
        written = _reply_tokens(work, load, bool(weights.reasoning))
        longest = min(load.longest_input_tokens + written, most)
        read = min(load.input_tokens, most)
        reply = work.spec.max_tokens or max(2 * written, DEFAULT_CONTEXT // 2)
        wanted = round(load.longest_input_tokens * _MISCOUNT) + reply
        tokens = read, min(written, most - read)
        shared = min(work.journal.shared_tokens, read)
        return WorkloadEstimate(load.rows, *tokens, deadline, shared, longest, wanted, concurrency)

    return job_for


def workload(work: Batch, model_id: str, reasons: bool = False) -> CommandResult:
    load = work.workload(model_id)
    written, tried = _reply_tokens(work, load, reasons), load.output_tokens is not None
    source = (
        f"measured on {load.trial_rows:,} rows" if tried else "assumed: `--sample 20` measures it"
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
    options = replace(resolver.asked.options, cheapest=False)
    if work.embeddings:  # the arguments for that belong to one engine
        options = replace(options, engine=plan.serving.engine)
    model_id = plan.serving.weights_id
    found = survey(options, resolver.job_for(model_id), [resolver.chooser])
    load = workload(work, model_id, bool(plan.weights.reasoning))
    chosen = ranking_json.candidate_json(resolver.candidate, prices)
    fields = {
        **load,
        **{key: chosen[key] for key in ("hours", "usd_total", "figures")},
        **ranking_json.survey_json(found),
        **plan_json(plan),
        "budget_usd": resolver.cap,
    }
    cap = cap_text(resolver.cap, resolver.keeps)
    said = "\n".join([str(load), *remarks(resolver.chooser, options, plan), cap])
    parts = (plan_text(plan, for_batch=True), said, runners_up(found, resolver.candidate))
    return CommandResult(fields, "\n\n".join(filter(None, parts)))
