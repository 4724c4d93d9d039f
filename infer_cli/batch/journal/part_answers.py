"""The replies to the parts of long rows, in a journal's table of results.

Each is filed under its own request, so any row that asks the same finds it. In place of an
occurrence it has a negative number that stands for its row and that row's file. Every row thus has
its own copy, which stays and goes with that row. This is a stored format.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable

from infer_cli.batch.parts.stage import Part
from infer_cli.http.replies import Reply

_FOUND = "FROM results WHERE model = :model AND digest = :key AND occurrence < 0"
_ROW = "FROM rows LEFT JOIN seen USING (number) WHERE number = :row"
_OWNER = f"coalesce((SELECT owner_of(file, digest) {_ROW}), -1)"
_FILED = f"""INTO results SELECT :model, :key, {_OWNER}, 200, {{body}}, NULL, json_quote(''),
    NULL, (SELECT file {_ROW}), NULL, NULL"""
_ANSWERED = """SELECT number, json_extract(body, '$.parts') AS parts
    FROM rows JOIN results USING (digest, occurrence)
    WHERE model = ? AND code IS NULL AND json_type(body, '$.parts') = 'array'"""
# The parts of a row's answer under other options stay for as long as that answer does.
_ERASE = """DELETE FROM results WHERE occurrence < 0 AND covered(file) AND occurrence NOT IN (
    SELECT owner_of(file, digest) FROM rows LEFT JOIN seen USING (number)
    UNION ALL SELECT owner_of(file, digest) FROM results WHERE recipe NOT IN (
        SELECT recipe FROM rows JOIN results USING (digest, occurrence) WHERE recipe IS NOT NULL
    ) AND occurrence > 0
)"""


def _owner_of(file: bytes | None, digest: bytes) -> int:
    return -2 - int.from_bytes(hashlib.sha256((file or b"") + digest).digest()[:7])


class PartAnswers:
    def __init__(self, db: sqlite3.Connection, model: Callable[[], str]) -> None:
        self._db, self._model = db, model
        db.create_function("owner_of", 2, _owner_of, deterministic=True)

    def _run(self, query: str, row: int, key: str, body: str = "") -> sqlite3.Cursor:
        values = {"model": self._model(), "key": bytes.fromhex(key), "row": row, "body": body}
        return self._db.execute(query, values)

    def _answered(self) -> Iterable[tuple[int, list[str]]]:
        found = self._db.execute(_ANSWERED, (self._model(),))
        return ((number, json.loads(keys)) for number, keys in found)

    def has_part(self, row: int, key: str) -> bool:
        return bool(self._run(f"SELECT 1 {_FOUND} LIMIT 1", row, key).fetchone())

    def part(self, row: int, key: str) -> Reply | None:
        """Return the row's own reply to this request, or else another row's."""
        found = self._run(f"SELECT body {_FOUND} AND occurrence = {_OWNER}", row, key).fetchone()
        found = found or self._run(f"SELECT body {_FOUND} LIMIT 1", row, key).fetchone()
        return Reply(200, json.loads(found[0])) if found else None

    def keep_parts(self, parts: Iterable[Part]) -> None:
        add = f"INSERT OR IGNORE {_FILED.format(body=':body')}"
        with self._db:
            for row, key, reply in parts:
                self._run(add, row, key, json.dumps(reply.body))

    def adopt(self, model: str, key: str, reply: Reply) -> int:
        """Keep a reply whose row is not known, if it is new. The caller commits."""
        add = f"INSERT {_FILED.format(body=':body')} WHERE NOT EXISTS (SELECT 1 {_FOUND})"
        values = {"model": model, "key": bytes.fromhex(key), "body": json.dumps(reply.body)}
        return self._db.execute(add, values | {"row": 0}).rowcount

    def forget(self, keys: Iterable[str]) -> None:
        with self._db:
            for key in keys:
                self._run(f"DELETE {_FOUND}", 0, key)

    def reopen_incomplete(self) -> None:
        """Make a row unfinished again if it has lost a part's reply, as to a damaged journal."""
        lacking = [n for n, keys in self._answered() if not all(self.has_part(n, k) for k in keys)]
        with self._db:
            self._db.executemany(
                "DELETE FROM results WHERE (model, digest, occurrence) = "
                "(SELECT ?, digest, occurrence FROM rows WHERE number = ?)",
                ((self._model(), number) for number in lacking),
            )

    def erase_gone(self) -> None:
        """Erase the parts that no row has. It follows `Segments.erase_gone`, for the same files.

        A duplicate, or a row that has moved to another file, first gets copies of its own.
        """
        if not self._db.execute("SELECT 1 FROM results WHERE occurrence < 0 LIMIT 1").fetchone():
            return
        copy = f"INSERT OR IGNORE {_FILED.format(body='body')} {_FOUND} LIMIT 1"
        with self._db:
            for number, keys in self._answered():
                for key in keys:
                    self._run(copy, number, key)
            self._db.execute(_ERASE)
