"""What the guard is told by its stack, and what it sees of AWS each minute."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from infer_cli.naming import ACTIVE_TAG, BOOT_TAG, KEY_TAG, READY_TAG, SSH_KEY_TAG
from infer_cli.runtime.limits import Limits, SizeChanges, is_amount
from infer_cli.runtime.power import PowerCommand

Json = dict[str, Any]
# Why EC2 says that a host ended, when the host had no part in it.
_ENDED_FROM_OUTSIDE = ("Client.UserInitiated", "Server.Spot")
MOST_HOSTS = 500
REPORT_TAG = "infer-cli:progress"  # on the group, from a batch that is attached


class SizeRange(NamedTuple):
    """The sizes that a fleet may be given to meet its deadline."""

    least: int
    most: int
    boot_seconds: int  # as estimated


class Report(NamedTuple):
    """How far a batch with a deadline has come. This is a stored format, short enough for a tag."""

    due: float
    at: float
    left: float  # in rows of the mean length
    pieces: int  # the most hosts that could share that work
    row_seconds: float  # what such a row was estimated to add to a busy host's time
    slots: int  # how many a host answers at once

    @property
    def answer_seconds(self) -> float:
        return self.slots * self.row_seconds

    def text(self) -> str:
        return " ".join(["1", *(str(round(value, 6)) for value in self)])

    @classmethod
    def parse(cls, text: str) -> Report | None:
        """Read a report, or return None if it is missing or damaged."""
        try:
            version, due, at, left, pieces, row_seconds, slots = numbers = [
                float(word) for word in text.split()
            ]
        except ValueError:
            return None
        if version != 1 or not row_seconds or not all(0 <= number < 1e12 for number in numbers):
            return None
        return cls(due, at, left, int(pieces), max(row_seconds, 1e-6), int(slots))


class FleetConfig(NamedTuple):
    hosts: int
    on_demand: int
    on_demand_percent: int
    fallback: bool  # whether On-Demand hosts may stand in for Spot
    scaled_at: int = 0
    max_hosts: int = 0  # to which Auto Scaling may grow it, if it scales by itself
    target_load: float = 0  # the requests in flight that a host should then have

    def updated(self, changes: Mapping[str, Any]) -> FleetConfig:
        known = SizeChanges.__annotations__
        valid: Json = {k: int(v) for k, v in changes.items() if k in known and is_amount(v)}
        return self._replace(**valid)


class GuardConfig(NamedTuple):
    """What the stack tells the guard, in the environment variable CONFIG."""

    limits: Limits
    recipe: str  # identifies the hosts' settings
    boot_timeout: int
    capacity_wait: int
    prices: Mapping[str, float]  # dollars an hour for a host of each instance type
    fleet: FleetConfig | None = None
    spend_prefix: str | None = None  # where in S3 a job's cost is recorded
    notice: Mapping[str, Any] = {}  # for --notify: the topic, job, output and delivery's key
    name: str = ""
    schedule: str | None = None
    pauses_when_idle: bool = False
    command: PowerCommand = PowerCommand()
    sizes: SizeRange | None = None  # if it has a deadline
    report_key: str | None = None  # where in S3 a job's hosts report

    def to_json(self) -> str:
        parts = {"limits": self.limits._asdict(), "fleet": self.fleet and self.fleet._asdict()}
        return json.dumps(self._asdict() | parts)

    @classmethod
    def from_json(cls, text: str) -> GuardConfig:
        fields = json.loads(text)
        fleet = fields["fleet"] and FleetConfig(**fields["fleet"])
        parts = {"limits": Limits(**fields["limits"]), "fleet": fleet, "command": PowerCommand()}
        parts["sizes"] = fields["sizes"] and SizeRange(*fields["sizes"])
        return cls(**fields | parts)

    def updated(self, changes: Mapping[str, Any]) -> GuardConfig:
        """Apply what `extend`, `scale`, `stop` and `start` have stored."""
        fleet = self.fleet and self.fleet.updated(changes)
        return self._replace(
            limits=self.limits.updated(changes),
            fleet=fleet,
            command=PowerCommand.among(changes),
            pauses_when_idle=self.pauses_when_idle or changes.get("on_idle") == "stop",
        )


class HostState(NamedTuple):
    """A host as EC2 describes it, for the guard and for the commands."""

    id: str
    launched: float
    alive: bool
    ready: bool
    active: float = 0  # until when it has said that it is in use
    spot: bool = False
    draining: bool = False
    finished: bool = False
    booted: float = 0  # when its boot ended, if it has said so
    failure: str | None = None  # why its boot failed, if the fault was its own
    instance_type: str = ""
    zone: str | None = None
    address: str | None = None
    ssh_key: str | None = None
    key: str = ""  # the mark of the last `rotate-key` that it has carried out

    @property
    def serves(self) -> bool:
        return self.alive and self.ready and not self.draining

    @classmethod
    def described(cls, found: Json) -> HostState:
        """Read one instance in the reply to DescribeInstances."""
        tags = {tag["Key"]: tag["Value"] for tag in found.get("Tags", [])}
        active, ready = tags.get(ACTIVE_TAG, ""), tags.get(READY_TAG)
        booted, _, failure = tags.get(BOOT_TAG, "").partition(" ")
        alive = found["State"]["Name"] in ("pending", "running")
        code = found.get("StateReason", {}).get("Code", "")
        if code and not (alive or ready or failure or code.startswith(_ENDED_FROM_OUTSIDE)):
            failure = f"The host ended while it booted: {code}"
        return cls(
            found["InstanceId"],
            found["LaunchTime"].timestamp(),
            alive,
            ready=ready is not None,
            active=int(active) if active.isdecimal() else 0,
            spot=found.get("InstanceLifecycle") == "spot",
            draining=ready not in (None, "true"),
            finished=ready == "finished",
            booted=int(booted) if booted.isdecimal() else 0,
            failure=failure or None,
            instance_type=found.get("InstanceType", ""),
            zone=found.get("Placement", {}).get("AvailabilityZone"),
            address=found.get("PublicIpAddress"),
            ssh_key=tags.get(SSH_KEY_TAG),
            key=tags.get(KEY_TAG, ""),
        )


class GroupSize(NamedTuple):
    maximum: int
    desired: int
    base: int = 0  # how many hosts are On-Demand before the percentage applies

    @classmethod
    def described(cls, group: Json) -> GroupSize:
        """Read one group in the reply to DescribeAutoScalingGroups."""
        shares = group.get("MixedInstancesPolicy", {}).get("InstancesDistribution", {})
        base = shares.get("OnDemandBaseCapacity", 0)
        return cls(group.get("MaxSize", 0), group.get("DesiredCapacity", 0), base)

    def request(self, group: Json) -> Json:
        """Make the fields of UpdateAutoScalingGroup that give a described group this size.

        Auto Scaling refuses a MaxSize below the On-Demand base, so the base shrinks with it.
        """
        request: Json = {"MinSize": 0, "MaxSize": self.maximum, "DesiredCapacity": self.desired}
        if (base := min(self.base, self.maximum)) != self.described(group).base:
            shares = {"OnDemandBaseCapacity": base}
            request["MixedInstancesPolicy"] = {"InstancesDistribution": shares}
        return request


EMPTY = GroupSize(0, 0)


class Observation(NamedTuple):
    began: float
    now: float
    size: GroupSize
    hosts: Sequence[HostState]
    refusals: Sequence[str] = ()  # of the latest launches, newest first; empty for a success
    updating: bool = False  # whether CloudFormation is changing the stack
    loads: Sequence[float] = ()  # the requests in flight on all hosts, in each of the last minutes
    report: Report | None = None

    @property
    def alive(self) -> list[HostState]:
        return [host for host in self.hosts if host.alive]
