"""Size a fleet for its deadline, from the rate that its hosts have shown. Nothing here calls AWS.

Work is counted in rows of the batch's mean length, because the longest rows are sent first.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from infer_cli.runtime.limits import Meter
from infer_cli.runtime.observed import MOST_HOSTS, HostState, Report, SizeRange

# Shares of the measured speed. A fleet grows if it would be late at the first, to a size that is
# in time at the second. It shrinks only as far as the third allows, so it does not swing.
BEHIND, PLANNED, AMPLE = 0.9, 0.8, 0.6
_PRIOR_ROWS = 3  # the estimate counts for as much as this many answered rows
_MEASURING_SECONDS = 120
_HALF_LIFE_SECONDS = 20 * 60
_STALE_SECONDS = 5 * 60
_STEADY_SECONDS = 15 * 60
_LAUNCHING_SECONDS = 10 * 60  # after which hosts that have not launched are not counted on
_SURE_SECONDS = 120
_TICK_SECONDS = 60


class Outlook(NamedTuple):
    """What has been measured, and what follows from it. The guard stores it."""

    due: float = 0
    at: float = 0  # of the last report
    left: float = 0  # the work that it gave
    done: float = 0  # recent work, and the hosts' seconds that it took
    host_seconds: float = 0
    watched: float = 0  # for how long in all
    changed: float = 0  # when the size last changed
    finish: float = 0  # when the work will end, or 0 if that is not known yet
    late_since: float = 0
    late: int = 0  # 1 once it has looked late for some minutes
    hosts: int = 0
    hosts_needed: int = 0  # if it is late: the fewest that would be in time, or 0 if none would
    budget_needed: float = 0  # if it is late: the budget for that, or 0 if its own will do

    @classmethod
    def from_stored(cls, stored: Mapping[str, float]) -> Outlook:
        return cls._make(stored.get(name, 0) for name in cls._fields)

    @property
    def size(self) -> str:
        return _count(self.hosts)

    def warning(self, name: str | None, place: str) -> str:
        """Say that it is late, and what it would take.

        With a deployment's `name`, give the commands too. `place` has their last flags.
        """
        said = f"It will miss its deadline of {_moment(self.due)}"
        said += f", and end at about {_moment(self.finish)}." if self.finish > self.due else "."
        wants, steps = [], []
        if self.hosts_needed > self.hosts:
            wants.append(_count(self.hosts_needed))
            steps.append(f"infer-cli scale {name} {self.hosts_needed} {place}")
        if self.budget_needed:
            wants.append(f"a budget of ${self.budget_needed:,.2f}")
            steps.insert(0, f"infer-cli extend {name} --budget {self.budget_needed:.2f} {place}")
        takes = " and ".join(wants) + (f": {' && '.join(steps)}" if name else ".")
        if not self.hosts_needed:
            said += " More hosts would come too late."
            return f"{said} To finish at all, it needs {takes}" if wants else said
        if not wants:
            return f"{said} It needs {_count(self.hosts_needed)}, and AWS has not launched them."
        return f"{said} To be in time, it would take {takes}"


def _count(hosts: int) -> str:
    return "1 host" if hosts == 1 else f"{hosts} hosts"


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))


def _ready_at(host: HostState) -> float:
    return host.booted or host.launched


def _measured(was: Outlook, report: Report, hosts: Sequence[HostState]) -> Outlook:
    """Add the work and the hosts' time between two reports. Older figures fade."""
    if report.due != was.due:  # another run
        return Outlook(report.due, report.at, report.left, changed=report.at)
    if report.at <= was.at:
        return was
    # A busy host has rows that are partly answered, and that time shows in no count.
    starts = (max(was.at, _ready_at(h) + report.answer_seconds / 2) for h in hosts if h.serves)
    spans = [report.at - start for start in starts if start < report.at]
    span = max(spans, default=0)
    kept = 0.5 ** (span / max(_HALF_LIFE_SECONDS, 10 * report.answer_seconds))
    return was._replace(
        at=report.at,
        left=report.left,
        done=round(was.done * kept + max(was.left - report.left, 0), 3),
        host_seconds=round(was.host_seconds * kept + sum(spans), 3),
        watched=round(was.watched + span),
    )


class _Forecast(NamedTuple):
    """When the work would end and what it would cost, for any number of hosts."""

    report: Report
    meter: Meter
    now: float
    speed: float  # of one host
    starts: Sequence[float]  # when each host that has launched can work, in order
    new_start: float  # the same for one that is asked for now
    usd_per_host: float

    def finish(self, hosts: int, share: float = 1) -> float:
        """Give the end, if hosts have this share of the measured speed."""
        speed, hosts = self.speed * share, max(min(hosts, self.report.pieces), 1)
        seconds, count, end = self.report.left / speed, 0, math.inf
        launched = [(start, 1) for start in self.starts[:hosts]]
        for start, more in [*launched, (self.new_start, hosts - len(launched))]:
            if more and start < end:
                seconds, count = seconds + start * more, count + more
                end = seconds / count
        return end + min(self.report.slots, self.report.left) / speed / 2

    def budget(self, hosts: int, share: float = 1) -> float:
        """Give the budget under which the guard would let so many hosts finish."""
        limits, seconds = self.meter.limits, max(self.finish(hosts, share) - self.now, 0)
        usd = (hosts * self.usd_per_host + limits.usd_fixed) * seconds
        usd += (hosts * limits.usd_per_host + limits.usd_fixed) * limits.lead_seconds
        return (self.meter.state.spent + usd / 3600) * limits.markup

    def affords(self, hosts: int, share: float = 1) -> bool:
        budget = self.meter.limits.budget
        return budget is None or self.budget(hosts, share) <= budget

    def fewest(self, sizes: Sequence[int], share: float, by: float) -> int | None:
        return next((hosts for hosts in sizes if self.finish(hosts, share) <= by), None)


def _grown(forecast: _Forecast, hosts: int, most: int, by: float) -> int:
    """Choose a larger size, or else the soonest end. Boots must not use up the rows' budget."""
    more = range(hosts + 1, min(most, forecast.report.pieces) + 1)
    sizes = [hosts, *(size for size in more if forecast.affords(size, 0.97))]
    soonest = forecast.finish(sizes[-1], PLANNED)
    is_lost = forecast.finish(sizes[-1]) > forecast.report.due + _TICK_SECONDS
    # Hosts that would gain less than this are not worth their boots.
    gain = max((soonest - forecast.now) / 10, _TICK_SECONDS) if is_lost else _TICK_SECONDS / 4
    return forecast.fewest(sizes, PLANNED, max(by, soonest + gain)) or hosts


def _judged(outlook: Outlook, forecast: _Forecast, hosts: int, working: int) -> Outlook:
    """Say whether it will be late with `working` of its hosts, and what it would then take."""
    now, due, finish = forecast.now, forecast.report.due, forecast.finish(working)
    outlook = outlook._replace(hosts=hosts, late=0, hosts_needed=0, budget_needed=0)
    if finish <= due and forecast.affords(working):
        return outlook._replace(late_since=0)
    since, sizes = outlook.late_since or now, range(working, MOST_HOSTS + 1)
    needed = forecast.fewest(sizes, BEHIND, due) or forecast.fewest(sizes, 1, due) or 0
    budget = math.ceil(forecast.budget(needed or working, PLANNED) * 100) / 100
    return outlook._replace(
        late_since=since,
        late=int(now - since >= _SURE_SECONDS),
        hosts_needed=needed,
        budget_needed=0 if forecast.affords(needed or working, BEHIND) else budget,
    )


def paced(
    was: Outlook,
    report: Report,
    sizes: SizeRange,
    meter: Meter,
    hosts: Sequence[HostState],
    now: float,
) -> Outlook:
    """Choose the size of a fleet that has `meter.hosts` now, and say how it will end."""
    size, state = meter.hosts, meter.state
    outlook = _measured(was, report, hosts)._replace(hosts=size)
    alive = [host for host in hosts if host.alive]
    staying = [host for host in alive if not (host.draining or host.id in state.retiring)]
    serving = [host for host in staying if host.ready]
    if not report.left or (serving and now - report.at > _STALE_SECONDS):
        return outlook._replace(finish=0, late=0, late_since=0)

    boots = sorted(h.booted - h.launched for h in hosts if h.ready and h.booted > h.launched)
    boot = boots[len(boots) // 2] if boots else sizes.boot_seconds
    booting = (max(h.launched + boot, now + _TICK_SECONDS) for h in staying if not h.ready)
    is_known = outlook.watched >= max(_MEASURING_SECONDS, 1.5 * report.answer_seconds)
    speed = (outlook.done + _PRIOR_ROWS) / (outlook.host_seconds + _PRIOR_ROWS * report.row_seconds)
    forecast = _Forecast(
        report,
        meter,
        now,
        # Until then, only a delay that twice the estimated speed could not make up counts.
        speed if is_known else 2 / report.row_seconds,
        sorted([*(max(_ready_at(host), report.at) for host in serving), *booting]),
        now + boot + _TICK_SECONDS,
        state.rate / len(alive) if state.rate and alive else meter.limits.usd_per_host,
    )
    is_stuck = state.halted or now - (state.short_since or now) >= _LAUNCHING_SECONDS
    # A Spot host that is lost costs a boot.
    by = report.due - _TICK_SECONDS - min(boot / max(size, 2), max(report.due - now, 0) / 5)
    if is_known and not is_stuck and forecast.finish(size, BEHIND) > by:
        size = _grown(forecast, size, sizes.most, by)
    elif is_known and len(serving) == size and not state.retiring:
        is_steady = now - outlook.changed >= max(_STEADY_SECONDS, 2 * boot)
        # What would end soon anyway is left to do so.
        if is_steady and forecast.finish(size) - now >= max(_STEADY_SECONDS, 2 * boot):
            fewer = [count for count in range(sizes.least, size) if forecast.affords(count)]
            size = forecast.fewest(fewer, AMPLE, by - boot) or size
    working = max(min(len(staying), size), 1) if is_stuck else size
    outlook = outlook._replace(
        changed=outlook.changed if size == meter.hosts else now,
        finish=round(forecast.finish(working)) if is_known else 0,
    )
    return _judged(outlook, forecast, size, working)
