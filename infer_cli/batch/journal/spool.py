"""The rows of the current run. They wait in a temporary table, not in memory.

Each has keys that decide the order in which it is sent. A duplicate is a row that is not sent,
because an earlier one must get the same answer.
"""

import hashlib
import json
import os
import pickle
import sqlite3
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from infer_cli.batch.protocol.request import Request, Row, failure_of, token_limit
from infer_cli.batch.tokens import estimate, opening
from infer_cli.http.replies import CHAT, EMBEDDINGS

BLOCK_BYTES, MOST_BLOCKS = 512, 64
MARK_BYTES = 4
"""What each block adds to a prefix key."""
_SHORT_TOKENS = 256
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


def twin_key(request: Request) -> bytes | None:
    """Return a key that requests with the same answer share, or None if it is sampled."""
    if failure_of(body := request.body):
        return None
    if request.route != EMBEDDINGS and body.get("temperature") != 0:
        seed = body.get("seed")
        if not (isinstance(seed, int) and seed >= 0):  # -1 asks llama.cpp for a random one
            return None
    return hashlib.blake2b(json.dumps([request.route, body]).encode(), digest_size=16).digest()


def _text(request: Request) -> str:
    if request.route == EMBEDDINGS:
        return ""
    if request.route != CHAT:
        return str(request.body["prompt"])
    return "\0".join(str(message.get("content")) for message in request.body["messages"])


def _prefix_key(request: Request) -> bytes:
    """Hash each whole block of the prompt, so that prompts which start alike sort together."""
    text = _text(request)[: BLOCK_BYTES * MOST_BLOCKS].encode(errors="replace")
    ends = range(BLOCK_BYTES, min(len(text), BLOCK_BYTES * MOST_BLOCKS) + 1, BLOCK_BYTES)
    return b"".join(zlib.crc32(text[end - BLOCK_BYTES : end]).to_bytes(MARK_BYTES) for end in ends)


def _shared_start(one: bytes, other: bytes) -> bytes:
    """Return the hashes with which two prefix keys both begin."""
    while not other.startswith(one):
        one = one[:-MARK_BYTES]
    return one


def _size_class(request: Request, tokens: int) -> int:
    """Return a class that grows by one as a row doubles, so similar rows keep their order."""
    return ((tokens + token_limit(request.body)) // _SHORT_TOKENS).bit_length()


class _Stored(NamedTuple):
    """A reference to a long text among a row's values. In JSON it is a list of its key."""

    key: int


def mean_shared_bytes(keys: Iterable[bytes], by_all: int) -> float:
    """Work out how much of a prompt's start the prompt before it had too, on average.

    `keys` are sorted prefix keys. Every prompt starts with the same `by_all` bytes, and a group of
    them may share more, such as a document.
    """
    blocks = Counter(len(_shared_start(*pair)) // MARK_BYTES for pair in pairwise(keys))
    # The block in which prompts first differ holds some of `by_all`, so it is not counted again.
    first_own = min(blocks, default=0) + 1
    by_groups = sum(max(count - first_own, 0) * rows for count, rows in blocks.items())
    return (by_all * blocks.total() + by_groups * BLOCK_BYTES) / (blocks.total() + 1)


class _LongCells:
    """A store that keeps each long cell once, however many of a run's rows have it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self.saved_bytes = db, 0
        db.execute("CREATE TEMP TABLE long_cells (digest BLOB UNIQUE, text BLOB)")

    def _put(self, text: str) -> _Stored:
        data = text.encode(errors="surrogatepass")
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
        self._opening: str | None = None
        """The text with which every prompt starts."""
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
        (tokens, longest), prefix = estimate(request), _prefix_key(request)
        self._shared = prefix if self._shared is None else _shared_start(self._shared, prefix)
        if self._opening != "" and not failure_of(request.body):
            start = opening(request)
            if self._opening is None or not start.startswith(self._opening):
                both = [self._opening or start, start]
                self._opening = os.path.commonprefix(both)  # noqa: RUF071 - these are no paths
        # These are the pieces of json.dumps(request), so that each is worked out only once.
        name, text = json.dumps(request.custom_id), json.dumps([request.route, request.body])[1:-1]
        head, own, tail = self._texts.cut(text, is_typical=not failure_of(request.body))
        values = {
            "number": number,
            "digest": hashlib.sha256(f"[{name}, {text}]".encode()).digest(),
            "tokens": tokens,
            "longest": longest,
            "twin": twin_key(request),
            "size": _size_class(request, tokens),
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

    def count_unreadable(self) -> int:
        return self._one("SELECT total(unreadable) FROM rows")

    def size_bytes(self) -> int:
        """Measure the rows, counting each long cell as often as an output may hold it."""
        stored = self._one("PRAGMA temp.page_count") * self._one("PRAGMA temp.page_size")
        return stored + self._long.saved_bytes

    def count_duplicates(self) -> int:
        return self._one("SELECT count(original) FROM rows")

    def key_of(self, number: int) -> Key:
        query = "SELECT digest, occurrence FROM rows WHERE number = ?"
        digest, occurrence = self._db.execute(query, (number,)).fetchone()
        return digest.hex(), occurrence

    def rows(self) -> Iterator[Row]:
        """Yield the rows in input order, without their typed values."""
        query = f"SELECT {REQUEST}, cells_and_numbers FROM rows ORDER BY number"
        return (self._row(parts) for parts in self._db.execute(query))

    def _values(self, number: int, typed: bytes | None) -> list[object] | None:
        return self._long.values(pickle.loads(typed)) if typed else self._unpicklable.get(number)

    def _row(self, parts: Sequence[Any], values: list[object] | None = None) -> Row:
        """Rebuild a row from `parts`: the columns of `REQUEST`, and then cells_and_numbers."""
        *request, cells, numbers = json.loads(self._json(*parts))
        return Row(Request(*request), self._long.texts(cells), numbers, values)
