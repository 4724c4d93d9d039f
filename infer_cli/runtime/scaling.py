"""The size of a fleet with --max-hosts. Auto Scaling's policy grows it, and the guard shrinks it.

The policy could shrink it too, but would end a host in mid-request. A lifecycle hook would prevent
that, and would also hold up `down` and the budget's stop.
"""

from __future__ import annotations

from infer_cli.runtime.limits import GuardState
from infer_cli.runtime.observed import FleetConfig, GroupSize, Observation
from infer_cli.runtime.purchasing import Purchase, purchase

QUIET_MINUTES, FEWEST_READINGS = 15, 10
SPARE_SHARE = 0.8  # of the target, which the hosts that stay must be under


def _can_spare_one(fleet: FleetConfig, seen: Observation, state: GuardState, hosts: int) -> bool:
    """A boot takes minutes, so a host goes only after a long quiet, and one at a time."""
    settled = all(host.serves for host in seen.alive) and not state.retiring
    settled = settled and seen.now - state.launched >= QUIET_MINUTES * 60
    if not settled or hosts <= fleet.hosts or len(seen.loads) < FEWEST_READINGS:
        return False
    return max(seen.loads) <= SPARE_SHARE * fleet.target_load * (hosts - 1)


def scaled(fleet: FleetConfig, seen: Observation, state: GuardState, short_for: float) -> Purchase:
    hosts = min(max(seen.size.desired - state.extra, fleet.hosts), fleet.max_hosts)
    hosts -= _can_spare_one(fleet, seen, state, hosts)
    full = seen._replace(size=seen.size._replace(maximum=seen.size.desired))
    bought = purchase(fleet._replace(hosts=hosts), full, state.retiring, short_for)
    # Only hosts that stand in for Spot may take it past its largest size.
    most = max(fleet.max_hosts, bought.size.desired)
    return bought._replace(size=GroupSize(most, bought.size.desired, bought.size.base))
