"""How a job's rows are cut into shards, and how rows and outcomes are written down."""

import gzip
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    weigh: Callable[[Request], float] = lambda _: 1
    """How long a row takes, compared with the mean."""

    def work(self, left: float) -> int:
        """Size the next shard. They shrink towards the end, so that hosts finish together."""
        return math.ceil(min(SHARD_SECONDS / self.row_seconds, left / (2 * self.hosts)))


class Load(NamedTuple):
    """A shard's rows that need an answer, and the sum of their weights."""

    rows: int
    work: float


class Shard(NamedTuple):
    rows: int
    data: bytes
    load: Load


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


def cut(entries: Iterable[ShardRow], unanswered: int, sizing: Sizing) -> Iterator[Shard]:
    lines: list[str] = []
    size, load, left = 0, Load(0, 0), float(unanswered)
    for number, row, outcome in entries:
        known = outcome and _outcome_json(outcome)
        lines.append(json.dumps([number, row.stored(), known, _typed(row)], default=str))
        size += len(lines[-1])
        if outcome is None:
            load = Load(load.rows + 1, load.work + sizing.weigh(row.request))
        is_full = load.rows >= sizing.slots and load.work >= sizing.work(left)
        if is_full or len(lines) >= MOST_ROWS or size >= MOST_BYTES:
            yield Shard(len(lines), packed(lines), load)
            lines, size, load, left = [], 0, Load(0, 0), left - load.work
    if lines:
        yield Shard(len(lines), packed(lines), load)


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
