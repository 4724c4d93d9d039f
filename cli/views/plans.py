"""What `plan` and the dry runs print."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from infer_cli.api.deploy.quote import hours_text, number_text, plan_text, range_text
from infer_cli.api.plan import purchases
from infer_cli.api.results import Alternative, BatchEstimate, PlanResult, Preview, RejectedOption
from infer_cli.catalog import bedrock
from infer_cli.catalog.prices import HOURS_A_MONTH, Prices, snapshot
from infer_cli.planning.figures import DEADLINE_MARGIN, Figure
from infer_cli.planning.ranking import Candidate, Rejected
from infer_cli.planning.recommend import Chooser, Survey, bedrock_offer
from infer_cli.reporting import dollars, duration, table

WIDTH, RUNNERS_UP = 100, 4
WORTH_SAYING = 0.85
"""Something else is mentioned if it costs at most this share of the recommendation."""
_LOCAL_COLUMNS = {
    "ENGINE": "engine",
    "QUANT": "quant",
    "PARALLEL": "parallel",
    "CONTEXT": "context",
    "GIB": "memory_needed_gib",
    "MEASURED ALONE": "output_tokens_per_second",
    "LOADED": "output_tokens_per_second_at_full_load",
}


def plan(result: PlanResult) -> str:
    survey, everything = result._survey, result._shows_all
    if survey is None:
        rows = [[one[key] for key in _LOCAL_COLUMNS.values()] for one in result.options]
        found = table([list(_LOCAL_COLUMNS), *rows]) if rows else ""
        return "\n".join([found, *_rejected(result.rejected, everything)]).strip()
    if not (best := survey.best):
        return _details(survey, everything).strip()
    if result.recommended:
        answer = [*_answer(survey, best), f"  {result.recommended.command}"]
        savings = [*_quota(survey, best), *_spot(survey, best), *_elsewhere(survey, best)]
    else:
        answer, savings = [*_quota(survey, best)], []
    other = result.alternatives[0] if result.alternatives else None
    savings = [*_bedrock(survey, other), *savings, _basis(survey, best)]
    if any("INPUT -o OUTPUT" in line for line in (*answer, *savings)):
        savings.append("In a command, replace the words in capitals with your own.")
    first, last = ("\n".join(map(_wrapped, lines)) for lines in (answer, savings))
    details = _details(survey, everything) if everything else ""
    return "\n\n".join(filter(None, (first, _runners_up(survey, best), last, details)))


def preview(result: Preview) -> str:
    return plan_text(result._plan)


def estimate(result: BatchEstimate) -> str:
    source = "assumed: `--sample 20` measures it"
    if result.output_tokens_basis == "measured":
        source = f"measured on {result.trial_rows:,} rows"
    shared = f" ({result.shared_tokens:,} of them shared)" if result.shared_tokens else ""
    rows = (
        f"{result.requests:,} of {result.rows:,} rows are to be sent, each of about "
        f"{result.input_tokens:,} tokens in{shared} and {result.output_tokens:,} out ({source})."
    )
    if not ((quote := result._quote) and quote.candidate and result._survey):
        return f"{rows}\n{result._on_bedrock}".strip()
    said = "\n".join([rows, *result._remarks])
    others = _runners_up(result._survey, quote.candidate)
    return "\n\n".join(filter(None, (plan_text(quote.plan, for_batch=True), said, others)))


def _unit(option: Candidate) -> str:
    kind = "input" if option.choice.weights.embeds else "output"
    return "" if option.forecast else f" a million {kind} tokens"


def _cost(option: Candidate) -> str:
    return dollars(option.cost) + _unit(option)


def _answer(survey: Survey, best: Candidate) -> Iterator[str]:
    job, name = survey.job, best.instance.name
    what = f"{best.hosts:,} x {name} in {best.region}, with {best.engine} at {best.choice.quant}"
    yield f"Best for {survey.ranked.model.name}: {what}."
    if job and best.forecast:
        _, hours, usd = best.forecast
        yield f"About {range_text(usd, dollars)} and {range_text(hours, hours_text)}, with boot."
        if job.deadline_seconds:
            by = duration(job.deadline_seconds)
            yield f"That meets {by} even if the work takes {DEADLINE_MARGIN - 1:.0%} longer."
        elif hours.value > 24:
            yield "--deadline adds hosts, and each adds only the cost of its boot."
    else:
        yield f"{dollars(best.usd_per_hour)} an hour, or about {_cost(best)} at full load."


def _row(option: Candidate, regions: bool) -> dict[str, object]:
    row: dict[str, object] = {"RUNNERS-UP": option.instance.name, "ENGINE": option.engine}
    row |= {"QUANT": option.choice.quant, **({"REGION": option.region} if regions else {})}
    row["$/HOUR"] = f"{option.usd_per_hour:.2f}"
    if option.forecast is None:
        speed = number_text(option.rates.alone.value)
        return row | {"TOKENS/S ALONE": speed, "$/MILLION": dollars(option.cost)}
    time = hours_text(option.forecast.hours.value)
    return row | {"HOSTS": option.hosts, "TIME": time, "IN ALL": dollars(option.cost)}


def _runners_up(survey: Survey, best: Candidate) -> str:
    """Tabulate the best allowed host in a few other families or regions, and one CPU host."""
    regions, found = len(survey.choosers) > 1, dict[tuple[str, str], Candidate]()
    for option in (best, *filter(survey.allows, survey.ranked.options)):
        priced_in = survey.choosers[option.region].prices.region
        found.setdefault((option.instance.name.partition(".")[0], priced_in), option)
    others = list(found.values())[1:]
    shown = others[:RUNNERS_UP]
    if all(option.instance.gpus for option in (best, *shown)):
        shown += [option for option in others if not option.instance.gpus][:1]
    rows = [_row(option, regions) for option in shown]
    return table([list(rows[0]), *(list(row.values()) for row in rows)]) if rows else ""


def _bedrock(survey: Survey, other: Alternative | None) -> Iterator[str]:
    name, region, best = survey.ranked.model.name, survey.region, survey.recommended
    if other is None or (offer := bedrock_offer(survey.options, region)) is None:
        if survey.options.lora or survey.options.weights:
            yield "Bedrock: it has no list price for your own weights."
        elif elsewhere := [r for r in bedrock.regions(name) if bedrock.offer_for(name, r)]:
            yield f"Bedrock: it serves {name} in {elsewhere[0]}, but not in {region}."
        else:
            yield f"Bedrock: it has no list price for {name} in {region}."
        return
    price = f"${offer.input:g} a million tokens in and ${offer.output:g} out"
    if (usd := other.usd_total) is not None:
        price = f"{dollars(usd)} for this job"
        price += f", which is {'less' if usd < best.cost else 'more'}" if best else ""
    said = f"Bedrock: its {offer.tier} price is {price} ({region}, {offer.as_of})."
    yield f"{said} infer-cli cannot use it, since {offer.closed}." if offer.closed else said
    if other.command:
        yield f"  {other.command}"


def _quota(survey: Survey, best: Candidate) -> Iterator[str]:
    """Say what a larger quota would allow, if that is worth asking for."""
    wanted = survey.ranked.options[0] if survey.recommended else best
    if survey.allows(wanted) or (survey.recommended and wanted.cost > WORTH_SAYING * best.cost):
        return
    hosts = f"{wanted.hosts:,} x {wanted.instance.name}"
    yield f"Quota: with more of it, {hosts} would cost {_cost(wanted)}. Ask for more:"
    yield from (f"  {c}" for c in survey.choosers[wanted.region].raising(wanted, survey.options))


def _spot(survey: Survey, best: Candidate) -> Iterator[str]:
    prices, name = survey.choosers[best.region].prices, best.instance.name
    if survey.options.spot and not survey.ranked.spot:
        yield "Spot: its prices are known only with a login, so these costs are On-Demand."
    elif not survey.options.spot and prices.live and name in prices.spot:
        usd = best.cost * (prices.spot[name] + best.extras_usd_per_hour) / best.usd_per_hour
        yield f"Spot: with --spot it would cost about {dollars(usd)}{_unit(best)}."


def _elsewhere(survey: Survey, best: Candidate) -> Iterator[str]:
    """Point to the usual region, since one that lacks the right GPU can cost many times more."""
    usual = snapshot()
    if len(survey.choosers) > 1 or best.region == usual.region:
        return
    chooser = Chooser(usual, usual.region, job_for=lambda _: survey.job)
    found = chooser.everything(replace(survey.options, spot=False)).options
    if found and found[0].cost <= WORTH_SAYING * survey.ranked.options[0].cost:
        yield (
            f"Regions: in {usual.region}, {found[0].instance.name} would cost {_cost(found[0])}. "
            "--regions all compares them."
        )


def _basis(survey: Survey, best: Candidate) -> str:
    chooser = survey.choosers[best.region]
    quotas = "and the account's quotas" if chooser.quotas else "without the account's quotas"
    measured = "what `bench` measured and " if best.rates.full_load.basis == "measured" else ""
    reasons = " The model reasons: count that in --output-tokens."
    return (
        f"Estimated from {measured}{chooser.prices.describe()}, {quotas}."
        f"{reasons if survey.job and best.choice.weights.reasoning else ''} "
        f"--all shows all {len(survey.ranked.options):,} options, and why others cannot serve it."
    )


def _wrapped(text: str) -> str:
    """Wrap a line. An indented one is a command, and is broken so that it can be pasted."""
    how: dict[str, Any] = {
        "subsequent_indent": "  ",
        "break_on_hyphens": False,
        "break_long_words": False,
    }
    if text.startswith("  "):
        # A flag stays with its value, and a quoted value stays whole.
        whole = re.sub(r"'[^']*'", lambda quoted: quoted[0].replace(" ", "\0"), text)
        paired = re.sub(r"(--[\w-]+) (?!-)", "\\1\0", whole)
        return " \\\n  ".join(textwrap.wrap(paired, WIDTH - 4, **how)).replace("\0", " ")
    return textwrap.fill(text, WIDTH, **how)


def _marked(figure: Figure) -> str:
    return (
        number_text(figure.value)
        + {"published": "*", "measured": "+", "estimated": ""}[figure.basis]
    )


def _detailed_row(option: Candidate, prices: Prices) -> dict[str, object]:
    name, extras = option.instance.name, option.extras_usd_per_hour
    hourly, spot = prices.on_demand[name] + extras, prices.spot.get(name)
    row: dict[str, object] = {
        "INSTANCE": option.instance.name,
        "REGION": option.region,
        "ENGINE": option.engine,
        "QUANT": option.choice.quant,
        "CONTEXT": f"{option.fit.parallel} x {option.fit.context}",
        "GIB": f"{option.fit.memory_gib:.1f}",
        "$/HOUR": f"{hourly:.2f}",
        "SPOT": spot and f"{spot + extras:.2f}",
        "$/MONTH": f"{hourly * HOURS_A_MONTH:,.0f}",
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
    extras = option.extras_usd_per_hour
    parts = [f"${(price + extras) * HOURS_A_MONTH:,.0f} {name}" for price, name in known if price]
    return f"A month of {option.instance.name}: {', '.join(parts)}." if parts[1:] else None


def _rejected(rejected: Sequence[Rejected | RejectedOption], everything: bool) -> list[str]:
    """List the refusals: all, or one for each engine, quantisation and kind of reason."""
    groups = defaultdict(list)
    for at, refused in enumerate(rejected):
        groups[at if everything else (refused.engine, refused.quant, refused.kind)].append(refused)
    lines = []
    for group in groups.values():
        near = max(reversed(group), key=lambda refused: refused.largest_context or 0)
        more = f" and {len(group) - 1} more" if group[1:] else ""
        lines.append(f"  {near.instance_type}{more}, {near.engine}: {near.reason}")
    return ["", "Cannot serve it:", *lines] if lines else []


def _details(survey: Survey, everything: bool) -> str:
    options, refused = survey.ranked.options, _rejected(survey.ranked.rejected, everything)
    if not options:
        return "\n".join(refused)
    priced = [(option, survey.choosers[option.region].prices) for option in options]
    rows = [_detailed_row(*pair) for pair in priced]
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
