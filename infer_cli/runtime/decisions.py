"""What the guard does about what it sees. Nothing here calls AWS."""

from __future__ import annotations

from typing import NamedTuple

from infer_cli.runtime import power, refusals
from infer_cli.runtime.deadline import Outlook, paced
from infer_cli.runtime.limits import BUDGET, IDLE, JOB_DONE, GuardState, Meter
from infer_cli.runtime.observed import (
    EMPTY,
    FleetConfig,
    GroupSize,
    GuardConfig,
    HostState,
    Observation,
)
from infer_cli.runtime.power import Schedule
from infer_cli.runtime.purchasing import Purchase, has_drained, purchase, resized, scaled

FAILED_BOOT_LIMIT = 3
EMPTIED = "its last host has left"
NO_LAUNCH = "no host could be launched"
_REMEMBERED_FAILURES = 9  # a parameter holds 4 KB
_EC2_LAGS_SECONDS, _EC2_REMEMBERS_SECONDS = 60, 3600
_CALLERS_HEAD_START_SECONDS = 120  # a command that waits gives up first, and can say more


class Decision(NamedTuple):
    state: GuardState
    size: GroupSize
    overdue: list[str]  # hosts to replace, because their boot has taken too long
    retired: list[str]  # hosts to end without a replacement
    failure: str | None  # what to tell a stack that still waits for its first host


def _metered(config: GuardConfig, seen: Observation, state: GuardState) -> GuardState:
    """Add what the hosts have cost since the last look. One that has ended counts until now."""
    limits, since = config.limits, seen.began if state.at is None else state.at
    now = max(seen.now, since)

    def price(host: HostState) -> float:
        return config.prices.get(host.instance_type, limits.usd_per_host)

    if state.at is not None and state.rate is not None:
        # EC2 may not yet have listed a host that was launched just before the last look.
        listed = max(min(since, state.launched), since - _EC2_LAGS_SECONDS)
        new = [host for host in seen.hosts if listed < host.launched <= now]
        rate = max(state.rate, sum(price(host) for host in seen.alive if host.launched <= listed))
    elif state.at is None and now - since < _EC2_REMEMBERS_SECONDS:
        rate, new = 0, [host for host in seen.hosts if host.launched <= now]
    else:  # nothing says what has run, so assume the whole group
        rate, new = limits.usd_per_host * max(seen.size.desired, len(seen.alive)), []
    fixed = limits.usd_fixed if rate or not state.paused else limits.usd_paused
    owed = (rate + fixed) * (now - since)
    owed += sum(price(host) * (now - host.launched) for host in new)
    running = sum(price(host) for host in seen.alive if host.launched <= now)
    return state._replace(spent=round(state.spent + owed / 3600, 6), at=now, rate=round(running, 6))


def _with_boots(config: GuardConfig, seen: Observation, state: GuardState) -> GuardState:
    """Count the boots that have failed since one last succeeded, and halt launches at the limit.

    EC2 forgets a host about an hour after it ends, so the state remembers the failures.
    """
    ready = [host for host in seen.hosts if host.ready and not host.failure]
    last_good = max([state.last_good, *(host.booted or host.launched for host in ready)])
    failed, failure = dict(state.unready), state.failure
    for host in sorted(seen.hosts, key=lambda host: host.booted or host.launched):
        if host.failure or _is_overdue(host, config, seen.now):
            at = (host.booted or host.launched) if host.failure else seen.now
            if host.id not in failed and at > last_good:
                failed[host.id] = at
                failure = host.failure or "The host was not ready in time"
    recent = sorted((at, host) for host, at in failed.items() if at > last_good)
    halted = None
    if len(recent) >= FAILED_BOOT_LIMIT:
        halted = f"{FAILED_BOOT_LIMIT} boots failed in a row"
    return state._replace(
        last_good=last_good,
        unready={host: at for at, host in recent[-_REMEMBERED_FAILURES:]},
        failure=failure if recent else None,
        halted=halted,
    )


def _is_overdue(host: HostState, config: GuardConfig, now: float) -> bool:
    return host.alive and not host.ready and now - host.launched > config.boot_timeout


def _with_use(seen: Observation, state: GuardState, elapsed: float) -> GuardState:
    ready = [host for host in seen.hosts if host.ready]
    serving = [host for host in ready if host.alive]
    # The idle clock runs only while a host is ready.
    last_uses = [max(host.active, host.launched) for host in serving] or [seen.now]
    short = len(seen.alive) < seen.size.desired - state.extra
    return state._replace(
        active=max(state.active, *last_uses),
        used=max([state.used, *(host.active for host in ready)]),
        served=state.served or (seen.now if ready else 0),
        launched=max([state.launched, *(host.launched for host in seen.hosts)]),
        short_since=(state.short_since or seen.now) if short else 0,
        unserved=0 if serving else state.unserved + (elapsed if seen.alive else 0),
    )


def _failure(config: GuardConfig, seen: Observation, state: GuardState) -> tuple[str, str] | None:
    """Return why no host will serve, with the latest error, or None if one still may."""
    hopeful = [host for host in seen.alive if not _is_overdue(host, config, seen.now)]
    if state.halted and not hopeful:
        return state.halted, state.failure or ""
    # Hosts may keep ending for reasons that are not known to be their own.
    if state.unserved > (FAILED_BOOT_LIMIT + 1) * config.boot_timeout:
        return "no host became ready", state.failure or ""
    if state.served or seen.alive or not state.short_since:
        return None
    said = [message for message in seen.refusals if message]
    falls_back = bool(config.fleet and config.fleet.fallback)
    if refusal := refusals.hopeless(said, falls_back, bool(state.launched)):
        return NO_LAUNCH, refusal
    if seen.now - state.short_since >= config.capacity_wait + _CALLERS_HEAD_START_SECONDS:
        return NO_LAUNCH, said[0] if said else ""
    return None


def _limit_reached(meter: Meter, seen: Observation) -> str | None:
    limits, state, ends = meter.limits, meter.state, meter.deadlines
    if any(host.finished for host in seen.hosts):
        return JOB_DONE
    if meter.stop_at is not None and seen.now + limits.lead_seconds >= meter.stop_at:
        return min(ends, key=ends.__getitem__)
    if state.paused or state.waking:
        return None
    if not seen.size.maximum and 0 < state.stop_scheduled <= seen.now + limits.lead_seconds:
        return BUDGET
    if limits.idle is not None and seen.now - state.active >= limits.idle:
        return IDLE
    emptied = state.launched and not (meter.hosts or seen.updating)
    if emptied and any((limits.lifetime, limits.idle, limits.budget, limits.renewal)):
        return EMPTIED
    return None


def _filled(
    config: GuardConfig, seen: Observation, state: GuardState
) -> tuple[Observation, GuardState]:
    """Give a fleet its size: at first, after `scale` or an update, and after a pause.

    Its group is created empty, because CloudFormation would wait for every host. Launches that had
    been halted get another try.
    """
    fleet = config.fleet
    if state.waking and not (state.stopped or seen.size.desired):
        hosts = fleet.hosts if fleet else 1
        size = seen.size._replace(maximum=hosts, desired=hosts)
        return seen._replace(size=size), state._replace(extra=0, retiring={})
    state = state._replace(waking=0)
    if state.paused or not (fleet and seen.size.maximum):
        return seen, state
    if (key := f"{fleet.hosts} {fleet.on_demand} {fleet.scaled_at}") == state.filled:
        return seen, state
    size = seen.size._replace(maximum=fleet.hosts, desired=fleet.hosts)
    since = max(state.last_good, fleet.scaled_at)
    return seen._replace(size=size), state._replace(filled=key, extra=0, last_good=since)


def _for_recipe(recipe: str, now: float, state: GuardState) -> GuardState:
    """Reset the state after an update of the stack, except the spend and what exists in AWS."""
    if state.recipe == recipe:
        return state
    return GuardState(
        recipe=recipe,
        spent=state.spent,
        at=state.at,
        rate=state.rate,
        stop_scheduled=state.stop_scheduled,
        served=state.served,
        last_good=now if state.recipe else 0,
        # The update waits for a new host to answer.
        waking=now if state.paused else 0,
        commanded=state.commanded,
        edge=state.edge,
    )


def _is_idle_after_hours(schedule: Schedule | None, now: float, state: GuardState) -> bool:
    idle = now - state.active >= power.OFF_HOURS_IDLE_SECONDS
    return bool(schedule and idle and not state.paused and not schedule.last_edge(now).opens)


def _while_paused(seen: Observation, state: GuardState) -> Decision:
    """Let the hosts drain, and end them together once none has a request."""
    state = state._replace(extra=0, retiring={})
    if any(h.ready and not has_drained(h, state.paused_at, seen.now) for h in seen.alive):
        return Decision(state, seen.size, [], [], None)
    return Decision(state._replace(stop_scheduled=0), EMPTY, [], [], None)


def _bought(
    config: GuardConfig, fleet: FleetConfig, seen: Observation, state: GuardState
) -> tuple[Purchase, GuardState]:
    """Decide a fleet's size: by its load, by its deadline, or as it was told."""
    short_for, sizes = seen.now - (state.short_since or seen.now), config.sizes
    if fleet.max_hosts:
        return scaled(fleet, seen, state, short_for), state
    if not (sizes and seen.size.desired):
        return purchase(fleet, seen, state.retiring, short_for), state
    hosts = max(seen.size.desired - state.extra, 1)
    if fleet.scaled_at:  # `scale` has the last word
        sizes = sizes._replace(least=fleet.hosts, most=0)
    if seen.report:
        meter, was = Meter(config.limits, state, seen.began, hosts), state.outlook
        outlook = paced(Outlook.from_stored(was), seen.report, sizes, meter, seen.hosts, seen.now)
        hosts, state = outlook.hosts, state._replace(outlook=outlook._asdict())
    if fleet.scaled_at:
        return purchase(fleet, seen, state.retiring, short_for), state
    # No host is launched for work that the others have already taken.
    room = min(sizes.most, seen.report.pieces) - hosts if seen.report else 0
    return resized(fleet, seen, state, short_for, hosts, max(room, 0)), state


def decide(config: GuardConfig, seen: Observation, before: GuardState) -> Decision:
    """Decide one minute's actions. In the new state, `stopped` is why the deployment is removed."""
    state = _metered(config, seen, _for_recipe(config.recipe, seen.now, before))
    state = state._replace(keeps=int(config.pauses_when_idle))
    elapsed = max(seen.now - (before.at or seen.now), 0)
    may_pause = state.served and not seen.updating
    schedule = Schedule.parse(config.schedule) if config.schedule and may_pause else None
    state = power.switched(state, config.command, schedule, seen.began, seen.now)
    is_due = 0 < state.stop_scheduled <= seen.now + config.limits.lead_seconds
    if is_due and state.filled and not seen.size.desired:
        seen = seen._replace(size=EMPTY)  # a fleet's scheduled stop has run, which keeps MaxSize
    seen, state = _filled(config, seen, state)
    state = _with_use(seen, _with_boots(config, seen, state), elapsed)

    bought = Purchase(seen.size, 0, {}, [])
    if config.fleet and seen.size.maximum and not (state.stopped or state.paused):
        bought, state = _bought(config, config.fleet, seen, state)
    hosts = max(bought.size.desired, len(seen.alive))
    most = config.fleet.max_hosts if config.fleet else 0
    meter = Meter(config.limits, state, seen.began, hosts, bool(state.paused), most)
    stopped = state.stopped or _limit_reached(meter, seen)
    if not state.stopped and config.pauses_when_idle and stopped in (IDLE, EMPTIED):
        stopped, state = None, power.paused(state, IDLE, seen.now)
    elif not stopped and _is_idle_after_hours(schedule, seen.now, state):
        state = power.paused(state, IDLE, seen.now)
    if state.paused and not stopped:
        return _while_paused(seen, state)
    failure = None if stopped else _failure(config, seen, state)
    # CloudFormation answers a failed update by going back to the settings that worked.
    if failure and not seen.updating:
        stopped, state = failure[0], state._replace(failure=failure[1] or None)
    state = state._replace(stopped=stopped, extra=bought.extra, retiring=bought.retiring)
    told = failure and f"{failure[0].capitalize()}. {failure[1]}".strip()
    if stopped:
        return Decision(state, EMPTY, [], [], told)
    # It may fall a little behind, so that it need not be written every minute.
    if seen.size.maximum and not 0 <= meter.scheduled_stop - state.stop_scheduled < 30:
        state = state._replace(stop_scheduled=meter.scheduled_stop)
    overdue = [host.id for host in seen.hosts if _is_overdue(host, config, seen.now)]
    return Decision(state, bought.size, overdue, bought.retired, told)
