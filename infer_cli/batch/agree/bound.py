"""The exact bound behind the promise.

The candidates for a cheap label are put in order, surest first, and only then is a uniform sample
of them drawn. The large model answers the sample. Cheap labels are kept down to just before the
sample's disagreement k + 1.

Say that the promise allows `budget` wrong labels. Sampled rows take the large model's label, so it
breaks only if budget + 1 unsampled disagreements come before that point. That needs at most k of
the first budget + 1 + k disagreements to be in the sample, which has a hypergeometric probability.
Nothing is assumed of the order, of the cheap model, or of how rows depend on each other.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hypergeom

Ints: TypeAlias = NDArray[np.int64]
CONFIDENCE = 0.95
FIRST_RISK = 0.048
"""The first look's share of the 5%. All later looks together have the rest."""
_SHRINK = 0.85


def allowed(target: float, rows: int) -> int:
    """Return how many of so many labels may be wrong. In floats, (1 - 0.9) * 10 is under 1."""
    return math.floor((1 - Fraction(str(target))) * rows)


def tolerated(candidates: int, sizes: Ints, budget: int, risk: float) -> Ints:
    """Return the greatest k for a sample of each size, or -1 if it is too small for any."""
    low, high = np.full(len(sizes), -1), sizes.copy()
    is_safe = candidates - sizes <= budget  # even if every other row is wrong
    low[is_safe] = high[is_safe]
    while (low < high).any():
        k = (low + high + 1) // 2
        holds = hypergeom.cdf(k, candidates, np.minimum(budget + 1 + k, candidates), sizes) <= risk
        low, high = np.where(holds, k, low), np.where(holds, high, np.maximum(k - 1, low))
    return low


def cutoff(candidates: int, size: int, disagreements: Ints, budget: int, risk: float) -> int:
    """Return how many candidates pass. `disagreements` are the sample's, by place, in order."""
    k = int(tolerated(candidates, np.array([size]), budget, risk)[0])
    if k < 0:
        return 0
    return int(disagreements[k]) if k < len(disagreements) else candidates


def looks(budget: int) -> Iterator[tuple[int, float]]:
    """Yield ever smaller budgets, each with its risk, for when fewer rows get a label than planned.

    They are fixed before the sample is drawn, and their risks add up to 5%. So with 95% confidence
    all of them hold at once, and a run may take whichever it needs.
    """
    yield budget, FIRST_RISK
    for look in count(1):
        yield int(budget * _SHRINK**look), (1 - CONFIDENCE - FIRST_RISK) / (look * (look + 1))
