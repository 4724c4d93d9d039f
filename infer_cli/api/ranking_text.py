"""The planner's candidates as a table."""

from collections import defaultdict

from infer_cli.api.descriptions import flags_for, hours_text, number_text, range_text
from infer_cli.api.ranking_json import purchases
from infer_cli.catalog.prices import HOURS_A_MONTH, Prices
from infer_cli.planning.figures import Figure
from infer_cli.planning.ranking import Candidate, Ranking, Rejected
from infer_cli.reporting import table

SHOWN = 10


def _marked(figure: Figure) -> str:
    return (
        number_text(figure.value)
        + {"published": "*", "measured": "+", "estimated": ""}[figure.basis]
    )


def _row(option: Candidate, prices: Prices) -> dict[str, object]:
    hourly, spot = list(purchases(option.instance.name, prices).values())[:2]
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
        "READY": hours_text(option.ready_seconds.value / 3600),
    }
    million = option.usd_per_million(option.rates.full_load)
    if option.forecast is None:
        return row | {"$/MILLION OUT": range_text(million)}
    hosts, hours, usd = option.forecast
    job = {"HOSTS": hosts, "TIME": hours_text(hours.value), "$ IN ALL": range_text(usd)}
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
    known = zip(purchases(option.instance.name, prices).values(), names, strict=True)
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
