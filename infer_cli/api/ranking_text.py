"""Every candidate as a table, for `plan --all`."""

from collections import defaultdict
from itertools import islice

from infer_cli.api.descriptions import hours_text, number_text, range_text
from infer_cli.api.ranking_json import purchases
from infer_cli.api.survey import Survey
from infer_cli.catalog.prices import HOURS_A_MONTH, Prices
from infer_cli.planning.figures import Figure
from infer_cli.planning.ranking import Candidate, Rejected
from infer_cli.reporting import table


def _marked(figure: Figure) -> str:
    return (
        number_text(figure.value)
        + {"published": "*", "measured": "+", "estimated": ""}[figure.basis]
    )


def _row(option: Candidate, prices: Prices) -> dict[str, object]:
    hourly, spot = list(purchases(option.instance.name, prices).values())[:2]
    row: dict[str, object] = {
        "INSTANCE": option.instance.name,
        "REGION": option.region,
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


def details_text(survey: Survey, everything: bool) -> str:
    options, refused = survey.ranked.options, rejected_text(survey.ranked.rejected, everything)
    if not options:
        return "\n".join(refused)
    priced = [(option, survey.choosers[option.region].prices) for option in options]
    rows = [_row(*pair) for pair in priced]
    paying = "Spot" if survey.ranked.spot else "On-Demand"
    lines = [
        table([list(rows[0]), *(list(row.values()) for row in rows)]),
        "",
        "ALONE and LOADED are output tokens a second, for one request and with every slot busy.",
        "Speeds and costs are estimated, with ranges in brackets, * published, or + measured by "
        f"`bench`. Costs are {paying}, with disk and address.",
        *islice(filter(None, dict.fromkeys(_months(*pair) for pair in priced)), 2),
    ]
    return "\n".join([*lines, *refused])
