"""Made-up tasks that try to break the promise of --agree, and one trial of any task."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from infer_cli.batch.agree.bound import Ints
from infer_cli.batch.agree.cascade import FAILED, UNASKED, Cascade, Requests, Verdict
from infer_cli.batch.agree.forecast import Floats
from infer_cli.batch.agree.guessers import Classifier, Guesser

ROWS, LABELS = 4000, 4


class Case(NamedTuple):
    truth: Ints
    """The large model's label for each request, or FAILED."""
    guesser: Guesser
    weights: Ints | None = None


class Trial(NamedTuple):
    requests: int
    asked: Ints
    """In the order of asking."""
    agreement: float
    """Among the rows that got a label."""
    verdict: Verdict


def run(case: Case, target: float, seed: int, sees_the_rest: bool = True) -> Trial:
    truth, asked = case.truth, list[int]()
    weights = np.ones(len(truth), np.int64) if case.weights is None else case.weights

    def ask(requests: Ints) -> Ints:
        asked.extend(requests)
        return truth[requests]

    requests = Requests(weights, np.ones(len(truth), bool), np.full(len(truth), UNASKED))
    verdict = Cascade(requests, case.guesser, ask, target, seed, sees_the_rest).run()
    ask(np.setdiff1d(np.arange(len(truth)), np.r_[asked, verdict.cheap]))
    labelled = weights[verdict.cheap].sum() + weights[asked][truth[asked] != FAILED].sum()
    wrong = weights[verdict.cheap][verdict.labels != truth[verdict.cheap]].sum()
    return Trial(len(truth), np.array(asked), (labelled - wrong) / max(labelled, 1), verdict)


def _scored(chance: Generator, truth: Ints, scores: Floats, risks: Floats) -> Case:
    """Make a cheap model that is wrong about each row with the given chance."""
    other = (truth + chance.integers(1, LABELS, len(truth))) % LABELS
    guesses = np.where(chance.random(len(truth)) < risks, other, truth)
    return Case(truth, Guesser(guesses, scores, LABELS))


def _task(risk: Callable[[Floats], Floats]) -> Callable[[Generator], Case]:
    def make(chance: Generator) -> Case:
        scores = chance.exponential(2, ROWS)
        return _scored(chance, chance.integers(LABELS, size=ROWS), scores, risk(scores))

    return make


easy = _task(lambda scores: 0.5 * np.exp(-2 * scores))
noisy = _task(lambda scores: 0.1 + 0.3 * np.exp(-2 * scores))
overconfident = _task(lambda scores: np.where(scores > 4, 0.35, 0.05 + 0.2 * np.exp(-scores)))


def drifting(chance: Generator) -> Case:
    """The file is sorted by label, and its end is wrong far more often, with the same scores."""
    truth, risks = np.sort(chance.integers(LABELS, size=ROWS)), np.linspace(0, 0.8, ROWS) ** 4
    return _scored(chance, truth, scores := chance.exponential(2, ROWS), risks + 0.1 * (scores < 1))


def lopsided(chance: Generator) -> Case:
    """One label has 86% of the rows, and the cheap model gives it to half of the others."""
    truth = chance.choice(LABELS, ROWS, p=[0.86, 0.1, 0.035, 0.005])
    is_missed = (truth > 0) & (chance.random(ROWS) < 0.5)
    scores = chance.exponential(np.where(truth > 0, 1.5, 2))
    return Case(truth, Guesser(np.where(is_missed, 0, truth), scores, LABELS))


def repeated(chance: Generator) -> Case:
    """A few requests make up most of the rows."""
    return noisy(chance)._replace(weights=np.minimum(chance.zipf(1.8, ROWS), 2000))


def failing(chance: Generator) -> Case:
    """The large model fails on the rows of middling certainty, which training hardly meets."""
    case = noisy(chance)
    scores = case.guesser.guess(np.arange(ROWS))[1]
    fails = (scores > 0.8) & (scores < 1.4) & (chance.random(ROWS) < 0.8)
    return case._replace(truth=np.where(fails, FAILED, case.truth))


def clusters(chance: Generator, truth: Ints, labels: int, noise: float = 0.25) -> Classifier:
    """Make a real classifier over vectors that lie around one centre for each label."""
    centres = np.eye(labels, 16, dtype=np.float32)
    vectors = centres[truth] + chance.normal(0, noise, (len(truth), 16)).astype(np.float32)
    return Classifier(vectors.__getitem__, centres)


def learnt(chance: Generator) -> Case:
    """A real classifier, of a large model that answers a tenth of the rows at random."""
    truth = chance.integers(LABELS, size=ROWS)
    answers = np.where(chance.random(ROWS) < 0.1, chance.permutation(truth), truth)
    return Case(answers, clusters(chance, truth, LABELS))


CASES = {
    "easy": easy,
    "noisy": noisy,
    "drifting": drifting,
    "lopsided": lopsided,
    "overconfident": overconfident,
    "repeated": repeated,
    "failing": failing,
    "learnt": learnt,
}
