"""Keep each long cell once, however many of a run's rows have it."""

import hashlib
import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple

_LEAST_CHARACTERS = 2048


class _Stored(NamedTuple):
    """A reference to a long text among a row's values. In JSON it is a list of its key."""

    key: int


class LongCells:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self.is_used, self.saved_bytes = db, False, 0
        db.execute("CREATE TEMP TABLE long_cells (digest BLOB UNIQUE, text BLOB)")

    def _put(self, text: str) -> _Stored:
        self.is_used, data = True, text.encode(errors="surrogatepass")
        digest = hashlib.sha256(data).digest()
        known = self._db.execute("SELECT rowid FROM long_cells WHERE digest = ?", (digest,))
        if found := known.fetchone():
            self.saved_bytes += len(data)
            return _Stored(*found)
        added = self._db.execute("INSERT INTO long_cells VALUES (?, ?)", (digest, data))
        return _Stored(added.lastrowid or 0)

    def _get(self, key: int) -> str:
        found = self._db.execute("SELECT text FROM long_cells WHERE rowid = ?", (key,))
        return str(found.fetchone()[0], "utf-8", "surrogatepass")

    def shortened(self, cells: Iterable[object]) -> list[object]:
        return [
            self._put(cell) if type(cell) is str and len(cell) >= _LEAST_CHARACTERS else cell
            for cell in cells
        ]

    def values(self, shortened: Iterable[object]) -> list[object]:
        return [self._get(v.key) if isinstance(v, _Stored) else v for v in shortened]

    def texts(self, from_json: Iterable[Any]) -> list[str]:
        return [cell if isinstance(cell, str) else self._get(*cell) for cell in from_json]
