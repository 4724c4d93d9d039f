"""Where a batch keeps files: S3, local files and their permissions, and scratch folders."""

import hashlib
import os
import random
import shutil
import sqlite3
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, Protocol

from infer_cli.batch.protocol.request import Request
from infer_cli.errors import InferError
from infer_cli.http.replies import Reply

_MOST_TRIES = 30
_Group = tuple[int, bytes]
# A run holds a lock in each of its folders. The system drops a lock when its process dies, so a
# folder whose lock can be taken belongs to no live run.
_PREFIX, _LOCK, _ROWS = ".infer-cli-", "lock", "rows"


class Job(NamedTuple):
    name: str
    region: str


class Store(Protocol):
    """What a batch needs of S3. The caller supplies it."""

    def look(self, url: str) -> tuple[str, str | None] | None:
        """Return the object's version and the hash that `put` noted, or None if it is absent."""

    def under(self, url: str) -> dict[str, str]:
        """Give the versions of the objects below `url`, which ends in a slash, by relative name."""

    def get(self, url: str) -> tuple[bytes, str] | None:
        """Return a small object and its version, or None if it is absent."""

    def swap(self, url: str, data: bytes, replacing: str | None) -> bool:
        """Write a small object. Return False if its version is not `replacing`."""

    def fetch(self, url: str, path: Path) -> None: ...

    def start(self, url: str, size: int) -> bytes:
        """Read the object's first bytes."""

    def check_writable(self, url: str) -> None: ...

    def check_deletable(self, folder: str) -> None: ...

    def put(self, url: str, path: Path, sha256: str, replacing: str | None) -> None:
        """Write the object, unless its version is not `replacing`. None means that it is absent."""

    def delete(self, url: str) -> None: ...

    def is_running(self, job: Job) -> bool: ...

    def answers_of(self, job: Job) -> Iterator[tuple[str, Request, Reply]]:
        """Yield the model, request and reply of each answer that a job got and has not written."""


def change(store: Store, url: str, edit: Callable[[bytes | None], bytes | None]) -> bool:
    """Edit an object that others may be editing too. Return False if `edit` gives None."""
    for tries in range(_MOST_TRIES):
        data, version = store.get(url) or (None, None)
        if (edited := edit(data)) is None:
            return False
        if store.swap(url, edited, version):
            return True
        time.sleep(random.uniform(0, 0.05 * (tries + 1)))
    raise InferError(f"{url} keeps changing.", "Run fewer batches into this output at once.")


def is_remote(place: str) -> bool:
    return place.lower().startswith("s3://")


def files_under(folder: Path) -> dict[str, Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def sha256_of_files(files: dict[str, Path]) -> str:
    listed = (f"{name}\0{sha256_of(file)}" for name, file in files.items())
    return hashlib.sha256(os.fsencode("\n".join(listed))).hexdigest()


def sha256_of(path: Path) -> str:
    if path.is_dir():
        return sha256_of_files(files_under(path))
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def link_or_copy(path: str | Path, to: str | Path) -> None:
    try:
        os.link(path, to)
    except OSError:  # some disks have no links
        shutil.copy2(path, to)


def spare_name(path: Path, suffix: str) -> Path:
    """Return NAME.suffix, or NAME.suffix2 and so on if that is taken."""
    names = (path.with_name(f"{path.name}.{suffix}{n if n > 1 else ''}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _group_of(file: Path, found: os.stat_result) -> _Group:
    """Return whom a mode's group bits apply to: the file's group, and any users in its ACL."""
    with suppress(OSError):
        if sys.platform == "linux":
            return found.st_gid, os.getxattr(file, "system.posix_acl_access")
    return found.st_gid, b""


class Permissions(NamedTuple):
    """What users other than the owner may do. By default, nothing."""

    bits: int = 0
    """Those of a file's mode that let its group and others read and write."""
    group: _Group | None = None

    @classmethod
    def of(cls, file: Path) -> "Permissions":
        """Read those of a file or a folder. Anything else, such as a pipe, counts as private."""
        try:
            found = file.stat()
        except OSError:
            return cls()
        bits = found.st_mode & 0o066
        if stat.S_ISDIR(found.st_mode):
            bits &= (found.st_mode & 0o011) * 0o6  # only for those who may enter it
        elif not stat.S_ISREG(found.st_mode):
            return cls()
        return cls(bits, _group_of(file, found))

    def _bits_for(self, group: _Group | None) -> int:
        """Return what a file of this group may allow. Another group gets what everyone has."""
        return self.bits if group == self.group else (self.bits & self.bits >> 3) * 0o11

    def within(self, other: "Permissions") -> "Permissions":
        return Permissions(self.bits & other._bits_for(self.group), self.group)

    def _narrow(self, path: Path) -> None:
        found = path.stat()
        allowed = self._bits_for(_group_of(path, found))
        if stat.S_ISDIR(found.st_mode):
            allowed |= (allowed & 0o044) >> 2
        if excess := found.st_mode & 0o077 & ~allowed:
            path.chmod(stat.S_IMODE(found.st_mode) & ~excess)

    def narrow(self, path: Path) -> None:
        """Remove any wider permissions from a file, or from a folder and all in it."""
        # Some disks have no modes, and only a file's owner may change its mode.
        with suppress(FileNotFoundError, PermissionError):
            for each in [path, *path.rglob("*")] if path.is_dir() else [path]:
                self._narrow(each)

    def give(self, draft: Path, replaced: Path) -> None:
        """Give a draft the mode of the file that it replaces, if any, narrowed to these."""
        allowed = self
        if replaced.exists():
            allowed = self.within(Permissions.of(replaced))
            with suppress(PermissionError):
                draft.chmod(stat.S_IMODE(replaced.stat().st_mode) | 0o600)
        allowed.narrow(draft)


def _lock(root: Path) -> sqlite3.Connection | None:
    """Lock a folder with SQLite, whose lock works between threads and wherever a journal does."""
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
    """Delete a scratch folder. Errors are ignored, so that none hides a reader's own on Windows."""
    shutil.rmtree(root / _ROWS, ignore_errors=True)
    if lock:
        lock.close()
    shutil.rmtree(root, ignore_errors=True)


def _is_ours(root: Path) -> bool:
    """Say whether this user made the folder. One that is not locked yet has no `rows`."""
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
    """Yield an empty, private folder in `parent` or the temporary folder, and then delete it."""
    sweep(parent := parent or Path(tempfile.gettempdir()))
    root, lock = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)), None
    try:
        lock = _lock(root)
        (root / _ROWS).mkdir()
        yield root / _ROWS
    finally:
        _remove(root, lock)
