"""Detached jobs as text."""

from collections.abc import Sequence

from infer_cli.api.results import JobStatus
from infer_cli.reporting import duration, table


def _table(jobs: Sequence[JobStatus]) -> str:
    rows = [
        (
            job.name,
            job.state,
            job.model,
            f"{job.rows_done:,} of {job.rows:,}",
            job.hosts,
            duration(job.seconds_left) if job.seconds_left else None,
            f"{job.usd_so_far:.2f}",
            job._stored,
        )
        for job in jobs
    ]
    header = ("JOB", "STATE", "MODEL", "ROWS", "HOSTS", "LEFT", "$ SO FAR", "IN S3")
    notes = (f"{job.name}: {said}" for job in jobs for said in (job.detail, job.warning) if said)
    return "\n".join([table([header, *rows]), *notes])


def listing(jobs: Sequence[JobStatus]) -> str:
    stopped = (job.name for job in jobs if job.state == "stopped")
    advice = (f"To go on with {name}: infer-cli resume {name}" for name in stopped)
    return "\n".join([_table(jobs), *advice]) if jobs else ""


def status(job: JobStatus) -> str:
    return (
        f"Deleted {job.name}." if job.state == "deleted" else f"{_table([job])}\n{job._next_step}"
    )
