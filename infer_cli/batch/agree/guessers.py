"""The two kinds of cheap model: a classifier on embeddings, and a chat model's own answers.

Requests and labels are known here by their places, from 0.
"""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from infer_cli.batch.agree.bound import Ints
from infer_cli.batch.agree.forecast import Floats

FORMAT = 1
_AT_ONCE, _MOST_CLUSTERED = 4096, 5000
_STRENGTH = 20
"""scikit-learn's C, for vectors that lie about 1 from their centre."""
_NEVER, _SUREST = -1e4, 1e-12


class Guesser:
    """A cheap model that has answered every request already, and learns nothing."""

    learns = False

    def __init__(self, guesses: Ints, scores: Floats, labels: int) -> None:
        self._guesses, self._scores = guesses, scores
        self.examples: Ints = np.zeros(labels, np.int64)
        """How many of the large model's answers it has seen with each label."""

    def learn(self, requests: Ints, answers: Ints) -> None:
        self.examples = np.bincount(answers, minlength=len(self.examples))

    def guess(self, requests: Ints) -> tuple[Ints, Floats]:
        """Return a label for each, and a score that rises from 0 with its certainty."""
        return self._guesses[requests], self._scores[requests]

    def varied(self, requests: Ints, count: int) -> Ints:
        """Choose the first examples from requests in random order."""
        return requests[:count]

    def likeness(self, requests: Ints, examples: Mapping[int, Ints]) -> Floats:
        """Say how much each request looks like each of these labels and its examples."""
        guesses, scores = self.guess(requests)
        return np.where(guesses == np.array([*examples])[:, None], 1 + scores, 0)


class Learnt(NamedTuple):
    """A linear classifier. Journals hold it, so it is a stored format."""

    weights: Floats
    """A row for each label, whose last number is the bias."""
    examples: Ints

    def blended(self, other: "Learnt") -> "Learnt":
        """Average two classifiers, for each label by the examples that they had of it."""
        both = self.examples + other.examples
        share = (self.examples / np.maximum(both, 1))[:, None]
        return Learnt(share * self.weights + (1 - share) * other.weights, both)

    def stored(self) -> bytes:
        held, weights = io.BytesIO(), self.weights.astype(np.float16)
        np.savez_compressed(held, version=FORMAT, weights=weights, examples=self.examples)
        return held.getvalue()

    @classmethod
    def read(cls, data: bytes, shape: tuple[int, int]) -> "Learnt | None":
        """Return None for one that cannot be used. It is then learnt again."""
        try:
            with np.load(io.BytesIO(data), allow_pickle=False) as found:
                version, learnt = found["version"], cls(found["weights"], found["examples"])
        except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile):
            return None
        fits = version == FORMAT and learnt.weights.shape == shape
        return learnt if fits and np.isfinite(learnt.weights).all() else None


def _fit(vectors: Floats, answers: Ints, labels: int) -> Learnt:
    weights = np.zeros((labels, vectors.shape[1] + 1), np.float32)
    examples = np.bincount(answers, minlength=labels)
    if len(seen := np.flatnonzero(examples)) > 1:
        # Some models put all their vectors close together.
        centre = vectors.mean(axis=0)
        spread = float(np.linalg.norm(vectors - centre, axis=1).mean()) or 1
        with warnings.catch_warnings(action="ignore"):  # of slow convergence, and of many labels
            model = LogisticRegression(C=_STRENGTH).fit((vectors - centre) / spread, answers)
        found = np.c_[model.coef_ / spread, model.intercept_ - model.coef_ @ centre / spread]
        weights[seen] = found if len(seen) > 2 else np.r_[-found, found] / 2
    return Learnt(weights, examples)


class Classifier(Guesser):
    """Logistic regression on unit vectors. `names` has one for each label's own words."""

    learns = True

    def __init__(
        self, vectors: Callable[[Ints], Floats], names: Floats, earlier: Learnt | None = None
    ) -> None:
        self._vectors, self._names, self._earlier = vectors, names, earlier
        self.learn(nothing := np.zeros(0, np.int64), nothing)

    def _pages(self, requests: Ints) -> Iterator[Floats]:
        for start in range(0, len(requests), _AT_ONCE):
            yield self._vectors(requests[start : start + _AT_ONCE])

    def learn(self, requests: Ints, answers: Ints) -> None:
        vectors = np.concatenate([self._names[:0], *self._pages(requests)])
        own = _fit(vectors, answers, len(self._names))
        self.learnt = own.blended(self._earlier) if self._earlier else own
        self.examples = self.learnt.examples

    def guess(self, requests: Ints) -> tuple[Ints, Floats]:
        weights = self.learnt.weights.astype(np.float32)
        bias = np.where(self.examples, weights[:, -1], _NEVER)
        has_choice = np.count_nonzero(self.examples) > 1
        guesses, scores = [np.zeros(0, np.int64)], [np.zeros(0)]
        for page in self._pages(requests):
            chances = softmax((page @ weights[:, :-1].T + bias).astype(float), axis=1)
            second, first = np.partition(chances, -2, axis=1)[:, -2:].T
            guesses.append(chances.argmax(axis=1))
            # With examples of only one label, it knows nothing.
            scores.append(-np.log(np.maximum(1 - first + second, _SUREST)) * has_choice)
        return np.concatenate(guesses), np.concatenate(scores)

    def varied(self, requests: Ints, count: int) -> Ints:
        """Take the most typical request of each cluster, so that small topics are among them."""
        vectors = self._vectors(requests := requests[:_MOST_CLUSTERED])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(min(count, len(requests)), max_iter=10, random_state=0)
            typical: Ints = np.unique(clusters.fit_transform(vectors).argmin(axis=0))
        return requests[typical]

    def likeness(self, requests: Ints, examples: Mapping[int, Ints]) -> Floats:
        known = (np.concatenate([self._names[[n]], *self._pages(examples[n])]) for n in examples)
        typical = np.array([vectors.mean(axis=0) for vectors in known])
        return np.hstack([(typical @ page.T).astype(np.float16) for page in self._pages(requests)])
