"""A job's folder in S3. This is a stored format.

job.json                   what the job is; written once, after its rows
rows/UPLOAD/SHARD          the checked input, until the output is safe
rows/UPLOAD/arrow/PART     the input's own columns, if it was Arrow data
rows/UPLOAD/places/PART    each input row's file and a hash of its cells, as gzipped JSON lines
rows/UPLOAD/making/PART    what the output's manifest is to say, as JSON
rows/UPLOAD/loads          how much work each shard is
work/report                its deadline, if it has one, and the work that is left
work/report-claim          who counts that work next
work/claims/SHARD          who has a shard now
work/parts/SHARD/ID-COUNT  outcomes saved so far
work/done/SHARD            all of a shard's outcomes; the first writer wins
work/turns/TIME            who fills the queue
work/output-claim          who is writing the output
work/output                how that ended
work/index/SHARD           each row's key in a journal, written before the input is deleted
work/collected             where the whole output was written; the input is then deleted
spend/STACK                what each fleet has cost, from its guard
worker.zip, cancelled
"""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from infer_cli.aws.bucket import Bucket
from infer_cli.errors import InferError
from infer_cli.jobs import shards
from infer_cli.naming import JOB_DELIVERY, JOB_REPORT, JOBS_PREFIX
from infer_cli.runtime.observed import Report

FORMAT = 4
Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    upload: str
    fingerprint: str
    """A hash of the columns and rows, which tells whether a batch is this job."""
    submitted: float
    model_id: str
    output: str | None
    header: list[str]
    for_excel: bool
    schema: Json | None
    runs: list[list[int]]
    """Shards' sizes in order, as pairs of a size and how many have it."""
    row_seconds: float
    options: Json
    flatten: bool = False
    arrow_parts: int = 0
    delivers: bool = False
    """Whether the hosts write the output. Those of earlier releases marked it with `upload`."""
    replaces: list[str] = field(default_factory=list)
    """The marks of the objects that were at the output, if an earlier release submitted it."""
    scope: Json = field(default_factory=dict)
    """The fields of a `Scope`. Version 3 added it, and an earlier job counts as a whole run."""
    place_parts: int = 0
    """The objects that say where each row of the input lies."""
    agreement: Json | None = None
    """The promise of --agree. Its cheap labels are in the shards, as outcomes that are known."""
    making_parts: int = 0
    """The objects that say what to put in the output's manifest."""
    in_parts: bool = False
    chunks: Json | None = None
    """With --chunk, one of these two is set, as in the output's layout."""

    @property
    def sizes(self) -> list[int]:
        return [size for size, count in self.runs for _ in range(count)]


class Delivery(NamedTuple):
    """How the writing of the output has ended. The guard reads it too."""

    rows: int
    failed: int | None
    error: str | None = None


class Receipt(NamedTuple):
    """The record that a job's whole output has been written."""

    output: str
    mark: str
    """Identifies what was written there."""
    by: str
    at: float
    failures: dict[str, int]


class Stored(NamedTuple):
    """The bytes that a job keeps in S3."""

    input: int
    in_all: int


class JobFolder:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self.bucket, self.name, self.root = bucket, name, f"{JOBS_PREFIX}{name}/"

    def key(self, kind: str, shard: int) -> str:
        return f"{self.root}{kind}/{shard:07}"

    def _read(self, key: str) -> bytes | None:
        found = self.bucket.get(key)
        return found[0] if found else None

    def manifest(self) -> Manifest | None:
        if (data := self._read(f"{self.root}job.json")) is None:
            return None
        try:
            fields = json.loads(data)
            if fields.pop("version") not in (1, 2, 3, FORMAT):
                raise InferError(f"{self.name} is from a newer infer-cli.", "Upgrade to manage it.")
            return Manifest(**fields)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InferError(f"The job.json of {self.name} is damaged.") from None

    def create(self, manifest: Manifest) -> bool:
        """Write the manifest. Return False if there is such a job already."""
        data = json.dumps({"version": FORMAT, **asdict(manifest)}).encode()
        return self.bucket.put(f"{self.root}job.json", data, IfNoneMatch="*") is not None

    def uploaded(self, kind: str, number: int) -> bytes:
        if (data := self._read(key := self.key(f"rows/{kind}", number))) is None:
            if self.receipt():
                raise InferError(f"Another command has just collected {self.name}.", "Try again.")
            raise InferError(
                f"s3://{self.bucket.name}/{key} has been deleted.", "Submit the job again."
            )
        return data

    def entries(self, manifest: Manifest, shard: int) -> list[shards.ShardRow]:
        return shards.entries_in(self.uploaded(manifest.upload, shard))

    def loads(self, manifest: Manifest) -> list[shards.Load]:
        """Weigh the shards. In a job of an earlier release, every row counts as one."""
        if data := self._read(f"{self.root}rows/{manifest.upload}/loads"):
            return [shards.Load(*pair) for pair in json.loads(data)["loads"]]
        return [shards.Load(size, size) for size in manifest.sizes]

    def set_loads(self, upload: str, loads: list[shards.Load]) -> None:
        note = json.dumps({"version": 1, "loads": [(n, round(work, 3)) for n, work in loads]})
        self.bucket.put(f"{self.root}rows/{upload}/loads", note.encode())

    def report(self) -> Report | None:
        return Report.parse((self._read(self.root + JOB_REPORT) or b"").decode(errors="replace"))

    def set_report(self, report: Report | None) -> None:
        if report:
            self.bucket.put(self.root + JOB_REPORT, report.text().encode())
        else:
            self.bucket.delete([self.root + JOB_REPORT])

    def _listed(self, kind: str) -> list[tuple[list[str], Json]]:
        prefix = f"{self.root}work/{kind}/"
        return [
            (item["Key"].removeprefix(prefix).split("/"), item)
            for item in self.bucket.listing(prefix)
        ]

    def _times(self, kind: str) -> dict[int, float]:
        return {int(path[0]): item["LastModified"].timestamp() for path, item in self._listed(kind)}

    def done(self) -> dict[int, float]:
        """Return the time at which each finished shard ended."""
        return self._times("done")

    def claims(self) -> dict[int, float]:
        """Return the time at which each shard's claim was last renewed."""
        return self._times("claims")

    def saved(self) -> list[tuple[int, int, float]]:
        """List each saved part's shard, rows and time."""
        return [
            (int(path[0]), int(path[1].rpartition("-")[2]), item["LastModified"].timestamp())
            for path, item in self._listed("parts")
        ]

    def _parts(self, shard: int) -> list[str]:
        return [item["Key"] for item in self.bucket.listing(self.key("work/parts", shard) + "/")]

    def final(self, shard: int) -> shards.Outcomes | None:
        data = self._read(self.key("work/done", shard))
        return None if data is None else shards.outcomes_in(data)

    def so_far(self, shard: int) -> shards.Outcomes:
        found: shards.Outcomes = {}
        for data in filter(None, map(self._read, self._parts(shard))):
            found |= shards.outcomes_in(data)
        return found

    def save(self, shard: int, outcomes: shards.Outcomes) -> None:
        rows = sum(isinstance(name, int) for name in outcomes)
        key = f"{self.key('work/parts', shard)}/{uuid.uuid4().hex}-{rows}"
        self.bucket.put(key, shards.pack_outcomes(outcomes))

    def finish(self, shard: int, outcomes: shards.Outcomes) -> None:
        done = self.key("work/done", shard)
        # S3 can also refuse both of two writers at once, and then the parts must stay.
        is_written = self.bucket.put(done, shards.pack_outcomes(outcomes), IfNoneMatch="*")
        if is_written or self._read(done):
            self.bucket.delete([*self._parts(shard), self.key("work/claims", shard)])

    def delivery(self) -> Delivery | None:
        data = self._read(self.root + JOB_DELIVERY)
        return Delivery(*map(json.loads(data).get, Delivery._fields)) if data else None

    def set_delivery(self, ended: Delivery | None) -> None:
        if ended:
            note = json.dumps({"version": 1, **ended._asdict()})
            self.bucket.put(self.root + JOB_DELIVERY, note.encode())
        else:
            self.bucket.delete([self.root + JOB_DELIVERY, f"{self.root}{JOB_DELIVERY}-claim"])

    def index(self, shard: int) -> list[shards.Filed]:
        data = self._read(self.key("work/index", shard))
        return list(map(shards.Filed._make, shards.unpacked(data))) if data else []

    def set_index(self, shard: int, rows: list[shards.Filed]) -> None:
        self.bucket.put(self.key("work/index", shard), shards.packed(map(json.dumps, rows)))

    def receipt(self) -> Receipt | None:
        data = self._read(f"{self.root}work/collected")
        return Receipt(*map(json.loads(data).get, Receipt._fields)) if data else None

    def set_receipt(self, receipt: Receipt) -> None:
        note = json.dumps({"version": 1, **receipt._asdict()})
        self.bucket.put(f"{self.root}work/collected", note.encode())

    def delete_input(self) -> None:
        self.bucket.clear(f"{self.root}rows/")

    def stored(self) -> Stored:
        sizes = self.bucket.sizes(self.root)
        rows = sum(count for folder, count in sizes.items() if folder.startswith("rows/"))
        return Stored(rows, sizes.total())

    def add_spend(self, usd: float) -> None:
        """Record what the job has cost before it had a fleet, in the guard's form."""
        if usd:
            note = json.dumps({"version": 1, "usd": usd, "stopped": None})
            self.bucket.put(f"{self.root}spend/learning", note.encode())

    def spend(self) -> list[Json]:
        """List each fleet's spend, the latest last."""
        listed = sorted(
            self.bucket.listing(f"{self.root}spend/"), key=lambda item: item["LastModified"]
        )
        return [json.loads(data) for item in listed if (data := self._read(item["Key"]))]

    def move_to(self, bucket: Bucket) -> "JobFolder":
        """Move a job that has no fleet. It is whole in one bucket or the other at every moment."""
        keys = [item["Key"] for item in self.bucket.listing(self.root)]
        manifest = f"{self.root}job.json"
        with ThreadPoolExecutor(8) as pool:
            rest = [key for key in keys if key != manifest]
            list(pool.map(lambda key: bucket.put(key, self._read(key) or b""), rest))
        bucket.put(manifest, self._read(manifest) or b"")
        self.bucket.delete([manifest, *rest])
        return JobFolder(bucket, self.name)

    @property
    def cancelled(self) -> bool:
        return self._read(f"{self.root}cancelled") is not None

    def set_cancelled(self, cancelled: bool) -> None:
        if cancelled:
            self.bucket.put(f"{self.root}cancelled", b"")
        else:
            self.bucket.delete([f"{self.root}cancelled"])
