"""When a deployment must stop. The guard, the hosts and the commands all reckon with this.

`terms` has `lifetime` and `idle` in seconds and `budget` in dollars, each perhaps None; the prices
`usd_per_host` and `usd_fixed` for an hour; and `markup`, by which true prices may exceed those.
`state` is the guard's, with the dollars `spent` up to the time `at`, and when a host was last
`used`. A job outlasts its lifetime by `renewal` seconds from then.
"""

from __future__ import annotations

from typing import Any

LIFETIME, BUDGET, IDLE = "its lifetime ended", "its budget was spent", "it was idle"
LEAD_SECONDS = 90  # the guard looks once a minute, and a host takes a moment to stop
DRAIN_SECONDS = 110  # for which a load balancer holds on to a host; within a Spot notice


def lead(terms: dict[str, Any]) -> int:
    """How long before a deadline the guard acts. Only a load balancer has a fixed price."""
    return LEAD_SECONDS + DRAIN_SECONDS * bool(terms["usd_fixed"])


def rate(terms: dict[str, Any], hosts: int) -> float:
    return float(hosts and terms["usd_per_host"] * hosts + terms["usd_fixed"])


def spent(state: dict[str, Any], began: float, now: float, hourly: float) -> float:
    return float(state.get("spent", 0) + hourly * max(now - state.get("at", began), 0) / 3600)


def deadlines(
    terms: dict[str, Any], state: dict[str, Any], began: float, hourly: float
) -> dict[str, float]:
    """By reason."""
    ends = {}
    if terms.get("lifetime") is not None:
        renewed = state.get("used", 0) + terms["renewal"] if terms.get("renewal") else 0
        ends[LIFETIME] = max(began + terms["lifetime"], renewed)
    if terms.get("budget") is not None and hourly:
        left = terms["budget"] / terms["markup"] - state.get("spent", 0)
        ends[BUDGET] = state.get("at", began) + left / hourly * 3600
    return ends
