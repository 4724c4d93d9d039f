"""Whether a deployment is to run or be paused, by command or schedule. The latest cause wins."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple

from infer_cli.runtime.limits import GuardState, is_amount

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_CLOCK = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_WHOLE = re.compile(rf"([A-Za-z, -]+?) +{_CLOCK} *- *{_CLOCK} +(UTC|[A-Z]\w+(?:/[\w+-]+)+)", re.A)
BY_COMMAND, BY_SCHEDULE = "`stop` was run", "its hours ended"
TAKEN_DOWN = "`down` was run"
OFF_HOURS_IDLE_SECONDS = 3600
"""How long a deployment that was started outside its hours may be idle."""


class Edge(NamedTuple):
    at: float
    opens: bool


def _days(text: str) -> frozenset[int]:
    found: set[int] = set()
    for part in text.lower().replace(" ", "").replace("daily", "mon-sun").split(","):
        names = part.split("-")
        if len(names) > 2 or not set(names) <= set(DAYS):
            raise ValueError(f"{part!r} is not a day such as Mon, or days such as Mon-Fri")
        first, last = DAYS.index(names[0]), DAYS.index(names[-1])
        found.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(found)


class Schedule(NamedTuple):
    """The hours in which a deployment runs, such as `Mon-Fri 08:00-18:00 Europe/Berlin`."""

    days: frozenset[int]  # on which it opens
    opens: int  # in minutes after midnight, as is `closes`, which may be on the next day
    closes: int
    zone: str

    @classmethod
    def parse(cls, text: str) -> Schedule:
        """Parse a schedule, or raise ValueError with the reason."""
        from dateutil import tz  # Lambda has it, as boto3 needs it

        if not (found := _WHOLE.fullmatch(text.strip())):
            raise ValueError("it needs days, hours and a time zone")
        opens, closes = (int(found[n]) * 60 + int(found[n + 1]) for n in (2, 4))
        if opens == closes or opens == 1440:
            raise ValueError("its hours are empty; a whole day is 00:00-24:00")
        if tz.gettz(found[6]) is None:
            raise ValueError(f"{found[6]} is not a time zone")
        return cls(_days(found[1]), opens, closes + 1440 * (closes < opens), found[6])

    @property
    def hours_a_week(self) -> float:
        return len(self.days) * (self.closes - self.opens) / 60

    def _edges(self, now: float) -> Iterator[Edge]:
        """Yield the openings and closings from over a week before to over a week after.

        A time that daylight saving skips counts as an hour later, and a repeated one counts once.
        """
        from dateutil import tz

        zone = tz.gettz(self.zone)
        today = datetime.fromtimestamp(now, zone).date()
        for day in (today + timedelta(days) for days in range(-8, 9)):
            if day.weekday() in self.days:
                midnight = datetime.combine(day, time(), zone)
                for minutes, opens in ((self.opens, True), (self.closes, False)):
                    moment = tz.resolve_imaginary(midnight + timedelta(minutes=minutes))
                    yield Edge(moment.timestamp(), opens)

    def last_edge(self, now: float) -> Edge:
        return [edge for edge in self._edges(now) if edge.at <= now][-1]

    def next_opening(self, now: float) -> float:
        return next(edge.at for edge in self._edges(now) if edge.opens and edge.at > now)


class PowerCommand(NamedTuple):
    power: str = "on"
    at: float = 0  # this tells one command from the next, whatever the caller's clock says

    @classmethod
    def among(cls, changes: Mapping[str, Any]) -> PowerCommand:
        power, at = changes.get("power"), changes.get("power_at", 0)
        return cls(str(power), at) if power in ("on", "off", "down") and is_amount(at) else cls()

    def is_new(self, state: GuardState) -> bool:
        return self.at not in (0, state.commanded)


def why_paused(state: GuardState, command: PowerCommand) -> str | None:
    """Say why a deployment is paused, counting a command that the guard has yet to see."""
    if command.is_new(state):
        return BY_COMMAND if command.power == "off" else None
    return state.paused


def paused(state: GuardState, reason: str, now: float) -> GuardState:
    since = state.paused_at if state.paused else now
    return state._replace(paused=reason, paused_at=since, waking=0)


def woken(state: GuardState, now: float) -> GuardState:
    """End a pause. The spend and the lifetime go on, and earlier failures are forgotten."""
    return state._replace(
        paused=None, waking=now, active=now, last_good=now, unserved=0, short_since=0
    )


def switched(
    state: GuardState, command: PowerCommand, schedule: Schedule | None, began: float, now: float
) -> GuardState:
    """Apply the latest command or edge of the schedule, which is None until a host has served."""
    causes: list[tuple[float, str | None]] = []
    if schedule and (edge := schedule.last_edge(now)).at > max(state.edge, began):
        causes.append((edge.at, None if edge.opens else BY_SCHEDULE))
        state = state._replace(edge=edge.at)
    if command.is_new(state):
        causes.append((command.at, BY_COMMAND if command.power == "off" else None))
        state = state._replace(commanded=command.at)
        if command.power == "down":
            return state._replace(stopped=state.stopped or TAKEN_DOWN)
    if not causes:
        return state
    reason = max(causes, key=lambda cause: cause[0])[1]
    return paused(state, reason, now) if reason else woken(state, now)
