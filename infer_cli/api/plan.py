"""`models` and `plan`, which start nothing and need no account."""

import math
import shlex
from dataclasses import replace

from infer_cli.api import results_store
from infer_cli.api.call import Context
from infer_cli.api.deploy.account import AccountContext, has_login
from infer_cli.api.deploy.resolve import plan_input
from infer_cli.api.results import (
    CatalogModel,
    Json,
    PlannedJob,
    PlanResult,
    attaching,
    declared,
    plan_fields,
    serving_fields,
)
from infer_cli.catalog.hosts import DEFAULT_REGION, regions
from infer_cli.catalog.models import Weights, spelt
from infer_cli.catalog.models import models as catalog
from infer_cli.catalog.prices import HOURS_A_MONTH, Prices
from infer_cli.config import spelling
from infer_cli.config.option import as_words
from infer_cli.config.options import DEPLOYMENT_OPTIONS, Options
from infer_cli.config.settings import PlanSettings
from infer_cli.config.values import parse_time_allowed
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.model_files.lookup import hub_place, look_up
from infer_cli.planning import ranking
from infer_cli.planning.checks import check_choice
from infer_cli.planning.figures import Figure, WorkloadEstimate
from infer_cli.planning.measured import Measurement, Subject, known
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import local_plans, plan_offline
from infer_cli.planning.ranking import Candidate
from infer_cli.planning.recommend import Chooser, Survey, bedrock_offer, survey
from infer_cli.planning.weights import Machine, PlanInput

USUAL_REQUESTS = 1000
REGIONS_AT_ONCE = 4  # the price list throttles


def make_plan(options: Options, *, local_memory_gib: float | None = None) -> Plan:
    """Decide everything about a deployment, or raise `BadInput` with the reason.

    A local plan is fitted to `local_memory_gib`, by default this machine's memory.
    """
    with spelling.spelled(spelling.as_keyword):
        found = look_up(options)
        if options.local and local_memory_gib:
            found = replace(found, machine=Machine(local_memory_gib, math.inf, ()))
        return plan_offline(found)


def models() -> list[CatalogModel]:
    found = []
    for model in catalog().values():
        sizes = {e: {q: w.size_bytes for q, w in some.items()} for e, some in model.engines.items()}
        about = {"name": model.name, "title": model.title, "engines": sizes}
        default = plan_offline(PlanInput(model=model.name, found=model))
        price = {"usd_per_hour": default.aws.prices[default.aws.instance_type]}
        found.append(CatalogModel(plan_fields(default) | about | price))
    return found


def plan(context: Context, settings: PlanSettings) -> PlanResult:
    job = _workload(settings)
    if settings.local and job:
        raise BadInput(
            "This machine's speed is not estimated.", "Measure it with `infer-cli bench --local`."
        )
    if job and not settings.model:
        context.reporter.note(
            f"No {flag('model')} was given, so this prices the default, {Options.model}. A smaller "
            "model can cost far less. `infer-cli models` lists them."
        )
    live = has_login(settings.profile) if settings.live is None else settings.live
    account = AccountContext(context.registry, "prices" if live else "none", savings=True)
    options = plan_input(context, account, replace(settings, model=_model_name(settings)))
    if settings.local:
        return _on_this_machine(context, options, settings.all)
    found = survey(options, job, _choosers(account, job, settings.regions))
    fields = survey_fields(found)
    if found.recommended:
        fields["recommended"]["command"] = _command(found, found.recommended, settings)
    for other in fields["alternatives"]:
        other["command"] = _bedrock_command(found, settings)
    with attaching(result := PlanResult(fields, _survey=found, _shows_all=settings.all)):
        if not found.best:
            raise ranking.nothing_fits(found.ranked)
        if not found.recommended:
            raise InferError(
                f"The account's quotas allow no host that can serve {options.model} as asked.",
                "Ask for more, or choose a smaller model"
                + (f" or a later {flag('deadline')}." if settings.deadline else "."),
            )
    return result


def _model_name(settings: PlanSettings) -> str:
    """Take a maker's repository to mean its model in the catalog, to compare all its forms."""
    place = hub_place(model := settings.model or Options.model)
    exact = not place or settings.revision or any(place.group("revision", "path", "quant"))
    named = spelt(place["repo"]) if place and not exact else None
    return named[0].name if named else model


def _workload(settings: PlanSettings) -> WorkloadEstimate | None:
    requests, shared = settings.requests, settings.shared_tokens
    read, written = settings.input_tokens, settings.output_tokens
    deadline = parse_time_allowed(settings.deadline, "deadline")
    if (requests, read, written, deadline, shared) == (None,) * 5:
        return None
    if read is None or written is None or (deadline and not requests):
        raise BadInput(
            f"A job is {flag('requests')}, {flag('input_tokens')} and {flag('output_tokens')} "
            "together."
        )
    if shared and shared > read:
        raise BadInput(
            f"{flag('shared_tokens')} is part of {flag('input_tokens')}.", f"Give at most {read:,}."
        )
    return WorkloadEstimate(requests or USUAL_REQUESTS, read, written, deadline, shared or 0)


def _local_fields(plan: Plan, measured: list[Measurement]) -> Json:
    subject = Subject(plan.model, plan.serving.engine, plan.serving.quant, "local")
    rates = known(measured, subject, plan.serving.parallel, None)
    return {
        **serving_fields(plan.serving),
        "memory_needed_gib": plan.memory_needed_gib,
        "instance_type": "local",
        "usd_per_hour": 0.0,
        "usd_per_month": 0.0,
        "usd_per_million_output_tokens": 0.0,
        "output_tokens_per_second": rates.alone and round(rates.alone, 1),
        "output_tokens_per_second_at_full_load": rates.full_load and round(rates.full_load, 1),
        "basis": "measured" if rates.alone or rates.full_load else "estimated",
    }


def _regions(text: str, own: str | None) -> list[str]:
    known = sorted(regions())
    names = known if text == "all" else list(dict.fromkeys(text.replace(",", " ").split()))
    for name in names or [text]:
        check_choice("region", name, known)
    return sorted(names, key=lambda name: name != (own or DEFAULT_REGION))


def _on_this_machine(context: Context, options: PlanInput, shows_all: bool) -> PlanResult:
    plans, rejected = local_plans(options)
    measured = results_store.measurements(context.reporter)
    fields = {
        "model": options.model,
        "options": [_local_fields(plan, measured) for plan in plans],
        "rejected": [refused._asdict() for refused in rejected],
    }
    with attaching(result := PlanResult(fields, _shows_all=shows_all)):
        if not plans:
            raise BadInput(
                f"This machine cannot serve {options.model} as asked.", rejected[0].reason
            )
    return result


def _choosers(
    account: AccountContext, job: WorkloadEstimate | None, named: str | None
) -> list[Chooser]:
    if named is None:
        return [account.chooser(lambda _: job)]
    from concurrent.futures import ThreadPoolExecutor

    def chooser_in(region: str) -> Chooser:
        return account.in_region(region).chooser(lambda _: job)

    with ThreadPoolExecutor(REGIONS_AT_ONCE) as threads:
        return list(threads.map(chooser_in, _regions(named, account.registry.region)))


def _command(found: Survey, best: Candidate, settings: PlanSettings) -> str:
    """Write the command that runs the recommendation, with the other options that were given."""
    values = {"model": found.options.model, "instance_type": best.instance.name}
    values |= {"engine": best.engine, "quant": best.choice.quant}
    others = (o.name for o in DEPLOYMENT_OPTIONS if o.name not in (*values, "host", "cheapest"))
    values |= settings.given([*others, "deadline"])
    if settings.region or settings.regions:
        values["region"] = best.region
    action = _batch_words(best.choice.weights.embeds) if found.job else ["up"]
    return shlex.join(["infer-cli", *action, *as_words(values | settings.given(["profile"]))])


def _batch_words(embeds: bool) -> list[str]:
    """Start a batch's command. The words in capitals are for the user to replace."""
    template = ["--embed", "{{ COLUMN }}"] if embeds else ["--prompt", "PROMPT {{ COLUMN }}"]
    return ["batch", "INPUT", "-o", "OUTPUT", *template]


def _bedrock_command(found: Survey, settings: PlanSettings) -> str | None:
    if (offer := bedrock_offer(found.options, found.region)) is None or offer.closed:
        return None
    values = {"model": offer.model, "endpoint": "bedrock", "region": offer.region}
    words = as_words(values | settings.given(["budget", "profile"]))
    return shlex.join(["infer-cli", *_batch_words(embeds=False), *words])


def _short(number: float) -> float:
    return float(f"{number:.4g}")


def _figures(option: Candidate) -> dict[str, Figure]:
    rates, found = option.rates, {}
    if option.forecast:
        found = {"hours": option.forecast.hours, "usd_total": option.forecast.usd}
    if rates.request_seconds:
        found["requests_per_minute"] = rates.request_seconds.into(60)
    return {
        "output_tokens_per_second": rates.alone,
        "output_tokens_per_second_at_full_load": rates.full_load,
        "input_tokens_per_second": rates.prompts,
        "seconds_to_ready": option.ready_seconds,
        "usd_per_million_output_tokens": option.usd_per_million(rates.full_load),
        "usd_per_million_output_tokens_alone": option.usd_per_million(rates.alone),
        "usd_per_million_input_tokens": option.usd_per_million(rates.prompts),
        **found,
    }


def purchases(name: str, prices: Prices) -> dict[str, float | None]:
    kinds = {"": prices.on_demand, "spot_": prices.spot}
    kinds |= {"savings_plan_1y_": prices.savings_1y, "savings_plan_3y_": prices.savings_3y}
    return {kind: known.get(name) for kind, known in kinds.items()}


def candidate_fields(option: Candidate, prices: Prices) -> Json:
    found, figures = {}, _figures(option)
    for kind, price in purchases(option.instance.name, prices).items():
        found[f"{kind}usd_per_hour"] = price
        found[f"{kind}usd_per_month"] = price and round(price * HOURS_A_MONTH, 2)
    return {
        "model": option.choice.name,
        "instance_type": option.instance.name,
        "region": option.region,
        "host": option.instance.host,
        "vcpus": option.instance.vcpus,
        "engine": option.engine,
        "quant": option.choice.quant,
        "context": option.fit.context,
        "parallel": option.fit.parallel,
        "copies": option.fit.copies,
        "cache_tokens": option.fit.cache_tokens,
        "at_once": option.rates.at_once,
        "memory_needed_gib": option.fit.shown_gib,
        **found,
        "extras_usd_per_hour": round(option.extras_usd_per_hour, 4),
        **({"hosts": option.forecast.hosts} if option.forecast else {}),
        **{name: _short(figure.value) for name, figure in figures.items()},
        "basis": figures["usd_per_million_output_tokens"].basis,
        "figures": {
            name: {"basis": figure.basis, "low": _short(figure.low), "high": _short(figure.high)}
            for name, figure in figures.items()
        },
    }


def _architecture(weights: Weights) -> Json:
    return {
        "parameters": round(weights.parameters),
        "active_parameters": round(weights.parameters * weights.active_share),
        "cache_bytes_per_token": round(weights.shape.token_bytes()),
    }


def _alternatives(survey: Survey) -> list[Json]:
    if (offer := bedrock_offer(survey.options, survey.region)) is None:
        return []
    about = {"service": "bedrock", "model": offer.id, "tier": offer.tier, "as_of": offer.as_of}
    rates = {
        "usd_per_million_input_tokens": offer.input,
        "usd_per_million_output_tokens": offer.output,
    }
    if job := survey.job:
        rates["usd_total"] = offer.quoted(job.requests, job.input_tokens, job.output_tokens)
    return [about | rates]


def survey_fields(survey: Survey) -> Json:
    def described(option: Candidate) -> Json:
        chooser = survey.choosers[option.region]
        allowed = survey.allows(option) if chooser.quotas else None
        return candidate_fields(option, chooser.prices) | {"within_quota": allowed}

    ranked, job, prices = survey.ranked, survey.job, next(iter(survey.choosers.values())).prices
    source = "live" if prices.live else "snapshot"
    return {
        "model": ranked.model.name,
        "architecture": _architecture(ranked.model.any_weights),
        "prices": {"source": source, "region": prices.region, "as_of": prices.as_of},
        "purchase": "spot" if ranked.spot else "on-demand",
        "job": job and {name: getattr(job, name) for name in declared(PlannedJob)},
        "recommended": survey.recommended and described(survey.recommended),
        "alternatives": _alternatives(survey),
        "options": [described(option) for option in ranked.options],
        "rejected": [refused._asdict() for refused in ranked.rejected],
    }
