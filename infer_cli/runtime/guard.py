"""The Lambda function that looks after a deployment, with nobody watching.

It reads the deployment from AWS, asks `decide`, and carries the decision out.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import boto3

from infer_cli.naming import AwsNames
from infer_cli.runtime import metrics
from infer_cli.runtime.deadline import Outlook
from infer_cli.runtime.decisions import Decision, decide
from infer_cli.runtime.limits import BUDGET, JOB_DONE, STOP_ACTION, GuardState, stop_action
from infer_cli.runtime.observed import (
    EMPTY,
    REPORT_TAG,
    GroupSize,
    GuardConfig,
    HostState,
    Json,
    Observation,
    Report,
)
from infer_cli.runtime.parameters import storable, stored_object
from infer_cli.runtime.purchasing import QUIET_MINUTES
from infer_cli.runtime.signals import signal_stack

_LATEST_LAUNCHES = 10


def notification(
    notice: Mapping[str, Any], state: GuardState, delivery: Mapping[str, Any], region: str
) -> dict[str, Any]:
    """Make the SNS request for --notify. A host leaves `delivery` after writing the output."""
    written = bool(delivery) and not delivery.get("error")
    reason = delivery.get("error") or " ".join(filter(None, [f"{state.stopped}.", state.failure]))
    status = "out_of_budget" if state.stopped == BUDGET else "failed"
    if written or (state.stopped == JOB_DONE and not delivery):
        status, reason = "done", None
    elif status == "out_of_budget":
        reason += f" To go on: infer-cli resume {notice['job']} --region {region}"
    return _message(notice, state, status, reason, delivery)


def warning(notice: Mapping[str, Any], state: GuardState, name: str, region: str) -> dict[str, Any]:
    """Make the SNS request that says that a job will miss its deadline."""
    reason = Outlook.from_stored(state.outlook).warning(name, f"--region {region}")
    return _message(notice, state, "late", reason, {})


def _message(
    notice: Mapping[str, Any],
    state: GuardState,
    status: str,
    reason: str | None,
    delivery: Mapping[str, Any],
) -> dict[str, Any]:
    written = bool(delivery) and not delivery.get("error")
    fields = {
        "version": 1,
        "job": notice["job"],
        "status": status,
        "reason": reason,
        "output": notice["output"] if written else None,
        "rows": delivery.get("rows"),
        "failed": delivery.get("failed"),
        "usd": round(state.spent, 2),
    }
    return {
        "TopicArn": notice["topic"],
        "Subject": f"infer-cli: {notice['job']}: {status.replace('_', ' ')}",
        "Message": json.dumps(fields),
        "MessageAttributes": {"status": {"DataType": "String", "StringValue": status}},
    }


class _Tick:
    """One minute's work."""

    def __init__(self) -> None:
        self.config = GuardConfig.from_json(os.environ["CONFIG"])
        self.names = AwsNames(self.config.name)
        self.stack_id, self.role = os.environ["STACK"], os.environ.get("CLEANUP_ROLE")
        self.scaling, self.ssm = boto3.client("autoscaling"), boto3.client("ssm")
        self.stacks = boto3.client("cloudformation")
        self.named: Json = {"AutoScalingGroupName": self.names.group}
        self.errors: list[Exception] = []
        self.stack = self.stacks.describe_stacks(StackName=self.stack_id)["Stacks"][0]
        self.status: str = self.stack["StackStatus"]
        found = self.scaling.describe_auto_scaling_groups(AutoScalingGroupNames=[self.names.group])
        self.group: Json = dict(next(iter(found["AutoScalingGroups"]), {}))

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Put an error off until the end, so that the later steps still end the bill."""
        try:
            yield
        except Exception as error:
            self.errors.append(error)

    def stored(self, name: str) -> Json:
        try:
            return stored_object(self.ssm.get_parameter(Name=name)["Parameter"]["Value"])
        except self.ssm.exceptions.ParameterNotFound:
            return {}

    def loads(self, now: float) -> list[float]:
        asked: Json = {"Namespace": metrics.NAMESPACE, "MetricName": metrics.IN_FLIGHT}
        asked |= {"Dimensions": metrics.dimensions(self.config.name), "Statistics": ["Sum"]}
        asked |= {"StartTime": now - 60 * QUIET_MINUTES, "EndTime": now, "Period": 60}
        found = boto3.client("cloudwatch").get_metric_statistics(**asked)
        return [point["Sum"] for point in found["Datapoints"]]

    def observe(self, now: float) -> Observation:
        # A user's own stack may be far older than the deployment in it.
        began = (self.stack["CreationTime"] if self.role else self.group["CreatedTime"]).timestamp()
        ours: Any = [{"Name": "tag:aws:autoscaling:groupName", "Values": [self.names.group]}]
        pages = boto3.client("ec2").get_paginator("describe_instances").paginate(Filters=ours)
        listed = pages.search("Reservations[].Instances[]")
        hosts = [HostState.described(found) for found in listed]
        # An earlier deployment may have had the same name. Launch times are whole seconds.
        hosts = [host for host in hosts if host.launched >= int(began)]
        updating = self.status.startswith("UPDATE_") and self.status.endswith("_IN_PROGRESS")
        seen = Observation(began, now, GroupSize.described(self.group), hosts, (), updating)
        if len(seen.alive) < seen.size.desired:
            with self.going_on():
                seen = seen._replace(refusals=self.refusals())
        if self.config.fleet and self.config.fleet.max_hosts and seen.alive[1:]:
            with self.going_on():
                seen = seen._replace(loads=self.loads(now))
        if self.config.sizes:
            with self.going_on():
                seen = seen._replace(report=self.report())
        return seen

    def in_bucket(self, key: str) -> str:
        """Read one of a job's objects. One that does not exist yet is empty."""
        s3 = boto3.client("s3")
        with suppress(s3.exceptions.ClientError):
            found = s3.get_object(Bucket=os.environ["BUCKET"], Key=key)
            return str(found["Body"].read(), errors="replace")
        return ""

    def report(self) -> Report | None:
        if key := self.config.report_key:
            return Report.parse(self.in_bucket(key))
        tags = {tag["Key"]: tag["Value"] for tag in self.group.get("Tags", ())}
        return Report.parse(tags.get(REPORT_TAG, ""))

    def refusals(self) -> list[str]:
        found = self.scaling.describe_scaling_activities(**self.named, MaxRecords=_LATEST_LAUNCHES)
        return [
            one.get("StatusMessage", "") if one["StatusCode"] in ("Failed", "Cancelled") else ""
            for one in found["Activities"]
        ]

    def suspend(self, state: GuardState) -> None:
        """Suspend launches if they are halted, and a fleet's balancing across zones.

        Balancing would end hosts that work, before their successors are ready.
        """
        held = {entry["ProcessName"] for entry in self.group.get("SuspendedProcesses", ())}
        wanted = {"AZRebalance": self.config.fleet, "Launch": state.halted}
        if lacking := [name for name in wanted if wanted[name] and name not in held]:
            self.scaling.suspend_processes(**self.named, ScalingProcesses=lacking)
        if "Launch" in lacking:
            print(f"No more hosts are launched: {state.halted}. {state.failure}")
        if "Launch" in held and not state.halted:
            print("Hosts are launched again.")
            self.scaling.resume_processes(**self.named, ScalingProcesses=["Launch"])

    def schedule_stop(self, at: float) -> None:
        if at:
            action = stop_action(self.names.group, at, bool(self.config.fleet))
            self.scaling.put_scheduled_update_group_action(**action)
            return
        try:
            self.scaling.delete_scheduled_action(**self.named, ScheduledActionName=STOP_ACTION)
        except self.scaling.exceptions.ClientError as error:
            if "not found" not in str(error):
                raise

    def end(self, host: str, replace: bool) -> None:
        self.scaling.terminate_instance_in_auto_scaling_group(
            InstanceId=host, ShouldDecrementDesiredCapacity=not replace
        )

    def resize(self, decision: Decision) -> None:
        was, size = GroupSize.described(self.group), decision.size
        for host in decision.retired:
            print(f"Ending {host}, which has drained and is no longer needed.")
            self.end(host, replace=False)
        if size == was and not decision.retired:
            return
        print(f"Asking for {size.desired} hosts, with an On-Demand base of {size.base}.")
        self.scaling.update_auto_scaling_group(**self.named, **size.request(self.group))

    def tend(self, decision: Decision, before: GuardState) -> GuardState:
        """Carry a decision out. Return the state to store, in which a failed step is still due."""
        state = decision.state._replace(filled=before.filled, stop_scheduled=before.stop_scheduled)
        if state.paused != before.paused:
            print(f"Stopping its hosts: {state.paused}." if state.paused else "Starting again.")
        with self.going_on():
            self.suspend(state)
        with self.going_on():
            resized = decision.state.filled != before.filled  # `scale` moves the stop too
            if (
                resized
                or state.commanded != before.commanded
                or decision.state.stop_scheduled != before.stop_scheduled
            ):
                self.schedule_stop(decision.state.stop_scheduled)
            state = state._replace(stop_scheduled=decision.state.stop_scheduled)
        # More hosts spend the budget sooner, so a deadline adds none until the stop has moved.
        grows = self.config.sizes and decision.size.desired > self.group["DesiredCapacity"] > 0
        if not (grows and state.stop_scheduled != decision.state.stop_scheduled):
            with self.going_on():
                self.resize(decision)
                state = state._replace(filled=decision.state.filled)
        for host in decision.overdue:
            print(f"Replacing {host}, which did not finish booting in time.")
            with self.going_on():
                self.end(host, replace=True)
        return state

    def remove_hosts(self, state: GuardState) -> None:
        if state.failure:
            print(state.failure)
        print(f"Removing {self.names.group}: {state.stopped}. About ${state.spent:.2f} in all.")
        if self.group.get("MaxSize"):
            self.scaling.update_auto_scaling_group(**self.named, **EMPTY.request(self.group))

    def notify(self, state: GuardState) -> None:
        notice, region = self.config.notice, self.stack_id.split(":")[3]
        if state.stopped:
            delivery = stored_object(self.in_bucket(notice["delivery"]))
            request = notification(notice, state, delivery, region)
        else:
            request = warning(notice, state, self.config.name, region)
        boto3.client("sns", region_name=notice["topic"].split(":")[3]).publish(**request)

    def save(self, state: GuardState) -> None:
        with self.going_on():
            name, value = self.names.guard_state, storable(state._asdict())
            self.ssm.put_parameter(Name=name, Value=value, Type="String", Overwrite=True)
        if self.config.spend_prefix:  # a job's cost outlives its fleets
            note = json.dumps({"version": 1, "usd": state.spent, "stopped": state.stopped})
            key = self.config.spend_prefix + self.stack_id.rpartition("/")[2]
            with self.going_on():
                boto3.client("s3").put_object(Bucket=os.environ["BUCKET"], Key=key, Body=note)

    def run(self, now: float) -> None:
        config = self.config.updated(self.stored(self.names.limits))
        # The group was read first, and `stop` stores its command first. So an emptied group is
        # never seen without the reason for it.
        before = GuardState.from_stored(self.stored(self.names.guard_state))
        decision = decide(config, self.observe(now), before)
        state = decision.state
        if state.stopped and (self.group.get("MaxSize") or not before.stopped):
            with self.going_on():
                self.remove_hosts(state)
        elif self.group and not state.stopped:
            state = self.tend(decision, before)
        if state.stopped and config.notice and not state.notified:
            with self.going_on():
                self.notify(state)
                state = state._replace(notified=now)
        elif config.notice and state.outlook.get("late") and not (state.stopped or state.warned):
            with self.going_on():
                self.notify(state)
                state = state._replace(warned=now)
        self.save(state)
        if decision.failure and self.status.endswith("_IN_PROGRESS"):
            # The stack then rolls back, and `cdk deploy` shows the reason.
            signal_stack(os.environ["SIGNAL_URL"], "guard", "FAILURE", decision.failure)
        elif state.stopped and self.role and self.status != "ROLLBACK_IN_PROGRESS":
            with self.going_on():
                self.stacks.delete_stack(StackName=self.stack_id, RoleARN=self.role)


def handler(event: Json, context: object) -> None:
    tick = _Tick()
    has_work = tick.status != "DELETE_IN_PROGRESS" if tick.role else tick.group
    if has_work:
        tick.run(datetime.fromisoformat(event["time"]).timestamp())
    if tick.errors:
        raise tick.errors[0]
