"""One worker's hold on one shard: its message in SQS, and its claim in S3.

SQS may hand a message to two workers. Only one can write the claim.
"""

import contextlib
import json
import time
import uuid
from collections import deque
from typing import Any, NamedTuple

from infer_cli.aws.account import Account, AwsError
from infer_cli.aws.bucket import Bucket
from infer_cli.batch.protocol.reply import Outcome
from infer_cli.batch.protocol.request import Task
from infer_cli.jobs.folder import JobFolder, Manifest

_A_REQUEST = 10


class Message(NamedTuple):
    shard: int
    receipt: str


class Queue:
    def __init__(self, account: Account, url: str, lease_seconds: int) -> None:
        self._account, self._url, self.lease_seconds = account, url, lease_seconds

    def _call(self, action: str, **request: Any) -> dict[str, Any]:
        return self._account.call(action, QueueUrl=self._url, **request)

    def receive(self, wait: int) -> Message | None:
        asked = {"WaitTimeSeconds": wait, "VisibilityTimeout": self.lease_seconds}
        for found in self._call("sqs:ReceiveMessage", **asked).get("Messages", ()):
            return Message(
                int(found["Body"]) if found["Body"].isdecimal() else -1, found["ReceiptHandle"]
            )
        return None

    def send(self, shards: list[int]) -> None:
        """Queue shards. One that fails to go is later found missing, and sent again."""
        for first in range(0, len(shards), _A_REQUEST):
            entries = [
                {"Id": str(n), "MessageBody": str(n)} for n in shards[first : first + _A_REQUEST]
            ]
            self._call("sqs:SendMessageBatch", Entries=entries)

    # A receipt can expire, or pass to another worker. The claim is what counts.
    def hide(self, message: Message, seconds: int) -> None:
        with contextlib.suppress(AwsError):
            self._call(
                "sqs:ChangeMessageVisibility",
                ReceiptHandle=message.receipt,
                VisibilityTimeout=seconds,
            )

    def delete(self, message: Message) -> None:
        with contextlib.suppress(AwsError):
            self._call("sqs:DeleteMessage", ReceiptHandle=message.receipt)


class Claim(NamedTuple):
    deaths: int = 0
    """How many workers have died while they held it."""
    row: int = 0
    """The last row that was sent alone. `strikes` counts the workers that have died of it."""
    strikes: int = 0


class Claimed:
    """An object in S3 that says who does some work. It lapses unless it is written again."""

    def __init__(self, bucket: Bucket, key: str, seconds: int) -> None:
        self._bucket, self._key, self._seconds, self._etag = bucket, key, seconds, ""
        self.claim, self.renewed = Claim(), 0.0

    def write(self) -> bool:
        # The token makes each ETag new.
        body = json.dumps({**self.claim._asdict(), "token": uuid.uuid4().hex}).encode()
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        etag = self._bucket.put(self._key, body, **condition)
        self._etag, self.renewed = etag or self._etag, time.monotonic()
        return etag is not None

    def acquire(self) -> bool:
        if found := self._bucket.get(self._key):
            age = time.time() - found[1]["LastModified"].timestamp()
            if age < self._seconds * 0.8:
                return False
            was = Claim(*(json.loads(found[0])[name] for name in Claim._fields))
            self.claim, self._etag = was._replace(deaths=was.deaths + 1), found[1]["ETag"]
        return self.write()


class Lease(Claimed):
    def __init__(self, folder: JobFolder, queue: Queue, message: Message) -> None:
        self._folder, self._queue, self.message = folder, queue, message
        super().__init__(
            folder.bucket, folder.key("work/claims", message.shard), queue.lease_seconds
        )
        self.waiting: deque[Task] = deque()
        self.outcomes: dict[int, Outcome] = {}
        self._unsaved: dict[int, Outcome] = {}
        self._rows = 0

    def take(self, manifest: Manifest) -> bool:
        """Claim and load the shard. Return False if another worker has it, or it is finished."""
        folder, shard = self._folder, self.message.shard
        if not self.acquire():
            return False
        # After claiming: its last holder writes this before it lets the claim go.
        if folder.final(shard) is not None:
            folder.bucket.delete([self._key])
            self._queue.delete(self.message)
            return False
        entries, saved = folder.entries(manifest, shard), folder.so_far(shard)
        self.outcomes = {n: outcome for n, _, outcome in entries if outcome} | saved
        self.waiting = deque(
            Task(n, row.request) for n, row, _ in entries if n not in self.outcomes
        )
        self._rows = len(entries)
        return True

    def add(self, number: int, outcome: Outcome) -> None:
        self.outcomes[number] = self._unsaved[number] = outcome

    @property
    def is_whole(self) -> bool:
        return len(self.outcomes) == self._rows

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def save(self) -> None:
        if self._unsaved:
            self._folder.save(self.message.shard, self._unsaved)
            self._unsaved = {}

    def renew(self) -> bool:
        """Extend the lease. Return False if it lapsed, and another worker has the shard."""
        self._queue.hide(self.message, self._queue.lease_seconds)
        return self.write()

    def finish(self) -> None:
        self._folder.finish(self.message.shard, self.outcomes)
        self._queue.delete(self.message)

    def release(self) -> None:
        self.save()
        if self.write():
            self._folder.bucket.delete([self._key])
            self._queue.hide(self.message, 0)
