"""`batch --detach`: submit a job once, and start a fleet for it."""

import contextlib
import re
import time
from pathlib import Path, PurePath

from infer_cli.aws.bucket import Bucket
from infer_cli.batch.job import Batch
from infer_cli.batch.store import is_remote
from infer_cli.cli import batch_forecast, job_views
from infer_cli.cli.console import Console
from infer_cli.cli.provision import Provisioner
from infer_cli.config.options import fingerprint
from infer_cli.deployment.base import LIVE
from infer_cli.errors import BadInput, InferError
from infer_cli.jobs import transfer
from infer_cli.jobs.bundle import bundle
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.progress import deployment_name, progress
from infer_cli.jobs.shards import Sizing


class _Taken(Exception):
    """Another command has just submitted the job."""


def _default_name(work: Batch, model: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", PurePath(work.job.input).name.partition(".")[0])
    return f"{stem.strip('-')[:40] or 'job'}-{fingerprint([transfer.fingerprint(work), model])}"


def start_fleet(provisioner: Provisioner, folder: JobFolder) -> None:
    """A stack's name is unique, so of two commands that try at once, one starts it."""
    first = provisioner.before_launch

    def prepare() -> None:
        first()
        folder.bucket.put(f"{folder.root}worker.zip", bundle())
        folder.set_cancelled(False)

    provisioner.before_launch, name = prepare, deployment_name(folder.name)
    try:
        provisioner.start(name, replace_live=False)
    except InferError:
        other = None if provisioner.started else provisioner.named(name)
        if other is None or other.status().state not in LIVE:
            raise


def check_model(provisioner: Provisioner, folder: JobFolder, manifest: Manifest) -> None:
    if provisioner.plan.serving.weights_id != manifest.model_id:
        raise BadInput(
            f"{folder.name} is a job for other weights or engine settings ({manifest.model_id}).",
            "One job has one model. Submit this one under another --job-name.",
        )


def _submit(provisioner: Provisioner, folder: JobFolder, work: Batch, output: str | None) -> None:
    each = batch_forecast.planned(provisioner).rates.request_seconds
    plan = provisioner.plan
    sizing = Sizing(each.value if each else 1, plan.aws.limits.hosts, plan.serving.parallel)
    # Resuming must give the same answers, whatever a later release would choose.
    options = vars(provisioner.options) | {
        "engine": plan.serving.engine,
        "quant": plan.serving.quant,
    }
    place = output if output is None or is_remote(output) else str(Path(output).absolute())

    def upload() -> None:
        folder.bucket.ensure()
        if not transfer.upload(work, folder, sizing, plan.serving.weights_id, place, options):
            raise _Taken

    provisioner.before_launch = upload
    start_fleet(provisioner, folder)


def detach(
    console: Console,
    provisioner: Provisioner,
    work: Batch,
    name: str | None,
    output: str | None,
    as_json: bool,
) -> None:
    name = name or _default_name(work, provisioner.plan.serving.weights_id)
    provisioner.change(job_name=name)
    folder = JobFolder(Bucket(provisioner.aws.account), name)
    submitted = False
    if folder.manifest() is None:
        with contextlib.suppress(_Taken):
            _submit(provisioner, folder, work, output)
            submitted = True
    manifest = folder.manifest()
    if manifest is None or not (submitted or manifest.fingerprint == transfer.fingerprint(work)):
        raise BadInput(
            f"A job named {name} exists, with other rows or another prompt.",
            f"Choose another --job-name, or delete it: infer-cli cancel {name} --delete",
        )
    if not submitted:
        if provisioner.options.cheapest:
            provisioner.change(**{key: manifest.options[key] for key in ("engine", "quant")})
        check_model(provisioner, folder, manifest)
        if progress(folder, manifest, time.time()).state == "stopped":
            console.note(f"{name} is unfinished and has no fleet. Resuming it.")
            provisioner.before_launch = lambda: None
            batch_forecast.planned(provisioner)
            start_fleet(provisioner, folder)
    found = progress(folder, manifest, time.time())
    if not provisioner.started:
        console.note(f"{name} was submitted before, so nothing more was started.")
    text = job_views.standing(found, provisioner.aws.account.flags)
    console.result(text, {**found._asdict(), "job": name, "submitted": submitted}, as_json)
