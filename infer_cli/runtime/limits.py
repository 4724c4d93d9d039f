"""When a deployment must stop. The guard, the hosts and the commands all use these records.

Their field names are stored in Parameter Store. A stored value that is damaged is ignored, so
that it cannot switch a limit off. Times are in seconds since 1970, and durations in seconds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

LIFETIME, BUDGET, IDLE = "its lifetime ended", "its budget was spent", "it was idle"
LEAD_SECONDS = 90  # the guard runs once a minute, and a host takes a moment to stop
DRAIN_SECONDS = 110  # how long a load balancer holds on to a host; shorter than a Spot notice


def _is_amount(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < math.inf


class LimitChanges(TypedDict, total=False):
    """What `extend` stores. None switches a limit off."""

    lifetime: int | None
    idle: int | None
    budget: float | None


class Limits(NamedTuple):
    lifetime: int | None
    idle: int | None
    budget: float | None
    usd_per_host: float  # for an hour, as is usd_fixed
    usd_fixed: float
    hosts: int
    markup: float  # the factor by which true prices may exceed those two
    renewal: int = 0  # a job outlasts its lifetime until this long after its last progress

    def updated(self, changes: Mapping[str, Any]) -> Limits:
        valid = {
            key: value
            for key, value in changes.items()
            if key in LimitChanges.__annotations__ and (value is None or _is_amount(value))
        }
        return self._replace(**valid)

    @property
    def lead_seconds(self) -> int:
        """How long before a deadline the guard acts. Only a load balancer has a fixed price."""
        return LEAD_SECONDS + (DRAIN_SECONDS if self.usd_fixed else 0)


class GuardState(NamedTuple):
    """What the guard remembers from one minute to the next."""

    version: int = 1
    recipe: str | None = None  # identifies the hosts' settings
    spent: float = 0  # dollars, up to the time `at`
    at: float | None = None
    stopped: str | None = None  # the reason
    used: float = 0  # when a ready host last had work
    active: float = 0  # when the idle clock last started again
    last_good: float = 0  # the launch time of the latest host that became ready
    unready: Mapping[str, float] = {}  # launch times of later hosts that did not
    wanted: int = 0  # the group's size
    short_since: float = 0  # since when the group has lacked hosts, or 0

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> GuardState:
        def is_valid(key: str, value: object) -> bool:
            if key in ("recipe", "stopped"):
                return isinstance(value, str)
            if key == "unready":
                return isinstance(value, dict) and all(map(_is_amount, value.values()))
            return key in cls._fields and _is_amount(value)

        valid = {key: value for key, value in stored.items() if is_valid(key, value)}
        if "spent" not in valid:  # the spend is then counted again from the beginning
            valid.pop("at", None)
        return cls(**valid)


class Meter(NamedTuple):
    """What a deployment has spent, and when its limits end it."""

    limits: Limits
    state: GuardState
    began: float
    hosts: int

    @property
    def usd_per_hour(self) -> float:
        hourly = self.limits.usd_per_host * self.hosts + self.limits.usd_fixed
        return round(hourly, 4) if self.hosts else 0.0

    @property
    def _metered_until(self) -> float:
        return self.began if self.state.at is None else self.state.at

    def spent(self, now: float) -> float | None:
        """Dollars so far. None if the hosts went before the guard had metered them."""
        if not self.hosts and self.state.at is None:
            return None
        return self.state.spent + self.usd_per_hour * max(now - self._metered_until, 0) / 3600

    @property
    def deadlines(self) -> dict[str, float]:
        """The times at which the lifetime and the budget end, keyed by LIFETIME and BUDGET."""
        limits, ends = self.limits, {}
        if limits.lifetime is not None:
            renewed = self.state.used + limits.renewal if limits.renewal else 0
            ends[LIFETIME] = max(self.began + limits.lifetime, renewed)
        if limits.budget is not None and self.usd_per_hour:
            left = limits.budget / limits.markup - self.state.spent
            ends[BUDGET] = self._metered_until + left / self.usd_per_hour * 3600
        return ends

    @property
    def stop_at(self) -> float | None:
        return min(self.deadlines.values(), default=None)
