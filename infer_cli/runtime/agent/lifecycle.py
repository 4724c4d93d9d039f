"""Tell the guard that this host is in use, and stop the host on time if the guard does not."""

from __future__ import annotations

import contextlib
import json
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.errors import StepError
from infer_cli.runtime import limits
from infer_cli.runtime.agent.host import RUN, Host, output
from infer_cli.runtime.agent.watchdog import glance

GUARD_SILENCE_SECONDS = 300


class Known(NamedTuple):
    terms: dict[str, Any]
    state: dict[str, Any]
    began: float
    hosts: int


def reason_to_stop(known: Known, now: float, active: float) -> str | None:
    terms, state, began, hosts = known
    state = {**state, "used": max(state.get("used", 0), active)}
    ends = limits.deadlines(terms, state, began, limits.rate(terms, hosts))
    # While the guard lives, it judges idleness: it sees the other hosts too.
    if terms["idle"] is not None:
        ends[limits.IDLE] = max(active + terms["idle"], state.get("at", 0) + GUARD_SILENCE_SECONDS)
    return next((reason for reason, end in ends.items() if now >= end), None)


def read(host: Host) -> Known:
    root, group = host.config["parameters"], host.config["group"]
    names = [f"{root}/{name}" for name in ("record", "limits", "guard")]
    found = host.aws("ssm get-parameters", {"Names": names})["Parameters"]
    values = {item["Name"]: json.loads(item["Value"]) for item in found}
    record, changes, state = (values.get(name, {}) for name in names)
    groups = host.aws(
        "autoscaling describe-auto-scaling-groups", {"AutoScalingGroupNames": [group]}
    )
    ours = groups["AutoScalingGroups"][0]
    began = datetime.fromisoformat(ours["CreatedTime"]).timestamp()
    return Known({**record["terms"], **changes}, state, began, ours["DesiredCapacity"])


def leave(host: Host, reason: str) -> None:
    """The group shrinks by this host, so that no other takes its place."""
    host.report("keeper", "done", lines=[f"The host stops itself: {reason}."])
    request = {"InstanceId": host.id, "ShouldDecrementDesiredCapacity": True}
    try:
        host.aws("autoscaling terminate-instance-in-auto-scaling-group", request)
    finally:
        output("poweroff")


def _drain_on_notice(host: Host) -> None:
    """The front door then turns new requests away, and a worker gives its shards back."""
    marker = Path(host.config["draining"])
    with contextlib.suppress(OSError, StepError):
        if not marker.exists() and host.metadata("spot/instance-action"):
            marker.touch()
            if (RUN / "ready").exists():
                host.tag("ready_tag", "draining")
            host.report("keeper", "done", lines=["AWS takes this host back in two minutes."])


def run(host: Host) -> None:
    started = active = time.time()
    known, read_at, promised = None, 0.0, 0.0
    counters: list[str] = []
    while True:
        if host.config["draining"]:
            _drain_on_notice(host)
        busy, seen = glance(host, 10, counters)
        now = time.time()
        booting = not (RUN / "ready").exists() and now - started < host.config["boot_timeout"]
        if busy or booting or seen != counters:
            active, counters = now, seen
        # `extend` may have moved a deadline. Without AWS, the last one known holds.
        if now - read_at > GUARD_SILENCE_SECONDS or (known and reason_to_stop(known, now, active)):
            with contextlib.suppress(StepError, LookupError, ValueError):
                known, read_at = read(host), now
        if known and (reason := reason_to_stop(known, now, active)):
            return leave(host, reason)
        if active > promised:
            until = now + min((known and known.terms["idle"]) or 240, 240) / 4
            with contextlib.suppress(StepError):
                host.tag("active_tag", str(int(until)))
                promised = until
        time.sleep(5)
