"""The rows of the current run. They wait in a temporary table, not in memory.

A duplicate is a row that is not sent, because an earlier one must get the same answer.
"""

import hashlib
import json
import pickle
import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from infer_cli.batch.journal import order
from infer_cli.batch.protocol.request import Request, Row, failure_of
from infer_cli.batch.tokens import BYTES_A_TOKEN, estimate

_LONG_CHARACTERS = 2048
_SPOOL = """
PRAGMA temp.cache_size = -32000;
CREATE TEMP TABLE rows (
    number INTEGER PRIMARY KEY, digest BLOB, occurrence INTEGER,
    tokens INTEGER, longest INTEGER, twin BLOB, original INTEGER, size INTEGER, prefix BLOB,
    unreadable INTEGER, place TEXT, id TEXT, head INTEGER, own TEXT, tail INTEGER,
    cells_and_numbers TEXT, typed BLOB
);
CREATE INDEX temp.equals ON rows (digest, occurrence);
CREATE INDEX temp.twins ON rows (twin) WHERE twin IS NOT NULL;
CREATE TEMP TABLE ids (id TEXT PRIMARY KEY, place TEXT);
"""
_ADD = """INSERT INTO rows VALUES (
    :number, :digest, (SELECT coalesce(max(occurrence), 0) + 1 FROM rows WHERE digest = :digest),
    :tokens, :longest, :twin, (SELECT min(number) FROM rows WHERE twin = :twin), :size, :prefix,
    :unreadable, :place, :id, :head, :own, :tail, :cells_and_numbers, :typed
)"""
REQUEST = "rows.id, head, own, tail"
Key = tuple[str, int]
"""What an answer is filed under: its request's digest in hex, and which of equal requests it is."""


class _Stored(NamedTuple):
    """A reference to a long text among a row's values. In JSON it is a list of its key."""

    key: int


class _LongCells:
    """A store that keeps each long cell once, however many of a run's rows have it."""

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
            self._put(cell) if type(cell) is str and len(cell) >= _LONG_CHARACTERS else cell
            for cell in cells
        ]

    def values(self, shortened: Iterable[object]) -> list[object]:
        return [self._get(v.key) if isinstance(v, _Stored) else v for v in shortened]

    def texts(self, from_json: Iterable[Any]) -> list[str]:
        return [cell if isinstance(cell, str) else self._get(*cell) for cell in from_json]


class _Shared:
    """A store of requests, each as its difference from the first. Most of their text is alike."""

    def __init__(self) -> None:
        self._first = ""

    @staticmethod
    def _longest(most: int, holds: Callable[[int], bool]) -> int:
        return bisect_left(range(1, most + 1), True, key=lambda count: not holds(count))

    def cut(self, text: str, is_typical: bool) -> tuple[int, str, int]:
        first = self._first = self._first or (text if is_typical else "")
        most = min(len(first), len(text))
        head = self._longest(most, lambda count: text.startswith(first[:count]))
        tail = self._longest(most - head, lambda count: text.endswith(first[-count:]))
        return head, text[head : len(text) - tail], tail

    def whole(self, head: int, own: str, tail: int) -> str:
        return self._first[:head] + own + self._first[len(self._first) - tail :]


def _pickled(values: list[object]) -> bytes | None:
    """Pickle values for this process's temporary table. No journal's file holds a pickle."""
    try:
        return pickle.dumps(values)
    except Exception:  # the values are the caller's, and pickling runs their code
        return None


class Spool:
    """A run's rows in a temporary database. A `Journal` attaches the file of answers to it."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", timeout=0, check_same_thread=False)
        self._unpicklable: dict[int | None, list[object] | None] = {}
        self._shared: bytes | None = None
        self._texts = _Shared()
        self._db.executescript(_SPOOL)
        self._long = _LongCells(self._db)

    def _one(self, query: str, values: dict[str, object] | tuple[object, ...] = ()) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    def earlier_place_of(self, custom_id: str, place: str) -> str | None:
        """Note an id, and return where it was before if it is not new."""
        key = json.dumps(custom_id)
        added = self._db.execute(
            "INSERT OR IGNORE INTO ids VALUES (?, ?)", (key, json.dumps(place))
        )
        if added.rowcount:
            return None
        (first,) = self._db.execute("SELECT place FROM ids WHERE id = ?", (key,)).fetchone()
        return str(json.loads(first))

    def add(self, row: Row, place: str, number: int | None = None) -> None:
        """Add a row. Equal rows are told apart by their order, so each can get its own answer."""
        request, typed = row.request, row.values and _pickled(self._long.shortened(row.values))
        (tokens, longest), prefix = estimate(request), order.prefix_key(request)
        self._shared = prefix if self._shared is None else order.shared_start(self._shared, prefix)
        # These are the pieces of json.dumps(request), so that each is worked out only once.
        name, text = json.dumps(request.custom_id), json.dumps([request.route, request.body])[1:-1]
        head, own, tail = self._texts.cut(text, is_typical=not failure_of(request.body))
        values = {
            "number": number,
            "digest": hashlib.sha256(f"[{name}, {text}]".encode()).digest(),
            "tokens": tokens,
            "longest": longest,
            "twin": order.twin_key(request),
            "size": order.size_class(request, tokens),
            "prefix": prefix,
            "unreadable": bool(failure_of(request.body)),
            "place": json.dumps(place),
            "id": name,
            "head": head,
            "own": own,
            "tail": tail,
            "cells_and_numbers": json.dumps([self._long.shortened(row.cells), row.numbers])[1:-1],
            "typed": typed or None,
        }
        added = self._db.execute(_ADD, values)
        if row.values and not typed:
            self._unpicklable[added.lastrowid] = row.values

    def _json(self, name: str, head: int, own: str, tail: int, *rest: str) -> str:
        """Rebuild the JSON of a request, or with `rest` that of a row's stored form."""
        return f"[{', '.join([name, self._texts.whole(head, own, tail), *rest])}]"

    def request(self, number: int) -> Request:
        found = self._db.execute(f"SELECT {REQUEST} FROM rows WHERE number = ?", (number,))
        return Request(*json.loads(self._json(*found.fetchone())))

    @property
    def shared_tokens(self) -> int:
        """An estimate of the start that all prompts share."""
        return len(self._shared or b"") // order.MARK_BYTES * order.BLOCK_BYTES // BYTES_A_TOKEN

    def count_unreadable(self) -> int:
        return self._one("SELECT total(unreadable) FROM rows")

    def size_bytes(self) -> int:
        """Measure the rows, counting each long cell as often as an output may hold it."""
        stored = self._one("PRAGMA temp.page_count") * self._one("PRAGMA temp.page_size")
        return stored + self._long.saved_bytes

    def count_duplicates(self) -> int:
        return self._one("SELECT count(original) FROM rows")

    def cells(self) -> Iterator[list[str]]:
        return (Row.from_stored(json.loads(row)).cells for row in self.rows())

    def key_of(self, number: int) -> Key:
        query = "SELECT digest, occurrence FROM rows WHERE number = ?"
        digest, occurrence = self._db.execute(query, (number,)).fetchone()
        return digest.hex(), occurrence

    def rows(self) -> Iterator[str]:
        """Yield each row's stored form, as JSON."""
        query = f"SELECT {REQUEST}, cells_and_numbers FROM rows ORDER BY number"
        for name, head, own, tail, rest in self._db.execute(query):
            yield self._json(name, head, own, tail, self._in_full(rest))

    def _in_full(self, cells_and_numbers: str) -> str:
        if not self._long.is_used:
            return cells_and_numbers
        cells, numbers = json.loads(f"[{cells_and_numbers}]")
        return json.dumps([self._long.texts(cells), numbers])[1:-1]

    def _row(self, number: int, typed: bytes | None, parts: Sequence[Any]) -> Row:
        """Rebuild a row from `parts`: the columns of `REQUEST`, and then cells_and_numbers."""
        values = self._long.values(pickle.loads(typed)) if typed else self._unpicklable.get(number)
        row = Row.from_stored(json.loads(self._json(*parts)), values)
        return row._replace(cells=self._long.texts(row.cells)) if self._long.is_used else row
