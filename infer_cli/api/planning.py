"""`models` and `plan`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infer_cli.api import choosing, ranking_json, ranking_text
from infer_cli.api.account import AccountContext, has_login
from infer_cli.api.context import Context
from infer_cli.api.resolving import options_from
from infer_cli.api.results import CommandResult, Json, carrying, plan_json
from infer_cli.catalog.models import models as catalog
from infer_cli.config.options import Options, check_patterns
from infer_cli.config.values import parse_time_allowed
from infer_cli.errors import BadInput
from infer_cli.planning import ranking, results_store
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.measured import Measurement, Subject, known
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import local_plans, make_plan, plan_on_aws
from infer_cli.reporting import table

USUAL_REQUESTS = 1000


def models() -> list[CommandResult]:
    found = []
    for model in catalog().values():
        sizes = {e: {q: w.size_bytes for q, w in some.items()} for e, some in model.engines.items()}
        about = {"name": model.name, "title": model.title, "engines": sizes}
        found.append(CommandResult(plan_json(make_plan(Options(model=model.name))) | about))
    return found


def _workload(given: Mapping[str, Any]) -> WorkloadEstimate | None:
    requests, read, written = map(given.get, ("requests", "input_tokens", "output_tokens"))
    deadline = parse_time_allowed(given.get("deadline"), "deadline")
    if (requests, read, written, deadline) == (None,) * 4:
        return None
    if read is None or written is None or (deadline and not requests):
        raise BadInput("A job is --requests, --input-tokens and --output-tokens together.")
    return WorkloadEstimate(requests or USUAL_REQUESTS, read, written, deadline)


def _local_json(plan: Plan, measured: list[Measurement]) -> Json:
    subject = Subject(plan.model, plan.serving.engine, plan.serving.quant, "local")
    rates = known(measured, subject, plan.serving.parallel, None)
    return {
        **plan_json(plan),
        "instance_type": "local",
        "usd_per_month": 0.0,
        "usd_per_million_output_tokens": 0.0,
        "output_tokens_per_second": rates.alone and round(rates.alone, 1),
        "output_tokens_per_second_at_full_load": rates.full_load and round(rates.full_load, 1),
        "basis": "measured" if rates.alone or rates.full_load else "estimated",
    }


def _on_this_machine(context: Context, options: Options, everything: bool) -> CommandResult:
    plans, rejected = local_plans(options)
    measured = results_store.measurements(context.reporter)
    found = [_local_json(plan, measured) for plan in plans]
    columns = {
        "ENGINE": "engine",
        "QUANT": "quant",
        "PARALLEL": "parallel",
        "CONTEXT": "context",
        "GIB": "memory_needed_gib",
        "MEASURED ALONE": "output_tokens_per_second",
        "LOADED": "output_tokens_per_second_at_full_load",
    }
    rows = [list(columns), *([one[key] for key in columns.values()] for one in found)]
    lines = [table(rows) if found else "", *ranking_text.rejected_text(rejected, everything)]
    data = {
        "model": options.model,
        "options": found,
        "rejected": ranking_json.rejected_json(rejected),
    }
    with carrying(result := CommandResult(data, "\n".join(lines).strip())):
        if not plans:
            raise BadInput(
                f"This machine cannot serve {options.model} as asked.", rejected[0].reason
            )
    return result


def _default_plan(options: Options, account: AccountContext) -> Plan | None:
    try:
        return plan_on_aws(replace(options, cheapest=False), account.prices, account.region)
    except BadInput:
        return None


def plan(context: Context, given: Mapping[str, Any]) -> CommandResult:
    job, everything = _workload(given), "all" in given
    options = options_from(context, {"model": Options.model, **given})
    check_patterns(options)
    if options.local and job:
        raise BadInput(
            "This machine's speed is not estimated.", "Measure it with `infer-cli bench --local`."
        )
    if options.local:
        return _on_this_machine(context, options, everything)
    live = given["live"] if "live" in given else has_login(context.registry.profile)
    account = AccountContext(context.registry, "prices" if live else "none", savings=True)
    account.lend_token(options)
    ranked = account.chooser(options, lambda _: job).everything(options)
    default = None if options.instance_type else _default_plan(options, account)
    usual = choosing.candidate_for(ranked, default) if default else None
    text = ranking_text.ranking_text(ranked, account.prices, everything, usual)
    with carrying(
        result := CommandResult(ranking_json.ranking_json(ranked, account.prices, job), text)
    ):
        if not ranked.options:
            raise ranking.nothing_fits(ranked)
    note = context.reporter.note
    if options.spot and not ranked.spot:
        note("Spot prices are known only live, so these costs are On-Demand: a ceiling.")
    if job and ranked.options[0].choice.weights.reasoning:
        note("This model reasons before it answers: count that in --output-tokens.")
    if default and (hint := choosing.costly_default(ranked, default)):
        note(hint)
    return result
