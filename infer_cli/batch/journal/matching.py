"""Tell which row of the input each row of an output is, for a run that takes only some of them.

It sets `old.number` in the ledger's tables, by the surest sign first. A row is free until then.
"""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

_CLUE_BYTES, _MOST_CLUES = 4, 32
_FREE_OLD = "(SELECT rowid AS id, * FROM old WHERE number IS NULL AND covered(file))"
FREE_SEEN = """(SELECT *, number IN (SELECT number FROM rows) AS taken FROM seen
    WHERE number NOT IN (SELECT number FROM old WHERE number IS NOT NULL))"""
_IN_PLACE = f"{_FREE_OLD} AS was JOIN {FREE_SEEN} AS now USING (file, ordinal)"

# Each of these selects pairs of an old row's id and an input row's number.
_UNCHANGED = f"SELECT min(id), now.number FROM {_IN_PLACE} WHERE was.cells = now.cells GROUP BY 2"
_MOVED = f"""SELECT id, number FROM (
    SELECT id, file, cells, row_number() OVER (PARTITION BY {{key}} ORDER BY id) AS nth
    FROM {_FREE_OLD}
) JOIN (
    SELECT number, file, cells, row_number() OVER (PARTITION BY {{key}} ORDER BY number) AS nth
    FROM {FREE_SEEN}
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
        AND number IN (SELECT number FROM {FREE_SEEN})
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


def clues_of(cells: Sequence[str]) -> bytes:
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
        AND EXISTS (SELECT 1 FROM {FREE_SEEN} WHERE taken)"""
    return bool(db.execute(query).fetchone()[0])


def match(db: sqlite3.Connection) -> None:
    """Pair old rows with the input's. The SQL function `covered` says which files are read."""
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
