"""Keep a batch's deployment alive while rows finish, and stop the batch before the budget does."""

import contextlib
import math
import threading
import time

from infer_cli.deployment.base import Deployment
from infer_cli.errors import InferError
from infer_cli.reporting import Reporter

LOOK_EVERY_SECONDS = 60
AHEAD_SECONDS = 10 * 60
STALLED_SECONDS = 3600
LAST_CALL_SECONDS = 30


class KeepAlive:
    def __init__(self, deployment: Deployment, reporter: Reporter) -> None:
        self._deployment, self._reporter = deployment, reporter
        self._sent, self._moved = 0, time.time()
        self._capped_at = math.inf
        self._closed = threading.Event()
        self._look()
        threading.Thread(target=self._mind, daemon=True).start()

    def _look(self) -> None:
        ahead = AHEAD_SECONDS if time.time() - self._moved < STALLED_SECONDS else 0
        with contextlib.suppress(InferError):  # the next look may fare better
            self._capped_at = self._deployment.hold(ahead, self._reporter) or math.inf

    def _mind(self) -> None:
        while not self._closed.wait(LOOK_EVERY_SECONDS):
            self._look()

    def _at_cap(self) -> bool:
        return time.time() > self._capped_at - LAST_CALL_SECONDS

    def check(self, sent: int) -> None:
        if sent > self._sent:
            self._sent, self._moved = sent, time.time()
        if self._at_cap():
            self._look()  # it may just have been raised
        if self._at_cap():
            raise InferError(
                f"{self._deployment.name} has all but spent its budget, so the batch stops.",
                "Finished rows are kept. To resume, run the command again with --model and a "
                "--budget for the rest.",
            )

    def close(self) -> None:
        self._closed.set()
