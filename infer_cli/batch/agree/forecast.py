"""Guess what a check would cost and gain. A bad guess costs rows, and cannot break the promise."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtri
from scipy.stats import nbinom
from sklearn.linear_model import LogisticRegression

from infer_cli.batch.agree import bound
from infer_cli.batch.agree.bound import Ints
from infer_cli.planning.cheap_stage import FEWEST_CHECKED

Floats: TypeAlias = NDArray[np.floating]
Risk = Callable[[Floats], Floats]
"""Turns the cheap model's scores into chances that the large model disagrees."""
MOST_CHECKED = 50_000
_OUTCOMES = ndtri((np.arange(41) + 0.5) / 41)
_DOUBT = 0.25
"""The relative error that is assumed in the count of disagreements."""
_CLEAR_SKILL = 4
"""Standard errors above chance. A run tests this several times."""


def calibrated(scores: Floats, is_wrong: NDArray[np.bool_]) -> Risk:
    """Fit the risk to rows that the cheap model was not trained on."""
    # Two made-up rows let it be fitted when the real ones are all right, or all wrong.
    seen = np.log1p(np.r_[scores, 0, scores.max(initial=1)])[:, None]
    fitted = LogisticRegression(C=100).fit(seen, np.r_[is_wrong, True, False])
    slope, level = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    if slope > -0.01:  # the scores tell nothing, but still give the order
        slope, level = -0.01, level + slope * float(seen.mean())
    return lambda given: expit(level + slope * np.log1p(given.astype(float)))


def has_skill(guesses: Ints, answers: Ints) -> bool:
    """Say whether guesses beat chance, by Cohen's kappa with Fleiss's standard error."""
    guesses, answers = guesses[answers >= 0], answers[answers >= 0]
    if not (rows := len(answers)):
        return False
    kinds = max(guesses.max(), answers.max()) + 1
    one, other = (np.bincount(labels, minlength=kinds) / rows for labels in (guesses, answers))
    chance = one @ other
    variance = max(float(chance + chance**2 - (one * other) @ (one + other)), 0) / rows
    return bool((guesses == answers).mean() - chance > _CLEAR_SKILL * np.sqrt(variance) + 1e-9)


def surest_first(risks: Floats, weights: Ints) -> Ints:
    """Order requests by the wrong labels that each is likely to make. A repeated one makes more."""
    return np.argsort(risks * weights, kind="stable")


class Forecast(NamedTuple):
    size: int
    """The rows to check."""
    spared: float
    """The requests that the large model would not be sent."""
    unsure: float
    """The requests that would probably lie past the cutoff."""
    cheap_rows: float
    """The rows that would pass even on a bad day."""


def best_check(risks: Floats, weights: Ints, budget: int, scale: float = 1) -> Forecast:
    """Choose the size of the check. Each request here stands for `scale` of the run's."""
    order = surest_first(risks, weights)
    risks, weights = risks[order], weights[order]
    rows, wrong = round(weights.sum() * scale), np.cumsum(risks * weights) * scale
    best = Forecast(0, 0, len(order) * scale, 0)
    if rows <= FEWEST_CHECKED:
        return best
    sizes = np.geomspace(FEWEST_CHECKED, min(rows - 1, MOST_CHECKED), 30).astype(np.int64)
    # This is close to `bound.tolerated`, and far quicker.
    tolerated = nbinom.ppf(bound.FIRST_RISK, budget + 1, 1 - sizes / rows) - 1
    for size, k in zip(sizes, tolerated, strict=True):
        if k >= 0:
            spread = np.exp(_OUTCOMES * np.sqrt(1 / (k + 1) + _DOUBT**2))
            ends = np.searchsorted(wrong, (k + 2 / 3) * rows / size * spread)
            unsampled = np.cumsum(np.exp(weights * np.log1p(-size / rows))) * scale
            if (spared := (unsampled[ends - 1] * (ends > 0)).mean()) > best.spared:
                unsure = (len(order) - ends[len(ends) // 2]) * scale
                best = Forecast(int(size), spared, unsure, weights[: ends[1]].sum() * scale)
    return best
