"""Plans and forecasts in words, for the question that is asked before anything bills."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from infer_cli.catalog.prices import HOURS_A_MONTH
from infer_cli.planning.figures import Figure
from infer_cli.planning.plan import Hosting, Plan
from infer_cli.planning.ranking import Candidate
from infer_cli.planning.sizing import DASHBOARD_USD_PER_MONTH
from infer_cli.reporting import dollars, duration, size, table
from infer_cli.runtime.schedule import Schedule


def serving_text(fields: Mapping[str, Any]) -> str:
    text = "{model} at {quant} on {engine}, "
    if not fields["cache_tokens"]:
        text += "{parallel} requests at once of {context:,} tokens each"
    else:
        text += "up to {parallel:,} requests at once of up to {context:,} tokens, sharing "
        text += "{copies} copies with a cache each" if fields["copies"] > 1 else "a cache"
        text += " of {cache_tokens:,} tokens"
    return text.format_map(fields)


def limit_text(value: float | None, show: Callable[[float], str], more: str) -> str:
    return "none" if value is None else show(value) + more


def idle_text(pauses: bool) -> str:
    return " without a request" + ", and then it is stopped and kept" * pauses


def _hosts_text(hosting: Hosting) -> str:
    if (fleet := hosting.fleet) is None:
        others = ", ".join(hosting.instance_types[1:])
        return "Spot " * hosting.spot + hosting.instance_type + (others and f" (or else {others})")
    spot = hosting.limits.hosts - (on_demand := fleet.on_demand_hosts(hosting.limits.hosts))
    fallback = " (On-Demand if there is none)" if spot and fleet.fallback else ""
    growing = f"{fleet.least_hosts} at first, and up to " if fleet.least_hosts else ""
    kinds = ", ".join(fleet.instance_types)
    return f"{growing}{on_demand} On-Demand and {spot} Spot{fallback}, of {kinds}"


def a_month(usd_per_hour: float) -> str:
    return f"{dollars(usd_per_hour * HOURS_A_MONTH)} a month"


def cap_text(cap: float | None, keeps: bool = False) -> str:
    if cap is None:
        return "No cap: with --budget none, it spends whatever its rows take."
    text = f"Cap: ${cap:,.2f}. It stops before it has cost more, and keeps its answers."
    return text + " With --keep, the deployment goes on billing afterwards." * keeps


def _lifetime_text(hosting: Hosting, for_batch: bool) -> str:
    lifetime, price = hosting.limits.lifetime, hosting.limits.usd_per_hour
    if for_batch and hosting.lifetime_renews:
        return limit_text(lifetime, duration, ", and longer while rows are being answered")
    return limit_text(lifetime, duration, f", or ${price * (lifetime or 0) / 3600:,.2f}")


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
        yield "Warning", f"after {after} it is deleted, with {lost}. To keep it, leave --ttl out"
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


def plan_text(plan: Plan, for_batch: bool = False) -> str:
    rows = [
        ("Name", plan.name),
        ("Model", serving_text(vars(plan.serving))),
        (
            "Memory",
            f"{plan.memory_needed_gib} GiB, with {size(plan.weights.size_bytes)} of weights",
        ),
    ]
    if hosting := plan.hosting:
        price, limits = plan.usd_per_hour, hosting.limits
        default = (
            "Session Manager only" if hosting.account.private else "the address that runs `up`"
        )
        default = "its VPC" if hosting.account.internal else default
        default = "nobody: its hosts need only S3 and SQS" if hosting.job else default
        first = hosting.prices[hosting.instance_type]
        kind, ceiling = _hosts_text(hosting), bool(hosting.spot or hosting.fleet or price > first)
        rows += [
            (
                "Host",
                f"{kind} in {hosting.region}, {hosting.disk.size_gib} GiB of disk",
            ),
            ("Admits", ", ".join(hosting.allow) or default),
            (
                "Price",
                f"{'at most ' * ceiling}${price:.2f} an hour, from {hosting.price_basis}",
            ),
            ("Lifetime", _lifetime_text(hosting, for_batch)),
            ("Idle stop", limit_text(limits.idle, duration, idle_text(hosting.pauses_when_idle))),
            (
                "Budget",
                limit_text(limits.budget, dollars, f", or {duration(limits.budget_seconds or 0)}"),
            ),
        ]
        if limits.budget and limits.markup != 1:
            rows.append(
                (
                    "",
                    f"It counts {limits.markup} times that price, since this region's is unknown.",
                )
            )
        rows += _service_rows(hosting)
    return table(rows)


def flags_for(option: Candidate) -> str:
    instance, quant = option.instance.name, option.choice.quant
    return f"--instance-type {instance} --engine {option.engine} --quant {quant}"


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


def forecast_text(option: Candidate) -> str:
    if option.forecast is None:
        return ""
    hosts, hours, usd = option.forecast
    return (
        f"{hosts:,} x {option.instance.name} for about {range_text(hours, hours_text)}: "
        f"{range_text(usd, dollars)}, boot included"
    )
