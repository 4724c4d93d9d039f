"""What each version of an output holds, and which of its rows a run must leave in place.

For every row of the output, the journal keeps the input file that it came from, its place in that
file, a hash of its cells, and clues by which to find it after an edit. It keeps none of the cells.
An output is one file, or one folder of files for each partition. Each is recorded under its own
mark, which is a hash of its bytes.
"""

import hashlib
import heapq
import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, repeat, tee
from typing import NamedTuple

from infer_cli.batch.scope import Recipe, Scope, partition_of

_DIGEST_BYTES = 8
"""The length of the hash of a row's cells. It is stored in one value with the row's clues."""
_TEMPORARY = """
CREATE TEMP TABLE seen (
    number INTEGER PRIMARY KEY, partition BLOB, file BLOB, ordinal INTEGER, cells BLOB, clues BLOB
);
CREATE TEMP TABLE old (
    partition BLOB, file BLOB, ordinal INTEGER, cells BLOB, clues BLOB, answered INTEGER,
    number INTEGER, stays INTEGER, size INTEGER
);
CREATE TEMP TABLE answered (number INTEGER PRIMARY KEY);
CREATE TEMP TABLE sizes (number INTEGER PRIMARY KEY, size INTEGER);
CREATE INDEX temp.old_partitions ON old (partition);
"""
_FRESH = """SELECT file, ordinal, cells, clues, number IN (SELECT number FROM answered),
    coalesce(size, 1)
    FROM seen LEFT JOIN sizes USING (number) WHERE number IN (SELECT number FROM rows)"""
_CLUE_BYTES, _MOST_CLUES = 4, 32
_FREE_OLD = "(SELECT rowid AS id, * FROM old WHERE number IS NULL AND covered(file))"
_FREE_SEEN = """(SELECT *, number IN (SELECT number FROM rows) AS taken FROM seen
    WHERE number NOT IN (SELECT number FROM old WHERE number IS NOT NULL))"""
_IN_PLACE = f"{_FREE_OLD} AS was JOIN {_FREE_SEEN} AS now USING (file, ordinal)"

# Each of these selects pairs of an old row's id and an input row's number.
_UNCHANGED = f"SELECT min(id), now.number FROM {_IN_PLACE} WHERE was.cells = now.cells GROUP BY 2"
_MOVED = f"""SELECT id, number FROM (
    SELECT id, file, cells, row_number() OVER (PARTITION BY {{key}} ORDER BY id) AS nth
    FROM {_FREE_OLD}
) JOIN (
    SELECT number, file, cells, row_number() OVER (PARTITION BY {{key}} ORDER BY number) AS nth
    FROM {_FREE_SEEN}
) USING ({{key}}, nth)"""
_OTHER_COLUMNS = f"""SELECT min(id), now.number FROM {_IN_PLACE}
    WHERE one_holds_the_other(was.clues, now.clues) GROUP BY 2"""
# A value that only one old row and one input row have, such as an id, links them. A row that is
# linked to two others is matched to neither.
_LINKED = f"""WITH links AS (
    SELECT DISTINCT max(id) AS id, max(number) AS number FROM clues GROUP BY clue
    HAVING count(id) = 1 AND count(number) = 1
) SELECT id, number FROM (
    SELECT *, count(*) OVER (PARTITION BY id) + count(*) OVER (PARTITION BY number) AS ends
    FROM links WHERE id IN (SELECT id FROM {_FREE_OLD})
        AND number IN (SELECT number FROM {_FREE_SEEN})
) WHERE ends = 2"""
# The place alone counts only in a file where no row has moved, and only if half of its old rows
# are known to be in theirs, or if this run replaces all the others.
_EDITED = f"""SELECT min(id), now.number FROM {_IN_PLACE} WHERE file IN (
    SELECT old.file FROM old LEFT JOIN seen USING (number) GROUP BY old.file
    HAVING NOT total((seen.file, seen.ordinal) != (old.file, old.ordinal)) AND (
        2 * count(number) >= count(*) OR NOT total(number IS NULL AND old.rowid NOT IN (
            SELECT id FROM {_IN_PLACE} WHERE taken
        ))
    )
) GROUP BY 2 HAVING count(*) = 1"""


class Provenance(NamedTuple):
    """How a version of the output was made. This is a stored format."""

    roots: list[str]
    """The input's address, and its path from the journal, which holds if both are moved."""
    recipe: Recipe
    trial: str | None
    """The trial that wrote it, if it holds no other rows."""


class Line(NamedTuple):
    """A row of the output."""

    file: bytes
    ordinal: int
    cells: bytes
    clues: bytes
    answered: bool
    size: int
    """Its lines in the file, which are several in an output of chunks."""
    is_old: bool


def stored_name(name: str) -> bytes:
    """Encode a file's name, which need not be valid Unicode. The bytes sort as names do."""
    return name.encode(errors="surrogatepass")


def name_of(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")


def _clues_of(cells: Sequence[str]) -> bytes:
    """Return a short hash of each of a row's first cells."""
    hashes = (zlib.crc32(cell.encode(errors="surrogatepass")) for cell in cells[:_MOST_CLUES])
    return b"".join([value.to_bytes(_CLUE_BYTES) for value in hashes])


def _each(clues: bytes) -> Iterator[bytes]:
    return (clues[at : at + _CLUE_BYTES] for at in range(0, len(clues), _CLUE_BYTES))


def _one_holds_the_other(one: bytes | None, other: bytes | None) -> bool:
    """Say whether one row has all the other's cells, as when columns were added or moved."""
    if not (one and other):
        return False
    fewer, more = sorted((one, other), key=len)
    return more.startswith(fewer) or Counter(_each(fewer)) <= Counter(_each(more))


def _pair(db: sqlite3.Connection, query: str) -> None:
    db.execute("CREATE TEMP TABLE pairs (id INTEGER PRIMARY KEY, number INTEGER)")
    db.execute(f"INSERT INTO pairs {query}")
    db.execute(
        "UPDATE old SET number = (SELECT number FROM pairs WHERE id = old.rowid) "
        "WHERE rowid IN (SELECT id FROM pairs)"
    )
    db.execute("DROP TABLE pairs")


def _pair_linked(db: sqlite3.Connection) -> None:
    db.execute("CREATE TEMP TABLE clues (clue BLOB, id INTEGER, number INTEGER)")
    rows = db.execute(
        "SELECT clues, rowid, NULL FROM old WHERE covered(file) "
        "UNION ALL SELECT clues, NULL, number FROM seen"
    )
    found = ((clue, *row) for clues, *row in rows for clue in set(_each(clues or b"")))
    db.executemany("INSERT INTO clues VALUES (?, ?, ?)", found)
    _pair(db, _LINKED)
    db.execute("DROP TABLE clues")


def _has_free_rows(db: sqlite3.Connection) -> bool:
    query = f"""SELECT EXISTS (SELECT 1 FROM {_FREE_OLD})
        AND EXISTS (SELECT 1 FROM {_FREE_SEEN} WHERE taken)"""
    return bool(db.execute(query).fetchone()[0])


def _match(db: sqlite3.Connection) -> None:
    """Set `old.number` to the input's row that each old row is, by the surest sign first.

    A row is free until then. The SQL function `covered` says which files are read.
    """
    db.create_function("one_holds_the_other", 2, _one_holds_the_other)
    db.execute("CREATE INDEX IF NOT EXISTS temp.seen_places ON seen (file, ordinal)")
    for query in (_UNCHANGED, _MOVED.format(key="file, cells")):
        _pair(db, query)
    for query in (_MOVED.format(key="cells"), _OTHER_COLUMNS):
        if _has_free_rows(db):
            _pair(db, query)
    if _has_free_rows(db):
        _pair_linked(db)
        _pair(db, _EDITED)


class Ledger:
    """The rows of the input (`seen`) and of the output (`old`), on the journal's connection."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._file: str | None = None
        self._names, self._ordinal = (b"", b""), 0
        db.executescript(_TEMPORARY)

    def _one(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    def see(self, number: int, file: str, cells: Sequence[str]) -> None:
        """Note a row of the input, whether or not this run takes it."""
        digest = hashlib.blake2b(json.dumps(cells).encode(), digest_size=_DIGEST_BYTES).digest()
        self._see(number, file, digest + _clues_of(cells))

    def _see(self, number: int, file: str, hashes: bytes) -> None:
        if file != self._file:
            self._file, self._ordinal = file, 0
            self._names = stored_name(partition_of(file)), stored_name(file)
        self._ordinal += 1
        self._db.execute(
            "INSERT INTO seen VALUES (?, ?, ?, ?, ?, ?)",
            (number, *self._names, self._ordinal, hashes[:_DIGEST_BYTES], hashes[_DIGEST_BYTES:]),
        )

    def exported(self) -> Iterator[str]:
        """Yield the input's rows as lines of JSON, which a job stores."""
        found = self._db.execute("SELECT number, file, cells, clues FROM seen ORDER BY number")
        for number, file, cells, clues in found:
            yield f"{json.dumps([number, name_of(file), (cells + clues).hex()])}\n"

    def restore(self, lines: Iterable[str]) -> None:
        for number, file, cells in map(json.loads, lines):
            self._see(number, file, bytes.fromhex(cells))

    def unpartition(self) -> None:
        """Put all rows in one partition, for an output that has no others."""
        self._db.execute("UPDATE seen SET partition = x'' WHERE partition != x''")

    def counts(self) -> dict[str, tuple[int, int]]:
        """Count each partition's rows in the input, and those that this run takes."""
        self._db.execute("CREATE INDEX IF NOT EXISTS temp.seen_partitions ON seen (partition)")
        found = self._db.execute(
            "SELECT partition, count(*), sum(number IN (SELECT number FROM rows)) "
            "FROM seen GROUP BY partition"
        )
        return {name_of(partition): (read, taken) for partition, read, taken in found}

    def partition_at(self, number: int) -> str:
        found = self._db.execute("SELECT partition FROM seen WHERE number = ?", (number,))
        return name_of((found.fetchone() or [b""])[0])

    def count_from_folders(self) -> int:
        """Count the old rows that came from a folder, and that this run replaces or removes."""
        return self._one("SELECT count(*) FROM old WHERE file != x'' AND NOT stays")

    def count_lines(self, partition: str, mark: str) -> tuple[int, int]:
        """Count a version's rows, and those of them that have no answer."""
        query = """SELECT count(*), total(NOT answered) FROM versions JOIN lines ON version = id
            WHERE partition = ? AND mark = ?"""
        rows, failed = self._db.execute(query, (stored_name(partition), mark)).fetchone()
        return rows, int(failed)

    def making(self, partition: str, mark: str) -> Provenance | None:
        query = "SELECT making FROM versions WHERE partition = ? AND mark = ?"
        found = self._db.execute(query, (stored_name(partition), mark)).fetchone()
        return Provenance(*json.loads(found[0])) if found else None

    def has_files(self, partition: str, mark: str) -> bool:
        """Say whether that version's input was a folder."""
        query = """SELECT coalesce((SELECT file != x'' FROM versions JOIN lines ON version = id
            WHERE partition = ? AND mark = ? ORDER BY position LIMIT 1), FALSE)"""
        return bool(self._one(query, stored_name(partition), mark))

    def forget_old(self) -> None:
        self._db.execute("DELETE FROM old")

    def load(self, partition: str, mark: str, within: str = "") -> None:
        """Take a version's rows as old ones. `within` is where its input lies in this run's."""
        self._db.execute(
            "INSERT INTO old SELECT partition, CAST(? || file AS BLOB), ordinal, "
            f"substr(cells, 1, {_DIGEST_BYTES}), substr(cells, {_DIGEST_BYTES + 1}), answered, "
            "NULL, TRUE, position - lag(position, 1, -1) OVER (ORDER BY position) "
            "FROM versions JOIN lines ON version = id "
            "WHERE partition = ? AND mark = ? ORDER BY position",
            (stored_name(within), stored_name(partition), mark),
        )

    def decide(self, scope: Scope) -> None:
        """Mark the old rows that this run replaces or removes. The others stay."""
        self._db.create_function("covered", 1, lambda file: scope.covers(name_of(file)))
        if not scope.trial:
            self._db.execute("UPDATE old SET stays = FALSE WHERE covered(file)")
            return
        _match(self._db)
        self._db.execute("UPDATE old SET stays = FALSE WHERE number IN (SELECT number FROM rows)")
        self._db.execute(
            "UPDATE old SET ordinal = coalesce("
            "(SELECT ordinal FROM seen WHERE (number, file) = (old.number, old.file)), ordinal)"
        )

    def count_doubtful(self) -> int:
        """Count the old rows that stay, although the run may be taking an edited copy of one."""
        query = f"""SELECT count(*) FROM old WHERE stays AND number IS NULL
            AND file IN (SELECT file FROM {_FREE_SEEN} WHERE taken)"""
        return self._one(query)

    def replace_all(self) -> None:
        self._db.execute("UPDATE old SET stays = FALSE")

    def staying(self) -> dict[str, int]:
        """Count the old rows that stay, for each partition that keeps any."""
        query = "SELECT partition, count(*) FROM old WHERE stays GROUP BY partition"
        return {name_of(partition): count for partition, count in self._db.execute(query)}

    def keeps_foreign_rows(self) -> bool:
        """Say whether a row stays whose cells the input does not have."""
        query = "SELECT count(*) FROM old WHERE stays AND cells NOT IN (SELECT cells FROM seen)"
        return bool(self._one(query))

    def shares_a_row(self) -> bool:
        """Say whether the input has the cells of any old row."""
        query = "SELECT EXISTS (SELECT 1 FROM old WHERE cells IN (SELECT cells FROM seen))"
        return bool(self._one(query))

    def stays(self, partition: str) -> Iterator[bool]:
        """Say of each line of the partition's old files, in order, whether it stays."""
        query = "SELECT stays, size FROM old WHERE partition = ? ORDER BY rowid"
        found = self._db.execute(query, (stored_name(partition),))
        return (bool(stays) for stays, size in found for _ in range(size))

    def set_size(self, number: int, lines: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO sizes VALUES (?, ?)", (number, lines))

    def set_answered(self, flags: Iterable[int] | None) -> None:
        """Note which of this run's rows have answers, by a flag for each. None means all."""
        self._db.execute("DELETE FROM answered")
        numbers = self._db.execute("SELECT number FROM rows ORDER BY number")
        paired = zip(numbers, repeat(1) if flags is None else flags, strict=False)
        self._db.executemany("INSERT INTO answered VALUES (?)", (n for n, flag in paired if flag))

    def _answers_going(self, condition: str) -> int:
        return self._one(f"SELECT count(*) FROM old WHERE answered AND NOT stays AND {condition}")

    def count_replaced(self) -> int:
        """Count the output's answers to rows that this run takes."""
        return self._answers_going("cells IN (SELECT cells FROM rows JOIN seen USING (number))")

    def count_lost(self) -> int:
        """Count the output's answers that would go with no new answer in their place."""
        return self._answers_going(
            "cells NOT IN (SELECT cells FROM answered JOIN seen USING (number))"
        )

    def lines(self, partition: str) -> Iterator[Line]:
        """Yield the partition's rows after this run, in order: those that stay, and its own."""
        values = (stored_name(partition),)
        old = self._db.execute(
            "SELECT file, ordinal, cells, clues, answered, size, TRUE FROM old "
            "WHERE partition = ? AND stays ORDER BY rowid",
            values,
        )
        fresh = self._db.execute(f"{_FRESH} AND partition = ? ORDER BY number", values)
        own = (Line._make((*found, False)) for found in fresh)
        return heapq.merge(map(Line._make, old), own, key=lambda line: (line.file, line.ordinal))

    def record(self, partition: str, mark: str, making: Provenance) -> None:
        """Record a version's rows, each at the position of its last line in the file.

        They are on disk once the journal commits.
        """
        self.forget(partition, mark)
        version = self._db.execute(
            "INSERT INTO versions VALUES (NULL, ?, ?, ?)",
            (stored_name(partition), mark, json.dumps(making)),
        ).lastrowid
        lines, sized = tee(self.lines(partition))
        self._db.executemany(
            "INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?)",
            (
                (version, end - 1, line.file, line.ordinal, line.cells + line.clues, line.answered)
                for line, end in zip(lines, accumulate(line.size for line in sized), strict=True)
            ),
        )

    def forget(self, partition: str, mark: str) -> None:
        which, values = (
            "FROM versions WHERE partition = ? AND mark = ?",
            (stored_name(partition), mark),
        )
        self._db.execute(f"DELETE FROM lines WHERE version IN (SELECT id {which})", values)
        self._db.execute(f"DELETE {which}", values)

    def forget_all_but(self, marks: Mapping[str, str]) -> None:
        """Forget every version but these, such as those that a killed run never published."""
        for partition, mark in self._db.execute("SELECT partition, mark FROM versions").fetchall():
            if marks.get(name_of(partition)) != mark:
                self.forget(name_of(partition), mark)
