"""Feed one engine from a job's queue, with the batch's own runner."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from infer_cli.batch.protocol.reply import Outcome
from infer_cli.batch.protocol.request import Task
from infer_cli.batch.send.runner import Finished, Runner
from infer_cli.batch.send.sender import Sender
from infer_cli.http.client import Client
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.lease import Lease, Queue
from infer_cli.jobs.reports import reporting
from infer_cli.reporting import Reporter

SUSPICIOUS_DEATHS = MOST_STRIKES = 2
MOST_SENT_AT_ONCE = 5000
MOST_UNSAVED_ROWS = 200
OUTAGE_SECONDS = 15 * 60
KILLED_ITS_HOST = Outcome(None, "no_reply", "its host died each time that it was sent")
Ending = Literal["finished", "spare", "left"]


class Pace(NamedTuple):
    """A worker's intervals, in seconds."""

    save: float = 10
    poll: int = 20
    grace: float = 60
    """How long the rows in flight may take, once the host must go."""


class _Leaving(Exception):
    pass


def unattended(
    count: int, done: Collection[int], claims: Mapping[int, float], since: float
) -> list[int]:
    """List the unfinished shards whose claim has not been renewed since then."""
    return [n for n in range(count) if n not in done and claims.get(n, 0) < since]


class Worker:
    """One host's worker. `must_go` says whether the host has been given notice.

    Once every shard is finished, `deliver` is called until it says that the output is done.
    """

    def __init__(
        self,
        folder: JobFolder,
        manifest: Manifest,
        queue: Queue,
        client: Client,
        *,
        concurrency: int,
        must_go: Callable[[], bool],
        reporter: Reporter,
        pace: Pace,
        label_field: str | None = None,
        deliver: Callable[[], bool] = lambda: True,
    ) -> None:
        self._deliver, self._reporter, self._pace = deliver, reporter, pace
        self._folder, self._manifest, self._queue, self._client = folder, manifest, queue, client
        self._concurrency, self._must_go = concurrency, must_go
        self._sender = Sender(client, label_field=label_field)
        self._shards = len(manifest.sizes)
        self._leases: dict[int, Lease] = {}
        self._in_flight: dict[int, Lease] = {}
        self._saved = self._found_empty = 0.0
        self._notice: float | None = None

    def _take(self, wait: int) -> bool:
        """Lease a shard, unless the queue is empty. With no `wait`, SQS may miss a message."""
        while message := self._queue.receive(wait):
            if held := self._leases.get(message.shard):
                held.message = message
            elif not 0 <= message.shard < self._shards:
                self._queue.delete(message)
            elif (lease := Lease(self._folder, self._queue, message)).take(self._manifest):
                self._leases[message.shard] = lease
                self._reporter.note(f"Shard {message.shard}: {len(lease.waiting):,} rows to send.")
                return True
            self._keep([])
        self._found_empty = time.monotonic()
        return False

    def _suspect(self) -> Lease | None:
        return next((x for x in self._leases.values() if x.claim.deaths >= SUSPICIOUS_DEATHS), None)

    def __iter__(self) -> Iterator[Task]:
        return self

    def __next__(self) -> Task:
        """Return the next row. A new shard is taken while rows are in flight, so no slot waits."""
        while not (self._notice or self._suspect()):
            for lease in self._leases.values():
                if lease.waiting:
                    task = lease.waiting.popleft()
                    self._in_flight[task.number] = lease
                    return task
            if time.monotonic() - self._found_empty < self._pace.poll or not self._take(1):
                break
        raise StopIteration

    def _keep(self, finished: Finished) -> None:
        for number, outcome in finished:
            # A shard that was lost and taken again can have a row in flight twice.
            if sent_for := self._in_flight.pop(number, None):
                sent_for.add(number, outcome)
        now = time.monotonic()
        saving = now - self._saved >= self._pace.save
        for shard, lease in list(self._leases.items()):
            if lease.is_whole:
                lease.finish()
                del self._leases[shard]
                continue
            if saving or lease.unsaved >= MOST_UNSAVED_ROWS:
                lease.save()
            if now - lease.renewed > self._queue.lease_seconds / 4 and not lease.renew():
                lease.save()
                del self._leases[shard]
        if saving:  # from its end, or a slow S3 would leave no time for rows
            self._saved = time.monotonic()
        if self._notice is None and self._must_go():
            self._notice = now
        if self._notice and (now - self._notice > self._pace.grace or not self._in_flight):
            raise _Leaving

    def _send(self, rows: Iterator[Task], concurrency: int) -> None:
        """Send rows without checking schemas, which is done when the results are collected."""
        runner = Runner(
            self._sender, None, lambda down: down < OUTAGE_SECONDS, self._reporter, isolate=True
        )
        runner.run(rows, concurrency, self._keep)

    def _one_at_a_time(self, lease: Lease) -> None:
        """Send the rows of a shard whose workers died, naming each first to find the cause."""
        for _ in range(min(2 * self._concurrency, len(lease.waiting))):
            number = (task := lease.waiting.popleft()).number
            strikes = lease.claim.strikes if lease.claim.row == number else 0
            lease.claim = lease.claim._replace(row=number, strikes=strikes + 1)
            if strikes >= MOST_STRIKES:
                lease.add(number, KILLED_ITS_HOST)
            elif lease.renew():
                self._in_flight[number] = lease
                self._send(iter([task]), 1)
            else:
                self._leases.pop(lease.message.shard, None)
                return
            if not lease.is_whole:
                lease.save()
        lease.claim = lease.claim._replace(deaths=SUSPICIOUS_DEATHS - 1)

    def _refill(self) -> Literal["finished", "attended", "sent"]:
        """Queue the shards that S3 says are left, whatever has become of their messages."""
        folder, now = self._folder, time.time()
        claims, done = folder.claims(), folder.done()
        if len(done) == self._shards:
            return "finished" if self._deliver() else "attended"
        if not (due := unattended(self._shards, done, claims, now - self._queue.lease_seconds)):
            return "attended"
        turn = folder.key("work/turns", int(now / self._pace.poll))
        if folder.bucket.put(turn, b"", IfNoneMatch="*"):
            self._queue.send(due[:MOST_SENT_AT_ONCE])
        return "sent"

    def _work(self) -> Ending:
        idle_since, wait = time.monotonic(), 1
        while True:
            self._keep([])
            if not self._leases and self._client.problem():
                time.sleep(1)  # shards are better off with the other hosts
            elif self._leases or self._take(wait):
                if suspect := self._suspect():
                    self._one_at_a_time(suspect)
                else:
                    self._send(self, self._concurrency)
                idle_since, wait = time.monotonic(), 1
            elif (state := self._refill()) == "finished":
                return "finished"
            else:
                wait = self._pace.poll
                idle_since = time.monotonic() if state == "sent" else idle_since
                # Claims that stay fresh for this long are being renewed, so their hosts live.
                if time.monotonic() - idle_since > 1.5 * self._queue.lease_seconds:
                    return "spare"

    def run(self) -> Ending:
        try:
            with reporting(self._folder, self._manifest, self._queue.lease_seconds):
                return self._work()
        except _Leaving:
            return "left"
        finally:
            while self._leases:
                self._leases.popitem()[1].release()
