"""Run one promise over a batch's rows, around whatever sends them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from infer_cli import paths
from infer_cli.batch.agree import bound
from infer_cli.batch.agree.bound import Ints
from infer_cli.batch.agree.cascade import MOST_EXAMPLES, Cascade, Requests, Verdict
from infer_cli.batch.agree.guessers import Classifier, Guesser, Learnt
from infer_cli.batch.agree.promise import Promise
from infer_cli.batch.agree.readings import Readings
from infer_cli.batch.agree.texts import OwnText, prompt_of
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.protocol.request import Request, Task, embedding_request
from infer_cli.batch.send.runner import Finished
from infer_cli.batch.storage import is_remote
from infer_cli.batch.writers.destination import Output
from infer_cli.hashing import fingerprint
from infer_cli.http.replies import Json
from infer_cli.planning.cheap_stage import first_examples, is_too_small

Send = Callable[[list[int]], None]
"""Sends these rows to the large model, and records their results."""
_SAMPLED_PROMPTS, _LARGEST_BLOB = 500, 1 << 20


class CheapModel(NamedTuple):
    model_id: str
    embeds: bool
    send: Callable[[Iterator[Task], int, Callable[[Finished], None]], None]
    """Takes tasks, how many there may be, and what keeps their outcomes."""


def readings_path(work: Batch) -> Path:
    """Name the file of the cheap model's readings. It is beside a local journal."""
    if not is_remote(name := (place := work.destination).journal_name):
        return Path(f"{name}.cheap")
    (folder := paths.home() / "journals").mkdir(0o700, parents=True, exist_ok=True)
    return folder / f"{fingerprint([name, isinstance(place, Output) and place.prefix])}.cheap"


class Stage:
    """The steps, in order: `prepare`, which bills nothing, and then `run`."""

    def __init__(self, work: Batch) -> None:
        assert work.spec.agree is not None
        self._work, self._target = work, work.spec.agree
        self._labels = {label: at for at, label in enumerate(work.labels)}
        self._promise = Promise(work.journal, work.spec.cheap_name, self._target, self._labels)
        self._members = members = self._promise.members()
        self._known = self._promise.known(members)
        self._unsent = self._promise.unsent(work.spec.retry_failed)
        self._readings: Readings | None = None
        self._guesser = Guesser(np.zeros(0, np.int64), np.zeros(0), len(self._labels))
        self._usable = np.zeros(len(members.numbers), bool)
        task = work.journal.scope.recipe(work.journal.model) | {"agree": ""}
        self._blob = f"classifier-{fingerprint(sorted(task.items()))}"

    @property
    def has_work(self) -> bool:
        return bool(len(self._unsent))

    @property
    def _is_too_small(self) -> bool:
        has_learnt = (self._known >= 0).sum() >= first_examples(len(self._labels))
        has_learnt = has_learnt or self._work.journal.blob(self._blob)
        requests = int(self._members.is_open.sum())
        return is_too_small(requests, len(self._labels), self._target, bool(has_learnt))

    @property
    def can_gain(self) -> bool:
        return self._promise.is_wanted and not self._is_too_small

    def _requests(self, embeds: bool) -> Iterator[Request | None]:
        """Yield what the cheap model is to read: one for each member, and then the labels."""
        work, members = self._work, self._members
        numbers, request = members.numbers, work.journal.request
        is_read = members.is_open & ~members.must_ask
        if not embeds:
            yield from (
                request(int(n)) if x else None for n, x in zip(numbers, is_read, strict=True)
            )
            return
        is_read[np.flatnonzero(self._known >= 0)[-MOST_EXAMPLES:]] = True
        sample = [
            prompt_of(request(int(n))) for n in numbers[:: len(numbers) // _SAMPLED_PROMPTS + 1]
        ]
        own = OwnText(work.spec.prompt, work.spec.system, sample)
        for number, is_wanted in zip(numbers, is_read, strict=True):
            text = own(prompt_of(request(int(number)))) if is_wanted else ""
            yield embedding_request(None, text) if text else None
        for label, about in work.labels.items():
            yield embedding_request(None, f"{label.replace('_', ' ')} {about}".strip()[:200])

    def prepare(self, cheap: CheapModel) -> None:
        """Have the cheap model read the rows."""
        journal, labels, count = self._work.journal, len(self._labels), len(self._usable)
        path = readings_path(self._work)
        readings = self._readings = Readings(path, cheap.model_id, self._labels, count + labels)
        cheap.send(readings.missing(self._requests(cheap.embeds)), count, readings.keep)
        self._usable = readings.usable[:count]
        if not len(read := np.flatnonzero(self._usable)):
            return
        if not cheap.embeds:
            guesses, scores = np.zeros((2, count), np.float32)
            guesses[read], scores[read] = readings[read].T
            self._guesser = Guesser(guesses.astype(np.int64), scores, labels)
            return
        names = np.zeros((labels, width := readings[read[:1]].shape[1]), np.float32)
        if len(named := np.flatnonzero(readings.usable[count:])):
            names[named] = readings[count + named]
        earlier = Learnt.read(journal.blob(self._blob) or b"", (labels, width + 1))
        # The examples themselves are better, where the input still has them.
        if earlier and earlier.examples.sum() <= (self._usable & (self._known >= 0)).sum():
            earlier = None
        self._guesser = Classifier(readings.__getitem__, names, earlier)

    def run(self, send: Send, sees_the_rest: bool = True) -> Json:
        """Make the promise, and return its summary. Without `sees_the_rest`, a job sends those."""
        promise, members, verdict = self._promise, self._members, Verdict()

        def send_once(numbers: Ints) -> None:
            is_due = np.isin(self._unsent, numbers)
            due, self._unsent = self._unsent[is_due], self._unsent[~is_due]
            if len(due):
                send(due.tolist())

        def ask(places: Ints) -> Ints:
            send_once(members.numbers[places])
            return promise.answers(members.numbers[places])

        def spare(requests: int) -> None:
            self._work.tally.spared = requests

        promise.open()
        if self._usable[members.is_open].any():
            requests = Requests(members.weights, self._usable, self._known)
            terms = self._target, promise.seed, sees_the_rest
            verdict = Cascade(requests, self._guesser, ask, *terms).run(spare)
        # Another run may have had one of them answered meanwhile.
        is_kept = np.isin(members.numbers[verdict.cheap], self._unsent)
        verdict = verdict._replace(
            cheap=verdict.cheap[is_kept],
            labels=verdict.labels[is_kept],
            confidences=verdict.confidences[is_kept],
        )
        spare(len(verdict.cheap))
        if sees_the_rest:
            send_once(np.setdiff1d(self._unsent, members.numbers[verdict.cheap]))
        promise.close(members, verdict)
        summary = self._summary(verdict)
        if isinstance(self._guesser, Classifier) and len(verdict.cheap):
            stored = self._guesser.learnt.stored()
            if len(stored) <= _LARGEST_BLOB:
                self._work.journal.keep_blob(self._blob, stored)
        if self._readings:
            self._readings.delete()
        return summary

    def close(self) -> None:
        if self._readings:
            self._readings.close()

    def _why_none(self) -> str:
        if not self._promise.is_wanted:
            return "no row was left to label"
        if self._target == 1:
            return "a sample cannot show that every row agrees"
        if self._readings is None:
            return "there are too few rows for a cheap stage to gain"
        if not self._usable[self._members.is_open].any():
            return "the cheap model could read none of them, as they are too long or hold images"
        return "the cheap stage did not learn the task well enough"

    def _summary(self, verdict: Verdict) -> Json:
        weights, kinds = self._members.weights, len(self._labels)
        asked = np.setdiff1d(np.flatnonzero(weights), verdict.cheap)
        answers = self._promise.answers(self._members.numbers[asked])
        guesses, compared = verdict.compared
        is_unread = self._members.is_open & ~self._members.must_ask & ~self._usable

        def by_label(labels: Ints, rows: Ints | None = None) -> list[int]:
            rows = np.ones(len(labels), np.int64) if rows is None else rows
            return list(map(int, np.bincount(labels[labels >= 0], rows[labels >= 0], kinds)))

        counts = {
            "large": by_label(answers, weights[asked]),
            "cheap": by_label(verdict.labels, weights[verdict.cheap]),
            "compared": by_label(compared),
            "agreed": by_label(compared[compared == guesses]),
        }
        return {
            "target": self._target,
            "confidence": bound.CONFIDENCE,
            "large_model": self._work.layout.large_model,
            "cheap_model": self._work.spec.cheap_name,
            "rows": int(weights.sum()),
            "asked": len(asked),
            "cheap": sum(counts["cheap"]),
            "kept": self._promise.kept,
            "checked": verdict.checked,
            "compared": len(compared),
            "agreed": sum(counts["agreed"]),
            "unread": int(is_unread.sum()) if self._readings else 0,
            "reason": None if len(verdict.cheap) else self._why_none(),
            "by_label": [
                {"label": label, **{name: found[at] for name, found in counts.items()}}
                for label, at in self._labels.items()
            ],
        }
