"""When a deployment must end. The guard, the hosts and the commands all use these records.

Their field names are stored in Parameter Store. A stored value that is damaged is ignored, so
that it cannot switch a limit off. Times are in seconds since 1970, and durations in seconds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any, Literal, NamedTuple, TypedDict, Union

LIFETIME, BUDGET, IDLE = "its lifetime ended", "its budget was spent", "it was idle"
JOB_DONE = "its job is done"
LEAD_SECONDS = 90  # the guard runs once a minute, and a host takes a moment to stop
DRAIN_SECONDS = 110  # how long a load balancer holds on to a host; shorter than a Spot notice
STOP_ACTION = "infer-cli-budget"
_FURTHEST_SCHEDULE_SECONDS = 365 * 86400


def is_amount(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < math.inf


class LimitChanges(TypedDict, total=False):
    """What `extend` stores. None switches a limit off."""

    lifetime: int | None
    idle: int | None
    budget: float | None
    renewal: int


class SizeChanges(TypedDict, total=False):
    """What `scale` stores, in the same parameter."""

    hosts: int
    on_demand: int
    scaled_at: int


class ControlChanges(TypedDict, total=False):
    """What `stop`, `start`, `down` and `rotate-key` store there."""

    power: Literal["on", "off", "down"]
    power_at: float
    on_idle: Literal["stop"]  # from `stop`, so that idleness no longer deletes the deployment
    key_at: int


Changes = Union[LimitChanges, SizeChanges, ControlChanges]


class Limits(NamedTuple):
    lifetime: int | None
    idle: int | None
    budget: float | None
    usd_per_host: float  # for an hour, as is usd_fixed
    usd_fixed: float
    hosts: int
    markup: float  # the factor by which true prices may exceed those two
    renewal: int = 0  # a job outlasts its lifetime until this long after its last progress
    usd_paused: float = 0  # for an hour with no host, usd_fixed included

    def updated(self, changes: Mapping[str, Any]) -> Limits:
        valid = {
            key: value
            for key, value in changes.items()
            if (key in ("lifetime", "idle", "budget") and value is None)
            or (key in LimitChanges.__annotations__ and is_amount(value))
        }
        return self._replace(**valid)

    @property
    def lead_seconds(self) -> int:
        """Say how long before a deadline the guard acts. A fixed price means a load balancer."""
        return LEAD_SECONDS + (DRAIN_SECONDS if self.usd_fixed else 0)


class GuardState(NamedTuple):
    """What the guard remembers from one minute to the next."""

    version: int = 1
    recipe: str | None = None  # identifies the hosts' settings
    spent: float = 0  # dollars, up to the time `at`
    at: float | None = None
    stopped: str | None = None  # why it is removed
    used: float = 0  # when a ready host last had work
    active: float = 0  # when the idle clock last started again
    rate: float | None = None  # dollars an hour for the hosts that ran at the time `at`
    stop_scheduled: float = 0  # when Auto Scaling empties the group by itself, or 0
    served: float = 0  # when a host was first seen to be ready, or 0
    launched: float = 0  # when a host was last launched, or 0
    short_since: float = 0  # since when the group has lacked hosts, or 0
    unserved: float = 0  # for how long hosts have billed since one was last ready
    last_good: float = 0  # when a boot last succeeded
    unready: Mapping[str, float] = {}  # when each later boot failed, by host
    failure: str | None = None  # why the last of those failed
    halted: str | None = None  # why no more hosts are launched
    filled: str | None = None  # identifies the size that a fleet was last given
    extra: int = 0  # Spot hosts asked for beyond that size, to take over from On-Demand ones
    retiring: Mapping[str, float] = {}  # since when each host that is to go has been draining
    notified: float = 0  # when the job's topic was told that it had ended
    paused: str | None = None  # why it is to have no hosts for now
    paused_at: float = 0  # since when
    waking: float = 0  # when a pause ended, until the group is seen to have grown
    commanded: float = 0  # identifies the last `stop` or `start` that was seen
    edge: float = 0  # the last opening or closing of its schedule that was seen
    keeps: int = 0  # 1 if idleness pauses it. Older guards do not say.
    outlook: Mapping[str, float] = {}  # the fields of an `Outlook`, if it has a deadline
    warned: float = 0  # when the job's topic was told that it would be late

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> GuardState:
        def is_valid(key: str, value: object) -> bool:
            if key in ("recipe", "stopped", "failure", "halted", "filled", "paused"):
                return isinstance(value, str)
            if key in ("unready", "retiring", "outlook"):
                return isinstance(value, dict) and all(map(is_amount, value.values()))
            return key in cls._fields and is_amount(value)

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
    is_paused: bool = False
    max_hosts: int = 0
    """The size to which Auto Scaling may grow it, also while the guard is silent."""

    @property
    def largest(self) -> Meter:
        return self._replace(hosts=self.hosts and max(self.hosts, self.max_hosts))

    @property
    def usd_per_hour(self) -> float:
        if self.is_paused and not self.hosts:
            return self.limits.usd_paused
        hourly = self.limits.usd_per_host * self.hosts + self.limits.usd_fixed
        return round(hourly, 4) if self.hosts else 0.0

    @property
    def _metered_until(self) -> float:
        return self.began if self.state.at is None else self.state.at

    def spent(self, now: float) -> float | None:
        """Return the dollars so far, or None if the hosts went before the guard metered them."""
        if not (self.hosts or self.is_paused) and self.state.at is None:
            return None
        rate = self.state.rate
        hourly = (
            self.usd_per_hour if rate is None or not self.hosts else rate + self.limits.usd_fixed
        )
        return self.state.spent + hourly * max(now - self._metered_until, 0) / 3600

    def started(self, hosts: int, now: float) -> Meter:
        """Return the meter as it is once a pause ends.

        The guard may have been silent while hosts came and went, so the time since it last looked
        counts as if they had run.
        """
        running, since = self._replace(hosts=hosts, is_paused=False), self._metered_until
        hourly = max(running.usd_per_hour, (self.state.rate or 0) + self.limits.usd_fixed)
        spent = self.state.spent + hourly * max(now - since, 0) / 3600
        return running._replace(state=self.state._replace(spent=spent, at=max(now, since)))

    @property
    def deadlines(self) -> dict[str, float]:
        """Give the times at which the lifetime and the budget end, keyed by LIFETIME and BUDGET."""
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

    @property
    def scheduled_stop(self) -> int:
        """Give the time at which Auto Scaling must empty the group for the budget, or 0."""
        end = self.largest.deadlines.get(BUDGET, math.inf) - self.limits.lead_seconds
        return (
            int(end) if self.hosts and end < self._metered_until + _FURTHEST_SCHEDULE_SECONDS else 0
        )


def stop_action(group: str, at: float, is_fleet: bool) -> dict[str, Any]:
    """Make the scheduled action that holds a budget while the guard and the hosts are silent."""
    start = datetime.fromtimestamp(at, timezone.utc)
    # A fleet's MaxSize may not go below its On-Demand base, which a scheduled action cannot change.
    # Its action repeats instead, in case a scaling policy adds hosts again.
    staying_empty = {"Recurrence": "* * * * *"} if is_fleet else {"MaxSize": 0}
    return {
        "AutoScalingGroupName": group,
        "ScheduledActionName": STOP_ACTION,
        "StartTime": start,
        "MinSize": 0,
        "DesiredCapacity": 0,
        **staying_empty,
    }
