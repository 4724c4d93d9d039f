"""How far a job has come, from any machine."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from infer_cli.aws import discovery
from infer_cli.deployment.base import LIVE, Status
from infer_cli.jobs.folder import Delivery, JobFolder, Manifest
from infer_cli.naming import JOB_DEPLOYMENT_PREFIX
from infer_cli.reporting import moment
from infer_cli.runtime.deadline import Outlook

RECENT_SECONDS = 1800
State = Literal["starting", "running", "done", "stopped", "cancelled"]


class Progress(NamedTuple):
    name: str
    state: State
    model: str
    rows: int
    rows_done: int
    hosts: int
    seconds_left: int | None
    usd_so_far: float
    submitted_at: float
    deployment: str
    detail: str | None
    output: str | None
    """Where the hosts write its output, if they do."""
    rows_failed: int | None
    """Known once the output is written."""
    collected_to: str | None
    """Where its whole output was written. Until then, S3 has the only copy of its answers."""
    input_stored: bool
    stored_bytes: int
    due_at: float | None = None
    late: bool | None = None
    warning: str | None = None
    """Says that it will miss its deadline, and what it would take not to."""
    hosts_needed: int | None = None
    budget_needed_usd: float | None = None

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "running")


def deployment_name(job: str) -> str:
    readable = re.sub("[^A-Za-z0-9]+", "-", job)[:29].rstrip("-")
    return f"{JOB_DEPLOYMENT_PREFIX}{readable}-{hashlib.sha256(job.encode()).hexdigest()[:6]}"


def rows_done(
    sizes: Sequence[int], done: Mapping[int, float], parts: Sequence[tuple[int, int, float]]
) -> int:
    saved: Counter[int] = Counter()
    for shard, rows, _ in parts:
        saved[shard] += rows
    unfinished = (min(rows, sizes[n]) for n, rows in saved.items() if n not in done)
    return sum(sizes[shard] for shard in done) + sum(unfinished)


def rows_a_second(
    sizes: Sequence[int],
    done: Mapping[int, float],
    parts: Sequence[tuple[int, int, float]],
    now: float,
) -> float | None:
    """Measure the recent rate. The first shard to finish in that time only starts the clock."""
    events = [(at, sizes[shard]) for shard, at in done.items()] or [(at, n) for _, n, at in parts]
    recent = sorted(event for event in events if event[0] > now - RECENT_SECONDS)
    if len(recent) < 2 or now - recent[0][0] < 60:
        return None
    return sum(rows for _, rows in recent[1:]) / (now - recent[0][0])


def with_deadline(job: Progress, due: float, outlook: Outlook, place: str, at: float) -> Progress:
    """Add how a job stands to its deadline. `at` is when its last row ended, or else now."""
    job = job._replace(due_at=due, late=at > due)
    if not (job.is_live and outlook.due == due):
        missed = f"It {'missed' if job.state == 'done' else 'has missed'} its deadline"
        return job._replace(warning=f"{missed} of {moment(due)}." if job.late else None)
    if outlook.finish > at:
        job = job._replace(seconds_left=round(outlook.finish - at))
    if not (outlook.late or job.late):
        return job
    return job._replace(
        late=True,
        warning=outlook.warning(job.deployment, place),
        hosts_needed=outlook.hosts_needed or None,
        budget_needed_usd=outlook.budget_needed or None,
    )


def progress(folder: JobFolder, manifest: Manifest, now: float) -> Progress:
    name = deployment_name(folder.name)
    found = discovery.find(folder.bucket.account, name)
    # Before S3: a fleet that has gone by now has left all that it did there.
    status: Status | None = found.status() if found else None
    sizes, parts, done, spend = manifest.sizes, folder.saved(), folder.done(), folder.spend()
    finished, detail = rows_done(sizes, done, parts), status.detail if status else None
    hosts = sum(host.stage == "ready" for host in status.hosts) if status else 0
    state: State
    left = None
    answered = len(done) == len(sizes)
    delivery = folder.delivery() if answered and manifest.delivers else None
    receipt, stored = folder.receipt() if answered else None, folder.stored()
    if receipt:
        delivery = Delivery(sum(sizes), sum(receipt.failures.values()))
    if delivery and delivery.error:
        state, detail = "stopped", f"Its output was not written. {delivery.error}"
    elif delivery or (answered and not manifest.delivers):
        state, left, detail = "done", 0, None
    elif status and status.state in LIVE:
        state = "running" if hosts else "starting"
        planned = (status.hosts_wanted or 1) / manifest.row_seconds
        left = round((sum(sizes) - finished) / (rows_a_second(sizes, done, parts, now) or planned))
        detail = detail or ("Writing its output." if answered else None)
    else:
        state = "cancelled" if folder.cancelled else "stopped"
        if status is None and spend and spend[-1]["stopped"]:
            detail = f"The guard removed its fleet: {spend[-1]['stopped']}."
    delivered = manifest.output if state == "done" and delivery else None
    job = Progress(
        name=folder.name,
        state=state,
        model=manifest.options["model"],
        rows=sum(sizes),
        rows_done=finished,
        hosts=hosts,
        seconds_left=left,
        usd_so_far=round(sum(fleet["usd"] for fleet in spend), 2),
        submitted_at=manifest.submitted,
        deployment=name,
        detail=detail,
        output=manifest.output if manifest.delivers else None,
        rows_failed=delivery.failed if delivery else None,
        collected_to=receipt.output if receipt else delivered,
        input_stored=bool(stored.input),
        stored_bytes=stored.in_all,
    )
    if (report := folder.report()) is None:
        return job
    is_working = job.is_live and not answered
    outlook = Outlook.from_stored(
        found.remote.guard_state().outlook if found and is_working else {}
    )
    at = max(done.values(), default=now) if answered else now
    return with_deadline(job, report.due, outlook, folder.bucket.account.flags, at)
