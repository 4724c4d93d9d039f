"""Keep a batch's deployment alive while rows finish, and stop the batch before a limit does."""

import contextlib
import math
import threading
import time
from typing import NamedTuple

from infer_cli.api.typed_limits import RunLimits
from infer_cli.deployment.base import Deployment
from infer_cli.errors import InferError
from infer_cli.reporting import Reporter
from infer_cli.runtime.limits import BUDGET, Meter

LOOK_EVERY_SECONDS = 60
AHEAD_SECONDS = 10 * 60
STALLED_SECONDS = 3600
LAST_CALL_SECONDS = 30


class Cap(NamedTuple):
    at: float = math.inf
    reason: str = ""
    flag: str = ""


def first_cap(name: str, meter: Meter, run: RunLimits, spent_before: float) -> Cap:
    """`spent_before` is what the deployment had cost when the batch came to it."""
    caps, lead = [], meter.limits.lead_seconds
    for reason, end in meter.deadlines.items():
        if reason == BUDGET:
            caps.append(Cap(end - lead, f"{name} has all but spent its budget", "--budget"))
        else:
            caps.append(Cap(end - lead, f"The lifetime of {name} is all but over", "--ttl"))
    if run.ends is not None:
        caps.append(Cap(run.ends, "This run has reached its --ttl", "--ttl"))
    if run.budget is not None:
        limits = meter.limits._replace(budget=spent_before * meter.limits.markup + run.budget)
        end = meter._replace(limits=limits).deadlines.get(BUDGET, math.inf)
        caps.append(Cap(end, "This run has all but spent its budget", "--budget"))
    return min(caps, default=Cap())


class KeepAlive:
    def __init__(self, deployment: Deployment, reporter: Reporter, run: RunLimits) -> None:
        self._deployment, self._reporter, self._run = deployment, reporter, run
        self._sent, self._moved = 0, time.time()
        self._cap = Cap()
        self._spent_before: float | None = None
        self._closed = threading.Event()
        self._look()
        threading.Thread(target=self._mind, daemon=True).start()

    def _look(self) -> None:
        ahead = AHEAD_SECONDS if time.time() - self._moved < STALLED_SECONDS else 0
        with contextlib.suppress(InferError):  # the next look may fare better
            if meter := self._deployment.hold(ahead, self._reporter):
                if self._spent_before is None:
                    self._spent_before = meter.spent(self._moved) or 0
                self._cap = first_cap(self._deployment.name, meter, self._run, self._spent_before)

    def _mind(self) -> None:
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
                "Finished rows are kept. To resume, run the command again with --model and a "
                f"{self._cap.flag} for the rest.",
            )

    def close(self) -> None:
        self._closed.set()
