"""What a batch will take, judged from its real input."""

from dataclasses import replace
from functools import cache

from infer_cli.api.batch import agree, attached
from infer_cli.api.deploy.quote import quota_warning, remarks
from infer_cli.api.deploy.resolve import Draft
from infer_cli.api.plan import candidate_fields, survey_fields
from infer_cli.api.results import BatchEstimate, Json, plan_fields
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.tokens import Workload
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.fit import DEFAULT_CONTEXT
from infer_cli.planning.quote import Quote
from infer_cli.planning.ranking import JobFor
from infer_cli.planning.recommend import bedrock_offer, survey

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


def _context_for(work: Batch, model_id: str, load: Workload, written: int) -> int:
    """Go past the default context only if most rows need it: one long row must not set it."""
    with work.peeking(model_id):
        too_long, _ = work.too_long_for(max(DEFAULT_CONTEXT - written, 1))
    return 2 * (load.input_tokens + written) if 2 * too_long > load.rows else DEFAULT_CONTEXT


def job_of(work: Batch, draft: Draft, deadline: int | None, concurrency: int | None) -> JobFor:
    weights = draft.plan.weights

    @cache
    def job_for(model_id: str) -> WorkloadEstimate:
        load = work.workload(model_id)
        written = _reply_tokens(work, load, bool(weights.reasoning))
        most = draft.options.context or min(
            _context_for(work, model_id, load, written), weights.shape.max_context
        )
        longest = min(load.longest_input_tokens + written, most)
        read = min(load.input_tokens, most)
        reply = work.spec.max_tokens or max(2 * written, DEFAULT_CONTEXT // 2)
        wanted = round(load.longest_input_tokens * _MISCOUNT) + reply
        if work.cutter and work.cutter.context:  # its rows were counted, and cut to fit that
            most, read = work.cutter.context, min(load.input_tokens, work.cutter.context)
            longest = wanted = min(work.cutter.longest, most)
        tokens = read, min(written, most - read)
        shared = min(load.shared_tokens, read)
        return WorkloadEstimate(load.rows, *tokens, deadline, shared, longest, wanted, concurrency)

    return job_for


def _workload_fields(work: Batch, model_id: str, reasons: bool) -> Json:
    load = work.workload(model_id)
    share = agree.share_to_ask(work, load.rows)
    return {
        "likely_asked": None if share is None else round(share * load.rows),
        "rows": work.rows + sum(work.skipped.rows.values()),
        "requests": load.rows,
        "input_tokens": load.input_tokens,
        "shared_tokens": load.shared_tokens,
        "output_tokens": _reply_tokens(work, load, reasons),
        "output_tokens_basis": "estimated" if load.output_tokens is None else "measured",
        "trial_rows": load.trial_rows,
    }


def of_rows(work: Batch, model_id: str, reasons: bool = False) -> BatchEstimate:
    """Count the rows and tokens that are left to send."""
    return BatchEstimate(_workload_fields(work, model_id, reasons))


def of_quote(work: Batch, quote: Quote) -> BatchEstimate:
    """Give the quote's time and cost for this input, with the other candidates."""
    plan, serving = quote.plan, quote.plan.serving
    attached.warn_of_costs(work, quote)
    if quote.candidate is None:
        return of_rows(work, serving.weights_id)
    options = replace(quote.asked, cheapest=False)
    if work.embeddings:  # the arguments for that belong to one engine
        options = replace(options, engine=serving.engine)
    found = survey(options, quote.job, [quote.chooser])
    chosen = candidate_fields(quote.candidate, quote.chooser.prices)
    fields = {
        **_workload_fields(work, serving.weights_id, bool(plan.weights.reasoning)),
        **{key: chosen[key] for key in ("hours", "usd_total", "figures")},
        **survey_fields(found),
        **plan_fields(plan),
        "budget_usd": quote.cap,
        "within_quota": quote.is_allowed if quote.chooser.quotas else None,
    }
    if likely := quote.likely:
        fields |= {"usd_total": likely.usd, "usd_most": likely.usd_most}
        fields["figures"]["usd_total"]["low"] *= likely.usd / likely.usd_most
    if quote.demand and (offer := bedrock_offer(options, found.region)) and not offer.closed:
        usd = quote.demand.usd_on_bedrock(offer)
        others = [] if usd is None else fields["alternatives"]
        fields["alternatives"] = [other | {"usd_total": usd} for other in others]
    said = [*remarks(quote), *quota_warning(quote)]
    return BatchEstimate(fields, _survey=found, _quote=quote, _remarks=said)
