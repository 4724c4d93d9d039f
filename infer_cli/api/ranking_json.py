"""The planner's candidates, as `plan --json` gives them."""

from infer_cli.api.remarks import bedrock_offer
from infer_cli.api.results import Json
from infer_cli.api.survey import Survey
from infer_cli.catalog.models import Weights
from infer_cli.catalog.prices import HOURS_A_MONTH, Prices
from infer_cli.planning.figures import Figure, WorkloadEstimate
from infer_cli.planning.ranking import Candidate, Rejected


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


def candidate_json(option: Candidate, prices: Prices) -> Json:
    found, figures = {}, _figures(option)
    for kind, price in purchases(option.instance.name, prices).items():
        found[f"{kind}usd_per_hour"] = price
        found[f"{kind}usd_per_month"] = price and round(price * HOURS_A_MONTH, 2)
    return {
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


def prices_json(prices: Prices) -> Json:
    source = "live" if prices.live else "snapshot"
    return {"source": source, "region": prices.region, "as_of": prices.as_of}


def job_json(job: WorkloadEstimate | None) -> Json | None:
    shown = ("requests", "input_tokens", "output_tokens", "deadline_seconds", "shared_tokens")
    return job and {key: getattr(job, key) for key in shown}


def rejected_json(rejected: list[Rejected]) -> list[Json]:
    return [refused._asdict() for refused in rejected]


def _architecture(weights: Weights) -> Json:
    return {
        "parameters": round(weights.parameters),
        "active_parameters": round(weights.parameters * weights.active_share),
        "cache_bytes_per_token": round(weights.shape.token_bytes()),
    }


def _alternatives(survey: Survey) -> list[Json]:
    if (offer := bedrock_offer(survey.options, survey.ranked.model.name)) is None:
        return []
    about = {"service": "bedrock", "model": offer.id, "tier": offer.tier, "as_of": offer.as_of}
    rates = {
        "usd_per_million_input_tokens": offer.input,
        "usd_per_million_output_tokens": offer.output,
    }
    total = {"usd_total": round(offer.usd(*survey.job[:3]), 4)} if survey.job else {}
    return [about | rates | total]


def survey_json(survey: Survey) -> Json:
    def described(option: Candidate) -> Json:
        chooser = survey.choosers[option.region]
        allowed = survey.allows(option) if chooser.quotas else None
        return candidate_json(option, chooser.prices) | {"within_quota": allowed}

    ranked, first = survey.ranked, next(iter(survey.choosers.values()))
    return {
        "model": ranked.model.name,
        "architecture": _architecture(ranked.model.any_weights),
        "prices": prices_json(first.prices),
        "purchase": "spot" if ranked.spot else "on-demand",
        "job": job_json(survey.job),
        "recommended": survey.best and described(survey.best),
        "alternatives": _alternatives(survey),
        "options": [described(option) for option in ranked.options],
        "rejected": rejected_json(ranked.rejected),
    }
