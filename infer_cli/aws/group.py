"""Change a running deployment's Auto Scaling group."""

import time

from infer_cli.aws.remote import RemoteStack
from infer_cli.runtime.limits import STOP_ACTION, Meter, SizeChanges, stop_action
from infer_cli.runtime.observed import GroupSize


def set_size(remote: RemoteStack, size: GroupSize) -> None:
    request = size.request(remote.group() or {})
    action = "autoscaling:UpdateAutoScalingGroup"
    remote.account.call(action, None, AutoScalingGroupName=remote.names.group, **request)


def chosen_base(remote: RemoteStack) -> int:
    """The On-Demand base of `--on-demand` or the last `scale`, whatever the group has now."""
    if (fleet := remote.whole_record().fleet) is None:
        return 0
    return int(remote.json_parameter(remote.names.limits).get("on_demand", fleet.on_demand))


def reschedule_stop(remote: RemoteStack, meter: Meter) -> None:
    """The guard would move the budget's scheduled stop too, but up to a minute later."""
    group, record = remote.names.group, remote.whole_record()
    if not record.guard_manages_group:
        return
    if meter.scheduled_stop:
        action = stop_action(group, meter.scheduled_stop, bool(record.fleet))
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
    base = GroupSize.described(remote.group() or {}).base
    if record.guard_manages_group:
        if resized.limits.budget is not None:
            _advance_stop(remote, resized)
        changes = SizeChanges(hosts=hosts, scaled_at=int(time.time()))
        if on_demand is not None:
            changes["on_demand"] = on_demand
        remote.change_limits(changes)
        if record.max_hosts:  # this is its least size, from the next minute
            return
        _end_unready(remote, hosts)
        base = max(base, chosen_base(remote))
    elif on_demand is not None:
        base = on_demand
    set_size(remote, GroupSize(hosts, hosts, base))
