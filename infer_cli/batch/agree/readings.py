"""What the cheap model made of each request: a vector, or a label with its confidence.

They are in a file, because a million vectors do not fit in memory and take long to make again.
It is deleted once its promise is closed.
"""

import hashlib
import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from infer_cli.batch.agree.bound import Ints
from infer_cli.batch.agree.forecast import Floats
from infer_cli.batch.protocol.reply import Outcome, answer_of, embedding_of
from infer_cli.batch.protocol.request import Request, Task
from infer_cli.batch.send.runner import Finished

_CREATE = """PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS readings (key BLOB UNIQUE, numbers BLOB);"""
_SUREST = 1e-6


def delete_readings(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class Readings:
    """A reading for each of `count` requests, which are known by their places."""

    def __init__(self, path: Path, model_id: str, labels: Mapping[str, int], count: int) -> None:
        self._path, self._model, self._labels = path, model_id, labels
        self._ids, self._waiting = np.zeros(count, np.int64), dict[int, bytes]()
        self.usable = np.zeros(count, bool)
        try:
            self._open()
        except sqlite3.DatabaseError:  # it is only a cache
            self.delete()
            self._open()

    def _open(self) -> None:
        self._path.touch(mode=0o600)
        self._db = sqlite3.connect(self._path)
        self._db.executescript(_CREATE)
        if self._db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError

    def missing(self, requests: Iterable[Request | None]) -> Iterator[Task]:
        """Yield those that the cheap model must read. None is for one that it cannot."""
        query = "SELECT rowid, length(numbers) FROM readings WHERE key = ?"
        for at, request in enumerate(requests):
            if request is None:
                continue
            text = json.dumps([self._model, request.body]).encode()
            key = hashlib.blake2b(text, digest_size=16).digest()
            if found := self._db.execute(query, (key,)).fetchone():
                self._ids[at], self.usable[at] = found
            else:
                self._waiting[at] = key
                yield Task(at, request)

    def _numbers(self, outcome: Outcome) -> bytes:
        if outcome.code or not (reply := outcome.reply):
            return b""
        if (vector := embedding_of(reply)) is not None:
            numbers = np.array(vector, np.float32)
            return bytes((numbers / np.linalg.norm(numbers)).astype(np.float16))
        label, sure = self._labels.get(answer_of(reply)), reply.body.get("confidence")
        if label is None or sure is None:
            return b""
        return bytes(np.array([label, -math.log(max(1 - sure, _SUREST))], np.float16))

    def keep(self, finished: Finished) -> None:
        """Store outcomes. A failure, such as of a row that is too long, is stored as empty."""
        add = """INSERT INTO readings VALUES (?, ?)
            ON CONFLICT (key) DO UPDATE SET key = key RETURNING rowid, length(numbers)"""
        with self._db:
            for at, outcome in finished:
                values = self._waiting.pop(at), self._numbers(outcome)
                ((self._ids[at], self.usable[at]),) = self._db.execute(add, values)

    def __getitem__(self, places: Ints) -> Floats:
        """Return a row for each of these usable requests. There must be at least one."""
        query = """SELECT numbers FROM json_each(?) AS wanted
            CROSS JOIN readings ON readings.rowid = wanted.value ORDER BY wanted.key"""
        found = self._db.execute(query, (json.dumps(self._ids[places].tolist()),))
        numbers = np.frombuffer(b"".join(blob for (blob,) in found), np.float16)
        return numbers.reshape(len(places), -1).astype(np.float32)

    def close(self) -> None:
        self._db.close()

    def delete(self) -> None:
        self.close()
        delete_readings(self._path)
