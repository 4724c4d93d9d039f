"""Limits that the user gave, when a deployment is running already. None may be ignored."""

import math
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from infer_cli.config.option import flag, flags
from infer_cli.config.values import parse_lifetime
from infer_cli.deployment.base import Status
from infer_cli.errors import BadInput
from infer_cli.planning.spending import parse_budget, parse_idle
from infer_cli.reporting import Reporter

NAMES = ("ttl", "idle", "budget")


class RunLimits(NamedTuple):
    """What one batch may use of a deployment, within that deployment's own limits."""

    ends: float | None = None
    budget: float | None = None
    spent_before: float = 0
    """What the deployment had cost when the batch came to it."""
    role: Literal["started", "woke", "borrowed"] = "borrowed"
    """Only a batch that started its deployment may extend its lifetime."""


def typed_in(given: Mapping[str, Any]) -> dict[str, Any]:
    """A deployment on this machine has no limits."""
    return {name: given[name] for name in NAMES if name in given and "local" not in given}


def run_ends(typed: Mapping[str, Any]) -> float | None:
    seconds = parse_lifetime(typed.get("ttl"))
    return seconds and time.time() + seconds


def unmet(status: Status, typed: Mapping[str, Any], now: float) -> dict[str, Any]:
    """The typed limits that the deployment's own would let it pass."""
    pairs = {
        "ttl": (parse_lifetime(typed.get("ttl")), status.stop_at and status.stop_at - now),
        "idle": (parse_idle(typed.get("idle")), status.idle_seconds),
        "budget": (parse_budget(typed.get("budget")), status.budget_usd),
    }
    return {
        name: typed[name]
        for name, (wanted, held) in pairs.items()
        if wanted is not None and wanted < (held or math.inf)
    }


def refuse_if_unmet(
    status: Status, typed: Mapping[str, Any], place: str, reporter: Reporter
) -> None:
    """`place` holds the flags that find the deployment."""
    if passed := unmet(status, typed, time.time()):
        words = " ".join(f"{flag(name)} {value}" for name, value in passed.items())
        raise BadInput(
            f"{status.name} is already running, and its own limits would let it pass {words}.",
            f"Leave {flags(passed)} out, or change its limits first: "
            f"infer-cli extend {status.name} {words} {place}",
        )
    if typed:
        reporter.note(
            f"{status.name} keeps its own limits, which are no looser. "
            "`infer-cli extend` changes them."
        )
