from fractions import Fraction
from itertools import combinations, islice
from math import comb

import numpy as np
import pytest

from infer_cli.batch.agree import bound


@pytest.mark.parametrize(
    ("target", "rows", "wrong"),
    [(0.9, 10, 1), (0.95, 19, 0), (0.95, 20, 1), (1.0, 99, 0), (0, 7, 7)],
)
def test_the_budget_is_exact(target, rows, wrong):
    assert bound.allowed(target, rows) == wrong


@pytest.mark.parametrize(
    ("rows", "size", "budget"), [(12, 5, 2), (13, 7, 1), (12, 6, 3), (9, 7, 2)]
)
@pytest.mark.parametrize("risk", [0.05, 0.2])
def test_no_file_breaks_the_bound_over_every_possible_sample(rows, size, budget, risk):
    """Only the count of disagreements matters, since a sample is as likely anywhere."""
    samples = list(combinations(range(rows), size))
    for count in range(rows + 1):
        wrong = set(np.random.default_rng(count).permutation(rows)[:count].tolist())
        seen = [tuple(at for at in sample if at in wrong) for sample in samples]
        cuts = {one: bound.cutoff(rows, size, np.array(one), budget, risk) for one in set(seen)}
        broken = sum(len({at for at in wrong if at < cuts[one]} - {*one}) > budget for one in seen)
        assert broken / len(samples) <= risk


@pytest.mark.parametrize(("rows", "size", "budget"), [(11_000, 500, 654), (10**6, 2000, 20_000)])
def test_it_takes_the_greatest_k_that_whole_numbers_allow(rows, size, budget):
    def chance(k):
        bad = budget + 1 + k
        ways = sum(comb(bad, n) * comb(rows - bad, size - n) for n in range(k + 1))
        return Fraction(ways, comb(rows, size))

    (k,) = map(int, bound.tolerated(rows, np.array([size]), budget, 0.05))
    assert chance(k) <= Fraction(1, 20) < chance(k + 1)


def test_a_sample_that_is_too_small_passes_nothing():
    assert bound.cutoff(10_000, 50, np.array([]), 500, 0.05) == 0
    assert bound.cutoff(10_000, 60, np.array([]), 500, 0.05) == 10_000


def test_all_looks_together_keep_the_confidence():
    budgets, risks = zip(*islice(bound.looks(1000), 5000), strict=True)
    assert 0.0499 < sum(risks) <= 1 - bound.CONFIDENCE
    assert list(budgets) == sorted(budgets, reverse=True)
    assert (budgets[0], budgets[-1]) == (1000, 0)
