"""Guard cached weights against two commands at once, and against damage.

An engine would load damaged weights, and answer in gibberish.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from infer_cli.reporting import Reporter
from infer_cli.runtime.parameters import stored_object


@contextmanager
def only_one(path: Path, reporter: Reporter) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{path}.lock")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        reporter.note(f"Waiting for another command that is preparing {path.name}.")
        held = lock.acquire()
    with held:
        yield


FORMAT = 1


def _stamp(file: Path) -> Path:
    return file.with_name(f"{file.name}.checked")


def _marks(file: Path) -> list[int]:
    """Give a file's size and times. Any write changes its ctime, which no program can set back."""
    found = file.stat()
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def sha256_of(file: Path) -> str:
    with file.open("rb") as data:
        return hashlib.file_digest(data, "sha256").hexdigest()


def remember(file: Path, sha256: str | None = None) -> None:
    """Record the hash of a file that is known to be right."""
    fields = {"version": FORMAT, "sha256": sha256 or sha256_of(file), "marks": _marks(file)}
    _stamp(file).write_text(json.dumps(fields), encoding="utf-8")


def is_intact(file: Path) -> bool:
    """Check a file's hash, if it has been touched since the last check. A new one is trusted."""
    stamp = _stamp(file)
    known = stored_object(stamp.read_text("utf-8", "replace") if stamp.exists() else None)
    if known.get("marks") == _marks(file):
        return True
    if known.get("sha256", now := sha256_of(file)) != now:
        return False
    remember(file, now)
    return True
