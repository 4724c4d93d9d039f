"""`jobs`, `results`, `resume` and `cancel`."""

import contextlib
import re
import time
from dataclasses import replace
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.aws.account import Unreachable
from infer_cli.aws.bucket import Bucket
from infer_cli.batch.job import collecting
from infer_cli.batch.output import OutputLayout
from infer_cli.cli import batch_summary, completion, detach, flags, job_views
from infer_cli.cli.batch_run import EXIT_FAILED_ROWS, store_for
from infer_cli.cli.console import Console
from infer_cli.cli.provision import Provisioner
from infer_cli.cli.usage import Command
from infer_cli.config.options import Options
from infer_cli.errors import BadInput, InferError
from infer_cli.jobs import transfer
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.progress import Progress, deployment_name, progress
from infer_cli.naming import JOBS_PREFIX
from infer_cli.planning.checks import JOB_NAME
from infer_cli.reporting import dollars, duration, suggestion

POLL_SECONDS = 15


def _bucket(registry: Registry) -> Bucket:
    if registry.local_only:
        raise click.UsageError("Detached jobs run on AWS. Leave --local out.")
    return Bucket(registry.account)


def _missing(bucket: Bucket, name: str) -> BadInput:
    return BadInput(
        f"There is no job named {name} in {bucket.account.region}."
        f"{suggestion(name, bucket.folders(JOBS_PREFIX))}",
        "`infer-cli jobs` lists them, and --region looks elsewhere.",
    )


def _folder(registry: Registry, name: str) -> JobFolder:
    if not re.fullmatch(JOB_NAME, name, re.ASCII):
        raise _missing(_bucket(registry), name)
    return JobFolder(_bucket(registry), name)


def _job(registry: Registry, name: str) -> tuple[JobFolder, Manifest]:
    folder = _folder(registry, name)
    if (manifest := folder.manifest()) is None:
        raise _missing(folder.bucket, name)
    return folder, manifest


@click.command(cls=Command)
@click.argument("job", required=False)
@flags.as_json
@flags.where
def jobs(console: Console, registry: Registry, job: str | None, as_json: bool) -> None:
    """List detached jobs, with their progress, time left and spend."""
    bucket = _bucket(registry)
    folders = (
        [_job(registry, job)[0]]
        if job
        else [JobFolder(bucket, n) for n in bucket.folders(JOBS_PREFIX)]
    )
    found = [progress(f, manifest, time.time()) for f in folders if (manifest := f.manifest())]
    found.sort(key=lambda one: one.submitted_at)
    if not found:
        console.note(f"There is no job in {bucket.account.region}.")
    console.result(
        job_views.listing(found) if found else "", [one._asdict() for one in found], as_json
    )


def _waited(console: Console, folder: JobFolder, manifest: Manifest, found: Progress) -> Progress:
    told: set[str | None] = {None}
    with console.progress(folder.name) as advance:
        while found.is_live:
            left = f"{duration(found.seconds_left or 0)} left, {dollars(found.usd_so_far)} so far"
            advance(
                found.rows_done,
                found.rows,
                f"{found.rows_done:,} rows, {found.hosts} hosts, {left}",
            )
            if found.detail not in told:
                told.add(found.detail)
                console.note(str(found.detail))
            time.sleep(POLL_SECONDS)
            with contextlib.suppress(Unreachable):
                found = progress(folder, manifest, time.time())
    return found


def _clear_fleet(console: Console, registry: Registry, job: str) -> None:
    if deployment := registry.on_aws(name := deployment_name(job)):
        console.watched.append(deployment)
        deployment.down(console)
    else:
        registry.sweep(name)


@click.command(cls=Command)
@click.argument("job")
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    shell_complete=completion.files,
    help="A .csv, .xlsx or .jsonl file, here or in S3 [as submitted].",
)
@click.option("--wait", is_flag=True, help="Until the job ends.")
@click.option("--partial", is_flag=True, help="Take what there is, with the rest marked not_run.")
@flags.as_json
@flags.where
def results(
    console: Console,
    registry: Registry,
    job: str,
    output: str | None,
    wait: bool,
    partial: bool,
    as_json: bool,
) -> None:
    """Write a detached job's output, as an attached batch would have."""
    folder, manifest = _job(registry, job)
    if not (output := output or manifest.output):
        raise click.UsageError("Give --output: the job was submitted without one.")
    shape = OutputLayout("", manifest.header, [], manifest.for_excel)
    with collecting(
        output, shape, manifest.schema, sum(manifest.sizes), console, store_for(registry, output)
    ) as work:
        work.claim()
        found = progress(folder, manifest, time.time())
        if wait and found.is_live:
            found = _waited(console, folder, manifest, found)
        if found.state != "done" and not partial:
            raise InferError(
                f"{job} is {found.state}, with {found.rows_done:,} of {found.rows:,} rows."
                + (f" {found.detail}" if found.detail else ""),
                job_views.next_step(found, registry.account.flags),
            )
        failures = transfer.collect(folder, manifest, work, console)
        console.result(
            *batch_summary.collected(work, failures, found.state, found.usd_so_far), as_json
        )
    if found.state == "done":
        try:
            _clear_fleet(console, registry, job)
        except InferError as error:  # the guard removes all that bills
            console.note(f"Its fleet was not cleared away. {error}")
    if failures:
        raise click.exceptions.Exit(EXIT_FAILED_ROWS)


@click.command(cls=Command)
@click.argument("job")
@flags.what
@flags.yes
@flags.as_json
@flags.where
def resume(
    console: Console, registry: Registry, job: str, yes: bool, as_json: bool, **arguments: Any
) -> None:
    """Start a new fleet for an unfinished job. Flags change how it was submitted."""
    folder, manifest = _job(registry, job)
    given = flags.take_given(arguments)
    if (found := progress(folder, manifest, time.time())).state in ("stopped", "cancelled"):
        stored = dict(manifest.options)
        if given.keys() & {"host", "cheapest"}:
            stored |= {"instance_type": None, "host": None}
        provisioner = Provisioner(console, registry, replace(Options(**stored), **given), yes)
        provisioner.settle()
        detach.check_model(provisioner, folder, manifest)
        detach.start_fleet(provisioner, folder)
        found = progress(folder, manifest, time.time())
    else:
        console.note(f"{job} is {found.state}, so nothing was started.")
    text = job_views.standing(found, registry.account.flags)
    console.result(text, found._asdict(), as_json)


@click.command(cls=Command)
@click.argument("job")
@click.option("--delete", is_flag=True, help="Delete its rows and results from S3 too.")
@flags.yes
@flags.as_json
@flags.where
def cancel(
    console: Console, registry: Registry, job: str, delete: bool, yes: bool, as_json: bool
) -> None:
    """Stop a detached job and remove its hosts. Its results so far stay, unless --delete."""
    folder = _folder(registry, job)
    # An upload that broke off has rows and no manifest.
    if job not in folder.bucket.folders(JOBS_PREFIX):
        raise _missing(folder.bucket, job)
    if delete:
        console.confirm(f"Delete {job} and its results?", yes)
    try:
        folder.set_cancelled(True)
    finally:
        _clear_fleet(console, registry, job)
    if delete:
        folder.bucket.clear(folder.root)
        return console.result(f"Deleted {job}.", {"name": job, "state": "deleted"}, as_json)
    found = progress(*_job(registry, job), time.time())
    text = job_views.standing(found, registry.account.flags)
    return console.result(text, found._asdict(), as_json)
