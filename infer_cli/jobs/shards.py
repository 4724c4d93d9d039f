"""How a job's rows are cut into shards, and how rows and outcomes are written down."""

import gzip
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from infer_cli.batch.parts.stage import Part
from infer_cli.batch.protocol.reply import Outcome
from infer_cli.batch.protocol.request import Request, Row
from infer_cli.batch.rows import json_values
from infer_cli.http.replies import Json, Reply

SHARD_SECONDS = 600
MOST_ROWS, MOST_BYTES = 20_000, 32 << 20


class ShardRow(NamedTuple):
    number: int
    row: Row
    outcome: Outcome | None
    """Its outcome, if that was known before the job, as after a trial."""
    parts: Mapping[str, Json] = {}
    """The replies to a long row's parts that were known before the job, by their keys."""


Outcomes = dict[int | str, Outcome]
"""Rows' outcomes by their numbers, and the replies to long rows' parts by their `part_name`."""


def part_name(row: int, key: str) -> str:
    return f"{row}:{key}"


def parts_in(outcomes: Outcomes) -> Iterator[Part]:
    for name, (reply, _, _) in outcomes.items():
        if isinstance(name, str) and reply:
            yield Part(int(name.partition(":")[0]), name.partition(":")[2], reply)


def known_in(entries: Iterable[ShardRow]) -> Outcomes:
    known: Outcomes = {}
    for number, _, outcome, parts in entries:
        known |= {part_name(number, key): Outcome(Reply(200, body)) for key, body in parts.items()}
        known |= {number: outcome} if outcome else {}
    return known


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
    for number, row, outcome, parts in entries:
        line = [number, row.stored(), outcome and _outcome_json(outcome), _typed(row)]
        lines.append(json.dumps([*line, parts] if parts else line, default=str))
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
        ShardRow(n, _row(row, *more[:1]), known and _outcome(*known), *more[1:])
        for n, row, known, *more in unpacked(data)
    ]


def pack_outcomes(outcomes: Outcomes) -> bytes:
    return packed(json.dumps([n, *_outcome_json(outcome)]) for n, outcome in outcomes.items())


class Filed(NamedTuple):
    """What is kept of a row once the input has gone. It holds none of the row's text."""

    number: int
    digest: str
    occurrence: int
    code: str | None
    reason: str


def outcomes_in(data: bytes) -> Outcomes:
    return {number: _outcome(*rest) for number, *rest in unpacked(data)}
