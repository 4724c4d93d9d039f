"""`batch --detach`: submit a job once, and start a fleet for it."""

import contextlib
import re
import time
from collections.abc import Callable
from pathlib import Path, PurePath

from infer_cli.api.context import Context
from infer_cli.api.job_text import standing
from infer_cli.api.provisioning import Provisioner
from infer_cli.api.resolving import Resolver
from infer_cli.api.results import CommandResult
from infer_cli.aws.bucket import Bucket
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.store import is_remote
from infer_cli.deployment.base import LIVE
from infer_cli.errors import BadInput, InferError
from infer_cli.hashing import fingerprint
from infer_cli.jobs import transfer
from infer_cli.jobs.bundle import bundle
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.progress import deployment_name, progress
from infer_cli.jobs.shards import Sizing
from infer_cli.planning.plan import Plan


class _SubmittedMeanwhile(Exception):
    """Another command has just submitted the job."""


def _default_name(work: Batch, model: str) -> str:
    file = PurePath(work.spec.input).name if isinstance(work.spec.input, str) else ""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", file.partition(".")[0])
    return f"{stem.strip('-')[:40] or 'job'}-{fingerprint([transfer.fingerprint(work), model])}"


def start_fleet(
    provisioner: Provisioner, folder: JobFolder, upload: Callable[[], None] = lambda: None
) -> None:
    """A stack's name is unique, so of two commands that try at once, only one starts it."""

    def prepare() -> None:
        upload()
        folder.bucket.put(f"{folder.root}worker.zip", bundle())
        folder.set_cancelled(False)

    name = deployment_name(folder.name)
    try:
        provisioner.start(name, replace_live=False, prepare=prepare)
    except InferError:
        other = None if provisioner.started else provisioner.named(name)
        if other is None or other.status().state not in LIVE:
            raise


def check_model(plan: Plan, folder: JobFolder, manifest: Manifest) -> None:
    if plan.serving.weights_id != manifest.model_id:
        raise BadInput(
            f"{folder.name} is a job for other weights or engine settings ({manifest.model_id}).",
            "One job has one model. Submit this one under another --job-name.",
        )


def _submit_new(provisioner: Provisioner, folder: JobFolder, work: Batch) -> None:
    (options, plan), output = provisioner.resolver.settled, work.spec.output
    each = provisioner.resolver.candidate.rates.request_seconds
    sizing = Sizing(each.value if each else 1, plan.aws.limits.hosts, plan.serving.parallel)
    # Resuming must give the same answers, whatever a later release would choose.
    stored = vars(options) | {"engine": plan.serving.engine, "quant": plan.serving.quant}
    place = output if output is None or is_remote(output) else str(Path(output).absolute())

    def upload() -> None:
        folder.bucket.ensure()
        if not transfer.upload(work, folder, sizing, plan.serving.weights_id, place, stored):
            raise _SubmittedMeanwhile

    start_fleet(provisioner, folder, upload)


def submit(context: Context, resolver: Resolver, work: Batch, name: str | None) -> CommandResult:
    name = name or _default_name(work, resolver.asked.plan.serving.weights_id)
    resolver = resolver.changed(job_name=name)
    provisioner, submitted = Provisioner(context, resolver), False
    folder = JobFolder(Bucket(provisioner.aws.account), name)
    if folder.manifest() is None:
        with contextlib.suppress(_SubmittedMeanwhile):
            _submit_new(provisioner, folder, work)
            submitted = True
    manifest = folder.manifest()
    if manifest is None or not (submitted or manifest.fingerprint == transfer.fingerprint(work)):
        raise BadInput(
            f"A job named {name} exists, with other rows or another prompt.",
            f"Choose another --job-name, or delete it: infer-cli cancel {name} --delete",
        )
    if not submitted:
        if resolver.asked.options.cheapest:
            resolver = resolver.changed(**{k: manifest.options[k] for k in ("engine", "quant")})
        check_model(resolver.asked.plan, folder, manifest)
        if progress(folder, manifest, time.time()).state == "stopped":
            context.reporter.note(f"{name} is unfinished and has no fleet. Resuming it.")
            start_fleet(provisioner := Provisioner(context, resolver), folder)
    found = progress(folder, manifest, time.time())
    if not provisioner.started:
        context.reporter.note(f"{name} was submitted before, so nothing more was started.")
    return standing(context, found, job=name, submitted=submitted)
