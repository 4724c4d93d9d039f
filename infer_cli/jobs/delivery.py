"""Write a finished job's output from one of its hosts, as `results` would."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from infer_cli.aws.objects import Objects
from infer_cli.errors import InferError
from infer_cli.jobs import transfer
from infer_cli.jobs.folder import Delivery, JobFolder, Manifest
from infer_cli.jobs.lease import Claimed
from infer_cli.naming import JOB_DELIVERY
from infer_cli.reporting import Reporter

MOST_TRIES = 3
_ONE_REQUEST_BYTES = 5 * 10**9  # S3's limit


class _Once(Objects):
    """A store that marks each object as the job's, and skips one that an earlier host wrote.

    An object goes in one request where it can, so that a host that dies leaves no parts to bill.
    """

    def __init__(self, region: str, mark: str) -> None:
        super().__init__(region, None, _ONE_REQUEST_BYTES)
        self._mark = mark

    def look(self, url: str) -> tuple[str, str | None] | None:
        """Take 403 as absent too, which is what a role that may not list the bucket gets."""
        return self._head(url, absent=("403", "404"))

    def check_writable(self, url: str) -> None:
        """Check nothing. The write itself will tell."""

    def put(self, url: str, path: Path, sha256: str, replacing: str | None) -> None:
        if not (replacing and self.look(url) == (replacing, self._mark)):
            super().put(url, path, self._mark, replacing)


def _write(folder: JobFolder, manifest: Manifest, reporter: Reporter) -> Delivery:
    if receipt := folder.receipt():  # the host before this one died after it had written it
        with suppress(InferError):
            folder.delete_input()
        return Delivery(sum(manifest.sizes), sum(receipt.failures.values()))
    store = _Once(folder.bucket.account.region, manifest.upload)
    with transfer.collecting(manifest, str(manifest.output), reporter, store) as work:
        transfer.collect(folder, manifest, work, reporter)
        failures = work.write()
        try:
            transfer.release_input(folder, manifest, work, failures, "its hosts")
        except InferError as error:  # `jobs` then shows it, and `results` deletes it
            reporter.note(f"The input stays in S3. {error.message}")
        return Delivery(work.rows, failures.total())


def deliver(
    folder: JobFolder,
    manifest: Manifest,
    lease_seconds: int,
    reporter: Reporter,
    still_at_work: Callable[[], object] = lambda: None,
) -> bool:
    """Write the output. Return False if a host is to try again."""
    held = Claimed(folder.bucket, f"{folder.root}{JOB_DELIVERY}-claim", lease_seconds)
    if folder.delivery() or not held.acquire():
        return folder.delivery() is not None
    rows, ended = sum(manifest.sizes), threading.Event()
    if held.claim.deaths >= MOST_TRIES and not folder.receipt():
        folder.set_delivery(Delivery(rows, None, f"{MOST_TRIES} hosts died while they wrote it."))
        return True

    def renew() -> None:
        while not ended.wait(lease_seconds / 4):
            still_at_work()
            with suppress(InferError):
                held.write()

    threading.Thread(target=renew, daemon=True).start()
    reporter.note(f"Writing {manifest.output}.")
    try:
        folder.set_delivery(_write(folder, manifest, reporter))
    except (InferError, OSError) as error:
        reporter.note(cause := getattr(error, "message", str(error)))
        if held.claim.deaths + 1 < MOST_TRIES:
            return False
        folder.set_delivery(Delivery(rows, None, cause))
    finally:
        ended.set()
    return True
