"""Seeded jobs with a deadline, run against the guard's own decisions.

    python -m tests.rig.deadlines 2000     prints the figures for that many jobs

The world knows each host's true speed, boot and loss. The guard sees only tags and reports.
"""

import json
import math
import sys
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import pairwise
from random import Random

from infer_cli.jobs.shards import Sizing
from infer_cli.planning import figures as planned
from infer_cli.planning.deadline import most_hosts
from infer_cli.planning.figures import WorkloadEstimate, estimate, forecast
from infer_cli.planning.quote import MARGIN
from infer_cli.runtime.decisions import decide
from infer_cli.runtime.limits import GuardState, Limits
from infer_cli.runtime.observed import (
    FleetConfig,
    GroupSize,
    GuardConfig,
    HostState,
    Observation,
    Report,
    SizeRange,
)
from tests.rig.aws.group import NO_SPOT, Group, Refused

START, STEP, USD_A_SECOND, BOOT_TIMEOUT = 10_000, 20, 0.001, 2400
STACK_SECONDS, NOTICE_SECONDS, LEASE_SECONDS, SHUTDOWN_SECONDS = 60, 120, 120, 20


def predict(monkeypatch, row_seconds):
    """Have the planner expect this speed of any host, so that a refit changes no test."""
    rates, each = planned.rates, estimate(row_seconds, 2)
    monkeypatch.setattr(
        planned, "rates", lambda *given: rates(*given)._replace(request_seconds=each)
    )


class Job:
    """What the planner predicts, and what is true."""

    def __init__(self, seed):
        self.seed, random = seed, Random(seed)
        self.allowed = 60 * random.choice([40, 60, 60, 120, 120, 240, 480])
        self.boot = random.uniform(300, 720)
        self.slots = random.choice([1, 4, 16, 64, 256])
        self.row_seconds = random.uniform(5, 90) / self.slots
        hosts = math.exp(random.uniform(math.log(0.4), math.log(16)))
        self.rows = math.ceil(hosts * (self.allowed - self.boot) / self.row_seconds / 1.25)
        quoted = forecast(
            WorkloadEstimate(self.rows, 1, 1, self.allowed),
            *(estimate(self.row_seconds, 2), estimate(self.boot, 2), USD_A_SECOND * 3600, 1),
        )
        self.first = quoted.hosts
        self.quota = random.choice([math.inf, math.inf, math.ceil(self.first * 1.5)])
        self.cap = MARGIN * quoted.usd.value + self.first * BOOT_TIMEOUT * USD_A_SECOND
        if random.random() < 0.4:  # the user's own budget
            self.cap = quoted.usd.value * random.uniform(1, 2.5)
        self.speed = 2 ** random.uniform(-1, 1) / self.row_seconds
        self.true_boot = self.boot * random.uniform(0.7, 1.5)
        self.losses_an_hour = random.choice([0, 0.05, 0.2, 0.5])
        dry = random.uniform(0, self.allowed)
        self.no_spot = (dry, dry + 1800) if random.random() < 0.15 else (0, 0)

    def could_be_in_time(self):
        """The oracle, which shares no code with the guard.

        It knows the true speed and boot, starts with the best number of hosts that the quota
        allows, never measures, and loses to Spot only the mean share of time that boots take.
        """
        lost = self.losses_an_hour * self.true_boot / 3600
        for hosts in range(1, int(min(self.quota, 500)) + 1):
            working = hosts - (hosts - 1) * lost / (1 + lost)
            seconds = self.true_boot + self.rows / self.speed / working
            in_time = STACK_SECONDS + seconds <= self.allowed
            if in_time and hosts * seconds * USD_A_SECOND <= self.cap:
                return True
        return False


@dataclass(eq=False)
class Host:
    id: str
    spot: bool
    launched: float
    booted: float
    speed: float
    lost: float
    ended: float = math.inf
    draining: bool = False
    idle: float = 0
    shards: deque = field(default_factory=deque)
    progress: float = 0
    """In rows, towards the next wave of answers. It is lost with the host."""

    def as_seen(self, now):
        ready = self.booted <= min(now, self.ended)
        return HostState(
            *(self.id, self.launched, now < self.ended, ready),
            active=min(now, self.ended) + 60 * (not self.draining),
            spot=self.spot,
            draining=ready and self.draining,
            booted=self.booted if ready else 0,
        )


class Run:
    def __init__(self, job, paced=True):
        self.job, self.random, self.now = job, Random(job.seed + 10**6), START + STACK_SECONDS
        self.due, self.most = START + job.allowed, most_hosts(job.first, job.quota)
        self.config = GuardConfig(
            Limits(None, None, job.cap, USD_A_SECOND * 3600, 0, job.first, 1),
            *("a", BOOT_TIMEOUT, 1800, {}, FleetConfig(job.first, 1, 0, True)),
            sizes=SizeRange(1, self.most, round(job.boot)) if paced else None,
        )
        sizing, left, self.left = Sizing(job.row_seconds, self.most, job.slots), job.rows, []
        while left:
            self.left.append(min(max(sizing.work(left), job.slots), left))
            left -= self.left[-1]
        self.queue, self.lapsing = deque(range(len(self.left))), []
        self.state, self.hosts, self.stop_at, self.silent_until = GuardState(), [], 0, 0
        self.group = group = Group(self.launch, self.end)
        group.resize(job.first, 0)
        group.base, group.percent = 1, 0
        self.sizes, self.largest, self.warned, self.finished = [job.first], 0, None, None
        self.losses = 0
        self.count()

    def count(self):
        job, pieces = self.job, sum(map(bool, self.left))
        report = Report(self.due, self.now, sum(self.left), pieces, job.row_seconds, job.slots)
        self.report = Report.parse(report.text())

    def launch(self, spot):
        job, random = self.job, self.random
        if spot and job.no_spot[0] <= self.now - START < job.no_spot[1]:
            raise Refused(NO_SPOT)
        rate = job.losses_an_hour / 3600 * spot
        lost = self.now + random.expovariate(rate) if rate else math.inf
        booted = self.now + job.true_boot * random.uniform(0.9, 1.1)
        speed = job.speed * random.uniform(0.85, 1.15)
        self.hosts.append(Host(f"i-{len(self.hosts):017}", spot, self.now, booted, speed, lost))
        return self.hosts[-1]

    def end(self, host):
        host.ended = self.now
        # Unless the host had let its shards go, their claims must lapse.
        self.lapsing += [(self.now + LEASE_SECONDS, shard) for shard in host.shards]
        assert not host.shards or host.lost <= self.now or not self.group.desired, "it had work"

    def work(self, host):
        """Answers come in waves, and some minutes are slower than others."""
        while self.queue and sum(self.left[n] for n in host.shards) < 2 * self.job.slots:
            host.shards.append(self.queue.popleft())
        host.idle = 0 if host.shards else host.idle + STEP
        host.progress += bool(host.shards) * host.speed * STEP * self.random.uniform(0.5, 1.5)
        while host.shards:
            held = sum(self.left[n] for n in host.shards)
            wave = min(held, self.job.slots * max(host.progress // self.job.slots, 1))
            if host.progress < wave:
                return
            host.progress -= wave
            while wave:
                some = min(wave, self.left[host.shards[0]])
                self.left[host.shards[0]] -= some
                wave -= some
                if not self.left[host.shards[0]]:
                    host.shards.popleft()
            if self.queue and not host.shards:
                host.shards.append(self.queue.popleft())

    def tick(self):
        group = self.group
        hosts = [host.as_seen(self.now) for host in self.hosts if self.now < host.ended + 3600]
        size = GroupSize(group.maximum, group.desired, group.base)
        refusals = group.activities[:10] if len(group.hosts) < group.desired else ()
        seen = Observation(START, self.now, size, hosts, refusals, report=self.report)
        decision = decide(self.config, seen, self.state)
        stored = json.dumps(decision.state._asdict())
        assert len(stored) < 3000
        state = self.state = GuardState.from_stored(json.loads(stored))
        self.stop_at = state.stop_scheduled
        for host in [host for host in group.hosts if host.id in decision.retired]:
            group.remove(host)
        group.resize(*decision.size)
        if (hosts := state.outlook.get("hosts", self.job.first)) != self.sizes[-1]:
            self.sizes.append(hosts)
        if state.outlook.get("late"):
            self.warned = self.warned or self.now

    def step(self):
        group, told = self.group, self.state.retiring
        for host in list(group.hosts):
            is_told = host.id in told and self.now >= told[host.id] + 60
            if is_told or self.now >= host.lost - NOTICE_SECONDS:
                self.queue.extendleft(host.shards)
                host.draining, host.shards = True, deque()
            if self.now >= host.lost:
                self.losses += 1
                group.remove(host)
            elif host.spot and host.idle > 1.5 * LEASE_SECONDS:
                group.remove(host)
                group.desired -= 1
        self.queue.extendleft(shard for at, shard in self.lapsing if at <= self.now)
        self.lapsing = [(at, shard) for at, shard in self.lapsing if at > self.now]
        if (self.now - START) % 60 == 0 and self.now >= self.silent_until:
            self.tick()
            if self.random.random() < 0.003:
                self.silent_until = self.now + self.random.choice([120, 600])
        if 0 < self.stop_at < self.now + STEP:
            group.resize(desired=0)
        group.advance(self.now)
        self.largest = max(self.largest, len(group.hosts))
        working = [host for host in group.hosts if host.booted <= self.now and not host.draining]
        for host in working:
            self.work(host)
        self.now += STEP
        if working and (self.now - START) % 60 == 20:
            self.count()

    def to_end(self):
        while any(self.left) and (self.group.desired or not self.hosts):
            self.step()
        self.finished = math.inf if any(self.left) else self.now
        # The guard ends the hosts within a minute of the last row, or the scheduled stop does.
        last = min(self.now + 60, self.stop_at or math.inf)
        seconds = sum(min(h.ended, last) + SHUTDOWN_SECONDS - h.launched for h in self.hosts)
        self.billed = seconds * USD_A_SECOND
        return self

    @property
    def turns(self):
        """How often its size changed direction. Hosts that leave at the end do not count."""
        steps = [b > a for a, b in pairwise(self.sizes)]
        while steps and not steps[-1]:
            steps.pop()
        return sum(a != b for a, b in pairwise(steps))


def figures(seeds, paced=True):
    seen = Counter()
    for seed in seeds:
        run = Run(job := Job(seed), paced).to_end()
        met, could = run.finished <= run.due, job.could_be_in_time()
        early = bool(run.warned) and run.warned <= START + job.allowed * 0.75
        found = {
            "jobs": True,
            "could": could,
            "could, and did": could and met,
            "passed the cap": run.billed > job.cap,
            "passed the most hosts": run.largest > run.most,
            "grew": max(run.sizes) > job.first,
            "grew from one host": max(run.sizes) > job.first == 1,
            "dropped hosts": any(host.draining and host.ended < host.lost for host in run.hosts),
            "lost a Spot host": run.losses > 0,
            "turned more than twice": run.turns > 2,
            "late": not met,
            "late, and warned": not met and bool(run.warned),
            "late, and warned with a quarter of the time left": not met and early,
            "in time, and warned": met and bool(run.warned),
        }
        seen.update({name: int(value) for name, value in found.items()})
    return seen


if __name__ == "__main__":
    for label, paced in (("Measuring", True), ("With the first size kept", False)):
        print(label, json.dumps(figures(range(int(sys.argv[1])), paced), indent=2))
