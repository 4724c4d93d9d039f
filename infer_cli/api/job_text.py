"""A detached job's progress in words, and what to do next."""

from collections.abc import Sequence

from infer_cli.api.results import CommandResult, Json
from infer_cli.jobs.folder import JobFolder
from infer_cli.jobs.progress import Progress
from infer_cli.reporting import duration, size, table


def what_is_stored(job: Progress | CommandResult) -> str:
    held = ["its input"] if job.input_stored else []
    if job.collected_to:
        held.append("a copy of its answers")
    elif job.rows_done:
        held.append(f"{job.rows_done:,} answers that nobody has collected")
    return f"{' and '.join(held) or 'nothing of its rows'} ({size(job.stored_bytes)})"


def listing(jobs: Sequence[Progress | CommandResult], advises: bool = True) -> str:
    rows = [
        (
            job.name,
            job.state,
            job.model,
            f"{job.rows_done:,} of {job.rows:,}",
            job.hosts,
            duration(job.seconds_left) if job.seconds_left else None,
            f"{job.usd_so_far:.2f}",
            what_is_stored(job),
        )
        for job in jobs
    ]
    details = [f"{job.name}: {job.detail}" for job in jobs if job.detail]
    stopped = [job.name for job in jobs if advises and job.state == "stopped"]
    details += [f"To go on with {name}: infer-cli resume {name}" for name in stopped]
    return "\n".join(
        [
            table([("JOB", "STATE", "MODEL", "ROWS", "HOSTS", "LEFT", "$ SO FAR", "IN S3"), *rows]),
            *details,
        ]
    )


def standing(folder: JobFolder, found: Progress, **more: object) -> CommandResult:
    fields: Json = {**found._asdict(), **more}
    return CommandResult(
        fields,
        f"{listing([found], advises=False)}\n{next_step(found, folder.bucket.account.flags)}",
    )


def next_step(job: Progress, flags: str) -> str:
    results = f"infer-cli results {job.name} {flags}"
    if job.collected_to:
        return f"Its output is in {job.collected_to}. {job.rows_failed:,} of its rows failed."
    if job.output and job.is_live:
        return f"Its hosts will write {job.output}, and are then removed."
    if job.state == "done":
        return f"Collect it: {results}"
    if job.is_live:
        return f"Its hosts are removed when it is done. Collect it then: {results} --wait"
    resume = f"infer-cli resume {job.name} {flags}"
    return f"Resume it: {resume}\nOr take the rows so far: {results} --partial"
