"""Score answers against a column of right ones."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any

from infer_cli.batch.outcome import Result, answer_of
from infer_cli.batch.prompt import positions
from infer_cli.errors import BadInput
from infer_cli.http.client import Json
from infer_cli.reporting import Reporter, suggestion

CONFUSIONS = 5
ALIKE_SHARE, ALIKE_FEWEST = 0.9, 20
_MOST_KINDS = 10_000
_Z = NormalDist().inv_cdf(0.975)


def interval(right: int, rows: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    middle, spread = right + _Z**2 / 2, _Z * math.sqrt(right * (rows - right) / rows + _Z**2 / 4)
    return max((middle - spread) / (rows + _Z**2), 0), min((middle + spread) / (rows + _Z**2), 1)


def differ(one: Sequence[bool | None], other: Sequence[bool | None]) -> bool:
    """Whether two candidates' marks on the same rows differ by more than chance would explain.

    This is McNemar's exact test, at 5%.
    """
    wins = [mine for mine, theirs in zip(one, other, strict=True) if mine != theirs]
    fewer = min(wins.count(True), wins.count(False))
    return bool(2 * sum(math.comb(len(wins), n) for n in range(fewer + 1)) * 20 < 2 ** len(wins))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def plain(value: Any) -> str:
    """Case, surrounding space or quotes, and the spelling of a number make no difference."""
    if isinstance(value, str):
        text = value.strip().casefold()
        value = text if text[:1] == "0" and text[1:2].isdigit() else _parsed(text)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True).casefold()


def answer_in(result: Result) -> str | None:
    """None for a row that failed."""
    outcome = result.outcome
    return answer_of(outcome.reply) if outcome.reply and not outcome.code else None


class Truth:
    """With a schema, the column holds a JSON object, or else the value of one field."""

    def __init__(self, column: str, header: list[str], fields: list[str]) -> None:
        if not (found := positions(header, column)):
            raise BadInput(
                f"The input has no column {column!r} for --truth.{suggestion(column, header)}",
                f"Its columns are {', '.join(header[:30])}.",
            )
        self._at, self._column, self._fields = found[0], column, fields
        named = positions(fields, column) or ([0] if len(fields) == 1 else [])
        self._field = fields[named[0]] if named else None

    def text(self, cells: list[str]) -> str:
        return cells[self._at].strip() if self._at < len(cells) else ""

    def others(self, cells: list[str]) -> list[str]:
        return [cell for at, cell in enumerate(cells) if at != self._at]

    def expected(self, cells: list[str]) -> Json:
        """By field, or under "" with no schema. It is empty for a row that has no truth."""
        if not (text := self.text(cells)) or not self._fields:
            return {"": text} if text else {}
        whole = _parsed(text)
        if isinstance(whole, dict) and whole.keys() & set(self._fields):
            return {name: whole[name] for name in self._fields if name in whole}
        if self._field is None:
            raise BadInput(
                f"--truth {self._column} is none of the schema's fields, and holds {text[:40]!r}.",
                f"Fill it with JSON objects, or name it after one of {', '.join(self._fields)}.",
            )
        return {self._field: text}

    def check(self, rows: Iterable[list[str]], labels: Sequence[str], reporter: Reporter) -> None:
        """Before any row is sent."""
        allowed, blank, total = set(map(plain, labels)), 0, 0
        strangers = Counter[str]()
        for cells in rows:
            total, blank = total + 1, blank + (not self.expected(cells))
            if labels and (text := self.text(cells)) and plain(text) not in allowed:
                strangers[text if len(strangers) < CONFUSIONS else "…"] += 1
        if blank == total:
            raise BadInput(f"The column {self._column!r} is empty.", "Check --truth.")
        if blank:
            reporter.note(f"{blank:,} rows have no {self._column!r}, and are not scored.")
        if strangers:
            reporter.note(
                f"In {strangers.total():,} rows the truth is none of the labels, so they cannot "
                f"be right: {', '.join(strangers)}"
            )


class Score:
    """A failed row is wrong. A row with several fields is right only if all are."""

    def __init__(self, truth: Truth | None) -> None:
        self._truth, self._rows, self._right = truth, 0, 0
        self._answers, self._confusions = Counter[str](), Counter[tuple[str, str, str]]()
        self._asked, self._matched, self._answered = Counter[str](), Counter[str](), 0

    def add(self, result: Result) -> bool | None:
        """Whether it is right, if it has a truth."""
        if (answer := answer_in(result)) is not None:
            self._answered += 1
            if (start := answer[:200]) in self._answers or len(self._answers) < _MOST_KINDS:
                self._answers[start] += len(answer) <= 200
        if not (expected := self._truth.expected(result.row.cells) if self._truth else {}):
            return None
        given = {"": answer} if "" in expected else _parsed(answer or "{}")
        wrong = [n for n in expected if answer is None or plain(given.get(n)) != plain(expected[n])]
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
