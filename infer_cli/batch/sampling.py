"""Choose the rows of a trial."""

import heapq
import random
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def sample(rows: Iterable[T], count: int) -> list[T]:
    """Random rows, in their order. A larger sample of the same input holds every smaller one."""
    chance = random.Random(0)
    drawn = heapq.nsmallest(count, ((chance.random(), at, row) for at, row in enumerate(rows)))
    return [row for _, _, row in sorted(drawn, key=lambda entry: entry[1])]
