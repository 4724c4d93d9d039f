"""Score answers against a column of right ones."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from statistics import NormalDist
from typing import Any

from infer_cli.batch.protocol.reply import Result, answer_of
from infer_cli.batch.rows.template import positions
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import Json
from infer_cli.reporting import Reporter, suggestion

CONFUSIONS = 5
ALIKE_SHARE, ALIKE_FEWEST = 0.9, 20
_MOST_KINDS = 10_000
_EVERY_DIGIT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_Z = NormalDist().inv_cdf(0.975)


def interval(right: int, rows: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for the share of right answers."""
    middle, spread = right + _Z**2 / 2, _Z * math.sqrt(right * (rows - right) / rows + _Z**2 / 4)
    return max((middle - spread) / (rows + _Z**2), 0), min((middle + spread) / (rows + _Z**2), 1)


def differ(one: Sequence[bool | None], other: Sequence[bool | None]) -> bool:
    """Say whether two candidates' marks on the same rows differ, by McNemar's exact test at 5%."""
    wins = [mine for mine, theirs in zip(one, other, strict=True) if mine != theirs]
    fewer = min(wins.count(True), wins.count(False))
    return bool(2 * sum(math.comb(len(wins), n) for n in range(fewer + 1)) * 20 < 2 ** len(wins))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text.strip()).casefold())


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {_folded(name): _canonical(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return str(Decimal(value).normalize(_EVERY_DIGIT)) if value else "0"
    return _folded(value if isinstance(value, str) else json.dumps(value))


def plain(value: Any, is_text: bool = False) -> str:
    """Normalise a value's case, Unicode form, surrounding space or quotes, and number format.

    With `is_text`, 1.10 is a name and not a number.
    """
    if isinstance(value, str):
        value = value.strip()
        parsed = _parsed(value.replace(",", "") if _GROUPED.fullmatch(value) else value)
        value = value if is_text and not isinstance(parsed, str) else parsed
    found = _canonical(value)
    return found if isinstance(found, str) else json.dumps(found, sort_keys=True)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | Decimal) else value


def is_given(truth: str) -> bool:
    """Say whether a cell holds a truth. pandas writes NaN for a missing value."""
    return truth.strip() not in ("", "NaN")


def answer_in(result: Result) -> str | None:
    """Return a row's answer, or None if it failed."""
    outcome = result.outcome
    return answer_of(outcome.reply) if outcome.reply and not outcome.code else None


class Truth:
    """The column of right answers. With a schema, it holds a JSON object or one field's value."""

    def __init__(
        self, column: str, header: list[str], fields: list[str], labels: Iterable[str] = ()
    ) -> None:
        if not (found := positions(header, column)):
            raise BadInput(
                f"The input has no column {column!r} for {flag('truth')}."
                f"{suggestion(column, header)}",
                f"Its columns are {', '.join(header[:30])}.",
            )
        self._at, self._column, self._fields = found[0], column, fields
        named = positions(fields, column) or ([0] if len(fields) == 1 else [])
        self._field = fields[named[0]] if named else None
        self._labels = set(labels)
        self._alike: list[tuple[bool, dict[str, list[str]]]] = [(True, {}), (False, {})]
        for is_text, by_spelling in self._alike:
            for label in self._labels:
                by_spelling.setdefault(plain(label, is_text), []).append(label)

    def _label(self, text: str) -> str | None:
        """Find the label that a truth means. Another spelling counts only if it fits just one."""
        alike = (by_spelling.get(plain(text, is_text), []) for is_text, by_spelling in self._alike)
        return text if text in self._labels else next((x[0] for x in alike if len(x) == 1), None)

    def is_met(self, expected: Any, given: Any, field: str) -> bool:
        if self._labels:
            return bool(given == self._label(expected))
        if field and isinstance(given, str):  # the schema made it text
            return plain(given, is_text=True) == plain(_as_text(expected), is_text=True)
        return plain(given) == plain(expected)

    def text(self, cells: list[str]) -> str:
        text = cells[self._at].strip() if self._at < len(cells) else ""
        return text if is_given(text) or text in self._labels else ""

    def others(self, cells: list[str]) -> list[str]:
        return [cell for at, cell in enumerate(cells) if at != self._at]

    def expected(self, cells: list[str]) -> Json:
        """Return a row's truth by field, or under "" with no schema. It is empty if unknown."""
        if not (text := self.text(cells)) or not self._fields:
            return {"": text} if text else {}
        whole = _parsed(text)
        if isinstance(whole, dict) and whole.keys() & set(self._fields):
            return {name: whole[name] for name in self._fields if name in whole}
        if self._field is None:
            raise BadInput(
                f"{flag('truth', self._column)} is none of the schema's fields, and "
                f"holds {text[:40]!r}.",
                f"Fill it with JSON objects, or name it after one of {', '.join(self._fields)}.",
            )
        return {self._field: text}

    def check(self, rows: Iterable[list[str]], reporter: Reporter) -> None:
        """Refuse an empty column, and note the rows that have no truth or cannot be right."""
        blank, total = 0, 0
        strangers = Counter[str]()
        for cells in rows:
            total, blank = total + 1, blank + (not self.expected(cells))
            if self._labels and (text := self.text(cells)) and self._label(text) is None:
                strangers[text if len(strangers) < CONFUSIONS else "…"] += 1
        if blank == total:
            raise BadInput(f"The column {self._column!r} is empty.", f"Check {flag('truth')}.")
        if blank:
            reporter.note(f"{blank:,} rows have no {self._column!r}, and are not scored.")
        if strangers:
            reporter.note(
                f"In {strangers.total():,} rows the truth is none of the labels, so they cannot "
                f"be right: {', '.join(strangers)}"
            )


class Score:
    """Accuracy so far. A failed row is wrong, and so is one with any wrong field."""

    def __init__(self, truth: Truth | None) -> None:
        self._truth, self._rows, self._right = truth, 0, 0
        self._answers, self._confusions = Counter[str](), Counter[tuple[str, str, str]]()
        self._asked, self._matched, self._answered = Counter[str](), Counter[str](), 0

    def add(self, result: Result) -> bool | None:
        """Count a result, and return whether it is right, or None if it has no truth."""
        if (answer := answer_in(result)) is not None:
            self._answered += 1
            if (start := answer[:200]) in self._answers or len(self._answers) < _MOST_KINDS:
                self._answers[start] += len(answer) <= 200
        if not ((truth := self._truth) and (expected := truth.expected(result.row.cells))):
            return None
        given = {"": answer} if "" in expected else _parsed(answer or "{}")
        wrong = [
            n for n in expected if answer is None or not truth.is_met(expected[n], given.get(n), n)
        ]
        self._asked.update(expected.keys())
        self._matched.update(expected.keys() - wrong)
        for name in wrong if answer is not None and len(self._confusions) < _MOST_KINDS else ():
            self._confusions[name, str(expected[name])[:80], str(given.get(name))[:80]] += 1
        self._rows, self._right = self._rows + 1, self._right + (not wrong)
        return not wrong

    @property
    def warning(self) -> str | None:
        answer, count = next(iter(self._answers.most_common(1)), ("", 0))
        if self._answered < ALIKE_FEWEST or count < ALIKE_SHARE * self._answered:
            return None
        return (
            f"Warning: {count:,} of the {self._answered:,} answers are the same, {answer[:60]!r}. "
            "Check the prompt and the model before you trust them."
        )

    def fields(self) -> Json:
        low, high = interval(self._right, self._rows) if self._rows else (None, None)
        names = ("field", "truth", "answer")
        return {
            "accuracy": self._right / self._rows if self._rows else None,
            "accuracy_low": low,
            "accuracy_high": high,
            "scored": self._rows,
            "field_accuracy": {n: self._matched[n] / rows for n, rows in self._asked.items() if n},
            "confusions": [
                {**dict(zip(names, (field or None, *rest), strict=True)), "rows": rows}
                for (field, *rest), rows in self._confusions.most_common(CONFUSIONS)
            ],
            "warning": self.warning,
        }
