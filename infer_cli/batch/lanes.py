"""Send the rows that share a prefix to the same engine, whose cache then holds that prefix."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

from infer_cli.batch.request import Task
from infer_cli.http.client import Lane


class Lanes:
    """Each engine works through one group of rows at a time. The least busy gets the next row."""

    def __init__(self, groups: Iterator[list[Task]], lanes: Callable[[], Sequence[Lane]]) -> None:
        self._groups, self._lanes = groups, lanes
        self._waiting: defaultdict[Lane | None, deque[Task]] = defaultdict(deque)
        self._busy: Counter[Lane | None] = Counter()
        self._lane_of: dict[int, Lane | None] = {}

    def __iter__(self) -> Iterator[Task]:
        return self

    def _half_of_longest(self) -> list[Task]:
        """At the end, reading a prefix twice is better than leaving an engine idle."""
        longest = max(self._waiting.values(), key=len)
        return [longest.pop() for _ in range((len(longest) + 1) // 2)][::-1]

    def __next__(self) -> Task:
        lane = min(self._lanes(), key=self._busy.__getitem__, default=None)
        if not (waiting := self._waiting[lane]):
            group = next(self._groups, None)
            waiting.extend(group or self._half_of_longest())
        if not waiting:
            raise StopIteration
        task = waiting.popleft()
        self._busy[lane] += 1
        self._lane_of[task.number] = lane
        return task._replace(lane=lane)

    def finished(self, number: int) -> None:
        self._busy[self._lane_of.pop(number)] -= 1
