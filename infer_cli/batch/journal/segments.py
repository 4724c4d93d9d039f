"""Cut a journal into files of one partition each, and join those again. This is a stored format.

A segment is a small SQLite file. A journal tells equal requests apart by their order in the whole
run. A segment has their order in its own partition, `nth`, so it suits a run of any partitions.
"""

import json
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from infer_cli.batch.journal.ledger import Provenance, name_of, stored_name
from infer_cli.batch.scope import Scope, partition_of

FORMAT = 1
_SEGMENT = f"""
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA user_version = {FORMAT};
CREATE TABLE results (model, digest, nth, status, body, code, reason, recipe, file, ordinal, cells);
CREATE TABLE recipes (id, recipe);
CREATE TABLE outputs (mark, making);
CREATE TABLE lines (mark, position, file, ordinal, cells, answered);
"""
_TEMPORARY = """
CREATE TEMP TABLE placed (
    digest BLOB, occurrence INTEGER, partition BLOB, nth INTEGER, file BLOB, ordinal INTEGER,
    cells BLOB, PRIMARY KEY (digest, occurrence)
) WITHOUT ROWID;
CREATE TEMP TABLE incoming (
    partition BLOB, model TEXT, digest BLOB, nth INTEGER, status INTEGER, body TEXT, code TEXT,
    reason TEXT, recipe INTEGER, file BLOB, ordinal INTEGER, cells BLOB,
    UNIQUE (digest, partition, nth, model)
);
CREATE TEMP TABLE outgoing (partition BLOB, id INTEGER, PRIMARY KEY (partition, id)) WITHOUT ROWID;
"""
_PLACE = """INSERT INTO placed
    SELECT digest, occurrence, home, row_number() OVER (PARTITION BY digest, home ORDER BY number),
        file, ordinal, cells
    FROM (
        SELECT digest, occurrence, number, file, ordinal, cells,
            CASE WHEN :partitioned THEN coalesce(partition, x'') ELSE x'' END AS home
        FROM rows LEFT JOIN seen USING (number)
    )"""
_OUTCOME = "status, body, code, reason, recipe"
_ROW = ", ".join(f"coalesce(placed.{name}, it.{name})" for name in ("file", "ordinal", "cells"))
_TAKE_PLACED = f"""INSERT OR REPLACE INTO results
    SELECT model, digest, occurrence, {_OUTCOME}, {_ROW}
    FROM placed CROSS JOIN incoming AS it USING (digest, partition, nth)"""
# The replies to a long row's parts have a negative number, which is the same in every run.
_TAKE_PARTS = f"""INSERT OR REPLACE INTO results
    SELECT model, digest, nth, {_OUTCOME}, file, ordinal, cells FROM incoming WHERE nth < 0"""
_UNPLACED = f"""SELECT model, digest, {_OUTCOME}, file, ordinal, cells FROM incoming
    WHERE coalesce(nth, 1) > 0 AND NOT EXISTS (
        SELECT 1 FROM placed
        WHERE (digest, partition, nth) = (incoming.digest, incoming.partition, incoming.nth)
    ) ORDER BY model, digest, code IS NOT NULL, partition, nth, rowid"""
_WITH_ROW = "LEFT JOIN placed USING (digest, occurrence)"
_SORT = f"""INSERT INTO outgoing SELECT coalesce(partition, home(it.file)), it.rowid
    FROM results AS it {_WITH_ROW} WHERE it.rowid > ?"""
_OUTGOING = f"""SELECT model, digest, CASE WHEN occurrence < 0 THEN occurrence ELSE nth END,
    {_OUTCOME}, {_ROW}
    FROM outgoing CROSS JOIN results AS it ON it.rowid = id {_WITH_ROW}
    WHERE outgoing.partition = ? ORDER BY id"""
# A duplicate that could outlast its original gets a copy of the answer, which cost nothing.
_SHARE = """INSERT OR IGNORE INTO results
    SELECT model, copy.digest, copy.occurrence, status,
        CASE WHEN json_valid(body) THEN json_remove(body, '$.usd') ELSE body END,
        code, reason, recipe, here.file, here.ordinal, here.cells
    FROM rows AS copy CROSS JOIN rows AS first ON first.number = copy.original
    CROSS JOIN seen AS here ON here.number = copy.number
    CROSS JOIN seen AS there ON there.number = first.number
    CROSS JOIN results ON (model, results.digest, results.occurrence)
        = (:model, first.digest, first.occurrence)
    WHERE code IS NULL
        AND (copy.digest != first.digest OR :partitioned AND here.partition != there.partition)"""
_IS_ASKED = "SELECT 1 FROM rows WHERE rows.digest = results.digest"
_ERASE = f"""DELETE FROM results WHERE occurrence > 0 AND covered(file)
    AND NOT EXISTS ({_IS_ASKED} AND rows.occurrence = results.occurrence)
    AND (cells IS NULL OR cells NOT IN (SELECT cells FROM seen) OR EXISTS ({_IS_ASKED}))"""
_REFILE = """UPDATE results SET (file, ordinal, cells) = (
    SELECT file, ordinal, cells FROM rows JOIN seen USING (number)
    WHERE (digest, occurrence) = (results.digest, results.occurrence)
) WHERE occurrence > 0 AND covered(file) AND cells NOT IN (SELECT cells FROM seen)"""


class NewerSegment(Exception):
    """A later release wrote it."""


def makings_in(path: Path) -> dict[str, Provenance]:
    with closing(sqlite3.connect(path)) as segment:
        found = segment.execute("SELECT * FROM outputs WHERE making IS NOT NULL")
        return {mark: Provenance(*json.loads(making)) for mark, making in found}


class Segments:
    """Works on the journal's connection. A partition's name is "" unless `is_partitioned`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._rows, self.is_partitioned = db, 0, False
        db.executescript(_TEMPORARY)
        db.create_function("home", 1, self._home)

    def _home(self, file: bytes | None) -> bytes:
        return stored_name(partition_of(name_of(file))) if file and self.is_partitioned else b""

    def _place(self) -> None:
        """Number the run's rows within their partitions, if more have come."""
        if (rows := self._db.execute("SELECT count(*) FROM rows").fetchone()[0]) != self._rows:
            self._db.execute("DELETE FROM placed")
            self._db.execute(_PLACE, {"partitioned": self.is_partitioned})
            self._db.commit()
            self._rows = rows

    def read(self, partition: str, path: Path) -> None:
        """Read a segment, which overrides those before it. Its answers wait for `join`."""
        db, name = self._db, stored_name(partition)
        with closing(sqlite3.connect(path)) as segment, db:
            if segment.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise NewerSegment
            results = segment.execute("SELECT ?, * FROM results", (name,))
            db.executemany(f"INSERT OR REPLACE INTO incoming VALUES (?{', ?' * 11})", results)
            recipes = segment.execute("SELECT * FROM recipes")
            db.executemany("INSERT OR IGNORE INTO recipes VALUES (?, ?)", recipes)
            for mark, making in segment.execute("SELECT * FROM outputs").fetchall():
                db.execute("INSERT OR IGNORE INTO outputs VALUES (?)", (mark,))
                add = "INSERT OR IGNORE INTO versions VALUES (NULL, ?, ?, ?)"
                if making and (added := db.execute(add, (name, mark, making))).rowcount:
                    lines = segment.execute(
                        "SELECT ?, position, file, ordinal, cells, answered FROM lines "
                        "WHERE mark = ?",
                        (added.lastrowid, mark),
                    )
                    db.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?)", lines)

    def join(self) -> None:
        """Give each answer that was read to its row, or else to any row with the same request."""
        self._place()
        with self._db as db:
            db.execute(_TAKE_PLACED)
            db.execute(_TAKE_PARTS)
            add = f"INSERT OR IGNORE INTO results VALUES (?{', ?' * 10})"
            last, occurrence = tuple[object, ...](), 0
            for found in db.execute(_UNPLACED):
                occurrence, last = occurrence + 1 if found[:2] == last else 1, found[:2]
                while not db.execute(add, (*last, occurrence, *found[2:])).rowcount:
                    occurrence += 1
            db.execute("DELETE FROM incoming")

    def latest(self) -> int:
        """Return a number that only later answers exceed."""
        return int(self._db.execute("SELECT coalesce(max(rowid), 0) FROM results").fetchone()[0])

    def choose(self, after: int) -> set[str]:
        """Choose the answers since `after` for `write`, and return their partitions."""
        self._place()
        with self._db as db:
            db.execute("DELETE FROM outgoing")
            db.execute(_SORT, (after,))
        return {name_of(name) for (name,) in db.execute("SELECT DISTINCT partition FROM outgoing")}

    def write(self, partition: str, marks: Collection[str], path: Path) -> None:
        """Write a partition's chosen answers, and the ledger of those versions of its output."""
        db, name = self._db, stored_name(partition)
        with closing(sqlite3.connect(path)) as segment, segment:
            segment.executescript(_SEGMENT)
            results = db.execute(_OUTGOING, (name,))
            segment.executemany(f"INSERT INTO results VALUES (?{', ?' * 10})", results)
            for used in segment.execute("SELECT DISTINCT recipe FROM results").fetchall():
                recipes = db.execute("SELECT * FROM recipes WHERE id = ?", used)
                segment.executemany("INSERT INTO recipes VALUES (?, ?)", recipes)
            for mark in marks:
                query = "SELECT id, making FROM versions WHERE partition = ? AND mark = ?"
                version, making = db.execute(query, (name, mark)).fetchone() or (None, None)
                segment.execute("INSERT INTO outputs VALUES (?, ?)", (mark, making))
                lines = db.execute(
                    "SELECT ?, position, file, ordinal, cells, answered FROM lines "
                    "WHERE version = ?",
                    (mark, version),
                )
                segment.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?)", lines)

    def erase_gone(self, scope: Scope, model: str) -> None:
        """Erase the answers of the rows that have left the files which this run has read."""

        def covered(file: bytes | None) -> bool:
            return not scope.part if file is None else scope.covers(name_of(file))

        self._db.create_function("covered", 1, covered)
        with self._db as db:
            db.execute(_SHARE, {"model": model, "partitioned": self.is_partitioned})
            db.execute(_ERASE)
            db.execute(_REFILE)
