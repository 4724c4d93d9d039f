"""`batch --detach`: submit a job once, and start a fleet for it."""

import contextlib
import math
import re
import shlex
import time
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

from infer_cli.api import typed_limits
from infer_cli.api.context import Context
from infer_cli.api.job_text import standing
from infer_cli.api.moves import Move
from infer_cli.api.provisioning import Provisioner
from infer_cli.api.registry import Registry
from infer_cli.api.resolving import Resolver
from infer_cli.api.results import CommandResult
from infer_cli.aws.bucket import Bucket
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.storage import is_remote
from infer_cli.config.options import JOB_OUTPUT, JOB_OUTPUT_MARKS
from infer_cli.deployment.base import LIVE
from infer_cli.errors import BadInput, InferError
from infer_cli.hashing import fingerprint
from infer_cli.jobs import transfer
from infer_cli.jobs.bundle import bundle
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.progress import deployment_name, progress
from infer_cli.jobs.shards import Sizing
from infer_cli.naming import JOBS_PREFIX
from infer_cli.planning.plan import Plan

_OF_THE_OUTPUT = {"job_output": None, "job_disk_gib": 0}
_VECTOR_BYTES = 25_000  # 1,024 numbers, as JSON


class _SubmittedMeanwhile(Exception):
    """Another command has just submitted the job."""


def _default_name(work: Batch, model: str) -> str:
    file = PurePath(work.spec.input).name if isinstance(work.spec.input, str) else ""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", file.partition(".")[0])
    return f"{stem.strip('-')[:40] or 'job'}-{fingerprint([transfer.fingerprint(work), model])}"


def _note_earlier_jobs(work: Batch, folder: JobFolder, model: str) -> None:
    """A default name is a hash of the requests, so it changes if this release words them anew.

    The answers of a job that nobody has collected are in no journal.
    """
    stem = folder.name.rpartition("-")[0]
    for name in folder.bucket.visible_folders(JOBS_PREFIX):
        if name.rpartition("-")[0] != stem:
            continue
        earlier = JobFolder(folder.bucket, name)
        with contextlib.suppress(InferError):  # another job's damage does not stop this one
            if not (found := earlier.manifest()) or found.scope or earlier.receipt():
                continue
            if (found.model_id, sum(found.sizes)) == (model, work.rows):
                work.reporter.note(
                    f"Up to {progress(earlier, found, time.time()).rows_done:,} answered rows will "
                    f"be sent again, if {name} was this job: an earlier release submitted it, and "
                    "the rows, the options or how they are read have changed since. To reuse the "
                    f"answers that still hold, first run `infer-cli results {name} --partial` with "
                    "this --output."
                )


def find_job(registry: Registry, name: str) -> JobFolder:
    """Its folder in the first region that has the job, or else where it would be submitted."""
    folders = [JobFolder(Bucket(place.account), name) for place in registry.places("job", name)]
    found = (folder for folder in folders if len(folders) == 1 or folder.manifest())
    return next(found, folders[0])


def start_fleet(
    provisioner: Provisioner, folder: JobFolder, upload: Callable[[], None] = lambda: None
) -> JobFolder:
    """Gives the job's folder, which goes along if the fleet moves to a fallback region.

    A stack's name is unique, so of two commands that try at once, only one starts it.
    """
    home, region = provisioner.context.registry, folder.bucket.account.region
    if region != home.account.region:
        provisioner.resolver = provisioner.resolver.in_region(home.in_region(region))

    output = provisioner.resolver.asked.options.job_output

    def prepare(place: Registry) -> None:
        nonlocal folder
        if place.account.region == folder.bucket.account.region:
            upload()
        else:
            folder = folder.move_to(Bucket(place.account))
        home.moves("job").note(Move(folder.name, place.account.region))
        folder.bucket.put(f"{folder.root}worker.zip", bundle(output))
        folder.set_delivery(None)
        folder.set_cancelled(False)

    name = deployment_name(folder.name)
    try:
        provisioner.settle(provisioner.start(name, prepare=prepare))
    except InferError:
        other = None if provisioner.started else provisioner.named(name)
        if other is None or other.status().state not in LIVE:
            raise
    return folder


def hold_to_limits(context: Context, folder: JobFolder, given: Mapping[str, Any]) -> None:
    """For a job whose fleet this command did not start."""
    place = context.registry.in_region(folder.bucket.account.region)
    typed = typed_limits.typed_in(given)
    fleet = place.on_aws(deployment_name(folder.name)) if typed else None
    if fleet and (status := fleet.status()).state in LIVE:
        typed_limits.refuse_if_unmet(status, typed, place.account.flags, context.reporter)


def check_model(plan: Plan, folder: JobFolder, manifest: Manifest) -> None:
    if plan.serving.weights_id != manifest.model_id:
        raise BadInput(
            f"{folder.name} is a job for other weights or engine settings ({manifest.model_id}).",
            "One job has one model. Submit this one under another --job-name.",
        )


def _submit_new(provisioner: Provisioner, folder: JobFolder, work: Batch) -> JobFolder:
    (options, plan), output = provisioner.resolver.settled, work.spec.output
    each = provisioner.resolver.candidate.rates.request_seconds
    sizing = Sizing(each.value if each else 1, plan.aws.limits.hosts, plan.serving.parallel)
    # Resuming must give the same answers, whatever a later release would choose.
    stored = vars(options) | {"engine": plan.serving.engine, "quant": plan.serving.quant}
    place = output if output is None or is_remote(output) else str(Path(output).absolute())

    def upload() -> None:
        if not transfer.upload(work, folder, sizing, plan.serving.weights_id, place, stored):
            raise _SubmittedMeanwhile

    return start_fleet(provisioner, folder, upload)


def _disk_gib(work: Batch) -> int:
    """Room for the rows, and for their replies in the journal, the output and a draft of it."""
    reply = _VECTOR_BYTES if work.embeddings else 1000 + 4 * min(work.spec.max_tokens or 1000, 1000)
    own = work.layout.originals.path.stat().st_size if work.layout.originals else 0
    return (2 * work.journal.size_bytes() + 3 * (own + reply * work.rows)) // 2**30


def for_job(
    resolver: Resolver, work: Batch, name: str, given: Mapping[str, Any], is_new: bool = True
) -> Resolver:
    """Hosts write an output in S3, unless its name would mean more than itself in a policy."""
    resolver, output = resolver.changed(job_name=name, notify=given.get("notify")), work.spec.output
    if output is None or not is_remote(output):
        return resolver
    if not re.fullmatch(JOB_OUTPUT, output):
        work.reporter.note(
            f"Hosts write only names of letters, digits and {JOB_OUTPUT_MARKS}, so this output "
            "is written by `infer-cli results`."
        )
        return resolver
    if is_new and work.keeps_rows(resolver.settled.plan.serving.weights_id):
        work.reporter.note(
            f"{output} holds other rows, and only this machine's journal says which. So it is "
            "written by `infer-cli results`, here."
        )
        return resolver
    return resolver.changed(job_output=output, job_disk_gib=_disk_gib(work))


def _within_cap(resolver: Resolver, folder: JobFolder) -> Resolver:
    """However often a script submits a job, its fleets together get the cap only once."""
    if (cap := resolver.cap) is None:
        return resolver
    spent = sum(fleet["usd"] for fleet in folder.spend())
    left = cap - spent * resolver.resolve()[1].aws.limits.markup
    try:
        resolver = resolver.changed(budget=max(math.floor(round(left * 100, 6)) / 100, 0))
        resolver.resolve()
    except BadInput:  # it would not last through a boot
        raise InferError(
            f"{folder.name} has spent ${spent:,.2f} of its cap of ${cap:,.2f}, and is unfinished.",
            "Its answers are kept. To go on under a new cap: "
            f"infer-cli resume {folder.name} {folder.bucket.account.flags}",
        ) from None
    return resolver


def submit(
    context: Context, resolver: Resolver, work: Batch, given: Mapping[str, Any]
) -> CommandResult:
    name = given.get("job_name") or _default_name(work, resolver.asked.plan.serving.weights_id)
    folder, submitted = find_job(Provisioner(context, resolver).aws, name), False
    is_new = folder.manifest() is None
    resolver = for_job(resolver, work, name, given, is_new)
    provisioner = Provisioner(context, resolver)
    if is_new:
        work.claim()
        work.check_repeats(model := resolver.settled.plan.serving.weights_id)
        if "job_name" not in given:
            _note_earlier_jobs(work, folder, model)
        with contextlib.suppress(_SubmittedMeanwhile):
            folder = _submit_new(provisioner, folder, work)
            submitted = True
    manifest = folder.manifest()
    if manifest is None or not (submitted or manifest.fingerprint == transfer.fingerprint(work)):
        raise BadInput(
            f"A job named {name} exists, with other rows or another prompt.",
            f"Choose another --job-name, or delete it: infer-cli cancel {name} --delete",
        )
    if not submitted:
        # The job keeps the output that it was submitted with.
        kept = {key: manifest.options.get(key, unset) for key, unset in _OF_THE_OUTPUT.items()}
        resolver = resolver.changed(**kept)
        if work.spec.output and is_remote(work.spec.output) and work.spec.output != manifest.output:
            context.reporter.note(
                f"{name} has another output. For this one: "
                f"infer-cli results {name} -o {shlex.quote(work.spec.output)}"
            )
        if resolver.asked.options.cheapest:
            resolver = resolver.changed(**{k: manifest.options[k] for k in ("engine", "quant")})
        check_model(resolver.asked.plan, folder, manifest)
        if progress(folder, manifest, time.time()).state == "stopped":
            resolver = _within_cap(resolver, folder)
            context.reporter.note(f"{name} is unfinished and has no fleet. Resuming it.")
            folder = start_fleet(provisioner := Provisioner(context, resolver), folder)
    found = progress(folder, manifest, time.time())
    if work.spec.retry_failed and not submitted and found.state == "done":
        raise BadInput(
            f"{name} is done, and a job is never run twice.",
            f"Run `infer-cli results {name}`, and then this command with another --job-name and "
            "the same --output. Only the failed rows are then sent.",
        )
    if not provisioner.started:
        hold_to_limits(context, folder, given)
        context.reporter.note(f"{name} was submitted before, so nothing more was started.")
    return standing(folder, found, job=name, submitted=submitted)
