"""Read a deployment's stack, parameters, hosts, logs and metrics from AWS."""

import json
from typing import Any

from infer_cli.aws.account import Account, AwsError, Json, tags_of
from infer_cli.aws.state import BootEvent, Snapshot, boot_event, stack_failure, validation_failures
from infer_cli.deployment.record import DeploymentRecord
from infer_cli.errors import InferError
from infer_cli.naming import NAME_TAG, AwsNames
from infer_cli.runtime import metrics
from infer_cli.runtime.limits import Changes, GuardState, Limits, Meter
from infer_cli.runtime.observed import HostState
from infer_cli.runtime.parameters import stored_object

_METRICS = {
    "requests": metrics.REQUESTS,
    "errors": metrics.ERRORS,
    "input_tokens": metrics.INPUT_TOKENS,
    "output_tokens": metrics.OUTPUT_TOKENS,
    "in_flight": metrics.IN_FLIGHT,
    "waiting": metrics.WAITING,
}


def describe_stack(account: Account, name_or_id: str) -> Json | None:
    reply = account.call("cloudformation:DescribeStacks", "does not exist", StackName=name_or_id)
    return reply["Stacks"][0] if reply else None


def why_failed(account: Account, stack_id: str) -> str:
    """Find why a stack failed. If validation refused it, only DescribeEvents has the details."""
    asked: Json = {"StackName": stack_id}
    reason = stack_failure(
        account.items("cloudformation:DescribeStackEvents", "StackEvents", **asked)
    )
    if "DescribeEvents" not in reason:
        return reason
    try:
        events = account.items("cloudformation:DescribeEvents", "OperationEvents", **asked)
    except AwsError as error:
        return f"{reason}\n{error.message} {error.fix}".strip()
    return "\n".join(validation_failures(events)) or reason


def tagged_name(stack: Json) -> str | None:
    """Return a stack's name if it is a deployment's. Tags can be copied, so the tag must match."""
    return stack["StackName"] if tags_of(stack).get(NAME_TAG) == stack["StackName"] else None


def parameter(account: Account, name: str) -> str | None:
    reply = account.call("ssm:GetParameter", "ParameterNotFound", Name=name)
    return reply["Parameter"]["Value"] if reply else None


def log_groups(account: Account, name: str) -> list[str]:
    prefix = AwsNames(name).log_prefix
    return account.items(
        "logs:DescribeLogGroups", "logGroups[].logGroupName", logGroupNamePrefix=prefix
    )


class RemoteStack:
    """One deployment's parts in AWS. While it is created, or after a rollback, it has no record."""

    def __init__(
        self, account: Account, name: str, stack_id: str, record: DeploymentRecord | None = None
    ) -> None:
        self.account, self.names, self.stack_id = account, AwsNames(name), stack_id
        self.known_record = record
        self.owns_stack = record.owns_stack if record else True

    def record(self) -> DeploymentRecord | None:
        if self.known_record is None and (text := parameter(self.account, self.names.record)):
            found = DeploymentRecord.from_json(text)
            self.known_record = found if found.stack_id == self.stack_id else None
        return self.known_record

    def whole_record(self) -> DeploymentRecord:
        if record := self.record():
            return record
        name = self.names.name
        raise InferError(f"{name} has no endpoint now.", f"See `infer-cli status {name}`.")

    def json_parameter(self, name: str) -> dict[str, Any]:
        """Read a JSON parameter. As for the guard, a missing or damaged one counts as empty."""
        return stored_object(parameter(self.account, name))

    def meter(self, snapshot: Snapshot, limits: Limits) -> Meter:
        alive, record = [host for host in snapshot.instances if host.alive], self.known_record
        if alive and record and not record.fleet:  # a single host may be of another size
            price = record.prices.get(alive[0].instance_type, limits.usd_per_host)
            limits = limits._replace(usd_per_host=price)
        least = (record and record.fleet and record.fleet.least_hosts) or limits.hosts
        planned = least if snapshot.state()[0] == "starting" else 0
        hosts = max(snapshot.wanted or planned, len(alive))
        limits = limits.updated(snapshot.changes)
        most = (record and record.max_hosts) or 0
        return Meter(limits, snapshot.guard, snapshot.began, hosts, bool(snapshot.paused), most)

    def put_parameter(self, name: str, value: str) -> None:
        self.account.call("ssm:PutParameter", Name=name, Value=value, Type="String", Overwrite=True)

    def limit_changes(self) -> dict[str, Any]:
        """Read what `extend`, `scale`, `stop`, `start` and `rotate-key` have stored."""
        return self.json_parameter(self.names.limits)

    def change_limits(self, changes: Changes) -> None:
        self.put_parameter(self.names.limits, json.dumps({**self.limit_changes(), **changes}))

    def secret(self, arn: str) -> str | None:
        reply = self.account.call("secretsmanager:GetSecretValue", "ResourceNotFound", SecretId=arn)
        return reply.get("SecretString")

    def stack(self) -> Json:
        return describe_stack(self.account, self.stack_id) or {"StackStatus": "DELETE_COMPLETE"}

    def stack_events(self) -> list[Json]:
        action = "cloudformation:DescribeStackEvents"
        return self.account.items(action, "StackEvents", StackName=self.stack_id)

    def group(self) -> Json | None:
        found = self.account.items(
            "autoscaling:DescribeAutoScalingGroups",
            "AutoScalingGroups",
            AutoScalingGroupNames=[self.names.group],
        )
        return found[0] if found else None

    def _described(self, *filters: Json) -> list[Json]:
        ours = {"Name": "tag:aws:autoscaling:groupName", "Values": [self.names.group]}
        path = "Reservations[].Instances[]"
        return self.account.items("ec2:DescribeInstances", path, Filters=[ours, *filters])

    def instances(self) -> list[HostState]:
        """List the hosts that are not yet terminated."""
        states = ["pending", "running", "shutting-down", "stopping", "stopped"]
        found = self._described({"Name": "instance-state-name", "Values": states})
        return [HostState.described(item) for item in found]

    def _has_launched(self, group: Json) -> bool:
        """Say whether this group, and not an earlier one of its name, has launched a host."""
        created = group["CreatedTime"].replace(microsecond=0)
        return any(found["LaunchTime"] >= created for found in self._described())

    def launch_problems(self, latest_only: bool) -> list[str]:
        """List why launches failed. Without `latest_only`, that includes old, cured failures."""
        activities = self.account.call(
            "autoscaling:DescribeScalingActivities",
            "not found",
            AutoScalingGroupName=self.names.group,
        ).get("Activities", [])
        record = self.record()
        recent = 3 if record and record.fleet else 1  # a fleet launches several at once
        return [
            activity.get("StatusMessage", "")
            for activity in (activities[:recent] if latest_only else activities)
            if activity["StatusCode"] in ("Failed", "Cancelled")
        ]

    def chosen_size(self) -> int:
        """Return the number of hosts that the user chose, whatever the group has now."""
        record = self.whole_record()
        first = (record.fleet and record.fleet.least_hosts) or record.terms.hosts
        return int(self.limit_changes().get("hosts", first))

    def guard_state(self) -> GuardState:
        return GuardState.from_stored(self.json_parameter(self.names.guard_state))

    def snapshot(self) -> Snapshot:
        # `stop` stores its command before it empties the group, so read the group first.
        stack, guard = self.stack(), self.guard_state()
        group, changes = self.group(), self.limit_changes()
        # As the guard counts. A user's own stack may be far older than the deployment in it.
        began = group["CreatedTime"] if group and not self.owns_stack else stack.get("CreationTime")
        size = group["DesiredCapacity"] if group else None
        had_hosts = bool(guard.launched or (group and not size and self._has_launched(group)))
        if size == 0:  # the guard may have filled or paused it since it was read
            size, guard = (self.group() or {}).get("DesiredCapacity", 0), self.guard_state()
        return Snapshot(
            stack_status=stack["StackStatus"],
            owns_stack=self.owns_stack,
            began=began.timestamp() if began else 0,
            instances=self.instances(),
            wanted=size and max(size - guard.extra, 1),
            guard=guard,
            had_hosts=had_hosts,
            changes=changes,
        )

    def logged(self, **narrowed: str) -> list[Json]:
        if self.owns_stack:
            group = self.names.log_prefix + self.stack_id.rpartition("/")[2]
        else:
            group = self.whole_record().log_group
        found = self.account.items(
            "logs:FilterLogEvents", "events", "ResourceNotFound", logGroupName=group, **narrowed
        )
        return sorted(found, key=lambda event: event["timestamp"])

    def boot_events(self) -> list[BootEvent]:
        from_hosts = self.logged(logStreamNamePrefix="i-")
        return [event for logged in from_hosts if (event := boot_event(logged))]


def last_hour(account: Account, name: str, now: float) -> dict[str, float] | None:
    """Sum the hosts' metrics over an hour. Requests in flight and waiting are the last minute's."""
    whose = {"Namespace": metrics.NAMESPACE, "Dimensions": metrics.dimensions(name)}
    queries = [
        {
            "Id": key,
            "MetricStat": {"Metric": {**whose, "MetricName": metric}, "Period": 60, "Stat": "Sum"},
        }
        for key, metric in _METRICS.items()
    ]
    span = {"StartTime": now - 3600, "EndTime": now + 60}
    found = account.call("cloudwatch:GetMetricData", None, MetricDataQueries=queries, **span)
    figures = {}
    for series in found["MetricDataResults"]:
        points = sorted(zip(series["Timestamps"], series["Values"], strict=True))
        if _METRICS[series["Id"]] in metrics.LEVELS:
            points = [point for point in points[-1:] if point[0].timestamp() > now - 300]
        figures[series["Id"]] = round(sum(value for _, value in points), 1)
    return figures if any(series["Values"] for series in found["MetricDataResults"]) else None
