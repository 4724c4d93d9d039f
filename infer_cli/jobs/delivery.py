"""Write a finished job's output from one of its hosts, as `results` would."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from infer_cli.aws.objects import Objects
from infer_cli.batch.protocol.request import Request
from infer_cli.batch.storage import Job
from infer_cli.batch.writers.s3_output import S3Output
from infer_cli.errors import InferError
from infer_cli.http.replies import Reply
from infer_cli.jobs import transfer
from infer_cli.jobs.folder import Delivery, JobFolder, Manifest
from infer_cli.jobs.lease import Claimed
from infer_cli.naming import JOB_DELIVERY
from infer_cli.reporting import Reporter

MOST_TRIES = 3
_ONE_REQUEST_BYTES = 5 * 10**9  # S3's limit


class _OnHost(Objects):
    """S3 with a host's rights.

    An object goes in one request where it can, so that a host that dies leaves no parts to bill.
    A role that may not list the whole bucket gets 403 for one that is absent.
    """

    _ABSENT = ("NoSuchKey", "AccessDenied")

    def __init__(self, region: str) -> None:
        super().__init__(region, None, _ONE_REQUEST_BYTES)

    def look(self, url: str) -> tuple[str, str | None] | None:
        return self._head(url, absent=("403", "404"))

    def check_writable(self, url: str) -> None:
        """Check nothing. The write itself will tell."""

    def check_deletable(self, folder: str) -> None:
        """Check nothing."""

    def is_running(self, job: Job) -> bool:
        """Say no, since a host cannot see other jobs. The one with the newer input wins."""
        return False

    def answers_of(self, job: Job) -> Iterator[tuple[str, Request, Reply]]:
        return iter(())


def _write(
    folder: JobFolder, manifest: Manifest, lease_seconds: int, reporter: Reporter
) -> Delivery:
    if receipt := folder.receipt():  # the host before this one died after it had written it
        with suppress(InferError):
            folder.delete_input()
        return Delivery(sum(manifest.sizes), sum(receipt.failures.values()))
    store, output = _OnHost(folder.bucket.account.region), str(manifest.output)
    with transfer.collecting(folder.name, manifest, output, reporter, store) as work:
        if isinstance(place := work.destination, S3Output):
            place.lease.seconds = min(place.lease.seconds, lease_seconds)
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
        folder.set_delivery(_write(folder, manifest, lease_seconds, reporter))
    except (InferError, OSError) as error:
        reporter.note(cause := getattr(error, "message", str(error)))
        if held.claim.deaths + 1 < MOST_TRIES:
            return False
        folder.set_delivery(Delivery(rows, None, cause))
    finally:
        ended.set()
    return True
