"""Private folders for rows on their way, which do not outlast their run even if it is killed.

A run holds a lock in each of its folders. The system drops a lock when its process dies, so a
folder whose lock can be taken belongs to no live run.
"""

import os
import shutil
import sqlite3
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _LOCK, _ROWS = ".infer-cli-", "lock", "rows"


def _lock(root: Path) -> sqlite3.Connection | None:
    """SQLite's lock works between threads too, and wherever a journal's does."""
    db = None
    try:
        db = sqlite3.connect(root / _LOCK, timeout=0, check_same_thread=False)
        db.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
    except sqlite3.Error:
        if db:
            db.close()
        return None
    return db


def _remove(root: Path, lock: sqlite3.Connection | None) -> None:
    """Windows cannot delete a file that a failed reader holds, and that must not hide its error."""
    shutil.rmtree(root / _ROWS, ignore_errors=True)
    if lock:
        lock.close()
    shutil.rmtree(root, ignore_errors=True)


def _is_ours(root: Path) -> bool:
    """A folder gets its rows only once it is locked, so one that is being made does not count."""
    found = root.lstat()
    is_mine = sys.platform == "win32" or found.st_uid == os.geteuid()
    return is_mine and stat.S_ISDIR(found.st_mode) and (root / _ROWS).is_dir()


def sweep(parent: Path) -> None:
    """Remove the folders that killed runs of this user have left in `parent`."""
    for root in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if _is_ours(root) and (lock := _lock(root)):
                _remove(root, lock)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder that only this user can enter, in `parent` or the temporary folder."""
    sweep(parent := parent or Path(tempfile.gettempdir()))
    root, lock = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)), None
    try:
        lock = _lock(root)
        (root / _ROWS).mkdir()
        yield root / _ROWS
    finally:
        _remove(root, lock)
