"""Keep a batch's deployment alive while rows finish, and stop the batch before a limit does."""

import contextlib
import math
import threading
import time
from contextvars import copy_context
from typing import Literal, NamedTuple

from infer_cli.api.batch.deadline import DeadlineWatch
from infer_cli.deployment.base import Deployment
from infer_cli.errors import InferError, as_flag, flag
from infer_cli.reporting import Reporter
from infer_cli.runtime.limits import BUDGET, Meter

LOOK_EVERY_SECONDS = 60
AHEAD_SECONDS = 10 * 60
STALLED_SECONDS = 3600
LAST_CALL_SECONDS = 30


class RunLimits(NamedTuple):
    """What one batch may use of a deployment, within that deployment's own limits."""

    ends: float | None = None
    budget: float | None = None
    spent_before: float = 0
    """What the deployment had cost when the batch came to it."""
    role: Literal["started", "woke", "borrowed"] = "borrowed"
    """Only a batch that started its deployment may extend its lifetime, or have it resized."""
    deadline: DeadlineWatch | None = None


class Cap(NamedTuple):
    at: float = math.inf
    reason: str = ""
    going_on: str = ""


def _again(option: str) -> str:
    return f"run the same command again. {flag(option)} sets the limit for that run."


def _going_on(name: str, run: RunLimits, option: str, extension: str) -> str:
    if run.role == "started":
        return _again(option)
    return (
        f"run it again after `infer-cli extend {name} {extension}`, or later with {flag('model')}."
    )


def first_cap(name: str, meter: Meter, run: RunLimits) -> Cap:
    caps, limits, lead = [], meter.limits, meter.limits.lead_seconds
    for reason, end in meter.deadlines.items():
        if reason == BUDGET:
            said = f"{name} has all but spent its budget of ${limits.budget:,.2f}"
            going_on = _going_on(
                name, run, "budget", as_flag("budget", f"{2 * (limits.budget or 0):.2f}")
            )
        else:
            said = f"The lifetime of {name} is all but over"
            going_on = _going_on(name, run, "ttl", as_flag("by", "4h"))
        caps.append(Cap(end - lead, said, going_on))
    if run.ends is not None:
        caps.append(Cap(run.ends, f"This run has reached its {flag('ttl')}", _again("ttl")))
    if run.budget is not None:
        own = limits._replace(budget=run.spent_before * limits.markup + run.budget)
        end = meter._replace(limits=own).deadlines.get(BUDGET, math.inf)
        end -= lead if run.role == "woke" else 0  # its hosts take a moment to stop again
        said = f"This run has all but spent its budget of ${run.budget:,.2f}"
        caps.append(Cap(end, said, _again("budget")))
    return min(caps, default=Cap())


class KeepAlive:
    def __init__(self, deployment: Deployment, reporter: Reporter, run: RunLimits) -> None:
        self._deployment, self._reporter, self._run = deployment, reporter, run
        self._sent, self._moved = 0, time.time()
        self._cap = Cap()
        self._closed = threading.Event()
        self._look()
        threading.Thread(target=copy_context().run, args=[self._watch], daemon=True).start()

    def _look(self) -> None:
        extends = self._run.role == "started" and time.time() - self._moved < STALLED_SECONDS
        ahead = AHEAD_SECONDS if extends else 0
        with contextlib.suppress(InferError):  # the next look may fare better
            if meter := self._deployment.hold(ahead, self._reporter):
                self._cap = first_cap(self._deployment.name, meter, self._run)
                if self._run.deadline:
                    self._run.deadline.look(self._deployment, meter, self._run.role == "started")

    def _watch(self) -> None:
        while not self._closed.wait(LOOK_EVERY_SECONDS):
            self._look()

    def _at_cap(self) -> bool:
        return time.time() > self._cap.at - LAST_CALL_SECONDS

    def check(self, sent: int) -> None:
        if sent > self._sent:
            self._sent, self._moved = sent, time.time()
        if self._at_cap():
            self._look()  # it may just have been raised
        if self._at_cap():
            raise InferError(
                f"{self._cap.reason}, so the batch stops.",
                f"Finished rows are kept. To go on, {self._cap.going_on}",
            )

    def close(self) -> None:
        self._closed.set()
