"""Stop a batch whose every row is refused alike, before those refusals replace anything."""

from collections.abc import Callable

from infer_cli.batch.runner import Finished
from infer_cli.errors import InferError

ENOUGH, FEWEST = 20, 5


class EarlyStop:
    """It holds the first refusals back until a row has another outcome.

    Long rows go first and may all be too long, so `shortest_is_refused` is asked before stopping.
    """

    def __init__(self, rows: int, shortest_is_refused: Callable[[str], bool]) -> None:
        self._enough, self._shortest_is_refused = min(rows, ENOUGH), shortest_is_refused
        self._held: Finished = []
        self._watching = rows >= FEWEST

    def admit(self, finished: Finished) -> Finished:
        """Give the results that may be recorded now. Raises if every row is being refused."""
        if not (self._watching and finished):
            return finished
        self._held += finished
        first = self._held[0][1]
        code = first.code or ""
        if code.startswith("http_4") and all(outcome.code == code for _, outcome in self._held):
            if len(self._held) < self._enough:
                return []
            if self._shortest_is_refused(code):
                raise InferError(
                    f"The server refused the first {len(self._held)} rows alike. {first.reason}",
                    "Nothing was overwritten. Correct that, and run the same command again.",
                )
        self._watching = False
        return self._held
