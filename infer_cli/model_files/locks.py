"""Keep two commands from making the same thing at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from infer_cli.reporting import Reporter


@contextmanager
def only_one(path: Path, reporter: Reporter) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{path}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        reporter.note(f"Waiting for another command that is preparing {path.name}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
