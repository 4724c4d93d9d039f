"""Find how many requests a server of unknown size should have in flight."""

import threading

FIRST, MOST = 8, 256
WORTHWHILE_GAIN = 1.25
_FEWEST_TIMED = 16


class Throttle:
    """It doubles the limit while that raises the rate, and halves it when the server says 429.

    The rate is the limit over the time that a request takes, so only requests that began under the
    present limit are timed. After a 429, the limit climbs back one at a time.
    """

    def __init__(self) -> None:
        self.limit, self.round = FIRST, 0
        self._ceiling, self._doubling, self._best_rate = MOST, True, 0.0
        self._timed, self._seconds, self._work = 0, 0.0, 0.0
        self._lock = threading.Lock()

    def _set(self, limit: int) -> None:
        self.limit, self.round = limit, self.round + 1
        self._timed, self._seconds, self._work = 0, 0.0, 0.0

    def refused(self, began_in: int) -> None:
        """One burst of refusals halves the limit only once."""
        with self._lock:
            if began_in == self.round:
                self._doubling = False
                self._set(max(self.limit // 2, 1))

    def answered(self, began_in: int, seconds: float, work: float) -> None:
        """`work` is in any unit that grows with the time that a request should take."""
        with self._lock:
            if began_in != self.round:
                return
            self._timed += 1
            self._seconds += seconds
            self._work += work
            if self._timed >= max(2 * self.limit, _FEWEST_TIMED):
                self._set(self._next_limit())

    def _next_limit(self) -> int:
        if not self._doubling:
            return min(self.limit + 1, self._ceiling)
        rate = self.limit * self._work / max(self._seconds, 1e-9)
        if rate < self._best_rate * WORTHWHILE_GAIN:
            self._doubling, self._ceiling = False, self.limit // 2
        self._best_rate = rate
        self._doubling &= self.limit < MOST
        return min(2 * self.limit, self._ceiling)
