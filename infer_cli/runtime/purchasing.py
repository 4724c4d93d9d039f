"""Decide a fleet's size and mix: fall back to On-Demand when Spot fails, and return later.

Left to itself, Auto Scaling ends a host as soon as its successor is running, which is minutes
before that one answers. So while a fleet has more On-Demand hosts than planned, it asks for a few
extra Spot hosts. Only when one of those is ready does an On-Demand host drain and go.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from infer_cli.runtime.limits import GuardState
from infer_cli.runtime.observed import FleetConfig, GroupSize, HostState, Observation
from infer_cli.runtime.refusals import is_about_spot

SPOT_REFUSALS, SPOT_SECONDS = 3, 180
MOST_EXTRA = 10
LONGEST_DRAIN_SECONDS = 15 * 60
QUIET_MINUTES, FEWEST_READINGS = 15, 10
SPARE_SHARE = 0.8  # of the target load, which the hosts that stay must be under


class Purchase(NamedTuple):
    size: GroupSize
    extra: int
    retiring: Mapping[str, float]
    retired: list[str]  # hosts that have drained, and are to be ended


def on_demand_share(hosts: int, base: int, percent: int) -> int:
    """Count a group's On-Demand hosts. AWS rounds the percentage up."""
    base = min(base, hosts)
    return base - (base - hosts) * percent // 100


def most_extra(hosts: int) -> int:
    """Allow a tenth more hosts than the fleet's size, as Auto Scaling allows itself."""
    return min(-(-hosts // 10), MOST_EXTRA)


def spot_keeps_failing(refusals: Sequence[str], short_for: float) -> bool:
    refused = [is_about_spot(message) for message in refusals]
    return any(refused[:3]) and (sum(refused) >= SPOT_REFUSALS or short_for >= SPOT_SECONDS)


def has_drained(host: HostState, since: float, now: float) -> bool:
    return (host.draining and host.active < now) or now - since >= LONGEST_DRAIN_SECONDS


def _to_retire(staying: list[HostState], hosts: int, planned: int) -> list[HostState]:
    """Choose the surplus hosts: first On-Demand ones beyond the plan, and then Spot."""
    serving = sorted((host for host in staying if host.serves), key=lambda host: host.launched)
    on_demand = [host for host in serving if not host.spot]
    spare = [*on_demand[planned:], *(host for host in serving if host.spot)]
    return spare[: max(len(serving) - hosts, 0)]


def purchase(
    fleet: FleetConfig,
    seen: Observation,
    retiring: Mapping[str, float],
    short_for: float,
    room: int = MOST_EXTRA,
) -> Purchase:
    """Decide a fleet's size and mix. `retiring` has the time since which each host drains.

    `room` limits the extra hosts with which it returns to Spot.
    """
    now, percent = seen.now, fleet.on_demand_percent
    # A job's hosts shrink the group as they run out of work. Nothing takes their places.
    left = seen.size.maximum - seen.size.desired
    hosts = max(fleet.hosts - left, 0)
    planned = on_demand_share(hosts, fleet.on_demand, percent)

    told = [host for host in seen.alive if host.id in retiring]
    retired = [host.id for host in told if has_drained(host, retiring[host.id], now)]
    kept = [host for host in seen.alive if host.id not in retired]
    draining = {host.id: retiring[host.id] for host in told if host.id not in retired}
    staying = [host for host in kept if host.id not in draining]
    more = _to_retire(staying, hosts, planned)[: MOST_EXTRA - len(draining)]
    draining |= {host.id: now for host in more}

    spot = sum(host.spot for host in kept)
    on_demand = max(planned, len(kept) - spot)
    fell_back = on_demand_share(hosts, seen.size.base, percent) > planned
    if fleet.fallback and (fell_back or spot_keeps_failing(seen.refusals, short_for)):
        on_demand = max(on_demand, hosts - spot)
    extra = 0 if left else min(on_demand - planned, most_extra(hosts), room)
    # With any fewer, Auto Scaling would choose which hosts to end.
    desired = max(hosts + extra, len(kept), on_demand + spot)
    base = min(fleet.on_demand, desired + left)
    if on_demand_share(desired, base, percent) != on_demand:
        enough = (n for n in range(desired) if on_demand_share(desired, n, percent) >= on_demand)
        base = next(enough, desired)
    return Purchase(GroupSize(desired + left, desired, base), desired - hosts, draining, retired)


def resized(
    fleet: FleetConfig,
    seen: Observation,
    state: GuardState,
    short_for: float,
    hosts: int,
    room: int = MOST_EXTRA,
) -> Purchase:
    """Give a fleet a size other than its own. Surplus hosts drain before they go."""
    full = seen._replace(size=seen.size._replace(maximum=seen.size.desired))
    return purchase(fleet._replace(hosts=hosts), full, state.retiring, short_for, room)


def _can_spare_one(fleet: FleetConfig, seen: Observation, state: GuardState, hosts: int) -> bool:
    """Say whether a host may go. A boot takes minutes, so that needs a long quiet."""
    settled = all(host.serves for host in seen.alive) and not state.retiring
    settled = settled and seen.now - state.launched >= QUIET_MINUTES * 60
    if not settled or hosts <= fleet.hosts or len(seen.loads) < FEWEST_READINGS:
        return False
    return max(seen.loads) <= SPARE_SHARE * fleet.target_load * (hosts - 1)


def scaled(fleet: FleetConfig, seen: Observation, state: GuardState, short_for: float) -> Purchase:
    """Decide the size of a fleet with --max-hosts. Its scaling policy only grows it.

    To shrink it, the policy would end a host in mid-request. A lifecycle hook would prevent that,
    but would also hold up `down` and the end of the budget.
    """
    hosts = min(max(seen.size.desired - state.extra, fleet.hosts), fleet.max_hosts)
    hosts -= _can_spare_one(fleet, seen, state, hosts)
    bought = resized(fleet, seen, state, short_for, hosts)
    # Only hosts that stand in for Spot may take it past its largest size.
    most = max(fleet.max_hosts, bought.size.desired)
    return bought._replace(size=GroupSize(most, bought.size.desired, bought.size.base))
