"""Tell the guard that this host is in use, drain it when it is to go, and end it on time.

The host ends itself only if the guard does not.
"""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from infer_cli.errors import StepError
from infer_cli.naming import ACTIVE_TAG, READY_TAG
from infer_cli.runtime.agent import keys
from infer_cli.runtime.agent.host import BUSY, RUN, Host, output, reload_proxy
from infer_cli.runtime.agent.watchdog import Usage, read_activity
from infer_cli.runtime.limits import IDLE, GuardState, Limits, Meter
from infer_cli.runtime.parameters import stored_object
from infer_cli.runtime.power import PowerCommand, why_paused

HEALTH_CHECK_SECONDS = 35  # in which a load balancer stops choosing a host that fails its check
SPOT_NOTICE = "AWS takes this host back in two minutes."
GUARD_SILENCE_SECONDS = 300
ASK_SECONDS, FLEET_ASKS_SECONDS = 15, 60  # Parameter Store takes 40 reads a second


class Drain:
    """Drains a host through two files for the proxy: one fails its check, one refuses requests."""

    def __init__(self, host: Host) -> None:
        self._host, self._refusing = host, Path(host.config["draining"])
        self._failing = self._refusing.with_suffix(".soon")
        self._reason: str | None = None
        self._since = 0.0

    def follow(self, state: GuardState, changes: Mapping[str, Any]) -> None:
        if self._reason == SPOT_NOTICE:
            return
        if cause := why_paused(state, PowerCommand.among(changes)):
            self._reason = f"This host finishes its requests and goes, because {cause}."
        elif self._host.id in state.retiring:
            self._reason = "This host is no longer needed, so it finishes its requests and goes."
        else:
            self._reason = None
            if self._failing.exists():  # it was started again before it had gone
                self._tag("true")
                self._refusing.unlink(missing_ok=True)
                self._failing.unlink()

    def _tag(self, value: str) -> None:
        if (RUN / "ready").exists():
            self._host.tag(READY_TAG, value)

    def step(self) -> None:
        """Take the next step, if any. A lone host ignores a Spot notice: no other could serve."""
        config = self._host.config
        if config["fleet"] or "job" in config:
            with contextlib.suppress(OSError):  # there is no such path until the notice comes
                self._host.metadata("spot/instance-action")
                self._reason = SPOT_NOTICE
        if self._reason is None or self._refusing.exists():
            return
        balanced = config["balanced"] and (RUN / "ready").exists()
        if not self._failing.exists():
            self._failing.touch()
            self._since = time.time()
        if balanced and time.time() - self._since < HEALTH_CHECK_SECONDS:
            return
        if balanced:
            reload_proxy()  # which closes idle connections, so that their clients go elsewhere
        self._refusing.touch()
        self._tag("draining")
        self._host.report("lifecycle", "done", lines=[self._reason])


def reason_to_stop(meter: Meter, now: float, active: float) -> str | None:
    state = meter.state._replace(used=max(meter.state.used, active))
    ends = meter._replace(state=state).deadlines
    # While the guard runs, it judges idleness, because it sees the other hosts too.
    if meter.limits.idle is not None:
        ends[IDLE] = max(active + meter.limits.idle, (state.at or 0) + GUARD_SILENCE_SECONDS)
    return next((reason for reason, end in ends.items() if now >= end), None)


def _stored(host: Host, *keys: str) -> list[dict[str, Any]]:
    """Read some of the deployment's JSON parameters."""
    names = [f"{host.names.parameters}/{key}" for key in keys]
    found = host.aws("ssm get-parameters", {"Names": names})["Parameters"]
    values = {item["Name"]: item["Value"] for item in found}
    return [stored_object(values.get(name)) for name in names]


def read(host: Host) -> Meter:
    record, changes, state = _stored(host, "record", "limits", "guard")
    limits = Limits(*(record["terms"][field] for field in Limits._fields)).updated(changes)
    named = {"AutoScalingGroupNames": [host.names.group]}
    ours = host.aws("autoscaling describe-auto-scaling-groups", named)["AutoScalingGroups"][0]
    began = datetime.fromisoformat(ours["CreatedTime"]).timestamp()
    return Meter(limits, GuardState.from_stored(state), began, ours["DesiredCapacity"])


def leave(host: Host, reason: str) -> None:
    """End this host, and shrink the group so that no other takes its place."""
    host.report("lifecycle", "done", lines=[f"The host removes itself: {reason}."])
    request = {"InstanceId": host.id, "ShouldDecrementDesiredCapacity": True}
    try:
        host.aws("autoscaling terminate-instance-in-auto-scaling-group", request)
    finally:
        output("poweroff")


def run(host: Host) -> None:
    started = active = time.time()
    meter, read_at, promised, asked = None, 0.0, 0.0, started
    copies, drain, usage, keyed = host.copies, Drain(host), Usage(host), 0
    counters: list[list[str]] = [[] for _ in copies]
    while True:
        with contextlib.suppress(OSError, StepError, subprocess.SubprocessError):
            if time.time() - asked >= (FLEET_ASKS_SECONDS if host.config["fleet"] else ASK_SECONDS):
                asked, (state, changes) = time.time(), _stored(host, "guard", "limits")
                drain.follow(GuardState.from_stored(state), changes)
                if (RUN / "ready").exists() and changes.get("key_at", 0) != keyed:
                    keyed = keys.replace(host, changes.get("key_at", 0))
            drain.step()
        readings = [read_activity(copy, 10, counters[number]) for number, copy in enumerate(copies)]
        busy, seen = any(found.busy for found in readings), [found.counters for found in readings]
        now = time.time()
        booting = not (RUN / "ready").exists() and now - started < host.config["boot_timeout"]
        if busy or booting or seen != counters or BUSY.exists():
            BUSY.unlink(missing_ok=True)
            active, counters = now, seen
        # `extend` may have moved a deadline. Without AWS, the last reading holds.
        if now - read_at > GUARD_SILENCE_SECONDS or (meter and reason_to_stop(meter, now, active)):
            with contextlib.suppress(StepError, LookupError, ValueError):
                meter, read_at = read(host), now
        if meter and (reason := reason_to_stop(meter, now, active)):
            return leave(host, reason)
        if active > promised:
            until = now + min((meter and meter.limits.idle) or 240, 240) / 4
            with contextlib.suppress(StepError):
                host.tag(ACTIVE_TAG, str(int(until)))
                promised = until
        if not booting:
            with contextlib.suppress(OSError, StepError):
                usage.add([found.text for found in readings], now)
        time.sleep(5)
