"""Follow a boot until the model answers or something fails."""

import time

from infer_cli.aws.polling import patiently
from infer_cli.aws.remote import RemoteStack
from infer_cli.aws.state import (
    BootEvent,
    Failure,
    Snapshot,
    lacks_capacity,
    launch_failure,
    stack_failure,
)
from infer_cli.reporting import Reporter, duration, indent

POLL_SECONDS = 2


class BootWatcher:
    """There is no deadline here: the stack's wait condition and the guard each have one."""

    def __init__(self, remote: RemoteStack, reporter: Reporter) -> None:
        self.remote, self.reporter = remote, reporter
        self.hosts: set[str] = set()
        self.shown: list[BootEvent | str] = []

    def _first_sight(self, thing: BootEvent | str) -> bool:
        if thing in self.shown:
            return False
        self.shown.append(thing)
        return True

    def _stages(self, snapshot: Snapshot) -> Failure | None:
        for event in self.remote.boot_events():
            # An older deployment's log also holds the boots of hosts long gone.
            ours = event.host in self.hosts or snapshot.creating or snapshot.never_ran
            if not ours or not self._first_sight(event):
                continue
            if event.status == "failed":
                return Failure(f"The boot failed in stage {event.headline()}.", event.lines)
            whose = [event.host] if (snapshot.wanted or 1) > 1 else []
            self.reporter.note("  " + "  ".join([*whose, event.headline(), *event.lines]))
        return None

    def _launches(self, snapshot: Snapshot) -> Failure | None:
        messages = self.remote.launch_problems(latest_only=not snapshot.creating)
        record, region = self.remote.record(), self.remote.account.region
        fleet, some = record and record.fleet, any(host.alive for host in snapshot.instances)
        falls_back = bool(fleet and fleet.fallback)
        fatal = [m for m in messages if not some and not (falls_back and "spot" in m.lower())]
        # A host that is being replaced is worth waiting for: its address and certificate exist.
        if snapshot.creating and lacks_capacity(fatal, snapshot.zones):
            summary = f"No zone of {region} has capacity for this host now."
            return Failure(summary, fatal[:1], "Try again later.", capacity=True)
        for message in messages:
            gpu = bool(record and record.host == "gpu")
            failure = launch_failure(message, region, gpu, "spot" in message.lower())
            if failure and message in fatal:
                return failure
            if self._first_sight(message):
                then = (
                    "The guard buys On-Demand if it goes on"
                    if falls_back and "spot" in message.lower()
                    else "AWS will try again"
                )
                self.reporter.note(
                    f"A launch failed. {then}: {message} {failure.fix if failure else ''}".strip()
                )
        return None

    def _look(self) -> tuple[Snapshot, Failure | None]:
        snapshot = self.remote.snapshot()
        for host in snapshot.instances:
            if host.alive and host.id not in self.hosts:
                self.hosts.add(host.id)
                self.reporter.note(f"Host {host.id} is launched.")
        failure = self._stages(snapshot) or (self._launches(snapshot) if snapshot.missing else None)
        state, detail = snapshot.state()
        if failure and state == "ready":  # another host serves
            self.reporter.note(f"{failure.summary}\n{indent(failure.lines)}".rstrip())
            return snapshot, None
        if not failure and snapshot.never_ran:
            failure = Failure(str(detail), [stack_failure(self.remote.stack_events())])
        if not failure and state not in ("starting", "ready"):
            failure = Failure(detail or "Its stack is being deleted.", [])
        return snapshot, failure

    def rest(self) -> None:
        """Until no host is booting, or one has failed to."""
        while True:
            snapshot, failure = patiently(self._look, POLL_SECONDS)
            failed = any(getattr(event, "status", "") == "failed" for event in self.shown)
            if failure or failed or all(host.ready for host in snapshot.instances if host.alive):
                return
            time.sleep(POLL_SECONDS)

    def run(self) -> tuple[Snapshot, Failure | None]:
        while True:
            snapshot, failure = patiently(self._look, POLL_SECONDS)
            if failure:
                return snapshot, failure
            if snapshot.state()[0] == "ready":
                took = duration(time.time() - snapshot.began)
                self.reporter.note(f"The model answers, {took} after the deployment began.")
                return snapshot, None
            time.sleep(POLL_SECONDS)
