"""Resize, stop and start a deployment's Auto Scaling group, and give its hosts a new key."""

import secrets
import time

from infer_cli.aws.account import patiently
from infer_cli.aws.boot import POLL_SECONDS
from infer_cli.aws.remote import RemoteStack
from infer_cli.errors import InferError
from infer_cli.reporting import Reporter, duration
from infer_cli.runtime.limits import STOP_ACTION, ControlChanges, Meter, SizeChanges, stop_action
from infer_cli.runtime.observed import EMPTY, GroupSize
from infer_cli.runtime.power import PowerCommand
from infer_cli.runtime.purchasing import LONGEST_DRAIN_SECONDS

_HOSTS_LOOK_SECONDS = 7  # a host notices a request within this time
NEW_KEY_SECONDS = 240


def set_size(remote: RemoteStack, size: GroupSize) -> None:
    request = size.request(remote.group() or {})
    action = "autoscaling:UpdateAutoScalingGroup"
    remote.account.call(action, None, AutoScalingGroupName=remote.names.group, **request)


def chosen_base(remote: RemoteStack) -> int:
    """Return the On-Demand base that the user chose, whatever the group has now."""
    if (fleet := remote.whole_record().fleet) is None:
        return 0
    return int(remote.limit_changes().get("on_demand", fleet.on_demand))


def reschedule_stop(remote: RemoteStack, meter: Meter) -> None:
    """Move the action that empties the group at the budget. The guard would, a minute later."""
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
    """Bring that action forward, and never put it off: only the guard knows the spend."""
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
    """End surplus hosts that do not serve, which Auto Scaling cannot tell from the others."""
    alive = [host for host in remote.instances() if host.alive]
    for host in [host for host in alive if not host.serves][: max(len(alive) - hosts, 0)]:
        remote.account.call(
            "autoscaling:TerminateInstanceInAutoScalingGroup",
            "not found",
            InstanceId=host.id,
            ShouldDecrementDesiredCapacity=True,
        )


def resize(remote: RemoteStack, resized: Meter, on_demand: int | None) -> None:
    """Set a fleet's size. The guard ends surplus On-Demand hosts once their successors answer."""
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


def _await_requests(remote: RemoteStack, reporter: Reporter) -> None:
    began, told = time.monotonic(), False
    while (waited := time.monotonic() - began) < LONGEST_DRAIN_SECONDS:
        hosts = [h for h in patiently(remote.instances, POLL_SECONDS) if h.alive and h.ready]
        busy = any(host.active >= time.time() for host in hosts)
        if not (busy or (hosts and waited < _HOSTS_LOOK_SECONDS)):
            return
        if busy and not told:
            reporter.note(f"Letting requests finish, for up to {duration(LONGEST_DRAIN_SECONDS)}.")
            told = True
        time.sleep(POLL_SECONDS)


def stop(remote: RemoteStack, reporter: Reporter) -> None:
    remote.change_limits(wish := ControlChanges(power="off", power_at=time.time()))
    _await_requests(remote, reporter)
    if PowerCommand.among(remote.limit_changes()) != PowerCommand.among(wish):
        raise InferError(f"Another command has changed {remote.names.name} meanwhile.")
    set_size(remote, EMPTY)
    while any(host.alive for host in patiently(remote.instances, POLL_SECONDS)):
        time.sleep(POLL_SECONDS)


def start(remote: RemoteStack, running: Meter) -> None:
    """Start a stopped deployment. `running` is its meter once it has its hosts."""
    remote.change_limits(ControlChanges(power="on", power_at=time.time()))
    reschedule_stop(remote, running)
    if not (remote.group() or {}).get("DesiredCapacity"):
        set_size(remote, GroupSize(running.hosts, running.hosts, chosen_base(remote)))


def rotate_key(remote: RemoteStack) -> None:
    """Replace the key, and wait until no ready host takes the old one."""
    secret, mark = remote.whole_record().key_secret, time.time_ns() // 10**6
    action = "secretsmanager:PutSecretValue"
    remote.account.call(action, SecretId=secret, SecretString=secrets.token_hex(24))
    remote.change_limits(ControlChanges(key_at=mark))
    deadline = time.monotonic() + NEW_KEY_SECONDS
    while behind := [
        host.id
        for host in patiently(remote.instances, POLL_SECONDS)
        if host.alive and host.ready and not (host.key.isdecimal() and int(host.key) >= mark)
    ]:
        if time.monotonic() > deadline:
            name, flags = remote.names.name, remote.account.flags
            raise InferError(
                f"The key was replaced, but {', '.join(behind)} may still take the old one.",
                f"To replace the hosts: infer-cli stop {name} {flags}, and then start it.",
            )
        time.sleep(POLL_SECONDS)
