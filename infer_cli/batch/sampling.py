"""Choose the rows of a trial."""

import heapq
import random
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def sample(rows: Iterable[T], count: int, wanted: Callable[[T], bool] = lambda _: True) -> list[T]:
    """Random rows, in their order. A larger sample of the same input holds every smaller one.

    It takes only rows that are `wanted`, unless none is.
    """
    chance = random.Random(0)
    ranked = ((not wanted(row), chance.random(), at, row) for at, row in enumerate(rows))
    drawn = heapq.nsmallest(count, ranked)
    in_order = sorted(drawn, key=lambda entry: entry[2])
    return [row for unwanted, _, _, row in in_order if unwanted == drawn[0][0]]
