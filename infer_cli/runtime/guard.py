"""The Lambda function that stops a deployment on time, with nobody watching.

`decide` is pure. `handler` reads the deployment from AWS and carries the decision out.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import boto3

from infer_cli.runtime.limits import IDLE, GuardState, Limits, Meter
from infer_cli.runtime.parameters import stored_object

FAILED_BOOT_LIMIT = 3
SPOT_REFUSALS, SPOT_SECONDS = 3, 180
Json = dict[str, Any]


class GuardConfig(NamedTuple):
    """What the stack tells the guard, in the environment variable CONFIG."""

    limits: Limits
    recipe: str  # identifies the hosts' settings
    boot_timeout: int
    group: str
    state_parameter: str
    limits_parameter: str
    ready_tag: str
    active_tag: str
    fallback: bool  # whether On-Demand hosts may stand in for Spot
    spend_prefix: str | None  # where in S3 a job's cost is recorded

    def to_json(self) -> str:
        return json.dumps(self._asdict() | {"limits": self.limits._asdict()})

    @classmethod
    def from_json(cls, text: str) -> GuardConfig:
        fields = json.loads(text)
        return cls(**fields | {"limits": Limits(**fields["limits"])})


class HostState(NamedTuple):
    id: str
    launched: float
    alive: bool
    ready: bool
    active: float = 0  # until when it has said that it is in use
    spot: bool = False
    reclaimed: bool = False  # by AWS, which does not count as a failed boot
    finished: bool = False


class Decision(NamedTuple):
    state: GuardState
    overdue: list[str]  # hosts to replace, because their boot has taken too long


def _reason_to_stop(meter: Meter, now: float, hosts: list[HostState], failed: int) -> str | None:
    limits, state, ends = meter.limits, meter.state, meter.deadlines
    if state.stopped:
        return state.stopped
    if any(host.finished for host in hosts):
        return "its job is done"
    if meter.stop_at is not None and now + limits.lead_seconds >= meter.stop_at:
        return min(ends, key=ends.__getitem__)
    if limits.idle is not None and now - state.active >= limits.idle:
        return IDLE
    if failed >= FAILED_BOOT_LIMIT:
        return f"{FAILED_BOOT_LIMIT} boots failed in a row"
    # CloudFormation may create a group empty, and fill it a moment later.
    emptied = not state.wanted and (state.last_good or state.unready)
    if emptied and any((limits.lifetime, limits.idle, limits.budget, limits.renewal)):
        return "its last host has left"
    return None


def decide(
    began: float,
    now: float,
    config: GuardConfig,
    wanted: int,
    hosts: list[HostState],
    state: GuardState,
) -> Decision:
    """Return the next state, in which `stopped` is the reason to stop, and the hosts to replace.

    EC2 forgets a terminated host within about an hour, so the state remembers those that were
    launched after the last good one and have not become ready.
    """
    if state.recipe != config.recipe:  # failures under other settings no longer count
        state = GuardState(recipe=config.recipe, spent=state.spent, at=state.at)
    last_good = max([state.last_good] + [h.launched for h in hosts if h.ready])
    if wanted < state.wanted:  # hosts that are scaled away while they boot have not failed
        last_good = max([last_good] + [h.launched for h in hosts])
    seen = {**state.unready, **{h.id: 0 if h.reclaimed else h.launched for h in hosts}}
    unready = {host: launched for host, launched in seen.items() if launched > last_good}
    alive = [h for h in hosts if h.alive]
    overdue = [h.id for h in alive if not h.ready and now - h.launched > config.boot_timeout]
    booting = unready.keys() & {h.id for h in alive if h.id not in overdue}
    failed = unready.keys() - booting
    # The idle clock runs only while a host is ready.
    last_uses = [max(h.active, h.launched) for h in alive if h.ready] or [now]
    state = state._replace(
        last_good=last_good,
        # A parameter holds 4 KB, so only this many are remembered.
        unready={host: unready[host] for host in sorted(failed)[:9] + sorted(booting)[:50]},
        active=max(state.active, *last_uses),
        used=max([state.used] + [h.active for h in hosts if h.ready]),
        wanted=wanted,
        short_since=(state.short_since or now) if len(alive) < wanted else 0,
    )
    meter = Meter(config.limits, state, began, max(wanted, len(alive)))
    state = state._replace(
        stopped=_reason_to_stop(meter, now, hosts, len(failed)),
        spent=round(meter.spent(now) or state.spent, 6),
        at=max(now, state.at or 0),
    )
    return Decision(state, overdue)


def on_demand_needed(
    wanted: int, hosts: list[HostState], short_for: float, activities: list[Json]
) -> int:
    """How many hosts must be On-Demand if Spot keeps failing. `activities` are newest first."""
    refused = [
        activity["StatusCode"] in ("Failed", "Cancelled")
        and "spot" in activity.get("StatusMessage", "").lower()
        for activity in activities
    ]
    lasting = any(refused[:3]) and (sum(refused) >= SPOT_REFUSALS or short_for >= SPOT_SECONDS)
    return wanted - sum(h.alive and h.spot for h in hosts) if lasting else 0


def _fall_back(scaling: Any, group: Json, hosts: list[HostState], short_for: float) -> None:
    """Buy On-Demand in place of Spot. The budget already counts every host at that price."""
    named = {"AutoScalingGroupName": group["AutoScalingGroupName"]}
    activities = scaling.describe_scaling_activities(**named, MaxRecords=10)["Activities"]
    base = on_demand_needed(group["DesiredCapacity"], hosts, short_for, activities)
    if base > group["MixedInstancesPolicy"]["InstancesDistribution"]["OnDemandBaseCapacity"]:
        print(f"Spot launches keep failing, so {base} of the hosts will be On-Demand.")
        policy = {"InstancesDistribution": {"OnDemandBaseCapacity": base}}
        scaling.update_auto_scaling_group(**named, MixedInstancesPolicy=policy)


def _hosts(config: GuardConfig, since: float) -> list[HostState]:
    ours = [{"Name": "tag:aws:autoscaling:groupName", "Values": [config.group]}]
    pages = boto3.client("ec2").get_paginator("describe_instances").paginate(Filters=ours)
    hosts = []
    for found in pages.search("Reservations[].Instances[]"):
        tags = {tag["Key"]: tag["Value"] for tag in found.get("Tags", [])}
        active, ready = tags.get(config.active_tag, ""), tags.get(config.ready_tag)
        host = HostState(
            found["InstanceId"],
            found["LaunchTime"].timestamp(),
            found["State"]["Name"] in ("pending", "running"),
            ready is not None,
            int(active) if active.isdecimal() else 0,
            found.get("InstanceLifecycle") == "spot",
            "Spot" in found.get("StateReason", {}).get("Code", ""),
            ready == "finished",
        )
        # An earlier deployment may have had the same name. Launch times are whole seconds.
        if host.launched >= int(since):
            hosts.append(host)
    return hosts


def _stored(ssm: Any, name: str) -> Json:
    try:
        return stored_object(ssm.get_parameter(Name=name)["Parameter"]["Value"])
    except ssm.exceptions.ParameterNotFound:
        return {}


def handler(event: Json, context: object) -> None:
    config = GuardConfig.from_json(os.environ["CONFIG"])
    stack, role = os.environ["STACK"], os.environ.get("CLEANUP_ROLE")
    scaling, ssm = boto3.client("autoscaling"), boto3.client("ssm")
    stacks = boto3.client("cloudformation")
    now = datetime.fromisoformat(event["time"]).timestamp()
    named = {"AutoScalingGroupName": config.group}
    found = scaling.describe_auto_scaling_groups(AutoScalingGroupNames=[config.group])
    group = next(iter(found["AutoScalingGroups"]), None)
    if role:
        described = stacks.describe_stacks(StackName=stack)["Stacks"][0]
        if described["StackStatus"] == "DELETE_IN_PROGRESS":
            return
        began = described["CreationTime"].timestamp()
    elif group:  # a user's own stack may be far older than the deployment in it
        began = group["CreatedTime"].timestamp()
    else:
        return

    config = config._replace(limits=config.limits.updated(_stored(ssm, config.limits_parameter)))
    before = GuardState.from_stored(_stored(ssm, config.state_parameter))
    hosts = _hosts(config, began)
    wanted = group["DesiredCapacity"] if group else config.limits.hosts
    state, overdue = decide(began, now, config, wanted, hosts, before)
    errors: list[Exception] = []

    def attempt(step: Callable[..., object], *words: Any, **request: Any) -> None:
        """Put an error off until the end, so that the later steps still stop the bill."""
        try:
            step(*words, **request)
        except Exception as error:
            errors.append(error)

    if state.stopped and group and group["MaxSize"]:
        cost = f"About ${state.spent:.2f} in all."
        print(f"Stopping {config.group}: {state.stopped}. {cost}")
        attempt(scaling.update_auto_scaling_group, **named, MinSize=0, MaxSize=0, DesiredCapacity=0)
    attempt(
        ssm.put_parameter,
        Name=config.state_parameter,
        Value=json.dumps(state._asdict()),
        Type="String",
        Overwrite=True,
    )
    if config.spend_prefix:  # a job's cost outlives its fleets
        note = json.dumps({"version": 1, "usd": state.spent, "stopped": state.stopped})
        key = config.spend_prefix + stack.rpartition("/")[2]
        attempt(boto3.client("s3").put_object, Bucket=os.environ["BUCKET"], Key=key, Body=note)
    if not state.stopped:
        for host in overdue:
            print(f"Replacing {host}, which did not finish booting in time.")
            attempt(
                scaling.terminate_instance_in_auto_scaling_group,
                InstanceId=host,
                ShouldDecrementDesiredCapacity=False,
            )
        if config.fallback and group and state.short_since:
            attempt(_fall_back, scaling, group, hosts, now - state.short_since)
    elif role:
        attempt(stacks.delete_stack, StackName=stack, RoleARN=role)
    if errors:
        raise errors[0]
