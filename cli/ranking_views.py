"""The planner's options as text and as JSON."""

from collections import defaultdict
from typing import Any

from infer_cli.catalog.prices import HOURS_A_MONTH, Prices
from infer_cli.cli.tables import table
from infer_cli.planning.figures import Figure, WorkloadEstimate
from infer_cli.planning.ranking import Candidate, Ranking, Rejected
from infer_cli.reporting import dollars, duration

SHOWN = 10
Json = dict[str, Any]


def flags_for(option: Candidate) -> str:
    instance, quant = option.instance.name, option.choice.quant
    return f"--instance-type {instance} --engine {option.engine} --quant {quant}"


def _short(number: float) -> float:
    return float(f"{number:.4g}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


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


def _purchases(name: str, prices: Prices) -> dict[str, float | None]:
    kinds = {"": prices.on_demand, "spot_": prices.spot}
    kinds |= {"savings_plan_1y_": prices.savings_1y, "savings_plan_3y_": prices.savings_3y}
    return {kind: known.get(name) for kind, known in kinds.items()}


def option_json(option: Candidate, prices: Prices) -> Json:
    found, figures = {}, _figures(option)
    for kind, price in _purchases(option.instance.name, prices).items():
        found[f"{kind}usd_per_hour"] = price
        found[f"{kind}usd_per_month"] = price and round(price * HOURS_A_MONTH, 2)
    return {
        "instance_type": option.instance.name,
        "host": option.instance.host,
        "vcpus": option.instance.vcpus,
        "engine": option.engine,
        "quant": option.choice.quant,
        "context": option.fit.context,
        "parallel": option.fit.parallel,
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
    return job and {key: value for key, value in job._asdict().items() if key != "longest_tokens"}


def rejected_json(rejected: list[Rejected]) -> list[Json]:
    return [refused._asdict() for refused in rejected]


def ranking_json(ranked: Ranking, prices: Prices, job: WorkloadEstimate | None) -> Json:
    return {
        "model": ranked.model.name,
        "prices": prices_json(prices),
        "purchase": "spot" if ranked.spot else "on-demand",
        "job": job_json(job),
        "options": [option_json(option, prices) for option in ranked.options],
        "rejected": rejected_json(ranked.rejected),
    }


def _marked(figure: Figure) -> str:
    return (
        _number(figure.value) + {"published": "*", "measured": "+", "estimated": ""}[figure.basis]
    )


def _span(figure: Figure, show: Any = _number) -> str:
    doubt = (
        f"{show(figure.low)} to {show(figure.high)}"
        if figure.basis == "estimated"
        else figure.basis
    )
    return f"{show(figure.value)} ({doubt})"


def _hours(hours: float) -> str:
    return duration(round(hours * 60) * 60 or hours * 3600)


def forecast_text(option: Candidate) -> str:
    if option.forecast is None:
        return ""
    hosts, hours, usd = option.forecast
    return (
        f"{hosts:,} x {option.instance.name} for about {_span(hours, _hours)}: "
        f"{_span(usd, dollars)}, boot included"
    )


def _row(option: Candidate, prices: Prices) -> dict[str, object]:
    hourly, spot = list(_purchases(option.instance.name, prices).values())[:2]
    row: dict[str, object] = {
        "INSTANCE": option.instance.name,
        "ENGINE": option.engine,
        "QUANT": option.choice.quant,
        "CONTEXT": f"{option.fit.parallel} x {option.fit.context}",
        "GIB": f"{option.fit.memory_gib:.1f}",
        "$/HOUR": f"{hourly:.2f}",
        "SPOT": spot and f"{spot:.2f}",
        "$/MONTH": hourly and f"{hourly * HOURS_A_MONTH:,.0f}",
        "ALONE": _marked(option.rates.alone),
        "LOADED": _marked(option.rates.full_load),
        "READY": _hours(option.ready_seconds.value / 3600),
    }
    million = option.usd_per_million(option.rates.full_load)
    if option.forecast is None:
        return row | {"$/MILLION OUT": _span(million)}
    hosts, hours, usd = option.forecast
    job = {"HOSTS": hosts, "TIME": _hours(hours.value), "$ IN ALL": _span(usd)}
    return row | {"$/M OUT": _marked(million), **job}


def _shown(options: list[Candidate], also: Candidate | None) -> list[Candidate]:
    """The best on each instance type, then the best of each kind of host that is not among them."""
    best: dict[str, Candidate] = {}
    for option in options:
        best.setdefault(option.instance.name, option)
    kept = options if len(options) <= SHOWN else list(best.values())[:SHOWN]
    for option in options:
        if option is also or option.instance.host not in {o.instance.host for o in kept}:
            kept = kept if option in kept else [*kept, option]
    return kept


def _months(option: Candidate, prices: Prices) -> str | None:
    names = (
        "On-Demand",
        "on Spot",
        "with a 1-year Savings Plan",
        "with a 3-year one paid up front",
    )
    known = zip(_purchases(option.instance.name, prices).values(), names, strict=True)
    parts = [f"${price * HOURS_A_MONTH:,.0f} {name}" for price, name in known if price]
    return f"A month of {option.instance.name}: {', '.join(parts)}." if parts[1:] else None


def rejected_text(rejected: list[Rejected], everything: bool) -> list[str]:
    """Unless `everything`, one line stands for each engine, quantisation and kind of reason."""
    groups = defaultdict(list)
    for refused in rejected:
        groups[refused if everything else refused[1:4]].append(refused)
    lines = []
    for group in groups.values():
        near = max(reversed(group), key=lambda refused: refused.largest_context or 0)
        more = f" and {len(group) - 1} more" if group[1:] else ""
        lines.append(f"  {near.instance_type}{more}, {near.engine}: {near.reason}")
    return ["", "Cannot serve it:", *lines] if lines else []


def ranking_text(ranked: Ranking, prices: Prices, everything: bool, usual: Candidate | None) -> str:
    if not ranked.options:
        return "\n".join(rejected_text(ranked.rejected, everything)).lstrip()
    shown = ranked.options if everything else _shown(ranked.options, usual)
    rows = [_row(option, prices) for option in shown]
    months = (_months(option, prices) for option in (shown[0], usual or shown[-1]))
    paying = "Spot" if ranked.spot else "On-Demand"
    lines = [
        table([list(rows[0]), *(list(row.values()) for row in rows)]),
        "",
        f"{len(shown)} of {len(ranked.options)} options for {ranked.model.name}"
        f"{'' if len(shown) == len(ranked.options) else '; --all shows the rest'}. "
        f"From {prices.describe()}.",
        "ALONE and LOADED are output tokens a second, for one request and with every slot busy.",
        "Speeds and costs are estimated, with ranges in brackets, * published, or + measured by "
        f"`bench`. Costs are {paying}, with disk and address.",
        *filter(None, dict.fromkeys(months)),
        f"The first is: {flags_for(shown[0])}",
    ]
    return "\n".join([*lines, *rejected_text(ranked.rejected, everything)])
