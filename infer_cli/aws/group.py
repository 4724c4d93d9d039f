"""Change a running deployment's Auto Scaling group."""

import time

from infer_cli.aws.account import Json
from infer_cli.aws.remote import RemoteStack
from infer_cli.runtime.limits import STOP_ACTION, Meter, SizeChanges, stop_action


def reschedule_stop(remote: RemoteStack, meter: Meter) -> None:
    """The guard would move the budget's scheduled stop too, but up to a minute later."""
    group = remote.names.group
    if not remote.whole_record().guard_manages_group:
        return
    if meter.scheduled_stop:
        action = stop_action(group, meter.scheduled_stop)
        remote.account.call("autoscaling:PutScheduledUpdateGroupAction", None, **action)
    else:
        named = {"AutoScalingGroupName": group, "ScheduledActionName": STOP_ACTION}
        remote.account.call("autoscaling:DeleteScheduledAction", "not found", **named)


def _advance_stop(remote: RemoteStack, resized: Meter) -> None:
    """Never put it off: only the guard knows what the hosts have cost up to now."""
    path, named = "ScheduledUpdateGroupActions[].StartTime", {"ScheduledActionNames": [STOP_ACTION]}
    times = remote.account.items(
        "autoscaling:DescribeScheduledActions",
        path,
        None,
        AutoScalingGroupName=remote.names.group,
        **named,
    )
    if resized.scheduled_stop and all(resized.scheduled_stop < at.timestamp() for at in times):
        reschedule_stop(remote, resized)


def _end_unready(remote: RemoteStack, hosts: int) -> None:
    """Auto Scaling cannot tell a host that serves from one that does not."""
    alive = [host for host in remote.instances() if host.alive]
    for host in [host for host in alive if not host.serves][: max(len(alive) - hosts, 0)]:
        remote.account.call(
            "autoscaling:TerminateInstanceInAutoScalingGroup",
            "not found",
            InstanceId=host.id,
            ShouldDecrementDesiredCapacity=True,
        )


def resize(remote: RemoteStack, resized: Meter, on_demand: int | None) -> None:
    """Fewer On-Demand hosts are left to the guard, which keeps each until its successor answers."""
    hosts, record = resized.hosts, remote.whole_record()
    if record.guard_manages_group:
        if resized.limits.budget is not None:
            _advance_stop(remote, resized)
        changes = SizeChanges(hosts=hosts, scaled_at=int(time.time()))
        if on_demand is not None:
            changes["on_demand"] = on_demand
            shares = (remote.group() or {})["MixedInstancesPolicy"]["InstancesDistribution"]
            on_demand = on_demand if on_demand > shares["OnDemandBaseCapacity"] else None
        remote.change_limits(changes)
        if record.max_hosts:  # this is its least size, from the next minute
            return
        _end_unready(remote, hosts)
    request: Json = {"MaxSize": hosts, "DesiredCapacity": hosts}
    if on_demand is not None:
        request["MixedInstancesPolicy"] = {
            "InstancesDistribution": {"OnDemandBaseCapacity": on_demand}
        }
    action = "autoscaling:UpdateAutoScalingGroup"
    remote.account.call(action, None, AutoScalingGroupName=remote.names.group, **request)
