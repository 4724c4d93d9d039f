"""Move a checked batch into a job's folder, and its outcomes back into an output."""

import gzip
import hashlib
import json
import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from infer_cli.batch import pipeline
from infer_cli.batch.arrow.parts import TableParts
from infer_cli.batch.manifest import Making
from infer_cli.batch.parts.chunks import Chunking
from infer_cli.batch.parts.document import count_parts
from infer_cli.batch.parts.stage import Part, known_parts
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.protocol import schema
from infer_cli.batch.protocol.reply import DUPLICATE, NOT_RUN, UNREADABLE, Outcome, judge
from infer_cli.batch.protocol.request import Request, Task, is_one_text, labels_of
from infer_cli.batch.scope import Scope
from infer_cli.batch.storage import Store, is_remote, scratch_folder, sha256_of
from infer_cli.batch.tally import Tally
from infer_cli.batch.writers.s3_output import S3Output
from infer_cli.http.replies import Reply
from infer_cli.jobs import shards
from infer_cli.jobs.folder import JobFolder, Manifest, Receipt
from infer_cli.jobs.shards import Filed, ShardRow, Sizing
from infer_cli.reporting import Reporter

T = TypeVar("T")
U = TypeVar("U")
_AT_ONCE = 8


def _in_order(work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Map in threads, in order and never far ahead: a job can be much larger than memory."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        begun: deque[Future[U]] = deque()
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) >= _AT_ONCE:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def fingerprint(work: Batch) -> str:
    digest = hashlib.sha256(json.dumps(work.layout.header).encode())
    if work.layout.flatten:
        digest.update(b".")
    if work.spec.agree is not None:
        digest.update(json.dumps([work.spec.agree, work.spec.cheap_name]).encode())
    for row in work.journal.rows():
        digest.update(json.dumps(row.stored()).encode())
    return digest.hexdigest()


def _upload_file(path: Path, folder: JobFolder, kind: str) -> int:
    """Upload a file in parts, and return how many."""
    with path.open("rb") as file:
        parts = 0
        while block := file.read(shards.MOST_BYTES):
            folder.bucket.put(folder.key(f"rows/{kind}", parts), block)
            parts += 1
    return parts


def _fetch_file(path: Path, folder: JobFolder, kind: str, parts: int) -> None:
    with path.open("wb") as file:
        for part in range(parts):
            file.write(folder.uploaded(kind, part))


def _upload_places(work: Batch, folder: JobFolder, upload_id: str) -> int:
    with scratch_folder() as scratch:
        with gzip.open(path := scratch / "places", "wt", compresslevel=1) as file:
            file.writelines(work.journal.ledger.exported())
        return _upload_file(path, folder, f"{upload_id}/places")


def _restore_places(folder: JobFolder, manifest: Manifest, work: Batch) -> None:
    with scratch_folder() as scratch:
        _fetch_file(
            path := scratch / "places", folder, f"{manifest.upload}/places", manifest.place_parts
        )
        with gzip.open(path, "rt") as lines:
            work.journal.ledger.restore(lines)


def _upload_making(work: Batch, folder: JobFolder, upload_id: str) -> int:
    with scratch_folder() as scratch:
        (path := scratch / "making").write_text(json.dumps(asdict(work.making), default=str))
        return _upload_file(path, folder, f"{upload_id}/making")


def _restore_making(folder: JobFolder, manifest: Manifest, work: Batch) -> None:
    """An earlier release's job says only which model it had."""
    if manifest.making_parts:
        kind, parts = f"{manifest.upload}/making", range(manifest.making_parts)
        work.making = Making(**json.loads(b"".join(folder.uploaded(kind, n) for n in parts)))
    else:
        model = {name: manifest.options.get(name) for name in ("quant", "engine")}
        model["name"] = manifest.options["model"]
        work.making = Making(manifest.upload, manifest.submitted, model=model)


def upload(
    work: Batch,
    folder: JobFolder,
    sizing: Sizing,
    model_id: str,
    output: str | None,
    options: dict[str, Any],
) -> bool:
    """Upload the rows, with any answers from a trial. Return False if the job exists."""
    unanswered, upload_id = work.unfinished_for(model_id), uuid.uuid4().hex[:12]

    if work.cutter and unanswered:  # the sizing is for requests, and a long row has many
        each = work.workload(model_id).rows / unanswered
        slots, seconds = math.ceil(sizing.slots / each), sizing.row_seconds * each
        sizing = Sizing(seconds, sizing.hosts, slots, lambda row: count_parts(row) / each)

    def entries() -> Iterator[ShardRow]:
        for (number, row, outcome), is_duplicate in work.journal.results_as_sent():
            failed = outcome.code not in (None, UNREADABLE)
            again = outcome is NOT_RUN or (failed and work.spec.retry_failed)
            unsent = DUPLICATE if is_duplicate else None
            parts = known_parts(Task(number, row.request), work.journal.parts)
            yield ShardRow(number, row, unsent if again else outcome, parts)

    def put(shard: tuple[int, shards.Shard]) -> tuple[int, shards.Load]:
        number, (rows, data, load) = shard
        folder.bucket.put(folder.key(f"rows/{upload_id}", number), data)
        return rows, load

    sizes, loads, sent = [], [], 0
    with work.reporter.progress("Uploading") as advance:
        for rows, load in _in_order(put, enumerate(shards.cut(entries(), unanswered, sizing))):
            sizes.append(rows)
            loads.append(load)
            advance(sent := sent + rows, work.rows, f"{sent:,} rows in {len(sizes):,} shards")
    folder.set_loads(upload_id, loads)
    originals = work.layout.originals
    manifest = Manifest(
        upload=upload_id,
        fingerprint=fingerprint(work),
        submitted=time.time(),
        model_id=model_id,
        output=output,
        header=work.layout.header,
        for_excel=work.layout.for_excel,
        schema=work.schema.document if work.schema else None,
        runs=[[size, len(list(same))] for size, same in groupby(sizes)],
        row_seconds=sizing.row_seconds,
        options=options,
        flatten=work.layout.flatten,
        arrow_parts=_upload_file(originals.path, folder, f"{upload_id}/arrow") if originals else 0,
        delivers=bool(options.get("job_output")),
        scope=work.journal.scope._asdict(),
        place_parts=_upload_places(work, folder, upload_id),
        in_parts=work.layout.in_parts,
        chunks=work.layout.chunks._asdict() if work.layout.chunks else None,
        agreement=work.making.sections.get("agreement"),
        making_parts=_upload_making(work, folder, upload_id),
    )
    # A write that was retried can be refused for its own sake.
    if folder.create(manifest) or folder.manifest() == manifest:
        return True
    folder.bucket.clear(f"{folder.root}rows/{upload_id}/")
    return False


@contextmanager
def collecting(
    job: str, manifest: Manifest, output: str, reporter: Reporter, store: Store | None
) -> Iterator[Batch]:
    """Yield an empty batch with the job's columns, for `collect` to fill."""
    with (
        scratch_folder() as scratch,
        pipeline.collecting(output, manifest.schema, sum(manifest.sizes), reporter, store) as work,
    ):
        if isinstance(place := work.destination, S3Output) and output == manifest.output:
            place.vouched, place.job = [manifest.upload, *manifest.replaces], job
        typed = manifest.arrow_parts and place.suffix == ".parquet"
        work.journal.scope = Scope(**manifest.scope)
        work.layout = work.layout._replace(
            header=manifest.header,
            for_excel=manifest.for_excel,
            flatten=manifest.flatten,
            in_parts=manifest.in_parts,
            chunks=Chunking(**manifest.chunks) if manifest.chunks else None,
            originals=TableParts(scratch / "originals") if typed else None,
        )
        if promise := manifest.agreement:
            work.journal.accept_cheap(promise["cheap_model"], promise["target"])
            work.layout = work.layout._replace(large_model=promise["large_model"])
            work.making.sections["agreement"] = promise
        work.confine()
        yield work


def _shards(
    folder: JobFolder, manifest: Manifest
) -> Iterator[tuple[list[ShardRow], list[tuple[int, Outcome]], Iterator[Part]]]:
    """Yield each shard's rows, the checked outcomes of those that have one, and their parts."""

    def fetch(shard: int) -> tuple[list[ShardRow], shards.Outcomes]:
        found = folder.final(shard)
        if found is None:  # it may finish, and lose its parts, while they are read
            found = folder.so_far(shard) | (folder.final(shard) or {})
        return folder.entries(manifest, shard), found

    for entries, found in _in_order(fetch, range(len(manifest.sizes))):
        judged = []
        for number, row, known, _ in entries:
            if (outcome := found.get(number, known)) and outcome.code != DUPLICATE.code:
                if outcome.reply and not outcome.code:
                    outcome = judge(outcome.reply, row.request.body, schema.violation)
                judged.append((number, outcome))
        yield entries, judged, shards.parts_in(shards.known_in(entries) | found)


def answers(folder: JobFolder, manifest: Manifest) -> Iterator[tuple[Request | str, Reply]]:
    """Yield the good answers that the job's hosts got, with their requests or their parts' keys."""
    for entries, judged, parts in _shards(folder, manifest):
        yield from ((key, reply) for _, key, reply in parts)
        asked = {number: row.request for number, row, known, _ in entries if not known}
        for number, (reply, code, _) in judged:
            if number in asked and reply and not code:
                yield asked[number], reply


def collect(folder: JobFolder, manifest: Manifest, work: Batch, reporter: Reporter) -> None:
    """Put the job's results in the output's journal, where an attached batch can go on."""
    work.claim()
    work.journal.model, sizes = manifest.model_id, manifest.sizes
    _restore_places(folder, manifest, work)
    _restore_making(folder, manifest, work)
    if isinstance(place := work.destination, S3Output) and place.job:
        place.refuse_if_newer_than(work.making.began)
    tally = Tally()
    with reporter.progress("Collecting") as advance:
        for entries, judged, parts in _shards(folder, manifest):
            asked = {number for number, _, known, _ in entries if not known}
            tally.add([pair for pair in judged if pair[0] in asked])
            for number, row, *_ in entries:
                work.journal.add(row, f"row {number}", number)
                if not manifest.place_parts:
                    work.journal.ledger.see(number, "", row.cells)
                if labels_of(row.request.body):
                    work.layout = work.layout._replace(labelled=True)
                if is_one_text(row.request.body):
                    work.layout, work.embeddings = work.layout._replace(embedded=True), True
            work.journal.parts.keep_parts(parts)
            # A row that has since been retried here keeps its answer.
            work.journal.record([pair for pair in judged if not pair[1].code])
            work.journal.record([pair for pair in judged if pair[1].code], replace=False)
            work.rows += len(entries)
            advance(work.rows, sum(sizes), f"{work.rows:,} rows")
    tally.seconds = time.time() - manifest.submitted
    work.making.effort = tally.effort() | {"usd": sum(fleet["usd"] for fleet in folder.spend())}
    work.making.sections["job"] = folder.name
    if originals := work.layout.originals:
        _fetch_file(originals.path, folder, f"{manifest.upload}/arrow", manifest.arrow_parts)


def mark_of(work: Batch) -> str | None:
    """Identify what is at the output now."""
    if isinstance(place := work.destination, S3Output):
        return " ".join(place.marks()) or None
    return sha256_of(path) if (path := Path(str(place.name))).exists() else None


def release_input(
    folder: JobFolder, manifest: Manifest, work: Batch, failures: Counter[str], by: str
) -> None:
    """Delete the input from S3, once `work` has written the whole output.

    The answers stay, with enough to put them in any journal, so no row is ever paid for twice.
    """
    if isinstance(place := work.destination, S3Output):
        place.is_job_written = True
    index = (
        [Filed(n, *work.journal.key_of(n), found.code, found.reason) for n, found in judged]
        for _, judged, _ in _shards(folder, manifest)
    )
    deque(_in_order(lambda shard: folder.set_index(*shard), enumerate(index)), maxlen=0)
    name = str(work.destination.name)
    output = name if is_remote(name) else str(Path(name).absolute())
    folder.set_receipt(Receipt(output, mark_of(work) or "", by, time.time(), dict(failures)))
    folder.delete_input()


def restore_answers(folder: JobFolder, manifest: Manifest, work: Batch) -> None:
    """Put the answers of a job whose input has gone in the output's journal."""

    def fetch(shard: int) -> tuple[list[Filed], shards.Outcomes]:
        return folder.index(shard), folder.final(shard) or {}

    work.claim()
    work.journal.model = manifest.model_id
    for index, found in _in_order(fetch, range(len(manifest.sizes))):
        work.journal.parts.keep_parts(shards.parts_in(found))
        work.journal.restore(
            ((digest, occurrence), Outcome(found[number].reply, code, reason))
            for number, digest, occurrence, code, reason in index
            if number in found
        )
