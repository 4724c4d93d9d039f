"""The record of a batch's answers, and the rows of the current run.

An answer is filed under the model and the exact request, so a changed row, prompt or model is
never answered from it. The rows wait in a temporary table, not in memory. A duplicate is a row
that is not sent, because an earlier one must get the same answer.
"""

import hashlib
import json
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from infer_cli.batch import order
from infer_cli.batch.journal import file
from infer_cli.batch.outcome import NOT_RUN, UNREADABLE, Outcome, Result, tokens_of
from infer_cli.batch.request import Request, Row, Task, failure_of
from infer_cli.batch.workload import BYTES_A_TOKEN, Sample, estimate
from infer_cli.http.client import Reply
from infer_cli.reporting import Reporter

_PAGE_ROWS, _PAGE_CHARACTERS = 256, 4 << 20
_MOST_SAMPLES = 10_000
_SPOOL = """
PRAGMA temp.cache_size = -32000;
CREATE TEMP TABLE rows (
    number INTEGER PRIMARY KEY, digest BLOB, occurrence INTEGER,
    tokens INTEGER, longest INTEGER, twin BLOB, original INTEGER, size INTEGER, prefix BLOB,
    unreadable INTEGER, place TEXT, row TEXT, typed BLOB
);
CREATE INDEX temp.equals ON rows (digest, occurrence);
CREATE INDEX temp.twins ON rows (twin) WHERE twin IS NOT NULL;
CREATE TEMP TABLE ids (id TEXT PRIMARY KEY, place TEXT);
CREATE TEMP TABLE schedule (turn INTEGER PRIMARY KEY, number INTEGER, head INTEGER);
"""
_ADD = """INSERT INTO rows VALUES (
    :number, :digest, (SELECT coalesce(max(occurrence), 0) + 1 FROM rows WHERE digest = :digest),
    :tokens, :longest, :twin, (SELECT min(number) FROM rows WHERE twin = :twin), :size, :prefix,
    :unreadable, :place, :row, :typed
)"""
_JOINED = """rows LEFT JOIN results ON model = :model
    AND results.digest = rows.digest AND results.occurrence = rows.occurrence"""
_UNFINISHED = """original IS NULL AND NOT unreadable
    AND (model IS NULL OR :retry AND code IS NOT NULL)"""
# A group is the rows that share a block beyond what all rows share. Its head is its first row.
_SCHEDULE = """INSERT INTO schedule SELECT NULL, number, head FROM (
    SELECT number, prefix, min(number) OVER kin AS head, max(size) OVER kin AS largest
    FROM {rows} WHERE {condition}
    WINDOW kin AS (
        PARTITION BY CASE WHEN length(prefix) >= :marks THEN substr(prefix, 1, :marks)
        ELSE number END
    )
) ORDER BY largest DESC, head, prefix, number"""
_OUTCOME = "status, body, code, reason"
Key = tuple[str, int]
"""What an answer is filed under: its request's digest in hex, and which of equal requests it is."""


def digest_of(request: Request) -> bytes:
    # Keys keep their order: that of a schema's properties changes the answer.
    return hashlib.sha256(json.dumps(request).encode()).digest()


def _pickled(values: list[object]) -> bytes | None:
    """Pickles go only to this process's temporary table. No journal's file holds one."""
    try:
        return pickle.dumps(values)
    except Exception:  # the values are the caller's, and pickling runs their code
        return None


class Journal:
    """It takes rows before it is opened, and touches no file until then.

    Any thread may use it, but only one at a time.
    """

    def __init__(self) -> None:
        self.model = ""
        self._path: Path | None = None
        self._db = sqlite3.connect("", timeout=0, check_same_thread=False)
        self._unpicklable: dict[int | None, list[object] | None] = {}
        self._shared: bytes | None = None
        self._db.executescript(_SPOOL)

    def _one(self, query: str, values: dict[str, object] | tuple[object, ...] = ()) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    @property
    def is_open(self) -> bool:
        return self._path is not None

    def open(self, path: Path, reporter: Reporter) -> None:
        """Lock the file, so that no other batch can use it."""
        self._db.commit()
        file.attach(self._db, path, reporter)
        self._path = path

    def detach(self) -> None:
        self._path = None
        self._db.rollback()
        self._db.execute("DETACH kept")

    def close(self) -> None:
        """Delete the file if it holds nothing."""
        held = "SELECT EXISTS (SELECT 1 FROM results) OR EXISTS (SELECT 1 FROM outputs)"
        with closing(self._db):
            empty = self._path and not self._one(held)
        if self._path and empty:
            self._path.unlink(missing_ok=True)

    def earlier_place_of(self, custom_id: str, place: str) -> str | None:
        """Notes the id, and says where it was before if it is not new."""
        key = json.dumps(custom_id)
        added = self._db.execute(
            "INSERT OR IGNORE INTO ids VALUES (?, ?)", (key, json.dumps(place))
        )
        if added.rowcount:
            return None
        (first,) = self._db.execute("SELECT place FROM ids WHERE id = ?", (key,)).fetchone()
        return str(json.loads(first))

    def add(self, row: Row, place: str, number: int | None = None) -> None:
        """Equal rows are told apart by their order, so that each can get its own answer."""
        request, typed = row.request, row.values and _pickled(row.values)
        (tokens, longest), prefix = estimate(request), order.prefix_key(request)
        self._shared = prefix if self._shared is None else order.shared_start(self._shared, prefix)
        values = {
            "number": number,
            "digest": digest_of(request),
            "tokens": tokens,
            "longest": longest,
            "twin": order.twin_key(request),
            "size": order.size_class(request, tokens),
            "prefix": prefix,
            "unreadable": bool(failure_of(request.body)),
            "place": json.dumps(place),
            "row": json.dumps(row.stored()),
            "typed": typed or None,
        }
        added = self._db.execute(_ADD, values)
        if row.values and not typed:
            self._unpicklable[added.lastrowid] = row.values

    @property
    def shared_tokens(self) -> int:
        """An estimate of the start that all prompts share."""
        return len(self._shared or b"") // order.MARK_BYTES * order.BLOCK_BYTES // BYTES_A_TOKEN

    def count_unreadable(self) -> int:
        return self._one("SELECT total(unreadable) FROM rows")

    def size_bytes(self) -> int:
        """Of the rows."""
        return self._one("PRAGMA temp.page_count") * self._one("PRAGMA temp.page_size")

    def count_duplicates(self) -> int:
        return self._one("SELECT count(original) FROM rows")

    def count_unfinished(self, retry_failed: bool) -> tuple[int, float, int]:
        """How many rows, with their mean and their greatest estimate of tokens."""
        query = f"SELECT count(*), avg(tokens), max(longest) FROM {_JOINED} WHERE {_UNFINISHED}"
        values = {"model": self.model, "retry": retry_failed}
        count, mean, longest = self._db.execute(query, values).fetchone()
        return count, mean or 0, longest or 0

    def longer_than(self, tokens: float, retry_failed: bool) -> Iterator[str]:
        """Where the unfinished rows are whose estimate is above `tokens`."""
        query = f"SELECT place FROM {_JOINED} WHERE longest > :n AND {_UNFINISHED} ORDER BY number"
        found = self._db.execute(query, {"model": self.model, "retry": retry_failed, "n": tokens})
        return (json.loads(place) for (place,) in found)

    def samples(self) -> list[Sample]:
        """The token counts of past answers. These weights' and these rows' are preferred.

        Another quantisation or engine of the same model counts too, and another model never.
        """
        name = self.model.removeprefix("served:").partition(":")[0]
        same_model = "(substr(model, 1, length(:start)) = :start OR model = :served)"
        values = {"model": self.model, "start": f"{name}:", "served": f"served:{name}"}
        for whose in ("model = :model", same_model):
            for join in ("CROSS JOIN", "LEFT JOIN"):
                found = self._db.execute(
                    f"SELECT tokens, body FROM results {join} rows USING (digest, occurrence) "
                    f"WHERE {whose} AND status = 200 LIMIT {_MOST_SAMPLES}",
                    values,
                )
                used = [(guess, tokens_of(Reply(200, json.loads(body)))) for guess, body in found]
                if samples := [Sample(guess, *tokens) for guess, tokens in used if any(tokens)]:
                    return samples
        return []

    def _schedule(self, condition: str, retry_failed: bool) -> None:
        marks = len(self._shared or b"") + order.MARK_BYTES
        values = {"model": self.model, "retry": retry_failed, "marks": marks}
        with self._db:
            self._db.execute("DELETE FROM schedule")
            self._db.execute(_SCHEDULE.format(rows=_JOINED, condition=condition), values)

    def _page(self, after: int) -> list[tuple[int, int, int, str]]:
        query = "SELECT turn, head, number, row FROM schedule CROSS JOIN rows USING (number)"
        page, held = [], 0
        with closing(self._db.execute(f"{query} WHERE turn > ? ORDER BY turn", (after,))) as found:
            for entry in islice(found, _PAGE_ROWS):
                page.append(entry)
                if (held := held + len(entry[-1])) > _PAGE_CHARACTERS:
                    break
        return page

    def _groups(self) -> Iterator[list[Task]]:
        """Read by the page, because results are written in between."""
        after = 0
        while page := self._page(after):
            for _, group in groupby(page, lambda entry: entry[1]):
                yield [Task(number, Request(*json.loads(row)[:3])) for *_, number, row in group]
            after = page[-1][0]

    def unfinished(self, retry_failed: bool) -> tuple[Iterator[list[Task]], bool]:
        """Groups of rows that share a prefix, long ones first, and whether any has several."""
        self._schedule(_UNFINISHED, retry_failed)
        grouped = self._one("SELECT EXISTS (SELECT 1 FROM schedule WHERE head != number)")
        return self._groups(), bool(grouped)

    def has_answer(self) -> bool:
        query = f"SELECT EXISTS (SELECT 1 FROM {_JOINED} WHERE status = 200)"
        return bool(self._one(query, {"model": self.model}))

    def shortest(self, retry_failed: bool) -> Task:
        query = f"SELECT number, row FROM {_JOINED} WHERE {_UNFINISHED} ORDER BY tokens LIMIT 1"
        number, row = self._db.execute(
            query, {"model": self.model, "retry": retry_failed}
        ).fetchone()
        return Task(number, Request(*json.loads(row)[:3]))

    def cells(self) -> Iterator[list[str]]:
        return (Row.from_stored(json.loads(row)).cells for row in self.rows())

    def record(self, finished: Iterable[tuple[int, Outcome]], replace: bool = True) -> None:
        """On disk when this returns."""
        with self._db:
            for number, (reply, code, reason) in finished:
                status, body = (reply.status, json.dumps(reply.body)) if reply else (None, None)
                self._db.execute(
                    f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO results "
                    "SELECT ?, digest, occurrence, ?, ?, ?, ? FROM rows WHERE number = ?",
                    (self.model, status, body, code, json.dumps(reason), number),
                )

    def key_of(self, number: int) -> Key:
        query = "SELECT digest, occurrence FROM rows WHERE number = ?"
        digest, occurrence = self._db.execute(query, (number,)).fetchone()
        return digest.hex(), occurrence

    def restore(self, answers: Iterable[tuple[Key, Outcome]]) -> None:
        """Take answers whose rows are not here. A failure replaces nothing."""
        with self._db:
            for (digest, occurrence), (reply, code, reason) in answers:
                status, body = (reply.status, json.dumps(reply.body)) if reply else (None, None)
                self._db.execute(
                    f"INSERT OR {'IGNORE' if code else 'REPLACE'} INTO results "
                    "VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (
                        self.model,
                        bytes.fromhex(digest),
                        occurrence,
                        status,
                        body,
                        code,
                        json.dumps(reason),
                    ),
                )

    def rows(self) -> Iterator[str]:
        """Each row's stored form, as JSON."""
        return (row for (row,) in self._db.execute("SELECT row FROM rows ORDER BY number"))

    def _outcome(self, original: int | None, found: Sequence[Any]) -> Outcome:
        """A duplicate may have an answer of its own, from a release that sent every row."""
        status, body, code, why = found
        if original and (code or not why):
            query = f"SELECT {_OUTCOME} FROM {_JOINED} WHERE number = :number"
            first = self._db.execute(query, {"model": self.model, "number": original}).fetchone()
            status, body, code, why = first if first[-1] else found
        reply = Reply(status, json.loads(body)) if body else None
        return Outcome(reply, code, json.loads(why)) if why else NOT_RUN

    def _results(self, source: str, ordering: str) -> Iterator[tuple[Result, bool]]:
        query = f"SELECT rows.number, original, row, typed, {_OUTCOME} FROM {source} {ordering}"
        for number, original, row, typed, *found in self._db.execute(query, {"model": self.model}):
            values = pickle.loads(typed) if typed else self._unpicklable.get(number)
            stored = Row.from_stored(json.loads(row), values)
            why = failure_of(stored.request.body)
            outcome = Outcome(None, UNREADABLE, why) if why else self._outcome(original, found)
            yield Result(number, stored, outcome), bool(original)

    def results(self) -> Iterator[Result]:
        """One for every row, in input order."""
        return (result for result, _ in self._results(_JOINED, "ORDER BY rows.number"))

    def results_as_sent(self) -> Iterator[tuple[Result, bool]]:
        """One for every row, in the order of sending, with whether it is a duplicate."""
        self._schedule("TRUE", False)
        ordering = "WHERE rows.number = schedule.number ORDER BY turn"
        return self._results(f"schedule CROSS JOIN {_JOINED}", ordering)

    def has_outputs(self) -> bool:
        return bool(self._one("SELECT count(*) FROM outputs"))

    def wrote(self, sha256: str) -> bool:
        return bool(self._one("SELECT count(*) FROM outputs WHERE sha256 = ?", (sha256,)))

    def remember_output(self, sha256: str) -> None:
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO outputs VALUES (?)", (sha256,))
