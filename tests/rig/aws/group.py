"""What an Auto Scaling group does by itself, as AWS's guide describes it.

It knows nothing of boots: a host is in service from the moment that it runs.
"""

import math
from contextlib import suppress

NO_SPOT = "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity."
NO_CAPACITY = (
    "We currently do not have sufficient capacity in the Availability Zone you requested. "
    "Launching EC2 instance failed."
)


class Refused(Exception):
    """EC2 would not launch a host. Its argument is the activity's message."""


def check_base(maximum, base):
    """AWS is reported to refuse this at creation. We assume that it always does."""
    if maximum < base:
        raise ValueError(
            f"Max bound, {maximum}, must be greater than or equal to OnDemandBaseCapacity, {base}."
        )


class Group:
    """`launch(spot)` gives a host or raises `Refused`. `end(host)` terminates one."""

    def __init__(self, launch, end):
        self.launch, self.end = launch, end
        self.maximum = self.desired = self.base = 0
        self.percent, self.rebalances_capacity = 100, False
        self.hosts, self.suspended, self.scheduled = {}, set(), {}
        """Whether each host is Spot, oldest first; processes; and (time, sizes) by action."""
        self.recurring = set()
        """The scheduled actions that run again every minute."""
        self.activities = []
        """Each is a failure's message, or empty for a success. Newest first."""
        self.backing_off = set()
        self.joined = {}
        """When the scaling policy first saw each host."""

    def resize(self, maximum=None, desired=None, base=None):
        maximum = self.maximum if maximum is None else maximum
        base = self.base if base is None else base
        if desired is not None and desired > maximum:
            raise ValueError("Desired capacity must be between the specified min and max size")
        check_base(maximum, base)
        self.maximum, self.base = maximum, base
        self.desired = min(self.desired if desired is None else desired, self.maximum)

    def _excess(self, spot):
        base = min(self.base, self.desired)
        on_demand = base + (self.percent * (self.desired - base) + 99) // 100
        wanted = self.desired - on_demand if spot else on_demand
        return sum(kind == spot for kind in self.hosts.values()) - wanted

    def _add(self, spot):
        if "Launch" in self.suspended or spot in self.backing_off:
            return False
        try:
            self.hosts[self.launch(spot)] = spot
        except Refused as refusal:
            self.activities.insert(0, str(refusal))
            self.backing_off.add(spot)
            return False
        self.activities.insert(0, "")
        return True

    def remove(self, host):
        del self.hosts[host]
        self.end(host)
        self.activities.insert(0, "")

    def _shrink(self):
        while len(self.hosts) > self.desired:
            spot = self._excess(True) > 0
            self.remove(next(host for host, kind in self.hosts.items() if kind == spot))

    def settle(self):
        """To change the mix, it launches a host and then ends one at once."""
        self._shrink()
        for spot in (False, True):
            while self._excess(spot) < 0 and self._add(spot):
                self._shrink()

    def advance(self, now):
        """Run the scheduled actions that are due, and try refused launches again."""
        for name, (at, sizes) in list(self.scheduled.items()):
            if at <= now:
                del self.scheduled[name]
                if name in self.recurring:
                    self.scheduled[name] = (now + 60, sizes)
                with suppress(ValueError):  # the action fails, and changes nothing
                    self.resize(*sizes)
        self.backing_off.clear()
        self.settle()

    def track(self, now, target, warmup, averages):
        """Target tracking, outwards only. `averages` are the latest minutes', newest first.

        A host that is warming up counts towards the result, but not as what the load is spread on.
        """
        warm = [host for host in self.hosts if now - self.joined.setdefault(host, now) >= warmup]
        if len(averages) >= 3 and min(averages[:3]) > target:
            wanted = math.ceil(len(warm) * averages[0] / target)
            self.desired = min(max(self.desired, wanted), self.maximum)

    def rebalance(self):
        """The zones have become uneven, and a Spot host is at risk."""
        if self.rebalances_capacity or "AZRebalance" not in self.suspended:
            oldest = next(iter(self.hosts), None)
            if len(self.hosts) > 1 and self._add(self.hosts[oldest]):
                self.remove(oldest)
