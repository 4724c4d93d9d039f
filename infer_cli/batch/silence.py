"""Decide whether a reply must be streamed.

A stream costs both ends work for every token. It is needed only if the reply could be silent for
so long that something on the way drops the connection.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

USUAL_SECONDS = 29
"""What API Gateway allows by default. A load balancer allows 60."""
_MARGIN, _FIRST = 3, 64


class Silence:
    """The first replies are streamed, and all are for good once any has been slow."""

    def __init__(self, allowed: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._slow_after, self._clock = allowed / _MARGIN, clock
        self._began: dict[object, float] = {}  # oldest first
        self._any_finished = self._any_slow = False
        self._lock = threading.Lock()

    def _look(self) -> float:
        now = self._clock()
        self._any_slow |= now - next(iter(self._began.values()), now) > self._slow_after
        return now

    @contextmanager
    def request(self) -> Iterator[bool]:
        """Times one request, and gives whether to stream it."""
        with self._lock:
            self._began[ticket := object()] = self._look()
            streams = self._any_slow or not (self._any_finished or len(self._began) > _FIRST)
        try:
            yield streams
            self._any_finished = True
        finally:
            with self._lock:
                self._look()
                del self._began[ticket]
