"""`jobs`, `results`, `resume` and `cancel`."""

import contextlib
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from infer_cli.api.batch import attached, detached
from infer_cli.api.batch.detached import FleetLauncher, job_status, next_step, what_is_stored
from infer_cli.api.call import Context
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.limits import GivenLimits
from infer_cli.api.deploy.lookup import Registry
from infer_cli.api.deploy.resolve import DEPLOYMENT_NAMES, check_movable, refuses_budget, resolve
from infer_cli.api.results import JobOutput, JobStatus, attaching
from infer_cli.aws import ownership
from infer_cli.aws.account import Unreachable
from infer_cli.aws.bucket import Bucket, usd_per_month
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.storage import is_remote
from infer_cli.batch.writers.destination import Output
from infer_cli.batch.writers.s3_output import S3Output
from infer_cli.config.options import JOB_NAME
from infer_cli.config.settings import ResultsSettings, ResumeSettings
from infer_cli.deployment.base import LeftoverResource
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.jobs import transfer
from infer_cli.jobs.folder import Delivery, JobFolder, Manifest, Receipt
from infer_cli.jobs.progress import Progress, deployment_name, progress
from infer_cli.naming import JOBS_PREFIX
from infer_cli.planning.deadline import with_range
from infer_cli.planning.quote import Demand, cap_for_rest
from infer_cli.planning.weights import from_stored
from infer_cli.reporting import Reporter, dollars, duration, moment, size, suggestion

POLL_SECONDS = 15


def _on_aws(context: Context) -> Registry:
    if context.registry.local_only:
        raise BadInput("Detached jobs run on AWS.", f"Leave {flag('local')} out.")
    return context.registry


def _missing(bucket: Bucket, name: str) -> BadInput:
    return BadInput(
        f"There is no job named {name} in {bucket.account.region}."
        f"{suggestion(name, bucket.folders(JOBS_PREFIX))}",
        f"`infer-cli jobs` lists them, and {flag('region')} looks elsewhere.",
    )


def _folder(context: Context, name: str) -> JobFolder:
    if not re.fullmatch(JOB_NAME, name, re.ASCII):
        raise _missing(Bucket(_on_aws(context).account), name)
    return detached.find_job(_on_aws(context), name)


def _job(context: Context, name: str) -> tuple[JobFolder, Manifest]:
    folder = _folder(context, name)
    if (manifest := folder.manifest()) is None:
        raise _missing(folder.bucket, name)
    return folder, manifest


def listed(context: Context, name: str | None) -> list[JobStatus]:
    if name:
        folder, manifest = _job(context, name)
        return [job_status(folder, progress(folder, manifest, time.time()))]
    registry = _on_aws(context)
    named = {place.account.region: Bucket(place.account) for place in registry.named_regions}
    folders = [JobFolder(b, found) for b in named.values() for found in b.folders(JOBS_PREFIX)]
    folders += [
        JobFolder(Bucket(registry.in_region(move.region).account), move.name)
        for move in registry.moves("job").all()
        if move.region not in named
    ]
    jobs = [
        job_status(f, progress(f, found, time.time())) for f in folders if (found := f.manifest())
    ]
    if not jobs:
        context.reporter.note(f"There is no job in {' or '.join(named)}.")
    return sorted(jobs, key=lambda job: job.submitted_at)


def still_stored(registry: Registry) -> list[LeftoverResource]:
    """List what S3 holds of each job, for `down` to tell."""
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
    was_late = False
    with reporter.progress(folder.name) as advance:
        while found.is_live:
            left = f"{duration(found.seconds_left or 0)} left, {dollars(found.usd_so_far)} so far"
            detail = f"{found.rows_done:,} rows, {found.hosts} hosts, {left}"
            advance(found.rows_done, found.rows, detail)
            if found.detail not in told:
                told.add(found.detail)
                reporter.note(str(found.detail))
            if found.warning and not was_late:
                reporter.note(found.warning)
            elif was_late and not found.late:
                reporter.note("It is in time again.")
            was_late = bool(found.late)
            time.sleep(POLL_SECONDS)
            with contextlib.suppress(Unreachable):
                found = progress(folder, manifest, time.time())
    return found


def _remove_fleet(context: Context, folder: JobFolder, says_cost: bool = True) -> None:
    place = context.registry.in_region(folder.bucket.account.region)
    if deployment := place.on_aws(name := deployment_name(folder.name)):
        context.watched.append(deployment)
        deployment.says_cost = says_cost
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
    """Report on deleting the input. The output is written, so a failure here is only noted."""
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
    """Restore a collected job's answers. Its output cannot be written again without its input."""
    output = work.destination.name
    # Its journal there has the answers, apart from those that later runs have erased.
    is_kept = bool(manifest.making_parts and is_remote(receipt.output) and output == receipt.output)
    if not (is_kept and transfer.mark_of(work)):
        transfer.restore_answers(folder, manifest, work)
    if output and transfer.mark_of(work) != receipt.mark:
        if is_kept and transfer.mark_of(work):
            raise InferError(
                f"{folder.name} wrote {output} at {moment(receipt.at)}, and it has changed since.",
                f"{work.destination.manifest} says what it holds now.",
            )
        raise InferError(
            f"The output of {folder.name} was written to {receipt.output} by {receipt.by} at "
            f"{moment(receipt.at)}, and its input was then deleted from S3.",
            f"Copy that output. Or run the job's `batch` command again without {flag('detach')}, "
            f"{flag('job_name')} and {flag('notify')}, and with "
            f"{flag('output', shlex.quote(output))}. All its answers are now in that output's "
            "journal, so nothing is started or paid for.",
        )
    context.reporter.note(f"{output} already holds the job's output.")
    with _deleting_input(context, folder):
        folder.delete_input()
    work.rows = sum(manifest.sizes)
    return Counter(receipt.failures)


def results(context: Context, job: str, settings: ResultsSettings) -> JobOutput:
    (folder, manifest), reporter = _job(context, job), context.reporter
    if not (output := settings.output or manifest.output):
        raise BadInput("The job was submitted without an output.", f"Give {flag('output')}.")
    store = attached.store_for(context, BatchSpec(input=os.devnull, output=output))
    with transfer.collecting(job, manifest, output, reporter, store) as work:
        if isinstance(work.destination, S3Output):  # a claim would keep its hosts from writing
            work.destination.check_writable()
        else:
            work.claim()
        found = progress(folder, manifest, time.time())
        if settings.wait and found.is_live:
            found = _waited(folder, manifest, found, reporter)
        if found.state == "done" and (receipt := folder.receipt()):
            failures = _collected_before(context, folder, manifest, work, receipt)
        else:
            failures, found = _collect(context, folder, manifest, work, found, settings.partial)
        rate = found.usd_so_far / max(work.rows - failures["not_run"], 1) * 1000
        cost = {"usd": found.usd_so_far, "usd_per_1000_rows": round(rate, 6)}
        ending = {"state": found.state, "late": found.late}
        result = JobOutput({**attached.outcome(work, failures), **ending, **cost})
        if isinstance(place := work.destination, Output) and not place.read_manifest()["runs"]:
            result["manifest"] = None  # an earlier release wrote the output
    if found.state == "done":
        with attaching(result):
            try:
                _remove_fleet(context, folder, says_cost=False)
            except InferError as error:  # the guard removes all that bills
                reporter.note(f"Its fleet could not be removed. {error}")
    return result


def resume(context: Context, job: str, settings: ResumeSettings) -> JobStatus:
    folder, manifest = _job(context, job)
    if (found := progress(folder, manifest, time.time())).state not in ("stopped", "cancelled"):
        detached.check_limits(context, folder, GivenLimits.of(settings))
        context.reporter.note(f"{job} is {found.state}, so nothing was started.")
        return job_status(folder, found)
    submitted, hints = from_stored(manifest.options)
    hints["ttl_is_default"] &= settings.ttl is None
    if settings.host or settings.cheapest:
        submitted = replace(submitted, instance_type=None, host=None)
    check_movable(
        context, options := replace(submitted, **settings.given([*DEPLOYMENT_NAMES, "notify"]))
    )
    account = AccountContext(context.registry, "full").in_region(folder.bucket.account.region)
    asked = replace(account.look_up(options), **hints)
    if found.due_at is None or found.late:
        asked = replace(asked, host_range=None)
    elif settings.given(("hosts", "max_hosts")) or not asked.host_range:
        asked = with_range(replace(asked, hosts=settings.hosts))
    quote = resolve(context, account, asked, Demand())
    detached.check_model(quote.plan, folder, manifest)
    done, left, spent = found.rows_done, found.rows - found.rows_done, found.usd_so_far
    cap = cap_for_rest(quote.plan, manifest.row_seconds, done, left, spent)
    quote = quote.capped(options.budget, cap)
    if context.budget_only_lowers:
        usual = quote.capped(submitted.budget)
        quote = usual if refuses_budget(context, settings.budget, usual.cap) else quote
    context.reporter.note(f"{job} has cost {dollars(spent)} so far, and has {left:,} rows left.")
    (launcher := FleetLauncher(context, account, quote, folder, found.due_at)).restart()
    return job_status(launcher.folder, progress(launcher.folder, manifest, time.time()))


def cancel(context: Context, job: str, delete: bool) -> JobStatus:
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
        return JobStatus({"name": job, "state": "deleted"})
    return job_status(folder, progress(*_job(context, job), time.time()))
