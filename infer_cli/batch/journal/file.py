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

from infer_cli.batch.files import set_aside
from infer_cli.errors import BadInput, InferError
from infer_cli.http.keys import masked
from infer_cli.reporting import Reporter

FORMAT = 1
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
PRAGMA kept.user_version = {FORMAT};
COMMIT;
"""
_SETTINGS = """
PRAGMA kept.journal_mode = WAL;
PRAGMA kept.synchronous = FULL;
PRAGMA kept.cache_size = -32000;
"""
_MAGIC = b"SQLite format 3\0"
_DAMAGE = ("SQLITE_NOTADB", "SQLITE_CORRUPT")
_WIDEST_GAP = 10_000


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def copy(path: Path, to: Path) -> None:
    """With the log, which holds the last results of a run that was killed."""
    for source, target in ((_log_of(path), _log_of(to)), (path, to)):
        if source.exists():
            target.touch(mode=0o600)
            with suppress(FileNotFoundError):  # a live batch has just merged its log
                shutil.copyfile(source, target)


def _foreign(path: Path) -> BadInput:
    return BadInput(f"{path} is damaged or not a journal.", "Move it, to start afresh.")


def _mask_keys(db: sqlite3.Connection) -> None:
    """Earlier releases filed an unnamed model's answers under its whole URL, with any key in it."""
    query = "SELECT DISTINCT model FROM kept.results WHERE model GLOB 'served:http*[?]*'"
    for (model,) in db.execute(query).fetchall():
        if masked(model) != model:
            db.execute("PRAGMA kept.secure_delete = ON")
            with db:
                rename = "UPDATE OR IGNORE kept.results SET model = ? WHERE model = ?"
                db.execute(rename, (masked(model), model))


def _attach(db: sqlite3.Connection, path: Path) -> bool:
    """Whether it is sound. If not, it is left unattached."""

    def one(query: str) -> Any:
        return db.execute(query).fetchone()[0]

    try:
        db.execute("ATTACH ? AS kept", (bytes(path.absolute()),))  # never taken for a URI
        db.executescript("BEGIN EXCLUSIVE; COMMIT;")
        if not one("SELECT count(*) FROM kept.sqlite_master"):
            db.executescript(_CREATE)
        if one("PRAGMA kept.application_id") != _APPLICATION:
            raise _foreign(path)
        if one("PRAGMA kept.user_version") != FORMAT:
            raise BadInput(f"{path} is from a newer infer-cli.", "Upgrade to resume it.")
        whole_pages = path.stat().st_size % one("PRAGMA kept.page_size") == 0
        if whole_pages and one("PRAGMA kept.quick_check(1)") == "ok":
            db.executescript(_SETTINGS)
            _mask_keys(db)
            return True
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise InferError(
                f"Another batch is using {path}.", "Wait for it to end, or choose another --output."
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
                db.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", result)
        db.executemany("INSERT OR IGNORE INTO outputs VALUES (?)", _readable(old, "outputs"))
    return int(db.execute("SELECT count(*) FROM results").fetchone()[0])


def attach(db: sqlite3.Connection, path: Path, reporter: Reporter) -> None:
    """As the database `kept`, which no other command can use until `db` closes."""
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    if not path.exists():
        path.touch(mode=0o600)
    # SQLite would take a file of one byte for an empty database.
    if path.stat().st_size != 1 and _attach(db, path):
        return
    with path.open("rb") as stream:
        start = stream.read(72)
    mark = _APPLICATION.to_bytes(4)
    if not (_MAGIC.startswith(start[:16]) and mark.startswith(start[68:])):
        raise _foreign(path)
    damaged = set_aside(path, "damaged")
    with suppress(FileNotFoundError):
        _log_of(path).rename(_log_of(damaged))
    attach(db, path, reporter)
    saved = _salvage(damaged, db)
    reporter.note(f"{path} was damaged, and is now {damaged}. {saved:,} results were saved.")
