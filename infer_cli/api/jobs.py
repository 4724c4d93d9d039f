"""`jobs`, `results`, `resume` and `cancel`."""

import contextlib
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from infer_cli.api import attached, detach
from infer_cli.api.account import AccountContext
from infer_cli.api.context import Context
from infer_cli.api.job_text import next_step, standing, what_is_stored
from infer_cli.api.provisioning import Provisioner
from infer_cli.api.registry import Registry
from infer_cli.api.resolving import (
    Draft,
    Resolver,
    check_movable,
    deployment_values,
    ignores_budget,
)
from infer_cli.api.results import BatchResult, CommandResult, carrying
from infer_cli.aws import ownership
from infer_cli.aws.account import Unreachable
from infer_cli.aws.bucket import Bucket, usd_per_month
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.writers.destination import S3Output
from infer_cli.config.options import JOB_NAME, Options
from infer_cli.deployment.base import LeftoverResource
from infer_cli.errors import BadInput, InferError
from infer_cli.jobs import transfer
from infer_cli.jobs.folder import Delivery, JobFolder, Manifest, Receipt
from infer_cli.jobs.progress import Progress, deployment_name, progress
from infer_cli.naming import JOBS_PREFIX
from infer_cli.planning.cap import cap_for_rest
from infer_cli.reporting import Reporter, dollars, duration, moment, size, suggestion

POLL_SECONDS = 15


def _on_aws(context: Context) -> Registry:
    if context.registry.local_only:
        raise BadInput("Detached jobs run on AWS.", "Leave --local out.")
    return context.registry


def _missing(bucket: Bucket, name: str) -> BadInput:
    return BadInput(
        f"There is no job named {name} in {bucket.account.region}."
        f"{suggestion(name, bucket.folders(JOBS_PREFIX))}",
        "`infer-cli jobs` lists them, and --region looks elsewhere.",
    )


def _folder(context: Context, name: str) -> JobFolder:
    if not re.fullmatch(JOB_NAME, name, re.ASCII):
        raise _missing(Bucket(_on_aws(context).account), name)
    return detach.find_job(_on_aws(context), name)


def _job(context: Context, name: str) -> tuple[JobFolder, Manifest]:
    folder = _folder(context, name)
    if (manifest := folder.manifest()) is None:
        raise _missing(folder.bucket, name)
    return folder, manifest


def listed(context: Context, name: str | None) -> list[CommandResult]:
    if name:
        return [CommandResult(progress(*_job(context, name), time.time())._asdict())]
    registry = _on_aws(context)
    named = {place.account.region: Bucket(place.account) for place in registry.named_regions}
    folders = [JobFolder(b, found) for b in named.values() for found in b.folders(JOBS_PREFIX)]
    folders += [
        JobFolder(Bucket(registry.in_region(move.region).account), move.name)
        for move in registry.moves("job").all()
        if move.region not in named
    ]
    jobs = [progress(f, manifest, time.time()) for f in folders if (manifest := f.manifest())]
    if not jobs:
        context.reporter.note(f"There is no job in {' or '.join(named)}.")
    return [CommandResult(job._asdict()) for job in sorted(jobs, key=lambda j: j.submitted_at)]


def still_stored(registry: Registry) -> list[LeftoverResource]:
    """What S3 holds of each job, for `down` to tell."""
    buckets = (Bucket(place.account) for place in registry.named_regions)
    return [_as_kept(b, name) for b in buckets for name in b.visible_folders(JOBS_PREFIX)]


def _as_kept(bucket: Bucket, name: str) -> LeftoverResource:
    folder, flags = JobFolder(bucket, name), bucket.account.flags
    count = folder.stored().in_all
    reason, manifest = f"It holds {size(count)}.", None
    with contextlib.suppress(InferError):  # a job that cannot be read must not make `down` fail
        manifest = folder.manifest()
    if manifest:
        found = progress(folder, manifest, time.time())
        reason = f"It holds {what_is_stored(found)}."
        if found.rows_done and not found.collected_to:
            partial = "" if found.state == "done" else " --partial"
            reason += f" To collect them: infer-cli results {name}{partial} {flags}"
    command = f"infer-cli cancel {name} --delete {flags}"
    place = f"s3://{bucket.name}/{folder.root}"
    return LeftoverResource("job", place, usd_per_month(count), command, reason)


def _waited(folder: JobFolder, manifest: Manifest, found: Progress, reporter: Reporter) -> Progress:
    told: set[str | None] = {None}
    with reporter.progress(folder.name) as advance:
        while found.is_live:
            left = f"{duration(found.seconds_left or 0)} left, {dollars(found.usd_so_far)} so far"
            detail = f"{found.rows_done:,} rows, {found.hosts} hosts, {left}"
            advance(found.rows_done, found.rows, detail)
            if found.detail not in told:
                told.add(found.detail)
                reporter.note(str(found.detail))
            time.sleep(POLL_SECONDS)
            with contextlib.suppress(Unreachable):
                found = progress(folder, manifest, time.time())
    return found


def _remove_fleet(context: Context, folder: JobFolder) -> None:
    place = context.registry.in_region(folder.bucket.account.region)
    if deployment := place.on_aws(name := deployment_name(folder.name)):
        context.watched.append(deployment)
        deployment.down(context.reporter)
    else:
        place.sweep(name)


def _is_answered(folder: JobFolder, manifest: Manifest) -> bool:
    return len(folder.done()) == len(manifest.sizes)


def _collect(
    context: Context,
    folder: JobFolder,
    manifest: Manifest,
    work: Batch,
    found: Progress,
    partial: bool,
) -> tuple[Counter[str], Progress]:
    # What the hosts could not write is written from here.
    unwritten = not found.is_live and found.state != "done" and _is_answered(folder, manifest)
    if found.state != "done" and not partial and not unwritten:
        raise InferError(
            f"{folder.name} is {found.state}, with {found.rows_done:,} of {found.rows:,} rows."
            + (f" {found.detail}" if found.detail else ""),
            next_step(found, folder.bucket.account.flags),
        )
    transfer.collect(folder, manifest, work, context.reporter)
    place = work.destination
    in_place = isinstance(place, S3Output) and place.marks() == [manifest.upload]
    failures = work.write(only_count=in_place and found.state == "done")
    if unwritten and place.name == manifest.output:
        folder.set_delivery(Delivery(work.rows, failures.total()))
        found = found._replace(state="done")
    if found.state == "done":
        with _deleting_input(context, folder):
            login = ownership.caller(folder.bucket.account).login
            transfer.release_input(folder, manifest, work, failures, login)
    return failures, found


@contextlib.contextmanager
def _deleting_input(context: Context, folder: JobFolder) -> Iterator[None]:
    """The output is written, so a failure here is no failure of the command."""
    delete = f"infer-cli cancel {folder.name} --delete {folder.bucket.account.flags}"
    try:
        yield
    except InferError as error:
        context.reporter.note(f"The job's input is still in S3. {error}")
    else:
        context.reporter.note(
            f"The job's input is deleted from S3. A copy of its answers stays until: {delete}"
        )


def _collected_before(
    context: Context, folder: JobFolder, manifest: Manifest, work: Batch, receipt: Receipt
) -> Counter[str]:
    """An output holds the input's columns, so without the input it cannot be written again."""
    transfer.restore_answers(folder, manifest, work)
    if (output := work.destination.name) and transfer.mark_of(work) != receipt.mark:
        raise InferError(
            f"The output of {folder.name} was written to {receipt.output} by {receipt.by} at "
            f"{moment(receipt.at)}, and its input was then deleted from S3.",
            "Copy that output. Or run the job's `batch` command again without --detach, "
            f"--job-name and --notify, and with -o {shlex.quote(output)}. All its answers are now "
            "in that output's journal, so nothing is started or paid for.",
        )
    context.reporter.note(f"{output} already holds the job's output.")
    with _deleting_input(context, folder):
        folder.delete_input()
    work.rows = sum(manifest.sizes)
    return Counter(receipt.failures)


def results(context: Context, job: str, given: Mapping[str, Any]) -> BatchResult:
    (folder, manifest), reporter = _job(context, job), context.reporter
    if not (output := given.get("output") or manifest.output):
        raise BadInput("The job was submitted without an output.", "Give --output.")
    store = attached.store_for(context, BatchSpec(input=os.devnull, output=output))
    with transfer.collecting(manifest, output, reporter, store) as work:
        work.claim()
        found = progress(folder, manifest, time.time())
        if "wait" in given and found.is_live:
            found = _waited(folder, manifest, found, reporter)
        if found.state == "done" and (receipt := folder.receipt()):
            failures = _collected_before(context, folder, manifest, work, receipt)
        else:
            failures, found = _collect(context, folder, manifest, work, found, "partial" in given)
        rate = found.usd_so_far / max(work.rows - failures["not_run"], 1) * 1000
        cost = {"usd": found.usd_so_far, "usd_per_1000_rows": round(rate, 6)}
        result = BatchResult({**attached.outcome(work, failures), "state": found.state, **cost})
    if found.state == "done":
        with carrying(result):
            try:
                _remove_fleet(context, folder)
            except InferError as error:  # the guard removes all that bills
                reporter.note(f"Its fleet could not be removed. {error}")
    return result


def resume(context: Context, job: str, given: Mapping[str, Any]) -> CommandResult:
    folder, manifest = _job(context, job)
    if (found := progress(folder, manifest, time.time())).state not in ("stopped", "cancelled"):
        detach.hold_to_limits(context, folder, given)
        context.reporter.note(f"{job} is {found.state}, so nothing was started.")
        return standing(folder, found)
    # A job from before this was stored outlasts its lifetime, as it did then.
    stored: dict[str, Any] = {"ttl_is_default": True} | manifest.options
    stored["ttl_is_default"] &= "ttl" not in given
    account = AccountContext(context.registry, "full")
    if given.keys() & {"host", "cheapest"}:
        stored |= {"instance_type": None, "host": None}
    stored["notify"] = given.get("notify", stored.get("notify"))
    options = replace(Options(**stored), **deployment_values(given))
    check_movable(context, vars(options))
    resolver = Resolver(account, Draft.of(options, account))
    detach.check_model(resolver.settled.plan, folder, manifest)
    done, left, spent = found.rows_done, found.rows - found.rows_done, found.usd_so_far
    plan = resolver.priced(resolver.settled.options)
    cap = cap_for_rest(plan, manifest.row_seconds, done, left, spent)
    resolver = replace(resolver, default_cap=cap)
    if context.budget_only_lowers:
        usual = resolver.changed(budget=stored.get("budget"))
        resolver = usual if ignores_budget(context, given, usual.cap) else resolver
    context.reporter.note(f"{job} has cost {dollars(spent)} so far, and has {left:,} rows left.")
    folder = detach.start_fleet(Provisioner(context, resolver), folder)
    return standing(folder, progress(folder, manifest, time.time()))


def cancel(context: Context, job: str, delete: bool) -> CommandResult:
    folder = _folder(context, job)
    # An upload that broke off has rows and no manifest.
    if job not in folder.bucket.folders(JOBS_PREFIX):
        raise _missing(folder.bucket, job)
    if delete:
        manifest = folder.manifest()
        held = what_is_stored(progress(folder, manifest, time.time())) if manifest else "its input"
        context.reporter.note(said := f"S3 holds {held} for {job}.")
        context.consent.to_change(f"{said} Delete it all?")
    try:
        folder.set_cancelled(True)
    finally:
        _remove_fleet(context, folder)
    if delete:
        folder.bucket.clear(folder.root)
        context.registry.moves("job").forget(job)
        return CommandResult({"name": job, "state": "deleted"}, f"Deleted {job}.")
    return standing(folder, progress(*_job(context, job), time.time()))
