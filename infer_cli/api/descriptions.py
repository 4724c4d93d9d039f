"""Plans and forecasts in words, for the question that is asked before anything bills."""

from collections.abc import Callable, Mapping
from typing import Any

from infer_cli.planning.figures import Figure
from infer_cli.planning.plan import Hosting, Plan
from infer_cli.planning.ranking import Candidate
from infer_cli.reporting import dollars, duration, size, table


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


def _hosts_text(hosting: Hosting) -> str:
    if (fleet := hosting.fleet) is None:
        others = ", ".join(hosting.instance_types[1:])
        return "Spot " * hosting.spot + hosting.instance_type + (others and f" (or else {others})")
    spot = hosting.limits.hosts - (on_demand := fleet.on_demand_hosts(hosting.limits.hosts))
    fallback = " (On-Demand if there is none)" if spot and fleet.fallback else ""
    return f"{on_demand} On-Demand and {spot} Spot{fallback}, of {', '.join(fleet.instance_types)}"


def plan_text(plan: Plan) -> str:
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
            (
                "Lifetime",
                limit_text(
                    limits.lifetime, duration, f", or ${price * (limits.lifetime or 0) / 3600:,.2f}"
                ),
            ),
            ("Idle stop", limit_text(limits.idle, duration, " without a request")),
            (
                "Budget",
                limit_text(limits.budget, dollars, f", or {duration(limits.budget_seconds or 0)}"),
            ),
        ]
        if not limits.stop_after_seconds:
            rows.append(
                (
                    "Warning",
                    f"while it is in use, it bills ${price * 24:,.2f} a day until you remove it",
                )
            )
        if limits.budget and limits.markup != 1:
            rows.append(
                (
                    "",
                    f"It counts {limits.markup} times that price, since this region's is unknown.",
                )
            )
        if hosting.webui:
            rows.append(("Web UI", "its chats are stored on the host, and are deleted with it"))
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
