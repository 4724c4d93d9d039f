"""The limits on what a deployment may spend."""

import math
import re

from infer_cli.catalog.prices import HOURS_A_MONTH, Prices
from infer_cli.config.options import Options
from infer_cli.config.values import parse_lifetime
from infer_cli.errors import BadInput, flag
from infer_cli.planning.weights import PlanInput
from infer_cli.reporting import duration
from infer_cli.runtime.limits import LEAD_SECONDS, Limits
from infer_cli.runtime.power import Schedule

SHORTEST_IDLE_SECONDS = 60
JOB_RENEWAL_SECONDS = 30 * 60
UNKNOWN_REGION_MARKUP = 1.75
"""São Paulo, the dearest region, lists these hosts at about 1.6 times us-east-1's prices."""
_SAME_PRICES = ("us-east-1", "us-east-2", "us-west-2")


class SpendLimits(Limits):
    """The limits as they are planned."""

    __slots__ = ()

    @property
    def usd_per_hour(self) -> float:
        return round(self.usd_per_host * self.hosts + self.usd_fixed, 4)

    @property
    def budget_seconds(self) -> int | None:
        hours = self.budget and self.budget / self.markup / self.usd_per_hour
        return None if hours is None else int(hours * 3600)

    @property
    def stop_after_seconds(self) -> int | None:
        return min((n for n in (self.lifetime, self.budget_seconds) if n is not None), default=None)

    def describe(self, if_none: str = "") -> str:
        hourly, parts = self.usd_per_hour, []
        if self.lifetime:
            parts.append(f"after {duration(self.lifetime)} (${hourly * self.lifetime / 3600:,.2f})")
        if self.idle:
            parts.append(f"when idle for {duration(self.idle)}")
        if self.budget and self.budget_seconds:
            parts.append(f"at ${self.budget:,.2f} ({duration(self.budget_seconds)})")
        if not parts:
            month = f"${hourly * HOURS_A_MONTH:,.2f} a month"
            return f"None: up to {month} until you remove it. {if_none}".strip()
        return f"It is removed {', or '.join(parts)}."


def parse_budget(given: str | float | None) -> float | None:
    text = str(given).strip()
    if text.lower() == "none":
        return None
    found = re.fullmatch(
        r"(?i)\$? ?(\d{1,3}(,\d{3}){1,2}|\d{0,9})(\.\d{1,9})? ?(usd|\$)?", text, re.ASCII
    )
    if not found or not (found[1] or found[3]):
        raise BadInput(f"{text!r} is not a budget.", "Give dollars, such as 25 or 2.50, or none.")
    return float(found[1].replace(",", "") + (found[3] or ""))


def parse_idle(text: str | None) -> int | None:
    seconds = parse_lifetime(text, "time to stay idle")
    if seconds is not None and seconds < SHORTEST_IDLE_SECONDS:
        raise BadInput(
            f"{flag('idle', text)} is less than the guard can see.", "Give 1m or more, or none."
        )
    return seconds


def capacity_wait(options: Options) -> int:
    """Read --capacity-wait. CloudFormation gives up on a single host's group after an hour."""
    seconds = parse_lifetime(options.capacity_wait or "30m", "time to wait")
    most = 6 * 3600 if options.is_fleet else 50 * 60
    if seconds is None or seconds > most:
        raise BadInput(
            f"{flag('capacity_wait')} can be at most {duration(most)}.",
            "" if options.is_fleet else f"A fleet can wait for 6h, even one of {flag('hosts', 1)}.",
        )
    return seconds


def schedule_of(options: Options) -> str | None:
    if options.schedule is None:
        return None
    try:
        Schedule.parse(text := " ".join(options.schedule[:200].replace("\u2013", "-").split()))
    except ValueError as error:
        raise BadInput(
            f"{flag('schedule')} cannot be used: {error}.",
            "Try 'Mon-Fri 08:00-18:00 Europe/Berlin'.",
        ) from None
    return text


def pauses_when_idle(options: Options) -> bool:
    if options.on_idle not in (None, "delete", "stop"):
        raise BadInput(
            f"{flag('on_idle')} cannot be {options.on_idle!r}.", "Choose delete or stop."
        )
    if options.on_idle and not (parse_idle(options.idle) or options.schedule):
        raise BadInput(
            f"{flag('on_idle')} needs a time after which to act.", f"Add {flag('idle', '1h')}."
        )
    return options.on_idle == "stop" if options.on_idle else options.schedule is not None


def markup(prices: Prices, region: str | None) -> float:
    """Return the factor on prices that makes a budget hold in a region whose own are unknown."""
    same = region == prices.region or (region in _SAME_PRICES and prices.region in _SAME_PRICES)
    return 1 if same else UNKNOWN_REGION_MARKUP


def limits_for(
    options: PlanInput,
    usd_per_host: float,
    usd_fixed: float,
    hosts: int,
    markup: float,
    boot_seconds: int,
) -> SpendLimits:
    limits = parse_lifetime(options.ttl), parse_idle(options.idle), parse_budget(options.budget)
    terms = SpendLimits(
        *limits,
        round(usd_per_host, 4),
        usd_fixed,
        hosts,
        markup,
        JOB_RENEWAL_SECONDS if options.job_name and options.ttl_is_default else 0,
    )
    return checked(terms, boot_seconds)


def checked(terms: SpendLimits, boot_seconds: int) -> SpendLimits:
    """Refuse limits that would end a deployment before it has booted."""
    least = 60 * math.ceil((boot_seconds + LEAD_SECONDS) / 60)
    if terms.lifetime is not None and terms.lifetime < least:
        raise BadInput(
            f"A lifetime of {duration(terms.lifetime)} would end before the host has booted.",
            f"Allow at least {duration(least)}.",
        )
    if terms.budget_seconds is not None and terms.budget_seconds < least:
        needed = math.ceil(terms.usd_per_hour * terms.markup * least / 36) / 100
        raise BadInput(
            f"A budget of ${terms.budget:,.2f} would be spent before the host has booted.",
            f"The boot alone takes about {duration(least)}, or ${needed:,.2f}.",
        )
    return terms
