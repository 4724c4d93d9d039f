"""The Lambda function that stops a deployment on time, with nobody watching.

With `runtime/limits.py`, this is its whole source. `decide` is pure; `handler` looks and acts.
"""

import json
import os
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import boto3

from infer_cli.runtime.limits import IDLE, deadlines, lead, rate, spent

FAILED_BOOT_LIMIT = 3
SPOT_REFUSALS, SPOT_SECONDS = 3, 180
Json = dict[str, Any]


class HostState(NamedTuple):
    id: str
    launched: float
    alive: bool
    ready: bool
    active: float = 0  # until when it has said that it is in use
    spot: bool = False
    reclaimed: bool = False  # by AWS, which is no fault of its boot
    finished: bool = False


class Decision(NamedTuple):
    state: Json
    overdue: list[str]


def decide(
    began: float, now: float, terms: Json, wanted: int, hosts: list[HostState], state: Json
) -> Decision:
    """The next state, in which `stopped` is the reason to stop, and the hosts to give up on.

    EC2 forgets a terminated host within about an hour, so the state remembers those that were
    launched after the last good one and have not become ready.
    """
    if state.get("recipe") != terms["recipe"]:  # new hosts are forgiven the old ones' faults
        state = {key: state[key] for key in ("version", "spent", "at") if key in state}
    last_good = max([state.get("last_good", 0)] + [h.launched for h in hosts if h.ready])
    if wanted < state.get("wanted", 0):  # hosts that are sent away while they boot have not failed
        last_good = max([last_good] + [h.launched for h in hosts])
    seen = state.get("unready", {}) | {h.id: 0 if h.reclaimed else h.launched for h in hosts}
    unready = {host: launched for host, launched in seen.items() if launched > last_good}
    alive = [h for h in hosts if h.alive]
    overdue = [h.id for h in alive if not h.ready and now - h.launched > terms["boot_timeout"]]
    hopeful = {h.id for h in alive if h.id not in overdue}
    failed = unready.keys() - hopeful
    # The idle clock runs only while a host is ready.
    marks = [max(h.active, h.launched) for h in alive if h.ready] or [now]
    active = max(state.get("active", 0), *marks)
    state = state | {"used": max([state.get("used", 0)] + [h.active for h in hosts if h.ready])}

    hourly = rate(terms, max(wanted, len(alive)))
    ends = deadlines(terms, state, began, hourly)
    reasons = [state.get("stopped"), any(h.finished for h in hosts) and "its job is done"]
    reasons += [
        reason for reason in sorted(ends, key=ends.__getitem__) if now + lead(terms) >= ends[reason]
    ]
    if terms["idle"] is not None and now - active >= terms["idle"]:
        reasons.append(IDLE)
    if len(failed) >= FAILED_BOOT_LIMIT:
        reasons.append(f"{FAILED_BOOT_LIMIT} boots failed in a row")
    # CloudFormation may make a group empty, and fill it a moment later.
    if (
        not wanted
        and (last_good or unready)
        and any(terms[key] for key in ("lifetime", "idle", "budget", "renewal"))
    ):
        reasons.append("its last host has left")
    changes = {
        "recipe": terms["recipe"],
        "last_good": last_good,
        "unready": {
            host: unready[host]
            for host in sorted(failed)[:9] + sorted(hopeful)[:50]
            if host in unready
        },
        "active": active,
        "wanted": wanted,
        "short_since": len(alive) < wanted and (state.get("short_since") or now),
        "spent": round(spent(state, began, now, hourly), 6),
        "at": max(now, state.get("at", 0)),
        "stopped": next(filter(None, reasons), None),
    }
    return Decision(state | changes, overdue)


def on_demand_needed(
    wanted: int, hosts: list[HostState], short_for: float, activities: list[Json]
) -> int:
    """How many hosts must be On-Demand, if Spot launches keep failing. The newest comes first."""
    refused = [
        activity["StatusCode"] in ("Failed", "Cancelled")
        and "spot" in activity.get("StatusMessage", "").lower()
        for activity in activities
    ]
    lasting = any(refused[:3]) and (sum(refused) >= SPOT_REFUSALS or short_for >= SPOT_SECONDS)
    return wanted - sum(h.alive and h.spot for h in hosts) if lasting else 0


def _fall_back(scaling: Any, group: Json, hosts: list[HostState], short_for: float) -> None:
    """The budget already counts every host at its On-Demand price."""
    named = {"AutoScalingGroupName": group["AutoScalingGroupName"]}
    activities = scaling.describe_scaling_activities(**named, MaxRecords=10)["Activities"]
    base = on_demand_needed(group["DesiredCapacity"], hosts, short_for, activities)
    if base > group["MixedInstancesPolicy"]["InstancesDistribution"]["OnDemandBaseCapacity"]:
        print(f"Spot launches keep failing, so {base} of the hosts will be On-Demand.")
        policy = {"InstancesDistribution": {"OnDemandBaseCapacity": base}}
        scaling.update_auto_scaling_group(**named, MixedInstancesPolicy=policy)


def _hosts(config: Json, since: float) -> list[HostState]:
    ours = [{"Name": "tag:aws:autoscaling:groupName", "Values": [config["group"]]}]
    pages = boto3.client("ec2").get_paginator("describe_instances").paginate(Filters=ours)
    hosts = []
    for found in pages.search("Reservations[].Instances[]"):
        tags = {tag["Key"]: tag["Value"] for tag in found.get("Tags", [])}
        active, ready = tags.get(config["active_tag"], ""), tags.get(config["ready_tag"])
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
    """One that is missing or damaged must not disarm the guard."""
    try:
        return dict(json.loads(ssm.get_parameter(Name=name)["Parameter"]["Value"]))
    except (ssm.exceptions.ParameterNotFound, ValueError, TypeError):
        return {}


def handler(event: Json, context: object) -> None:
    config = json.loads(os.environ["CONFIG"])
    stack, role = os.environ["STACK"], os.environ.get("CLEANUP_ROLE")
    scaling, ssm = boto3.client("autoscaling"), boto3.client("ssm")
    stacks = boto3.client("cloudformation")
    now = datetime.fromisoformat(event["time"]).timestamp()
    named = {"AutoScalingGroupName": config["group"]}
    found = scaling.describe_auto_scaling_groups(AutoScalingGroupNames=[config["group"]])
    group = next(iter(found["AutoScalingGroups"]), None)
    if role:
        whole = stacks.describe_stacks(StackName=stack)["Stacks"][0]
        if whole["StackStatus"] == "DELETE_IN_PROGRESS":
            return
        began = whole["CreationTime"].timestamp()
    elif group:  # a user's own stack may be far older than the deployment in it
        began = group["CreatedTime"].timestamp()
    else:
        return

    terms = config | _stored(ssm, config["limits"])
    before, hosts = _stored(ssm, config["state"]), _hosts(config, began)
    wanted = group["DesiredCapacity"] if group else config["hosts"]
    state, overdue = decide(began, now, terms, wanted, hosts, before)
    errors: list[Exception] = []

    def attempt(step: Callable[..., object], *words: Any, **request: Any) -> None:
        """No failure may keep a later step from stopping the bill."""
        try:
            step(*words, **request)
        except Exception as error:
            errors.append(error)

    if state["stopped"] and group and group["MaxSize"]:
        cost = f"About ${state['spent']:.2f} in all."
        print(f"Stopping {config['group']}: {state['stopped']}. {cost}")
        attempt(scaling.update_auto_scaling_group, **named, MinSize=0, MaxSize=0, DesiredCapacity=0)
    attempt(
        ssm.put_parameter,
        Name=config["state"],
        Value=json.dumps(state),
        Type="String",
        Overwrite=True,
    )
    if config["spend"]:  # a job's cost outlives its fleets
        note = json.dumps({"version": 1, "usd": state["spent"], "stopped": state["stopped"]})
        key = config["spend"] + stack.rpartition("/")[2]
        attempt(boto3.client("s3").put_object, Bucket=os.environ["BUCKET"], Key=key, Body=note)
    if not state["stopped"]:
        for host in overdue:
            print(f"Replacing {host}, which did not finish booting in time.")
            attempt(
                scaling.terminate_instance_in_auto_scaling_group,
                InstanceId=host,
                ShouldDecrementDesiredCapacity=False,
            )
        if config["fallback"] and group and state["short_since"]:
            attempt(_fall_back, scaling, group, hosts, now - state["short_since"])
    elif role:
        attempt(stacks.delete_stack, StackName=stack, RoleARN=role)
    if errors:
        raise errors[0]
