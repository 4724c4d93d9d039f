"""Try one setting at a time, and keep a change only when noise cannot explain its gain."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median

from infer_cli.engines.tuning import Settings

REPEATS = 3
LEAST_GAIN = 1.03


class OutOfTime(Exception):
    pass


def beats(challenger: Sequence[float], holder: Sequence[float]) -> bool:
    """Say whether every run beats all the holder's, by a margin. Chance alone does 1 in 20."""
    return min(challenger) > max(holder) and median(challenger) >= LEAST_GAIN * median(holder)


class Search:
    """A search for the best settings. `measure` gives a speed or None, or raises OutOfTime."""

    def __init__(
        self,
        start: Settings,
        measure: Callable[[Settings], float | None],
        spell: Callable[[Settings], str],
    ) -> None:
        self._spell = spell
        self.start = self.best = start
        self._measure = measure
        self.speeds: dict[str, list[float]] = defaultdict(list)
        self.failed: list[str] = []
        self.untried: list[str] = []

    def speed_of(self, settings: Settings) -> float | None:
        return median(runs) if (runs := self.speeds.get(self._spell(settings))) else None

    def _run(self, settings: Settings) -> float | None:
        if (speed := self._measure(settings)) is None:
            self.failed.append(self._spell(settings))
        else:
            self.speeds[self._spell(settings)].append(speed)
        return speed

    def _wins(self, challenger: Settings) -> bool:
        """Run the challenger and the best in turn, so that a drift in speed favours neither."""
        ours: list[float] = []
        theirs = self.speeds[self._spell(self.best)][-1:]
        for turn in range(REPEATS):
            if turn or not theirs:
                if (speed := self._run(self.best)) is None:
                    return False
                theirs.append(speed)
            if (speed := self._run(challenger)) is None:
                return False
            ours.append(speed)
            if min(ours) <= max(theirs):
                return False
        return beats(ours, theirs)

    def _climb(self, way: Sequence[Settings]) -> bool:
        before = self.best
        for change in way:
            if not self._wins(challenger := {**self.best, **change}):
                break
            self.best = challenger
        return self.best is not before

    def run(
        self, knobs: Sequence[str], ways: Callable[[str, Settings], Sequence[Sequence[Settings]]]
    ) -> None:
        self.untried = list(knobs)
        try:
            if self._run(self.start) is None:
                return
            for knob in knobs:
                any(map(self._climb, ways(knob, self.best)))
                self.untried.remove(knob)
        except OutOfTime:
            return
