"""Tell the guard how far a job with a deadline has come."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from infer_cli.errors import InferError
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.lease import Claimed
from infer_cli.jobs.shards import Load
from infer_cli.naming import JOB_REPORT
from infer_cli.runtime.observed import Report


def work_left(
    loads: Sequence[Load], done: Collection[int], parts: Sequence[tuple[int, int, float]]
) -> tuple[float, int]:
    """Add up the work of the unfinished shards, and count them."""
    saved: Counter[int] = Counter()
    for shard, rows, _ in parts:
        saved[shard] += rows
    unfinished = [(n, load) for n, load in enumerate(loads) if load.rows and n not in done]
    left = sum(load.work * max(1 - saved[n] / load.rows, 0) for n, load in unfinished)
    return left, len(unfinished)


def _counted(folder: JobFolder, loads: Sequence[Load], report: Report) -> Report:
    now, parts = time.time(), folder.saved()  # first, because a shard that ends loses them
    left, pieces = work_left(loads, folder.done(), parts)
    return report._replace(at=round(now), left=left, pieces=pieces)


def begin(folder: JobFolder, manifest: Manifest, due: float | None, slots: int) -> None:
    """Set the deadline for a job's next fleet, or with None remove it."""
    if due is None:
        folder.set_report(None)
    else:
        first = Report(round(due), 0, 0, 0, manifest.row_seconds, slots)
        folder.set_report(_counted(folder, folder.loads(manifest), first))


@contextmanager
def reporting(folder: JobFolder, manifest: Manifest, lease_seconds: int) -> Iterator[None]:
    """Take turns with the other workers to report, about three times in the time of a lease."""
    ended = threading.Event()

    def keep_reporting() -> None:
        loads: list[Load] = []
        while not ended.wait(lease_seconds / 12):
            with suppress(InferError):  # the next turn may fare better
                if (report := folder.report()) is None:
                    return
                is_old = time.time() - report.at >= lease_seconds / 3
                turn = Claimed(
                    folder.bucket, f"{folder.root}{JOB_REPORT}-claim", lease_seconds // 3
                )
                if is_old and turn.acquire():
                    loads = loads or folder.loads(manifest)
                    folder.set_report(_counted(folder, loads, report))

    threading.Thread(target=keep_reporting, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
