"""A quote in words: the plan, its estimate and cap, and what would cost far less."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infer_cli.catalog.prices import HOURS_A_MONTH
from infer_cli.errors import BadInput, flag
from infer_cli.planning.figures import Figure
from infer_cli.planning.plan import Hosting, Plan
from infer_cli.planning.quote import Quote
from infer_cli.planning.ranking import Candidate, Ranking
from infer_cli.planning.recommend import Chooser, bedrock_offer, on_any_host
from infer_cli.planning.sizing import DASHBOARD_USD_PER_MONTH
from infer_cli.planning.weights import PlanInput
from infer_cli.reporting import dollars, duration, size, table
from infer_cli.runtime.power import Schedule

FAR_MORE, WORTH_A_FLAG = 2, 1.25
WORTH_SAYING_USD = 5
"""What a job must save before a choice that the user made is questioned."""


def serving_text(fields: Mapping[str, Any]) -> str:
    text = "{model} at {quant} on {engine}, "
    if not fields["cache_tokens"]:
        text += "{parallel} requests at once of {context:,} tokens each"
    else:
        text += "up to {parallel:,} requests at once of up to {context:,} tokens, sharing "
        text += "{copies} copies with a cache each" if fields["copies"] > 1 else "a cache"
        text += " of {cache_tokens:,} tokens"
    return text.format_map(fields)


def idle_text(seconds: float | None, pauses: bool) -> str:
    if seconds is None:
        return "it keeps running"
    fate = "stopped and kept" if pauses else "removed"
    return f"{fate} after {duration(seconds)} without a request"


def _hosts_text(hosting: Hosting) -> str:
    if (fleet := hosting.fleet) is None:
        others = ", ".join(hosting.instance_types[1:])
        first = f"Spot {hosting.instance_type}" if hosting.spot else hosting.instance_type
        return f"{first} (or else {others})" if others else first
    spot = hosting.limits.hosts - (on_demand := fleet.on_demand_hosts(hosting.limits.hosts))
    fallback = " (On-Demand if there is none)" if spot and fleet.fallback else ""
    growing = f"{fleet.least_hosts} at first, and up to " if fleet.least_hosts else ""
    kinds = ", ".join(fleet.instance_types)
    return f"{growing}{on_demand} On-Demand and {spot} Spot{fallback}, of {kinds}"


def a_month(usd_per_hour: float) -> str:
    return f"{dollars(usd_per_hour * HOURS_A_MONTH)} a month"


def cap_text(cap: float | None, keeps: bool = False) -> str:
    if cap is None:
        return f"No cap: with {flag('budget', 'none')}, it spends whatever its rows take."
    text = f"Cap: ${cap:,.2f}. It stops before it has cost more, and keeps its answers."
    return (
        f"{text} With {flag('keep')}, the deployment goes on billing afterwards." if keeps else text
    )


def _lifetime_text(hosting: Hosting, for_batch: bool) -> str:
    lifetime, price = hosting.limits.lifetime, hosting.largest.usd_per_hour
    if lifetime is None:
        return "none"
    if for_batch and hosting.lifetime_renews:
        return f"{duration(lifetime)}, and longer while rows are being answered"
    return f"{duration(lifetime)}, which costs at most ${price * lifetime / 3600:,.2f}"


def _admitted_text(hosting: Hosting) -> str:
    if hosting.job:
        return "nobody: its hosts need only S3 and SQS"
    if hosting.account.internal:
        return "its VPC"
    return "Session Manager only" if hosting.account.private else "the address that runs `up`"


def _service_rows(hosting: Hosting) -> Iterator[tuple[str, str]]:
    limits, pauses = hosting.limits, hosting.schedule or hosting.pauses_when_idle
    if hosting.schedule:
        hours = Schedule.parse(hosting.schedule).hours_a_week
        hourly = (hours * limits.usd_per_hour + (168 - hours) * limits.usd_paused) / 168
        yield "Schedule", f"{hosting.schedule}: {hours:g} hours a week, about {a_month(hourly)}"
    elif pauses or not limits.stop_after_seconds:
        yield "Running", f"{a_month(limits.usd_per_hour)}, if it runs all the time"
    if pauses:
        yield "Stopped", f"{a_month(limits.usd_paused)}, with no host"
    if pauses and limits.lifetime and limits.lifetime < 7 * 86400:
        lost = "its schedule, address and key" if hosting.schedule else "its address and key"
        after = duration(limits.lifetime)
        yield (
            "Warning",
            f"after {after} it is removed, with {lost}. To keep it, leave {flag('ttl')} out",
        )
    if hosting.dashboard:
        yield (
            "Dashboard",
            f"{dollars(DASHBOARD_USD_PER_MONTH)} a month, beyond three in the account",
        )
    if hosting.webui:
        yield (
            "Web UI",
            "its chats are saved in S3 until `down`. If a limit ends it, `up` restores them",
        )


def _hosting_rows(hosting: Hosting, for_batch: bool) -> Iterator[tuple[str, str]]:
    limits, price = hosting.limits, hosting.limits.usd_per_hour
    first = hosting.prices[hosting.instance_type]
    if hosting.spot or hosting.fleet:
        hourly = f"at most ${price:.2f} an hour"
    elif price > first:
        hourly = f"${first:.2f} an hour (at most ${price:.2f} on the others)"
    else:
        hourly = f"${price:.2f} an hour"
    yield "Host", f"{_hosts_text(hosting)} in {hosting.region}, {hosting.disk.size_gib} GiB of disk"
    yield "Admits", ", ".join(hosting.allow) or _admitted_text(hosting)
    yield "Price", f"{hourly}, from {hosting.price_basis}"
    if (most := hosting.largest).hosts > limits.hosts:
        grown = f"up to {most.hosts} hosts, at most ${most.usd_per_hour:,.2f} an hour"
        yield "Deadline", f"if they prove slower than estimated, {grown}"
    yield "Lifetime", _lifetime_text(hosting, for_batch)
    yield "When idle", idle_text(limits.idle, hosting.pauses_when_idle)
    if limits.budget is None:
        yield "Budget", "none"
    else:
        lasts = duration(limits.budget_seconds or 0)
        yield "Budget", f"{dollars(limits.budget)}, which lasts {lasts}"
        if limits.markup != 1:
            yield "", f"It counts {limits.markup} times that price, since this region's is unknown."
    yield from _service_rows(hosting)


def plan_text(plan: Plan, for_batch: bool = False) -> str:
    memory = f"{plan.memory_needed_gib} GiB, with {size(plan.weights.size_bytes)} of weights"
    rows = [("Name", plan.name), ("Model", serving_text(vars(plan.serving))), ("Memory", memory)]
    return table([*rows, *(_hosting_rows(plan.hosting, for_batch) if plan.hosting else ())])


def flags_for(option: Candidate) -> str:
    chosen = {"instance_type": option.instance.name, "engine": option.engine}
    return " ".join(flag(*one) for one in (chosen | {"quant": option.choice.quant}).items())


def number_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def range_text(figure: Figure, show: Callable[[float], str] = number_text) -> str:
    doubt = (
        f"{show(figure.low)} to {show(figure.high)}"
        if figure.basis == "estimated"
        else figure.basis
    )
    return f"{show(figure.value)} ({doubt})"


def hours_text(hours: float) -> str:
    return duration(round(hours * 60) * 60 or hours * 3600)


def _is_far_dearer(mine: float, other: float) -> bool:
    return mine >= FAR_MORE * other and mine - other >= WORTH_SAYING_USD


def _cheaper(options: PlanInput, ranked: Ranking, mine: Candidate, best: Candidate) -> str | None:
    unit = "for this job" if mine.forecast else "a million output tokens"
    costs, name = f"costs about {dollars(mine.cost)} {unit}", mine.instance.name
    if not (options.instance_type or options.host) and mine.cost >= FAR_MORE * best.cost > 0:
        takes = f"{best.instance.name} with {best.engine}, at about {dollars(best.cost)}"
        return f"The default, {name}, {costs}; {flag('cheapest')} takes {takes}."
    if mine.forecast and _is_far_dearer(mine.cost, best.cost):
        return f"{name} {costs}; {flags_for(best)} would be about {dollars(best.cost)}."
    alike = (o for o in ranked.options if (o.instance, o.engine) == (mine.instance, mine.engine))
    same = next(alike, mine)
    is_native = same.choice.weights.number_format
    if is_native and not options.quant and mine.cost >= WORTH_A_FLAG * same.cost > 0:
        other = flag("quant", same.choice.quant)
        return f"{name} {costs}; {other} would be about {dollars(same.cost)}."
    return None


def _other_hosts(
    chooser: Chooser, options: PlanInput, ranked: Ranking, mine: Candidate
) -> Iterator[str]:
    best = chooser.best(ranked, options)
    if chooser.allows(best, options) and (cheaper := _cheaper(options, ranked, mine, best)):
        yield cheaper
    first = ranked.options[0]
    is_barred = chooser.allows(mine, options) and not chooser.allows(first, options)
    if mine.forecast and is_barred and _is_far_dearer(mine.cost, first.cost):
        yield (
            f"{first.hosts} x {first.instance.name} would be about {dollars(first.cost)}, but the "
            "account's quota is too low. `infer-cli plan` says how to ask for more."
        )


def _costs(quote: Quote, mine: Candidate) -> Iterator[str]:
    chooser, options, job = quote.chooser, quote.asked, quote.job
    if mine.forecast:
        hosts, hours, usd = mine.forecast
        yield (
            f"Estimated: {hosts:,} x {mine.instance.name} for about "
            f"{range_text(hours, hours_text)}: "
            f"{range_text(usd, dollars)}, boot included."
        )
    if (ranked := chooser.everything(on_any_host(options))).options:
        yield from _other_hosts(chooser, options, ranked, mine)
    if job and job.deadline_seconds:
        unhurried = chooser._replace(job_for=lambda _: job._replace(deadline_seconds=None))
        same = replace(mine.applied_to(options), context=options.context, hosts=None)
        if _is_far_dearer(mine.cost, least := unhurried.everything(same).options[0].cost):
            yield (
                f"Each host pays for its boot. With no {flag('deadline')} it would be about "
                f"{dollars(least)}."
            )
    least = 0 if options.cheapest else WORTH_SAYING_USD
    if (there := _usd_on_bedrock(quote)) is not None and mine.cost - there > least:
        yield _bedrock_text(there)


def _usd_on_bedrock(quote: Quote) -> float | None:
    """Price the batch on Bedrock in the same region, if it can be sent there."""
    offer = bedrock_offer(quote.asked, quote.plan.aws.region or "")
    if not (quote.demand and offer) or offer.closed:
        return None
    return quote.demand.usd_on_bedrock(offer)


def _bedrock_text(usd: float) -> str:
    return (
        f"Amazon Bedrock would cost about {dollars(usd)}, and needs no quota of vCPUs. To send "
        f"the rows there, give {flag('endpoint', 'bedrock')} in place of the options for hosts."
    )


def quota_warning(quote: Quote) -> list[str]:
    """Warn a dry run of what the preflight would refuse."""
    if quote.is_allowed or not (mine := quote.candidate):
        return []
    hosts = f"{mine.hosts:,} x {mine.instance.name}"
    commands = (f"  {line}" for line in quote.chooser.raising(mine, quote.options))
    said = f"The account's quotas have no room for {hosts}, so this would not start. Ask for more:"
    return [said, *commands, _other_hosts_today(quote)]


def remarks(quote: Quote) -> list[str]:
    """List what a user should know beside the plan: its estimate, cheaper ways, and its cap."""
    lines = []
    if quote.tuned:
        lines.append(
            f"Using what `tune` found: {quote.tuned}. To ignore it, add {flag('tuned', 'none')}."
        )
    if quote.candidate:
        with suppress(BadInput):  # rows that look too long are the batch's to report
            lines += _costs(quote, quote.candidate)
    if likely := quote.likely:
        lines.append(likely.text())
    if quote.demand and quote.plan.hosting:
        lines.append(cap_text(quote.cap, quote.demand.keeps))
    return lines


def quote_text(quote: Quote) -> str:
    return "\n".join([plan_text(quote.plan, quote.demand is not None), *remarks(quote)])


def _priced(options: Iterable[Candidate]) -> str:
    return "".join(
        f"\n  {flags_for(option)}: {dollars(option.usd_per_hour)} an hour, about "
        f"{dollars(option.usd_per_million(option.rates.full_load).value)} a million output tokens"
        for option in options
    )


def alternatives_text(quote: Quote) -> str:
    """Say what else to try when AWS has no capacity for the quoted host."""
    others = _priced(quote.chooser.others(quote.options, quote.plan.instance_type))
    where = f" Or add a {flag('fallback_region')}"
    if quote.options.spot:
        where += f", or leave {flag('spot')} out"
    return f"{where}, or one of these:{others}" if others else f"{where}."


def within_quota_text(quote: Quote) -> str:
    """Say what the account's quotas allow as they are."""
    there = _usd_on_bedrock(quote)
    return _other_hosts_today(quote) + ("" if there is None else f"\n{_bedrock_text(there)}")


def _other_hosts_today(quote: Quote) -> str:
    chooser, options = quote.chooser, quote.asked
    if others := _priced(chooser.others(options)):
        return f"These could launch today:{others}"
    chooser = chooser._replace(job_for=lambda _: None)
    if quote.job and quote.job.deadline_seconds and (others := _priced(chooser.others(options))):
        return f"These could launch today, with no {flag('deadline')}:{others}"
    if smaller := chooser.largest_allowed(options.spot):
        model = smaller[0].choice.name
        return f"This model cannot launch today. {flag('model', model)} could:{_priced(smaller)}"
    return "No host could launch today."
