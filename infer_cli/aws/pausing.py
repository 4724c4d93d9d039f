"""Stop and start a deployment's hosts. The guard would do the same, up to a minute later."""

import time

from infer_cli.aws import group
from infer_cli.aws.boot import POLL_SECONDS
from infer_cli.aws.polling import patiently
from infer_cli.aws.remote import RemoteStack
from infer_cli.errors import InferError
from infer_cli.reporting import Reporter, duration
from infer_cli.runtime.limits import Meter
from infer_cli.runtime.observed import EMPTY, GroupSize
from infer_cli.runtime.power import PowerChanges, PowerCommand
from infer_cli.runtime.purchasing import LONGEST_DRAIN_SECONDS

_HOSTS_LOOK_SECONDS = 7  # a host notices a request within this time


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
    remote.change_limits(wish := PowerChanges(power="off", power_at=time.time()))
    _await_requests(remote, reporter)
    if PowerCommand.among(remote.json_parameter(remote.names.limits)) != PowerCommand.among(wish):
        raise InferError(f"Another command has changed {remote.names.name} meanwhile.")
    group.set_size(remote, EMPTY)
    while any(host.alive for host in patiently(remote.instances, POLL_SECONDS)):
        time.sleep(POLL_SECONDS)


def start(remote: RemoteStack, running: Meter) -> None:
    """`running` is its meter once it has its hosts."""
    remote.change_limits(PowerChanges(power="on", power_at=time.time()))
    group.reschedule_stop(remote, running)
    if not (remote.group() or {}).get("DesiredCapacity"):
        group.set_size(remote, GroupSize(running.hosts, running.hosts, group.chosen_base(remote)))
