"""What the benchmarks share: sides that run in turn, and ratios that are held to a target."""

import sys
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

Readings = dict[str, list[float]]


class Target(NamedTuple):
    name: str
    ours: list[float]
    theirs: list[float]
    ratio: float
    at_most: bool = False

    @property
    def ratios(self) -> list[float]:
        """Each within one round."""
        return [one / other for one, other in zip(self.ours, self.theirs, strict=True)]

    @property
    def holds(self) -> bool:
        found = median(self.ratios)
        return found <= self.ratio if self.at_most else found >= self.ratio


def spread(values: list[float]) -> str:
    return f"{median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def in_turn(sides: dict[str, Callable[[], float]], rounds: int, unit: str) -> Readings:
    """Every other round runs backwards, so that no side always follows another."""
    found: Readings = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(sides) if number % 2 else sides:
            found[name].append(sides[name]())
            print(f"  {name}: {found[name][-1]:.3f} {unit}", file=sys.stderr, flush=True)
    for name, values in found.items():
        print(f"{name}: {spread(values)} {unit}", flush=True)
    return found


def verdict(targets: Iterable[Target]) -> int:
    """Print each target, and give the exit status."""
    missed = False
    for target in list(targets):
        aim = f"{'at most' if target.at_most else 'at least'} {target.ratio}"
        said = "holds" if target.holds else "MISSED"
        print(f"{target.name}: {spread(target.ratios)}, {aim}: {said}")
        missed |= not target.holds
    return int(missed)
