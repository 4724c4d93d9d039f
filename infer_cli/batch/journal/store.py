"""The record of a batch's answers, and the rows of the current run.

An answer is filed under the model and the exact request, so a changed row, prompt or model is
never answered from it. The rows wait in a temporary table, not in memory.
"""

import hashlib
import json
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from infer_cli.batch.journal import file
from infer_cli.batch.outcome import NOT_RUN, Outcome, Result, tokens_of
from infer_cli.batch.request import Request, Row
from infer_cli.batch.workload import Sample, estimate
from infer_cli.http.client import Reply
from infer_cli.reporting import Reporter

_PAGE_ROWS, _PAGE_CHARACTERS = 256, 4 << 20
_MOST_SAMPLES = 10_000
_SPOOL = """
PRAGMA temp.cache_size = -32000;
CREATE TEMP TABLE rows (
    number INTEGER PRIMARY KEY, digest BLOB, occurrence INTEGER,
    tokens INTEGER, longest INTEGER, place TEXT, row TEXT, typed BLOB
);
CREATE INDEX temp.twins ON rows (digest, occurrence);
CREATE TEMP TABLE ids (id TEXT PRIMARY KEY, place TEXT);
"""
_JOINED = """rows LEFT JOIN results ON model = :model
    AND results.digest = rows.digest AND results.occurrence = rows.occurrence"""
_UNFINISHED = "(model IS NULL OR :retry AND code IS NOT NULL)"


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
        """Delete the file if it holds no results."""
        with closing(self._db):
            empty = self._path and not self._one("SELECT EXISTS (SELECT 1 FROM results)")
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

    def add(self, row: Row, place: str) -> None:
        """Equal rows are told apart by their order, so that each gets its own answer."""
        digest, stored = digest_of(row.request), json.dumps(row.stored())
        typed = row.values and _pickled(row.values)
        added = self._db.execute(
            "INSERT INTO rows VALUES (NULL, ?, "
            "(SELECT coalesce(max(occurrence), 0) + 1 FROM rows WHERE digest = ?), ?, ?, ?, ?, ?)",
            (digest, digest, *estimate(row.request), json.dumps(place), stored, typed or None),
        )
        if row.values and not typed:
            self._unpicklable[added.lastrowid] = row.values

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
        """The token counts of past answers. This model's, to these rows, are preferred."""
        for whose in ("model = :model", "model != :model"):
            for join in ("CROSS JOIN", "LEFT JOIN"):
                found = self._db.execute(
                    f"SELECT tokens, body FROM results {join} rows USING (digest, occurrence) "
                    f"WHERE {whose} AND status = 200 LIMIT {_MOST_SAMPLES}",
                    {"model": self.model},
                )
                used = [(guess, tokens_of(Reply(200, json.loads(body)))) for guess, body in found]
                if samples := [Sample(guess, *tokens) for guess, tokens in used if any(tokens)]:
                    return samples
        return []

    def _page(self, after: int, retry_failed: bool) -> list[tuple[int, str]]:
        query = f"SELECT number, row FROM {_JOINED} WHERE number > :after AND {_UNFINISHED}"
        values = {"model": self.model, "retry": retry_failed, "after": after}
        page, held = [], 0
        with closing(self._db.execute(f"{query} ORDER BY number", values)) as found:
            for number, row in islice(found, _PAGE_ROWS):
                page.append((number, row))
                if (held := held + len(row)) > _PAGE_CHARACTERS:
                    break
        return page

    def unfinished(self, retry_failed: bool) -> Iterator[tuple[int, Request]]:
        """Read by the page, because results are written in between."""
        after = 0
        while page := self._page(after, retry_failed):
            yield from ((number, Request(*json.loads(row)[:3])) for number, row in page)
            after = page[-1][0]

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

    def rows(self) -> Iterator[str]:
        """Each row's stored form, as JSON."""
        return (row for (row,) in self._db.execute("SELECT row FROM rows ORDER BY number"))

    def results(self) -> Iterator[Result]:
        """One for every row, in input order."""
        found = self._db.execute(
            f"SELECT number, row, typed, status, body, code, reason FROM {_JOINED} ORDER BY number",
            {"model": self.model},
        )
        for number, row, typed, status, body, code, why in found:
            reply = Reply(status, json.loads(body)) if body else None
            outcome = Outcome(reply, code, json.loads(why)) if why else NOT_RUN
            values = pickle.loads(typed) if typed else self._unpicklable.get(number)
            yield Result(number, Row.from_stored(json.loads(row), values), outcome)

    def wrote(self, sha256: str) -> bool:
        return bool(self._one("SELECT count(*) FROM outputs WHERE sha256 = ?", (sha256,)))

    def remember_output(self, sha256: str) -> None:
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO outputs VALUES (?)", (sha256,))
