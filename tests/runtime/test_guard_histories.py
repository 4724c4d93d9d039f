"""The guard's decisions over random histories, against a group that behaves as AWS's does."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from random import Random

import pytest

from infer_cli.runtime.decisions import decide
from infer_cli.runtime.limits import BUDGET, IDLE, LIFETIME, GuardState, Limits, Meter, stop_action
from infer_cli.runtime.observed import FleetConfig, GroupSize, GuardConfig, HostState, Observation
from infer_cli.runtime.power import BY_COMMAND, BY_SCHEDULE, PowerCommand, why_paused
from infer_cli.runtime.purchasing import most_extra
from tests.rig.aws.group import NO_CAPACITY, NO_SPOT, Group, Refused

STEP, START, LONGEST = 30, 1000, 2 * 3600
BOOT_TIMEOUT, USD_A_SECOND, SHUTDOWN_SECONDS = 600, 0.001, 20
PAUSED_USD, TARGET = 0.03, 10


@dataclass(eq=False)
class Host:
    id: str
    spot: bool
    launched: float
    fate: str
    booted: float
    ended: float = math.inf
    draining: bool = False

    def is_ready(self, now):
        return self.fate == "works" and self.booted <= min(now, self.ended)

    def as_seen(self, now):
        failed = self.fate == "fails" and self.booted <= min(now, self.ended)
        return HostState(
            *(self.id, self.launched, now < self.ended, self.is_ready(now)),
            spot=self.spot,
            draining=self.draining,
            booted=self.booted if failed or self.is_ready(now) else 0,
            failure="Broken" if failed else None,
        )


class History:
    def __init__(self, seed, calm=False):
        self.random = random = Random(seed)
        self.calm, self.now, self.hosts, self.happened = calm, START, [], set()
        size = random.choice([1, 2, 3, 5, 8, 12])
        fleet = FleetConfig(size, random.randint(0, min(size, 2)), random.choice([0, 0, 50]), True)
        fleet = fleet._replace(fallback=calm or random.random() < 0.8)
        single = size == 1 and not calm and random.random() < 0.7
        budget = None if calm else size * random.uniform(1, 4)
        lifetime = None if calm else random.choice([None, None, 2400])
        limits = Limits(lifetime, None, budget, USD_A_SECOND * 3600, 0, size, 1)
        self.config = GuardConfig(limits, "a", BOOT_TIMEOUT, 900, {}, None if single else fleet)
        self.state, self.silent_until, self.lacking = GuardState(), 0, set()
        self.faults, self.may_end = 0 if calm else random.choice([0, 0.1, 0.5, 1]), False
        self.shrinking, self.loads = False, []
        self.group = group = Group(self.launch, self.end)
        group.resize(size, int(single))
        if not single:
            group.base, group.percent = fleet.on_demand, fleet.on_demand_percent

    def launch(self, spot):
        if spot in self.lacking:
            raise Refused(NO_SPOT if spot else NO_CAPACITY)
        faulty = self.random.random() < self.faults
        fate = self.random.choice(["fails", "fails", "hangs"]) if faulty else "works"
        booted = self.now + self.random.randint(60, 420)
        self.hosts.append(Host(f"i-{len(self.hosts)}", spot, self.now, fate, booted))
        return self.hosts[-1]

    def serving(self):
        return [host for host in self.group.hosts if host.is_ready(self.now) and not host.draining]

    def end(self, host):
        assert self.may_end or host.draining or not host.is_ready(self.now), "a serving host ended"
        host.ended = self.now

    def allowed(self, action, *arguments):
        self.may_end = True
        action(*arguments)
        self.may_end = False

    @property
    def billed(self):
        ends = (
            min(h.ended + SHUTDOWN_SECONDS * self.is_last(h), self.now + 60) for h in self.hosts
        )
        return sum(end - h.launched for end, h in zip(ends, self.hosts, strict=True)) * USD_A_SECOND

    def is_last(self, host):
        return not self.group.desired and host.ended >= self.emptied

    def schedule(self, at):
        action = stop_action("group", at, bool(self.config.fleet))
        sizes = action.get("MaxSize"), action["DesiredCapacity"]
        self.group.scheduled = {"stop": (at, sizes)} if at else {}

    @property
    def is_open(self):
        """Whether it may still have hosts. A fleet's scheduled stop keeps the group's maximum."""
        return self.group.desired if "scheduled stop" in self.happened else self.group.maximum

    def set_size(self, hosts):
        """As the commands do it."""
        chosen = self.config.fleet.on_demand if self.config.fleet else 0
        self.group.resize(hosts, hosts, min(max(self.group.base, chosen), hosts))

    def scale(self, hosts):
        """As the command does it."""
        meter = Meter(self.config.limits, self.state, START, hosts)
        if meter.deadlines[BUDGET] < self.now + 180:
            return
        self.schedule(min([meter.scheduled_stop, *(at for at, _ in self.group.scheduled.values())]))
        self.config = self.config.updated({"hosts": hosts, "scaled_at": self.now})
        # Until the guard next runs, Auto Scaling may still change which hosts are kept.
        self.shrinking |= hosts < self.group.desired
        self.set_size(hosts)
        self.allowed(self.group.settle)
        self.happened.add("scaled")

    def weather(self):
        random, dice = self.random, self.random.random()
        if dice < 0.04:
            self.lacking = random.choice([set(), set(), {True}, {True}, {False}, {True, False}])
        elif dice < 0.06 and (spot := [host for host in self.group.hosts if host.spot]):
            self.allowed(self.group.remove, random.choice(spot))
        elif dice < 0.07 and self.config.fleet:
            self.scale(random.randint(1, 12))
        elif dice < 0.08:
            self.silent_until = self.now + random.choice([60, 180, 900, 2400])
        elif dice < 0.09:
            self.faults = random.choice([0, 0.3, 1])
        elif dice < 0.11:
            self.group.rebalance()

    def tick(self):
        group, before, self.shrinking = self.group, self.state, False
        hosts = [host.as_seen(self.now) for host in self.hosts if self.now < host.ended + 3600]
        size = GroupSize(group.maximum, group.desired, group.base)
        refusals = group.activities[:10] if len(group.hosts) < group.desired else ()
        decision = decide(
            self.config,
            Observation(START, self.now, size, hosts, refusals, loads=self.loads),
            before,
        )
        state = self.state = decision.state
        if state.stopped:
            assert state.stopped in (BUDGET, LIFETIME) or not self.serving(), state.stopped
            group.resize(*decision.size)
            return self.allowed(group.settle)
        group.suspended = {"AZRebalance", *["Launch"] * bool(state.halted)}
        if (state.stop_scheduled, state.filled) != (before.stop_scheduled, before.filled):
            self.schedule(state.stop_scheduled)
        for host in [h for h in group.hosts if h.id in (*decision.retired, *decision.overdue)]:
            group.remove(host)
        for host in self.serving():
            if host.id in state.retiring:
                host.draining = True
                assert len(self.serving()) >= self.config.fleet.hosts, "capacity was given up"
                self.happened.add("returned to Spot")
        group.resize(*decision.size)
        self.happened |= {"halted while serving"} if state.halted and self.serving() else set()
        return group.settle()

    def step(self):
        """Gives whether the deployment goes on."""
        for host in [h for h in self.group.hosts if h.fate == "fails" and h.booted <= self.now]:
            self.group.remove(host)
        due = [at for at, _ in self.group.scheduled.values() if at < self.now + STEP]
        if due:
            self.now = max(due[0], self.now)
            self.allowed(self.group.advance, self.now)
            self.happened.add("scheduled stop")
        elif self.shrinking:
            self.allowed(self.group.advance, self.now)
        else:
            self.group.advance(self.now)
        if (self.now - START) % 60 == 0 and self.now >= self.silent_until:
            self.tick()
        self.emptied = self.now
        if self.is_open and not self.calm:
            self.weather()
        self.now += STEP
        return self.is_open


class Service(History):
    """One that is stopped and started, keeps hours, or grows and shrinks with its load."""

    def __init__(self, seed):
        super().__init__(seed)
        random, config = self.random, self.config
        self.load = random.choice([0, 20 * TARGET])
        limits = config.limits._replace(budget=config.limits.budget * 3, usd_paused=PAUSED_USD)
        limits = limits._replace(idle=random.choice([None, None, 900]))
        schedule = random.choice([None, "daily 01:20-00:50 UTC"])
        config = config._replace(limits=limits, schedule=schedule, pauses_when_idle=True)
        if config.fleet and random.random() < 0.7:
            most = config.fleet.hosts + random.randint(1, 3)
            fleet = config.fleet._replace(max_hosts=most, target_load=TARGET)
            config = config._replace(fleet=fleet, limits=limits._replace(hosts=most))
        self.config, self.empty_seconds = config, 0

    @property
    def paused(self):
        return why_paused(self.state, self.config.command)

    @property
    def billed(self):
        return super().billed + self.empty_seconds * PAUSED_USD / 3600

    def scale(self, hosts):
        self.load = hosts * TARGET * self.random.choice([0, 0, 1])

    def switch(self):
        """As `stop` and `start` do it."""
        hosts = self.config.fleet.hosts if self.config.fleet else 1
        most = self.config.fleet.max_hosts if self.config.fleet else 0
        meter = Meter(self.config.limits, self.state, START, 0, True, most).started(hosts, self.now)
        if not self.paused:
            self.config = self.config._replace(command=PowerCommand("off", self.now))
            self.set_size(0)
            self.allowed(self.group.settle)
        elif meter.largest.stop_at > self.now + 600:
            self.config = self.config._replace(command=PowerCommand("on", self.now))
            self.schedule(meter.scheduled_stop)
            if not self.group.desired:
                self.set_size(hosts)
            self.happened.add("started")

    def step(self):
        fleet, serving, was = self.config.fleet, self.serving(), self.group.desired
        self.load *= self.random.random() > 0.03
        if serving and (self.now - START) % 60 == 0:
            self.loads = [self.load, *self.loads[:14]]
        if fleet and fleet.max_hosts and serving:
            self.group.track(self.now, TARGET, 420, [load / len(serving) for load in self.loads])
            self.happened |= {"grew"} if self.group.desired > was else set()
        if self.state.served and self.random.random() < 0.01:
            self.switch()
        for host in self.group.hosts:
            host.draining = host.is_ready(self.now) and (self.paused or host.draining)
        paused, size = self.state.paused, self.group.desired - self.state.extra
        super().step()
        for host in self.group.hosts:
            host.draining = host.draining and bool(self.paused or host.id in self.state.retiring)
        self.empty_seconds += STEP * bool(paused and not self.group.hosts)
        self.happened |= {self.state.paused, *["woke"] * bool(paused and not self.state.paused)}
        if fleet and fleet.max_hosts:
            assert len(self.group.hosts) <= fleet.max_hosts + 2 * most_extra(fleet.max_hosts)
            if self.state.retiring and self.group.desired - self.state.extra < size:
                self.happened.add("shrank")
        return not self.state.stopped


EVENTS = {
    History: ("scaled", "halted while serving", "returned to Spot", "scheduled stop"),
    Service: ("started", "woke", "grew", "shrank", BY_COMMAND, BY_SCHEDULE, IDLE),
}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "count"), [(History, 3000), (Service, 1000)])
def test_no_history_passes_the_budget_or_costs_a_serving_host(kind, count):
    seen = Counter()
    for seed in range(count):
        history = kind(seed)
        try:
            while history.step() and history.now < START + LONGEST:
                pass
            assert history.billed <= history.config.limits.budget
            assert len(json.dumps(history.state._asdict())) < 4096
        except AssertionError as error:
            error.add_note(f"Seed {seed}, after {history.now - START} seconds.")
            raise
        seen.update([*history.happened, history.state.stopped])
    endings = (BUDGET, LIFETIME, "3 boots failed in a row", "no host could be launched")
    assert all(seen[event] >= 5 for event in (*EVENTS[kind], *endings)), seen


@pytest.mark.parametrize("seed", range(20))
def test_a_fleet_falls_back_and_returns_to_spot_at_full_strength(seed):
    history = History(seed, calm=True)
    fleet, history.lacking = history.config.fleet, {True}
    for _ in range(30):
        history.step()
    assert [host.spot for host in history.serving()] == [False] * fleet.hosts
    history.lacking = set()
    for _ in range(240):
        history.step()
        assert len(history.serving()) >= fleet.hosts
    planned = fleet.on_demand + math.ceil(
        (fleet.hosts - fleet.on_demand) * fleet.on_demand_percent / 100
    )
    assert Counter(history.group.hosts.values()) == Counter(
        {False: planned, True: fleet.hosts - planned}
    )
