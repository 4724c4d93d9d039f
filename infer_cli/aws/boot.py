"""Follow a boot until the model answers or something fails."""

import time
from collections.abc import Callable

from infer_cli.aws.account import patiently
from infer_cli.aws.remote import RemoteStack, why_failed
from infer_cli.aws.state import BootEvent, Failure, Snapshot, launch_failure
from infer_cli.reporting import Reporter, duration, indent
from infer_cli.runtime import refusals
from infer_cli.runtime.decisions import NO_LAUNCH

POLL_SECONDS = 2
REST_SECONDS = 120


class BootWatcher:
    """Reports a boot's progress. Its deadlines are those of the stack and the guard."""

    def __init__(self, remote: RemoteStack, reporter: Reporter) -> None:
        self.remote, self.reporter = remote, reporter
        self._hosts: set[str] = set()
        self._shown: list[BootEvent | str] = []
        self._refused_since: float | None = None

    def _first_sight(self, thing: BootEvent | str) -> bool:
        if thing in self._shown:
            return False
        self._shown.append(thing)
        return True

    def _stages(self, snapshot: Snapshot) -> Failure | None:
        for event in self.remote.boot_events():
            # An older deployment's log also holds the boots of hosts long gone.
            ours = event.host in self._hosts or snapshot.creating or snapshot.never_ran
            if not ours or event.status == "started" or not self._first_sight(event):
                continue
            record = self.remote.record()
            if event.status != "failed":
                whose = [event.host] if (snapshot.wanted or 1) > 1 else []
                self.reporter.note("  " + "  ".join([*whose, event.headline(), *event.lines]))
            elif record and record.fleet:  # the guard decides when a fleet has failed
                said = f"{event.host} failed in stage {event.headline()}.\n{indent(event.lines)}"
                self.reporter.note(said.rstrip())
            else:
                return Failure(f"The boot failed in stage {event.headline()}.", event.lines)
        return None

    def _meaning(self, refusal: str) -> Failure:
        record = self.remote.known_record
        instance_type = record.instance_type if record else None
        return launch_failure(refusal, self.remote.account.region, instance_type)

    def _launches(self, snapshot: Snapshot) -> Failure | None:
        messages = self.remote.launch_problems(latest_only=not snapshot.creating)
        if not (messages and (record := self.remote.record())):
            return None
        falls_back = bool(record.fleet and record.fleet.fallback)
        hostless = not any(host.alive for host in snapshot.instances)
        if hostless and (lasting := refusals.hopeless(messages, falls_back, bool(self._hosts))):
            return self._meaning(lasting)
        # A host that is being replaced is waited for without end: its address and key exist.
        limited = hostless and snapshot.creating
        if limited:
            self._refused_since = self._refused_since or snapshot.guard.short_since or time.time()
        left = (self._refused_since or 0) + record.capacity_wait_seconds - time.time()
        if limited and left <= 0:
            scarce = [m for m in messages if refusals.kind_of(m) == refusals.CAPACITY]
            return self._meaning((scarce or messages)[0])
        for message in filter(self._first_sight, messages):
            then = "AWS will try again."
            if falls_back and refusals.is_about_spot(message):
                then = "If that goes on, On-Demand hosts are launched instead."
            elif limited:
                then = f"Trying for {duration(left)} more. No host is billing."
            meaning = self._meaning(message)
            fix = "" if meaning.capacity else meaning.fix
            self.reporter.note(f"A launch failed: {message}\n{then} {fix}".strip())
        return None

    def _look(self) -> tuple[Snapshot, Failure | None]:
        snapshot = self.remote.snapshot()
        for host in snapshot.instances:
            if host.alive and host.id not in self._hosts:
                self._hosts.add(host.id)
                self._refused_since = None
                self.reporter.note(f"Host {host.id} is launched.")
        failure = self._stages(snapshot) or (self._launches(snapshot) if snapshot.missing else None)
        state, detail = snapshot.state()
        if state == "ready":
            return snapshot, None
        if not failure and snapshot.guard.stopped == NO_LAUNCH:
            failure = self._meaning(snapshot.guard.failure or "")
        if not failure and snapshot.never_ran:
            reason = why_failed(self.remote.account, self.remote.stack_id)
            known = refusals.kind_of(reason) == refusals.CAPACITY
            failure = self._meaning(reason) if known else Failure(str(detail), reason.splitlines())
        if not failure and state != "starting":
            failure = Failure(detail or "Its stack is being deleted.", [])
        return snapshot, failure

    def _until(self, done: Callable[[Snapshot], bool]) -> tuple[Snapshot, Failure | None]:
        while True:
            snapshot, failure = patiently(self._look, POLL_SECONDS)
            if failure or done(snapshot):
                return snapshot, failure
            time.sleep(POLL_SECONDS)

    def launch(self) -> tuple[Snapshot, Failure | None]:
        """Wait until AWS has launched a host."""
        return self._until(lambda _: bool(self._hosts))

    def run(self) -> tuple[Snapshot, Failure | None]:
        snapshot, failure = self._until(lambda seen: seen.state()[0] == "ready")
        if not failure:
            took = duration(time.time() - snapshot.began)
            self.reporter.note(f"The model answers, {took} after the deployment began.")
        return snapshot, failure

    def rest(self) -> None:
        """Wait a little for a fleet's other hosts. It is of use without them."""
        end = time.monotonic() + REST_SECONDS
        self._until(
            lambda seen: time.monotonic() > end or all(h.ready for h in seen.instances if h.alive)
        )
