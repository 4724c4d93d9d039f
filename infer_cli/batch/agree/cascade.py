"""Decide which requests go to the large model: learn, check, and then send those that are unsure.

Every choice follows from the seed and from the answers that were asked for. So a run that resumes
makes the same choices again, finds their answers in its journal, and has the same check.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infer_cli.batch.agree import bound, forecast
from infer_cli.batch.agree.bound import Ints
from infer_cli.batch.agree.forecast import Floats, Forecast, Risk
from infer_cli.batch.agree.guessers import Guesser
from infer_cli.planning.cheap_stage import first_examples

FAILED, UNASKED = -1, -2
Ask = Callable[[Ints], Ints]
"""Gives the large model's label for each of these requests, or FAILED."""
FEW = 5
"""The cheap model gives no label of which it has seen fewer examples."""
MOST_EXAMPLES = 10_000
_POOL, _FEWEST_A_ROUND, _GROWTH = 20_000, 32, 0.25
_AT_RANDOM, _FEWEST_JUDGED = 50, 300
_CAUTION = 1.4
"""Training ends on a good forecast, so the check is sized for more disagreements than that."""
_NONE = np.zeros(0, np.int64)


class Requests(NamedTuple):
    """The distinct requests of a promise, and those answered before it that it may learn from."""

    weights: Ints
    """The rows that each would label."""
    usable: NDArray[np.bool_]
    """Whether the cheap model could read it."""
    answers: Ints
    """UNASKED, except for those answered before."""


class Verdict(NamedTuple):
    cheap: Ints = _NONE
    """The requests that keep a cheap label. The large model must answer all the others."""
    labels: Ints = _NONE
    confidences: Floats = np.zeros(0)
    checked: int = 0
    """The rows in the sample."""
    compared: tuple[Ints, Ints] = (_NONE, _NONE)
    """The cheap and the large model's labels for the sampled rows above the cutoff."""


class Cascade:
    """One promise. Without `sees_the_rest`, the requests past the cutoff are sent by others."""

    def __init__(
        self,
        requests: Requests,
        guesser: Guesser,
        ask: Ask,
        target: float,
        seed: int,
        sees_the_rest: bool = True,
    ) -> None:
        self._weights, self._usable = requests.weights, requests.usable
        self._answers, self._guesser, self._oracle = requests.answers.copy(), guesser, ask
        self._target, self._sees_the_rest = target, sees_the_rest
        # The check has a stream of its own, so that nothing in the training can depend on it.
        self._chance, self._for_check = np.random.default_rng(seed).spawn(2)

    def _ask(self, requests: Ints) -> Ints:
        if len(new := np.unique(requests[self._answers[requests] == UNASKED])):
            self._answers[new] = self._oracle(new)
        return self._answers[requests]

    def _open(self) -> Ints:
        return np.flatnonzero(self._usable & (self._answers == UNASKED))

    def _labelled(self) -> int:
        return int(self._weights[self._answers >= 0].sum())

    def _train(self) -> None:
        known = np.flatnonzero(self._usable & (self._answers >= 0))
        self._guesser.learn(known, self._answers[known])

    def _plan(self, risks: Floats, weights: Ints, scale: float = 1) -> tuple[Forecast, int]:
        """Plan a check and its budget, which counts only on rows that are likely to get a label."""
        done, left = self._labelled(), int(self._weights[self._answers == UNASKED].sum())
        failed = int(self._weights[self._answers == FAILED].sum())
        rows = done + left * max(0.995 - failed / (done + failed + 1), 0)
        for _ in range(1 if self._sees_the_rest else 5):
            budget = bound.allowed(self._target, int(rows))
            planned = forecast.best_check(risks, weights, budget, scale)
            rows = min(rows, done + planned.cheap_rows)
        return planned, budget

    def _likest(self, requests: Ints, labels: Ints, count: int) -> Iterator[Ints]:
        """Find the requests that look most like each label, the likest first."""
        for start in range(0, len(labels) if len(requests) else 0, 32):
            some = map(int, labels[start : start + 32])
            examples = {n: np.flatnonzero(self._usable & (self._answers == n))[:50] for n in some}
            for likeness in self._guesser.likeness(requests, examples):
                likest = np.argsort(-likeness, kind="stable")[:count]
                yield requests[likest[likeness[likest] > 0]]

    def _next_examples(self, pool: Ints, risks: Floats, size: int) -> Ints:
        """Take the least sure, some that look like a scarce label, and some from the surer rows."""
        examples, weights = self._guesser.examples, self._weights[pool]
        scarce = self._chance.permutation(np.flatnonzero(examples < FEW))[: size // 8]
        # These show how far the surer scores can be trusted.
        luck = np.log(risks) + self._chance.gumbel(size=len(pool))
        some = np.concatenate(
            [pool[np.argsort(luck)[-size // 6 :]], *self._likest(pool, scarce, 2)]
        )
        unsure = pool[forecast.surest_first(risks, weights)[::-1]]
        return np.union1d(some, unsure[~np.isin(unsure, some)][: max(size - len(some), 0)])

    def _learn(self) -> Risk | None:
        """Train until that no longer pays. Return None if the task was not learnt.

        A row that would lie past the cutoff costs nothing to train on, as it is sent anyway. So
        each round asks about the least sure, for as long as there are such rows. Each is guessed
        before it is trained on, which shows what the scores are worth.
        """
        guesser, total = self._guesser, len(self._open())
        self._train()
        if guesser.examples.sum() < (first := first_examples(len(guesser.examples))):
            self._ask(guesser.varied(self._chance.permutation(self._open()), first))
            self._train()
        chosen = self._chance.permutation(self._open())[:_AT_RANDOM]
        guesses, scores, answers, rounds = _NONE, np.zeros(0), _NONE, 0
        while len(chosen):
            guessed, scored = guesser.guess(chosen)
            guesses, scores = np.r_[guesses, guessed], np.r_[scores, scored]
            answers, rounds = np.r_[answers, self._ask(chosen)], rounds + 1
            self._train()
            # Older scores are those of a worse classifier.
            recent = slice(-max(len(answers) * 3 // 5, _FEWEST_JUDGED), None)
            risk = forecast.calibrated(scores[recent], (guesses != answers)[recent])
            if not len(pool := self._chance.permutation(left := self._open())[:_POOL]):
                break
            guessed, scored = guesser.guess(pool)
            risks = np.where(guesser.examples[guessed] < FEW, 1, risk(scored))
            asked = total - len(left)
            size = max(int(_GROWTH * asked), _AT_RANDOM)
            if forecast.has_skill(guesses, answers):
                planned, _ = self._plan(risks, self._weights[pool], len(left) / len(pool))
                size = min(size, int(planned.unsure / 2))
                is_done = size < _FEWEST_A_ROUND or (rounds > 3 and not guesser.learns)
                if (is_done and rounds > 1) or asked >= MOST_EXAMPLES:
                    return risk
            elif asked >= max(1000, 5 * first):
                break
            chosen = self._next_examples(pool, risks, max(size, _FEWEST_A_ROUND))
        return None

    def _rescue(self, cheap: Ints, labels: Ints) -> None:
        """Ask about the rows that look like a label that could vanish, while that finds more."""
        for label, likest in zip(labels, self._likest(cheap, labels, len(cheap)), strict=False):
            start, size = 0, int(np.clip(len(cheap) // (200 * len(labels)), 2, 8))
            while len(some := likest[start : start + size]):
                if (self._ask(some) == label).mean() < 0.25:
                    break
                start, size = start + size, max(size, start // 4)

    def run(self, spare: Callable[[int], None] = lambda _: None) -> Verdict:
        """`spare` is told how many requests have passed the check, before the rest are sent."""
        if (risk := self._learn()) is None:
            return Verdict()
        examples, requests = self._guesser.examples, self._open()
        guesses, scores = self._guesser.guess(requests)
        risks, is_known = risk(scores), np.flatnonzero(examples[guesses] >= FEW)
        order = is_known[forecast.surest_first(risks[is_known], self._weights[requests[is_known]])]
        requests, guesses, risks = requests[order], guesses[order], risks[order]
        weights, step = self._weights[requests], len(requests) // _POOL + 1
        planned, first_budget = self._plan(risks[::step] * _CAUTION, weights[::step], step)
        ends = np.cumsum(weights)
        if not 0 < planned.size <= (rows := int(weights.sum())):
            return Verdict()

        # The labels, their order, the sample's size and the budgets are fixed from here on. It is
        # rows that are sampled, so a request counts as often as it is repeated.
        places = np.sort(self._for_check.choice(rows, planned.size, replace=False))
        sampled = np.searchsorted(ends, places, side="right")
        answers = self._ask(requests[sampled])
        is_wrong = guesses[sampled] != answers

        # Asking about more rows only takes wrong labels away, so it leaves the bound true.
        passed, is_rescued = len(requests), False
        for budget, chance in bound.looks(first_budget):
            last = bound.cutoff(rows, planned.size, places[is_wrong], budget, chance)
            passed = min(passed, int(np.searchsorted(ends, last, side="right")))
            compared = guesses[sampled][sampled < passed], answers[sampled < passed]
            if not is_rescued:
                self._rescue(requests[:passed], _at_risk(examples, *compared))
                is_rescued = True
            spare(int((self._answers[requests[:passed]] == UNASKED).sum()))
            if self._sees_the_rest:
                rest = np.flatnonzero(self._answers == UNASKED)
                self._ask(np.setdiff1d(rest, requests[:passed]))
            kept = np.flatnonzero(self._answers[requests[:passed]] == UNASKED)
            labelled = self._labelled() + int(weights[kept].sum())
            if not len(kept) or budget <= bound.allowed(self._target, labelled):
                break
        return Verdict(requests[kept], guesses[kept], 1 - risks[kept], planned.size, compared)


def _at_risk(examples: Ints, guesses: Ints, answers: Ints) -> Ints:
    """List the labels that the cheap model has hardly seen, or mostly missed in the check."""
    given = np.bincount(answers[answers >= 0], minlength=len(examples))
    found = np.bincount(answers[answers == guesses], minlength=len(examples))
    return np.flatnonzero((examples < FEW) | (given - found > np.maximum(found, 1)))
