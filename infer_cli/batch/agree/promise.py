"""Which rows a promise is about, and how a journal records that. This is a stored format.

Each row of a promise has a mark among the journal's results, under an id of the cheap model's, so
it is moved and erased as an answer is. The large model's own answers are filed as they always are.
A mark's body has the promise's target, and its code is one of these:

open   the promise is being made, and the row had no answer when that began
given  the same, but the large model had answered it, for a promise that this one replaces
again  it has lost its cheap label, because a new row repeats it and so goes to the large model
asked  the promise is closed, and the row is the large model's
cheap  the promise is closed, and the body is the row's label

While a promise is open, each mark's reason is its seed, and the body has its count of marks.
"""

import json
from collections.abc import Iterator, Mapping
from secrets import randbits
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infer_cli.batch.agree.bound import Ints
from infer_cli.batch.agree.cascade import FAILED, MOST_EXAMPLES, UNASKED, Verdict
from infer_cli.batch.journal.store import IS_ITS_OWN, Journal, Mark
from infer_cli.batch.protocol.cheap import CHEAP, cheap_reply, filed_under
from infer_cli.batch.protocol.reply import answer_of
from infer_cli.batch.protocol.request import META_FIELD

_CODES = ("", "open", "given", "again", "asked", CHEAP)
_NO_MARK, _OPEN, _GIVEN, _AGAIN, _ASKED, _CHEAP = range(len(_CODES))
_SAME_ROW = "(rows.digest, rows.occurrence) = (it.digest, it.occurrence)"
_ROWS = f"""SELECT number, coalesce(original, number),
    (SELECT 1 + (code IS NOT NULL) FROM results AS it WHERE model = :model AND {_SAME_ROW}),
    code, json_extract(body, '$.{META_FIELD}.agree'), json_extract(body, '$.marks'),
    CAST(reason AS INTEGER)
    FROM rows LEFT JOIN results AS it ON model = :cheap AND {_SAME_ROW} AND {IS_ITS_OWN}
    WHERE NOT unreadable ORDER BY number"""
_ANSWERS = f"""SELECT wanted.key, body FROM json_each(:numbers) AS wanted
    CROSS JOIN rows ON number = wanted.value
    CROSS JOIN results AS it ON model = :model AND {_SAME_ROW} WHERE it.code IS NULL"""
_FIELDS = [
    *(("number", "i8"), ("first", "i8"), ("result", "i1"), ("code", "i1")),
    *(("target", "f8"), ("marks", "i8"), ("seed", "i8")),
]
_NO_RESULT, _ANSWER, _FAILURE = range(3)


class Members(NamedTuple):
    """The distinct requests that a promise has to do with, in the order of their first rows."""

    numbers: Ints
    weights: Ints
    is_open: NDArray[np.bool_]
    """Whether it had no answer when the promise began. The others are examples to learn from."""
    must_ask: NDArray[np.bool_]


class Promise:
    """The promise that is left to make about a run's rows. Making this changes nothing."""

    def __init__(
        self, journal: Journal, cheap_model: str, target: float, labels: Mapping[str, int]
    ) -> None:
        self._journal, self._cheap, self._target = journal, cheap_model, target
        self._labels, self._id = labels, filed_under(cheap_model, journal.model)
        found = (
            (number, first, result or 0, _CODES.index(code or ""), *(x or 0 for x in rest))
            for number, first, result, code, *rest in journal.select(_ROWS, cheap=self._id)
        )
        rows = self._rows = np.fromiter(found, _FIELDS)
        self._first = np.searchsorted(rows["number"], rows["first"])
        """The place of the first row with the same request."""
        code, has_result = rows["code"], rows["result"] != _NO_RESULT
        has_result |= has_result[self._first]
        is_pending = self._is_pending = np.isin(code, (_OPEN, _GIVEN, _AGAIN))
        stands = (code >= _ASKED) & (rows["target"] >= target)
        self._has_label, wanting = stands & (code == _CHEAP), ~(has_result | stands)
        self.is_wanted = bool(wanting.any())
        pending = rows[is_pending]
        self._resumes = bool(
            len(pending)
            and is_pending[wanting].all()
            and (pending["seed"] == pending["seed"][0]).all()
            and (pending["marks"] == len(pending)).all()
            and (pending["target"] == target).all()
        )
        if self._resumes:
            self.seed, self._codes = int(pending["seed"][0]), np.where(is_pending, code, _NO_MARK)
            return
        self.seed, self._codes = randbits(62), np.where(wanting, _OPEN, _NO_MARK)
        self._codes[self._has_label & ~has_result & self._with(wanting)] = _AGAIN
        # New rows get a promise of their own, which earlier answers must not make easier to keep.
        if self.is_wanted and (code[wanting] != _NO_MARK).all():
            self._codes[has_result & ~stands & (code != _NO_MARK) & (code != _AGAIN)] = _GIVEN

    def _count(self, chosen: NDArray[np.bool_]) -> Ints:
        """Count the chosen rows of each request, at the place of its first row."""
        return np.bincount(self._first[chosen], minlength=len(self._rows))

    def _with(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Say which rows have the request of a chosen one."""
        return self._count(chosen)[self._first] > 0

    @property
    def kept(self) -> int:
        """The rows that keep the cheap label of an earlier promise."""
        is_answered = self._with(self._rows["result"] != _NO_RESULT)
        return int((self._has_label & ~is_answered & ~self._with(self._codes != _NO_MARK)).sum())

    def members(self) -> Members:
        rows, is_open = self._rows, self._count(self._codes == _OPEN) > 0
        weights = self._count(np.isin(self._codes, (_OPEN, _GIVEN)))
        answered = np.flatnonzero((self._count(rows["result"] == _ANSWER) > 0) & ~is_open)
        is_member = weights > 0
        is_member[answered[-MOST_EXAMPLES:]] = True
        must_ask = self._count(self._codes == _AGAIN) > 0
        at = np.flatnonzero(is_member)
        return Members(rows["number"][at], weights[at], is_open[at], must_ask[at])

    def unsent(self, retry_failed: bool) -> Ints:
        """List the first rows of the requests that have no result and no cheap label to keep."""
        rows, keeps = self._rows, self._has_label & ~self._with(self._codes != _NO_MARK)
        is_due = np.isin(rows["result"], (_NO_RESULT, _FAILURE if retry_failed else _NO_RESULT))
        return np.array(rows["number"][is_due & (self._count(~keeps) > 0)])

    def answers(self, numbers: Ints) -> Ints:
        """Return the large model's label for each of these rows, or FAILED."""
        found = np.full(len(numbers), FAILED)
        for at, reply in self._journal.replies(_ANSWERS, numbers=json.dumps(numbers.tolist())):
            found[at] = self._labels.get(answer_of(reply), FAILED)
        return found

    def known(self, members: Members) -> Ints:
        """Return the answers that the promise may use without asking for them."""
        answers = np.full(len(members.numbers), UNASKED)
        answers[~members.is_open] = self.answers(members.numbers[~members.is_open])
        return answers

    def _marks(self, chosen: NDArray[np.bool_], codes: Ints, **more: int) -> Iterator[Mark]:
        body = json.dumps({META_FIELD: {"agree": self._target}, **more})
        for number, code in zip(self._rows["number"][chosen], codes[chosen], strict=True):
            yield Mark(int(number), _CODES[code], body, str(self.seed if more else 0))

    def open(self) -> None:
        """Record the rows and the seed, before any is asked about."""
        if not self._resumes:
            is_member = self._codes != _NO_MARK
            codes = np.where(is_member, self._codes, _ASKED)
            marks = self._marks(is_member | self._is_pending, codes, marks=int(is_member.sum()))
            self._journal.mark(self._id, marks)

    def close(self, members: Members, verdict: Verdict) -> None:
        """Record the cheap labels, all in one step."""
        names, rows, is_member = list(self._labels), self._rows, self._codes != _NO_MARK
        places = np.full(len(rows), -1)
        firsts = np.searchsorted(rows["number"], members.numbers[verdict.cheap])
        places[firsts] = np.arange(len(firsts))
        places = places[self._first]

        def marks() -> Iterator[Mark]:
            yield from self._marks(is_member & (places < 0), np.full(len(rows), _ASKED))
            is_cheap = is_member & (places >= 0)
            for number, at in zip(rows["number"][is_cheap], places[is_cheap], strict=True):
                label, sure = names[verdict.labels[at]], float(verdict.confidences[at])
                reply = cheap_reply(label, sure, self._cheap, self._target)
                yield Mark(int(number), CHEAP, json.dumps(reply.body))

        self._journal.mark(self._id, marks())
