"""What AWS's replies say about a deployment. Nothing here calls AWS."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from infer_cli.aws.account import Json
from infer_cli.aws.quotas import drawn_on, raising
from infer_cli.deployment.base import HostStatus, State
from infer_cli.errors import BadInput
from infer_cli.reporting import dollars, duration, indent
from infer_cli.runtime import refusals
from infer_cli.runtime.limits import BUDGET, GuardState, LimitChanges, Meter
from infer_cli.runtime.observed import HostState
from infer_cli.runtime.power import PowerCommand, why_paused

STAGES = {
    "address": "attach the address",
    "keys": "fetch the key and certificate",
    "cpu": "choose cores and memory",
    "settings": "read the tuned settings",
    "disk": "mount the local disk",
    "image": "fetch and try the container images",
    "pull": "give Ollama the model",
    "webui": "start Open WebUI",
    "watchdog": "watch the engine",
    "lifecycle": "keep to the limits",
    "packages": "install packages",
    "build": "build the engine",
    "download": "download the model",
    "load": "load the model",
    "proxy": "start the proxy",
    "worker": "fetch the job's worker",
    "job": "start work",
    "cache": "keep the weights in S3",
    "announce": "say that it is ready",
}
# Logs from hosts of earlier releases have these names.
STAGES |= {"door": STAGES["proxy"], "watch": STAGES["watchdog"], "keeper": STAGES["lifecycle"]}
_NEVER_RAN = re.compile("CREATE_FAILED|ROLLBACK_.*")
# The guard's last line is a stored format. Earlier releases began it with "Stopping".
_REMOVAL = re.compile(
    r"guard (?:Removing|Stopping) \S+: (?P<why>.*?)\.(?: About \$(?P<usd>[\d.]+) in all\.)?$", re.M
)


class BootEvent(NamedTuple):
    host: str
    stage: str
    status: str
    seconds: int
    lines: list[str]

    def headline(self) -> str:
        label = f"{self.stage} ({STAGES.get(self.stage, self.stage)})"
        if self.status == "started":
            return f"{label}: started"
        word = {"done": "done in", "failed": "failed after"}.get(self.status, "running for")
        return f"{label}: {word} {duration(self.seconds)}"


class Failure(NamedTuple):
    summary: str
    lines: list[str]
    fix: str = ""
    capacity: bool = False


@dataclass(frozen=True)
class Snapshot:
    stack_status: str
    owns_stack: bool
    began: float
    instances: list[HostState] = field(default_factory=list)
    wanted: int | None = None
    """The group's size, once there is a group. Hosts that are to replace others do not count."""
    guard: GuardState = field(default_factory=GuardState)
    had_hosts: bool = False
    """Whether a group that is empty has ever launched one."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """What commands have stored."""

    @property
    def paused(self) -> str | None:
        return (
            None if self.guard.stopped else why_paused(self.guard, PowerCommand.among(self.changes))
        )

    @property
    def creating(self) -> bool:
        return self.owns_stack and self.stack_status == "CREATE_IN_PROGRESS"

    @property
    def never_ran(self) -> bool:
        return self.owns_stack and bool(_NEVER_RAN.fullmatch(self.stack_status))

    @property
    def missing(self) -> int:
        """Count the hosts that the group wants and has not launched."""
        return max((self.wanted or 0) - sum(host.alive for host in self.instances), 0)

    def state(self) -> tuple[State, str | None]:
        if self.stack_status == "DELETE_COMPLETE":
            return "stopped", "Its stack has been deleted."
        if self.stack_status == "REVIEW_IN_PROGRESS":
            return "stopped", "Its change set has not been run."
        if self.stack_status == "DELETE_IN_PROGRESS":
            return "stopping", None
        if self.stack_status == "DELETE_FAILED":
            return "failed", "Its stack could not be deleted."
        if self.never_ran:
            return "failed", "Its stack could not be created."
        if reason := self.guard.stopped:
            detail = f"The guard removed its hosts: {reason}. {self.guard.failure or ''}"
            return "stopped", detail.strip()
        if self.paused:
            has_hosts = any(host.alive for host in self.instances)
            draining = " Its hosts go once their requests end." if has_hosts else ""
            return "paused", f"It is stopped, because {self.paused}.{draining}"
        command = PowerCommand.among(self.changes)
        if self.wanted == 0 and (
            self.guard.waking or (command.is_new(self.guard) and command.power == "on")
        ):
            return "starting", None
        # A group may be created empty, and filled a moment later.
        if self.wanted == 0 and (self.had_hosts or not self.stack_status.endswith("_IN_PROGRESS")):
            return "stopped", "Its Auto Scaling group has been emptied."
        serves = not self.creating and any(host.serves for host in self.instances)
        halted = self.guard.halted and (
            f"No more hosts are launched, because {self.guard.halted}. {self.guard.failure}"
        )
        return "ready" if serves else "starting", halted


def host_status(host: HostState, events: list[BootEvent]) -> HostStatus:
    stage = current_stage(event for event in events if event.host == host.id) or "launching"
    if host.ready or not host.alive:
        stage = "ready" if host.serves else "draining" if host.alive else "stopping"
    return HostStatus(
        host.id, host.instance_type, "spot" if host.spot else "on-demand", host.zone, stage
    )


def boot_event(logged: Json) -> BootEvent | None:
    """Parse a host's log event. Anything else, such as a line of the guard's, gives None."""
    try:
        event = json.loads(logged["message"])
        return BootEvent(
            logged["logStreamName"],
            event["stage"],
            event["status"],
            event.get("seconds", 0),
            event.get("lines", []),
        )
    except (ValueError, KeyError, TypeError):
        return None


def log_lines(everything: Iterable[Json]) -> list[str]:
    lines = []
    for logged in sorted(everything, key=lambda event: event["timestamp"]):
        clock = f"{datetime.fromtimestamp(logged['timestamp'] / 1000, UTC):%F %T}"
        if event := boot_event(logged):
            lines.append(f"{clock} {event.host} {event.headline()}")
            lines += indent(event.lines).splitlines()
        elif not logged["message"].startswith(("START ", "END ", "REPORT ", "INIT_")):
            lines.append(f"{clock} guard {logged['message'].rstrip()}")
    return lines


def last_words(lines: list[str]) -> tuple[str | None, float | None]:
    """Find in a deployment's logs why the guard removed it, and what it had cost."""
    last = next(filter(None, map(_REMOVAL.search, reversed(lines))), None)
    return (last["why"], float(last["usd"]) if last["usd"] else None) if last else (None, None)


def current_stage(events: Iterable[BootEvent]) -> str | None:
    """Name the latest host's failed stage, or else the stages that it is in."""
    ordered = list(events)
    last = {event.stage: event.status for event in ordered if event.host == ordered[-1].host}
    failed = [stage for stage, status in last.items() if status == "failed"]
    return ", ".join(failed or [stage for stage in last if last[stage] != "done"]) or None


def stack_failure(newest_first: list[Json]) -> str:
    """Find the first failure among a stack's events. The later ones follow from it."""
    reasons = [
        f"{event['ResourceType']}: {event.get('ResourceStatusReason', event['ResourceStatus'])}"
        for event in reversed(newest_first)
        if event["ResourceStatus"].endswith("FAILED")
        and "cancelled" not in event.get("ResourceStatusReason", "")
    ]
    return reasons[0] if reasons else "CloudFormation gave no reason."


def validation_failures(events: Iterable[Json]) -> list[str]:
    """List each resource that failed validation, with the reason, from DescribeEvents."""
    return sorted(
        f"{event.get('ResourceType', 'The template')} {event.get('LogicalResourceId', '')}".strip()
        + f": {event.get('ValidationStatusReason') or event.get('ValidationName')}"
        + (f" (at {path})" if (path := event.get("ValidationPath")) else "")
        for event in events
        if event.get("EventType") == "VALIDATION_ERROR"
        and event.get("ValidationFailureMode") != "WARN"
        and event.get("ValidationStatus") != "SKIPPED"
    )


def launch_failure(message: str, region: str, instance_type: str | None) -> Failure:
    """Explain a refusal of Auto Scaling's, and say what would cure it."""
    kind, said = refusals.kind_of(message), [message] if message else []
    if kind == refusals.KEY:
        return Failure(
            "EC2 could not encrypt the host's disk.",
            said,
            "The key's policy must let AWSServiceRoleForAutoScaling use it and create grants.",
        )
    if kind == refusals.FREE_PLAN:
        return Failure(
            "The account is on AWS's Free plan, which allows none of these hosts.",
            said,
            "Upgrade it to the paid plan in the console.",
        )
    if kind == refusals.QUOTA:
        quota = drawn_on(instance_type or "", refusals.is_about_spot(message))
        command = quota and raising(quota, region, "VCPUS")
        fix = f"Ask for more: {command}" if command else "`infer-cli doctor` names the quota."
        return Failure("The account's vCPU quota is too low for this host.", said, fix)
    if kind == refusals.CAPACITY:
        summary = f"No zone of {region} has capacity for this host now."
        return Failure(summary, said, "Try again later.", capacity=True)
    return Failure("No host could be launched.", said)


def with_changes(meter: Meter, changes: LimitChanges, now: float) -> Meter:
    """Return the meter under new limits. Refuse a limit that would remove it at once."""
    after = meter._replace(limits=meter.limits.updated(changes))
    for reason, end in after.largest.deadlines.items():
        key = "budget" if reason == BUDGET else "lifetime"
        if key in changes and end < now + 2 * meter.limits.lead_seconds:
            message = f"That {key} would remove it at once."
            if reason == BUDGET:
                spent = dollars(meter.spent(now) or 0)
                message += f" It has spent about {spent}, which counts towards the budget."
            raise BadInput(message, f"Give a larger {key}, or remove it with `infer-cli down`.")
    return after


def check_budget_lasts(grown: Meter, now: float) -> None:
    if grown.largest.deadlines.get(BUDGET, math.inf) < now + 2 * grown.limits.lead_seconds:
        raise BadInput(
            f"With {grown.largest.hosts} hosts, its budget would remove it at once.",
            "Raise that first, with `infer-cli extend --budget`.",
        )
