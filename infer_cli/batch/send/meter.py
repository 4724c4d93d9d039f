"""Hold requests that are paid for by the token to a cap."""

import threading
from collections import Counter


class Meter:
    """A count of dollars. Each request holds the most that it could cost until its price is known.

    One whose price is never known, because its reply was lost, goes on holding that.
    """

    def __init__(self, cap: float | None) -> None:
        self.cap, self.spent, self.doubtful = cap, 0.0, 0.0
        self.tiers = Counter[str]()
        """How many replies each tier has served."""
        self._held, self._in_flight = 0.0, 0
        self._changed, self._first = threading.Condition(), threading.Lock()

    def _has_room(self, usd: float) -> bool:
        return self.cap is None or self.spent + self.doubtful + self._held + usd <= self.cap

    def hold(self, most: float) -> bool:
        """Wait until the cap has room for a request. Return False if it never will."""
        with self._first, self._changed:
            self._changed.wait_for(lambda: self._has_room(most) or not self._in_flight)
            if not self._has_room(most):
                return False
            self._held, self._in_flight = self._held + most, self._in_flight + 1
            return True

    def settle(self, most: float, usd: float | None, tier: str | None = None) -> None:
        """Replace what a request held with its price, which is None if that is not known."""
        with self._changed:
            self._in_flight -= 1
            self._held = self._held - most if self._in_flight else 0.0
            self.spent += usd or 0
            self.doubtful += most if usd is None else 0
            self.tiers.update([tier] if tier else ())
            self._changed.notify()
