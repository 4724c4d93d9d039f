"""The journal's SQLite file: make it, lock it, and save what is whole of a damaged one.

This is a stored format.
"""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from infer_cli.batch.storage import spare_name
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.http.keys import masked
from infer_cli.reporting import Reporter

FORMAT = 2
_APPLICATION = 0x494E4652
_CREATE = f"""
BEGIN;
CREATE TABLE kept.results (
    model TEXT, digest BLOB, occurrence INTEGER,
    status INTEGER, body TEXT, code TEXT, reason TEXT,
    PRIMARY KEY (model, digest, occurrence)
);
CREATE TABLE kept.outputs (sha256 TEXT PRIMARY KEY);
PRAGMA kept.application_id = {_APPLICATION};
PRAGMA kept.user_version = 1;
COMMIT;
"""
# Version 2 says which row and recipe each answer was for, what each version of the output holds,
# and which server a model's name stood for. A new journal is made as version 1 and then upgraded.
_UPGRADE = """
BEGIN;
ALTER TABLE kept.results ADD COLUMN recipe INTEGER;
ALTER TABLE kept.results ADD COLUMN file BLOB;
ALTER TABLE kept.results ADD COLUMN ordinal INTEGER;
ALTER TABLE kept.results ADD COLUMN cells BLOB;
CREATE TABLE kept.recipes (id INTEGER PRIMARY KEY, recipe TEXT);
CREATE TABLE kept.versions (
    id INTEGER PRIMARY KEY, partition BLOB, mark TEXT, making TEXT, UNIQUE (partition, mark)
);
CREATE TABLE kept.lines (
    version INTEGER, position INTEGER, file BLOB, ordinal INTEGER, cells BLOB, answered INTEGER,
    PRIMARY KEY (version, position)
) WITHOUT ROWID;
CREATE TABLE kept.servers (
    name TEXT, address TEXT, listing TEXT, model TEXT, is_same INTEGER,
    PRIMARY KEY (name, address, listing, model)
);
PRAGMA kept.user_version = 2;
COMMIT;
"""
_SETTINGS = """
PRAGMA kept.journal_mode = WAL;
PRAGMA kept.synchronous = FULL;
PRAGMA kept.cache_size = -32000;
PRAGMA kept.secure_delete = ON;
CREATE TABLE IF NOT EXISTS kept.blobs (name TEXT PRIMARY KEY, data BLOB);
"""
_MAGIC = b"SQLite format 3\0"
_DAMAGE = ("SQLITE_NOTADB", "SQLITE_CORRUPT")
_WIDEST_GAP = 10_000


class InUse(InferError):
    """Another run has the journal."""


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def copy(path: Path, to: Path) -> None:
    """Copy a journal with its log, which holds the last results of a run that was killed."""
    for source, target in ((_log_of(path), _log_of(to)), (path, to)):
        if source.exists():
            target.touch(mode=0o600)
            with suppress(FileNotFoundError):  # a live batch has just merged its log
                shutil.copyfile(source, target)


def _unlocked(path: Path) -> closing[sqlite3.Connection]:
    """Open a journal read-only, with no lock. What is only in its log is not seen."""
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True))


def last_roots(path: Path) -> list[str]:
    """Return the addresses of the latest output's input."""
    query = "SELECT making FROM versions ORDER BY id DESC LIMIT 1"
    with suppress(sqlite3.Error, ValueError), _unlocked(path) as db:
        for (making,) in db.execute(query):
            return list(json.loads(making)[0])
    return []


def absorb(db: sqlite3.Connection, path: Path) -> None:
    """Move the answers of another journal into the attached one, unless a run is using it."""
    with suppress(sqlite3.Error):
        db.execute("ATTACH ? AS other", (bytes(path.absolute()),))
        try:
            db.execute("PRAGMA other.secure_delete = ON")
            with db:
                db.execute("BEGIN EXCLUSIVE")
                for table in ("results", "recipes", "servers"):
                    db.execute(f"INSERT OR IGNORE INTO kept.{table} SELECT * FROM other.{table}")
                    db.execute(f"DELETE FROM other.{table}")
            db.execute("PRAGMA kept.wal_checkpoint")  # so that `borrow` finds them
        finally:
            db.execute("DETACH other")


def borrow(db: sqlite3.Connection, path: Path) -> None:
    """Copy the answers to this run's rows from a journal that another run is using."""
    wanted = """INSERT OR IGNORE INTO kept.results SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?
        WHERE EXISTS (SELECT 1 FROM rows WHERE digest = ?2)"""
    with suppress(sqlite3.Error), _unlocked(path) as other, db:
        db.executemany(wanted, other.execute("SELECT * FROM results WHERE json_valid(body)"))
        for table, values in (("recipes", "?, ?"), ("servers", "?, ?, ?, ?, ?")):
            found = other.execute(f"SELECT * FROM {table}")
            db.executemany(f"INSERT OR IGNORE INTO kept.{table} VALUES ({values})", found)


def _foreign(path: Path) -> BadInput:
    return BadInput(f"{path} is damaged or not a journal.", "Move it, to start afresh.")


def _mask_keys(db: sqlite3.Connection) -> None:
    """Remove API keys from the URLs under which earlier releases filed an unnamed model."""
    query = "SELECT DISTINCT model FROM kept.results WHERE model GLOB 'served:http*[?]*'"
    for (model,) in db.execute(query).fetchall():
        if masked(model) != model:
            with db:
                rename = "UPDATE OR IGNORE kept.results SET model = ? WHERE model = ?"
                db.execute(rename, (masked(model), model))


def _attach(db: sqlite3.Connection, path: Path, shown: Path) -> bool:
    """Attach and upgrade the file, and say whether it is sound. If not, it is left detached."""

    def one(query: str) -> Any:
        return db.execute(query).fetchone()[0]

    try:
        db.execute("ATTACH ? AS kept", (bytes(path.absolute()),))  # never taken for a URI
        db.executescript("BEGIN EXCLUSIVE; COMMIT;")
        if not one("SELECT count(*) FROM kept.sqlite_master"):
            db.executescript(_CREATE)
        if one("PRAGMA kept.application_id") != _APPLICATION:
            raise _foreign(shown)
        if one("PRAGMA kept.user_version") > FORMAT:
            raise BadInput(f"{shown} is from a newer infer-cli.", "Upgrade to resume it.")
        whole_pages = path.stat().st_size % one("PRAGMA kept.page_size") == 0
        if whole_pages and one("PRAGMA kept.quick_check(1)") == "ok":
            if one("PRAGMA kept.user_version") < FORMAT:
                db.executescript(_UPGRADE)
            db.executescript(_SETTINGS)
            _mask_keys(db)
            return True
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise InUse(
                f"Another batch is using {path}.",
                f"Wait for it to end, or choose another {flag('output')}.",
            ) from None
        if error.sqlite_errorname not in _DAMAGE:
            raise
    with suppress(sqlite3.OperationalError):
        db.execute("DETACH kept")
    return False


def _readable(db: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    after = misses = 0
    query = f"SELECT rowid, * FROM {table} WHERE rowid > ? LIMIT 1"
    while misses < _WIDEST_GAP:
        try:
            if not (found := db.execute(query, (after,)).fetchone()):
                return
            after, misses = max(after + 1, found[0]), 0 if found[0] > after else misses + 1
            yield list(found[1:])
        except sqlite3.DatabaseError:
            after, misses = after + 1, misses + 1


def _salvage(damaged: Path, db: sqlite3.Connection) -> int:
    with closing(sqlite3.connect(damaged.absolute())) as old, db:
        old.execute("PRAGMA writable_schema = ON")  # or a file that is too short is refused whole
        for result in _readable(old, "results"):
            with suppress(ValueError, TypeError):
                _, _ = json.loads(result[4] or "null"), json.loads(result[6])
                whole = [*result, *[None] * 4][:11]
                db.execute(f"INSERT OR IGNORE INTO results VALUES ({', '.join('?' * 11)})", whole)
        db.executemany("INSERT OR IGNORE INTO recipes VALUES (?, ?)", _readable(old, "recipes"))
        servers = _readable(old, "servers")
        db.executemany("INSERT OR IGNORE INTO servers VALUES (?, ?, ?, ?, ?)", servers)
        db.executemany("INSERT OR IGNORE INTO outputs VALUES (?)", _readable(old, "outputs"))
    return int(db.execute("SELECT count(*) FROM results").fetchone()[0])


def attach(db: sqlite3.Connection, path: Path, reporter: Reporter, shown: Path) -> None:
    """Attach the file as `kept`, locked until `db` closes. Errors call it `shown`."""
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    if not path.exists():
        path.touch(mode=0o600)
    # SQLite would take a file of one byte for an empty database.
    if path.stat().st_size != 1 and _attach(db, path, shown):
        return
    with path.open("rb") as stream:
        start = stream.read(72)
    mark = _APPLICATION.to_bytes(4)
    if not (_MAGIC.startswith(start[:16]) and mark.startswith(start[68:])):
        raise _foreign(shown)
    damaged = path.rename(spare_name(path, "damaged"))
    with suppress(FileNotFoundError):
        _log_of(path).rename(_log_of(damaged))
    attach(db, path, reporter, shown)
    saved = _salvage(damaged, db)
    reporter.note(f"{path} was damaged, and is now {damaged}. {saved:,} results were saved.")
