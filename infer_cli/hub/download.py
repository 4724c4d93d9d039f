"""Fetch files over many connections, resuming earlier work and checking every hash.

A file grows as NAME.part, with its finished ranges listed in NAME.ranges, and takes its own name
only once its hash is right. Ranges are hashed in order while later ones still arrive.
"""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from infer_cli.errors import StepError
from infer_cli.hub.repos import HubFile, locate, open_range, retrying

CONNECTIONS = 16
SMALLEST_RANGE = 16 << 20
MOST_RANGES = 256
BLOCK = 1 << 20


def _is_refusal(error: HTTPError) -> bool:
    """Say whether asking the same again would not help."""
    return error.code == 501 or (error.code < 500 and error.code not in (408, 429))


class _Source:
    """Opens a file's ranges, asking the hub as seldom as it can.

    The hub limits requests and its file store does not, so the hub is asked once for the file's
    address, and again when that expires. If no address works for every range, it is asked for each.
    """

    def __init__(self, file: HubFile, keeps_address: bool) -> None:
        self.file, self.keeps_address = file, keeps_address
        self.address, self.last_good, self.lock = "", "", threading.Lock()

    def _kept_address(self) -> str:
        with self.lock:
            if self.keeps_address and not self.address:
                try:
                    self.address = locate(self.file)
                except HTTPError as error:
                    if not _is_refusal(error):
                        raise
                    self.keeps_address = False
            return self.address

    def open(self, first: int, end: int) -> Any:
        if address := self._kept_address():
            try:
                reply = open_range(self.file, first, end, address)
                self.last_good = address
                return reply
            except HTTPError as error:
                if not _is_refusal(error):
                    raise
            with self.lock:
                if self.address == address:
                    self.address, self.keeps_address = "", self.last_good == address
        return open_range(self.file, first, end)


class _Transfer:
    def __init__(self, file: HubFile, folder: Path) -> None:
        self.file = file
        self.part = folder / f"{file.name}.part"
        self.ledger = folder / f"{file.name}.ranges"
        self.step = max(SMALLEST_RANGE, -(-file.size // MOST_RANGES))
        self.starts = range(0, file.size, self.step)
        listed = self.ledger.read_text() if self.ledger.exists() and self.part.exists() else ""
        self.received = {s: self.length(s) for s in self.starts if self.entry(s) in listed}
        self.stop = threading.Event()
        self.error: Exception | None = None
        self.source = _Source(file, keeps_address=len(self.starts) > 1)

    def length(self, start: int) -> int:
        return min(self.step, self.file.size - start)

    def entry(self, start: int) -> str:
        return f"<{self.file.digest} {start}+{self.length(start)}>\n"

    def done(self) -> int:
        return sum(list(self.received.values()))

    def fetch(self, start: int) -> None:
        try:
            while self.received[start] < self.length(start):
                if self.stop.is_set():
                    return
                retrying(self.file.url, lambda: self.read(start), self.stop.wait)
            with self.ledger.open("a") as ledger:
                ledger.write(self.entry(start))
        except Exception as error:
            self.error = self.error or error
            self.stop.set()

    def read(self, start: int) -> None:
        """Continue a range. A connection that drops after making progress is no failure."""
        if self.stop.is_set():
            return
        at = first = start + self.received[start]
        end = start + self.length(start)
        try:
            with self.source.open(first, end) as reply:
                while at < end and not self.stop.is_set():
                    if not (block := reply.read(min(BLOCK, end - at))):
                        raise ConnectionError("the connection closed early")
                    self.write(at, block)
                    at += len(block)
                    self.received[start] = at - start
        except (OSError, HTTPException):
            if at == first:
                raise

    def write(self, at: int, block: bytes) -> None:
        try:
            with self.part.open("r+b") as part:
                part.seek(at)
                part.write(block)
        except OSError as error:  # not one for `retrying`
            raise StepError(f"Could not write {self.part}: {error.strerror}") from None

    def run(self, tick: Callable[[int], None]) -> bool:
        """Fetch what is missing, and say whether the whole has the right hash."""
        with self.part.open("ab") as part:
            part.truncate(self.file.size)
        digest = self.file.hasher()
        jobs: dict[int, Future[None]] = {}
        # Unbuffered, or the reader would keep bytes from ahead that have not arrived yet.
        with ThreadPoolExecutor(CONNECTIONS) as pool, self.part.open("rb", 0) as reader:
            try:
                for start in self.starts:
                    if start not in self.received:
                        self.received[start] = 0
                        jobs[start] = pool.submit(self.fetch, start)
                for start in self.starts:
                    while start in jobs and wait([jobs[start]], 0.2).not_done:
                        tick(self.done())
                    if self.error:
                        raise self.error
                    for left in range(self.length(start), 0, -BLOCK):
                        digest.update(reader.read(min(BLOCK, left)))
                    tick(self.done())
            finally:
                self.stop.set()
        return bool(digest.hexdigest() == self.file.digest)


def download(
    files: list[HubFile], folder: Path, progress: Callable[[int, int], None]
) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / file.name for file in files]
    missing = [f for f, p in zip(files, paths) if not p.exists() or p.stat().st_size != f.size]
    needed = sum(file.size - _Transfer(file, folder).done() for file in missing)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise StepError(
            f"No space left in {folder}: {needed / 1e6:,.0f} MB needed, {free / 1e6:,.0f} MB free"
        )
    total = sum(file.size for file in files)
    before = total - sum(file.size for file in missing)
    for file in missing:
        _download_one(file, folder, lambda done: progress(before + done, total))  # noqa: B023
        before += file.size
    return paths


def _download_one(file: HubFile, folder: Path, tick: Callable[[int], None]) -> None:
    # The second try starts afresh: a crash can leave listed ranges unwritten.
    for _ in range(2):
        transfer = _Transfer(file, folder)
        if right := transfer.run(tick):
            transfer.part.replace(folder / file.name)
        transfer.ledger.unlink(missing_ok=True)
        transfer.part.unlink(missing_ok=True)
        if right:
            return
    raise StepError(f"{file.name} does not match the hash that the hub lists, on two tries")
