"""`models` and `plan`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infer_cli.api import advice, ranking_json, ranking_text
from infer_cli.api.account import AccountContext, has_login
from infer_cli.api.choosing import Chooser
from infer_cli.api.context import Context
from infer_cli.api.resolving import options_from
from infer_cli.api.results import CommandResult, Json, carrying, plan_json
from infer_cli.api.survey import survey
from infer_cli.catalog.hosts import DEFAULT_REGION, regions
from infer_cli.catalog.models import models as catalog
from infer_cli.catalog.models import spelt
from infer_cli.config.options import Options, check_patterns
from infer_cli.config.values import parse_time_allowed
from infer_cli.errors import BadInput
from infer_cli.planning import ranking, results_store
from infer_cli.planning.checks import check_choice
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.measured import Measurement, Subject, known
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import local_plans, make_plan
from infer_cli.planning.weights import hub_place
from infer_cli.reporting import table

USUAL_REQUESTS = 1000
REGIONS_AT_ONCE = 4  # the price list throttles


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
    shared = given.get("shared_tokens")
    if (requests, read, written, deadline, shared) == (None,) * 5:
        return None
    if read is None or written is None or (deadline and not requests):
        raise BadInput("A job is --requests, --input-tokens and --output-tokens together.")
    if shared and shared > read:
        raise BadInput("--shared-tokens is part of --input-tokens.", f"Give at most {read:,}.")
    return WorkloadEstimate(requests or USUAL_REQUESTS, read, written, deadline, shared or 0)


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


def _regions(text: str, own: str | None) -> list[str]:
    known = sorted(regions())
    names = known if text == "all" else list(dict.fromkeys(text.replace(",", " ").split()))
    for name in names or [text]:
        check_choice("region", name, known)
    return sorted(names, key=lambda name: name != (own or DEFAULT_REGION))


def _choosers(
    account: AccountContext, options: Options, job: WorkloadEstimate | None, named: str | None
) -> list[Chooser]:
    if named is None:
        return [account.chooser(options, lambda _: job)]
    from concurrent.futures import ThreadPoolExecutor

    def chooser_in(region: str) -> Chooser:
        return account.in_region(region).chooser(options, lambda _: job)

    with ThreadPoolExecutor(REGIONS_AT_ONCE) as threads:
        return list(threads.map(chooser_in, _regions(named, account.registry.region)))


def _as_in_catalog(options: Options) -> Options:
    """A maker's repository is one form of its model. A plan compares them all."""
    place = hub_place(options.model)
    exact = not place or options.revision or any(place.group("revision", "path", "quant"))
    named = spelt(place["repo"]) if place and not exact else None
    return replace(options, model=named[0].name) if named else options


def plan(context: Context, given: Mapping[str, Any]) -> CommandResult:
    job, everything = _workload(given), "all" in given
    options = _as_in_catalog(options_from(context, {"model": Options.model, **given}))
    check_patterns(options)
    if options.local and job:
        raise BadInput(
            "This machine's speed is not estimated.", "Measure it with `infer-cli bench --local`."
        )
    if options.local:
        return _on_this_machine(context, options, everything)
    live = given["live"] if "live" in given else has_login(context.registry.profile)
    account = AccountContext(context.registry, "prices" if live else "none", savings=True)
    account.read_sources(options)
    found = survey(options, job, _choosers(account, options, job, given.get("regions")))
    fields = ranking_json.survey_json(found)
    text = ranking_text.details_text(found, everything) if everything or not found.best else ""
    if best := found.best:
        fields["recommended"]["command"] = advice.command_for(found, best, given)
        text = f"{advice.screen(found, best, given)}\n\n{text}"
    with carrying(result := CommandResult(fields, text.strip())):
        if not best:
            raise ranking.nothing_fits(found.ranked)
    return result
