"""Keep thousands of threads from spending the CPU on waking each other.

A thread that waits for Python's interpreter lock wakes every 5 ms to ask for it. When a fleet's
replies arrive together, those wake-ups leave no time for the work.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

WAKE_UPS_A_SECOND = 5000
_FEW = 300


@contextmanager
def calmed() -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the number of threads. The setting is restored afterwards."""
    usual = sys.getswitchinterval()

    def adjust(threads: int) -> None:
        if threads > _FEW:
            sys.setswitchinterval(max(usual, threads / WAKE_UPS_A_SECOND))

    try:
        yield adjust
    finally:
        sys.setswitchinterval(usual)
