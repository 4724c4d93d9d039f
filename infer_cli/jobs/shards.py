"""How a job's rows are cut into shards, and how rows and outcomes are written down."""

import gzip
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from infer_cli.batch.protocol.reply import Outcome
from infer_cli.batch.protocol.request import Request, Row
from infer_cli.batch.rows import json_values
from infer_cli.http.replies import Reply

SHARD_SECONDS = 600
MOST_ROWS, MOST_BYTES = 20_000, 32 << 20


class ShardRow(NamedTuple):
    number: int
    row: Row
    outcome: Outcome | None
    """Its outcome, if that was known before the job, as after a trial."""


class Sizing(NamedTuple):
    row_seconds: float
    """What a row adds to a busy host's time."""
    hosts: int
    slots: int

    def rows(self, left: int) -> int:
        """Size the next shard. They shrink towards the end, so that hosts finish together."""
        usual = min(SHARD_SECONDS / self.row_seconds, left / (2 * self.hosts))
        return max(math.ceil(usual), self.slots)


def _outcome_json(outcome: Outcome) -> list[Any]:
    reply = outcome.reply
    return [reply and reply.status, reply and reply.body, outcome.code, outcome.reason]


def _outcome(status: int | None, body: Any, code: str | None, reason: str) -> Outcome:
    return Outcome(None if status is None else Reply(status, body), code, reason)


def _typed(row: Row) -> list[tuple[int, object]]:
    """List the place and value of each cell that is not text, as far as JSON can hold it."""
    kinds = (type(None), bool, int, float, list, dict)
    found = ((at, value) for at, value in enumerate(row.values or ()) if isinstance(value, kinds))
    return [(at, json_values.to_python(json_values.from_python(value))) for at, value in found]


def _row(stored: list[Any], typed: Sequence[tuple[int, object]] = ()) -> Row:
    """Rebuild a row from what `Row.stored` gave. Version 1 has no `typed`."""
    (*request, cells, numbers), values = stored, dict(typed)
    whole = [values.get(at, text) for at, text in enumerate(cells)]
    return Row(Request(*request), cells, numbers, whole if typed else None)


def packed(lines: Iterable[str]) -> bytes:
    return gzip.compress("".join(f"{line}\n" for line in lines).encode(), 1, mtime=0)


def unpacked(data: bytes) -> Iterator[Any]:
    return map(json.loads, gzip.decompress(data).splitlines())


def cut(
    entries: Iterable[ShardRow], unanswered: int, sizing: Sizing
) -> Iterator[tuple[int, bytes]]:
    """Cut rows into shards, and yield each one's count of rows and its bytes."""
    lines: list[str] = []
    size = work = 0
    for number, row, outcome in entries:
        known = outcome and _outcome_json(outcome)
        lines.append(json.dumps([number, row.stored(), known, _typed(row)], default=str))
        size, work = size + len(lines[-1]), work + (outcome is None)
        if work >= sizing.rows(unanswered) or len(lines) >= MOST_ROWS or size >= MOST_BYTES:
            yield len(lines), packed(lines)
            lines, size, work, unanswered = [], 0, 0, unanswered - work
    if lines:
        yield len(lines), packed(lines)


def entries_in(data: bytes) -> list[ShardRow]:
    return [
        ShardRow(n, _row(row, *typed), known and _outcome(*known))
        for n, row, known, *typed in unpacked(data)
    ]


def pack_outcomes(outcomes: dict[int, Outcome]) -> bytes:
    return packed(json.dumps([n, *_outcome_json(outcome)]) for n, outcome in outcomes.items())


class Filed(NamedTuple):
    """What is kept of a row once the input has gone. It holds none of the row's text."""

    number: int
    digest: str
    occurrence: int
    code: str | None
    reason: str


def outcomes_in(data: bytes) -> dict[int, Outcome]:
    return {number: _outcome(*rest) for number, *rest in unpacked(data)}
