"""The replies to the parts of long rows, in a journal's table of results.

Each is filed under its own request, so any row that asks the same finds it. In place of an
occurrence it has a negative number that stands for its row. Every row thus has its own copy, which
stays and goes with that row.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable

from infer_cli.batch.parts.stage import Part
from infer_cli.http.replies import Reply

_FOUND = "FROM results WHERE model = ? AND digest = ? AND occurrence < 0"
_KEEP = """INSERT OR REPLACE INTO results
    SELECT ?, ?, owner_of(digest, occurrence), 200, ?, NULL, '""', NULL, file, ordinal, cells
    FROM rows LEFT JOIN seen USING (number) WHERE number = ?"""
_ANSWERED = """SELECT number, json_extract(body, '$.parts') AS parts
    FROM rows JOIN results USING (digest, occurrence)
    WHERE model = ? AND code IS NULL AND parts IS NOT NULL"""


def owner_of(digest: bytes, occurrence: int) -> int:
    return -(int.from_bytes(digest[:5]) << 22) - occurrence


class PartAnswers:
    def __init__(self, db: sqlite3.Connection, model: Callable[[], str]) -> None:
        self._db, self._model = db, model
        db.create_function("owner_of", 2, owner_of, deterministic=True)

    def has_part(self, row: int, key: str) -> bool:
        values = self._model(), bytes.fromhex(key)
        return bool(self._db.execute(f"SELECT 1 {_FOUND} LIMIT 1", values).fetchone())

    def part(self, row: int, key: str) -> Reply | None:
        """Return the row's own reply to this request, or else another row's."""
        own = "(SELECT owner_of(digest, occurrence) FROM rows WHERE number = ?)"
        values = self._model(), bytes.fromhex(key)
        found = self._db.execute(f"SELECT body {_FOUND} AND occurrence = {own}", (*values, row))
        first = (
            found.fetchone() or self._db.execute(f"SELECT body {_FOUND} LIMIT 1", values).fetchone()
        )
        return Reply(200, json.loads(first[0])) if first else None

    def keep_parts(self, parts: Iterable[Part]) -> None:
        with self._db:
            for row, key, reply in parts:
                body = json.dumps(reply.body)
                self._db.execute(_KEEP, (self._model(), bytes.fromhex(key), body, row))

    def forget(self, keys: Iterable[str]) -> None:
        with self._db:
            self._db.executemany(
                f"DELETE {_FOUND}", ((self._model(), bytes.fromhex(k)) for k in keys)
            )

    def reopen_incomplete(self) -> None:
        """Make a row unfinished again if it has lost a part's reply, as to a damaged journal."""
        lacking = [
            number
            for number, keys in self._db.execute(_ANSWERED, (self._model(),))
            if not all(self.has_part(number, key) for key in json.loads(keys))
        ]
        with self._db:
            self._db.executemany(
                "DELETE FROM results WHERE (model, digest, occurrence) = "
                "(SELECT ?, digest, occurrence FROM rows WHERE number = ?)",
                ((self._model(), number) for number in lacking),
            )
