"""`batch --detach`: submit a job once, and start a fleet for it."""

import contextlib
import math
import re
import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from infer_cli.api.batch import agree, attached, estimate
from infer_cli.api.batch.deadline import row_weights
from infer_cli.api.batch.targets import ModelTarget, described
from infer_cli.api.call import Consent, Context
from infer_cli.api.cleanup import always
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.launch import Launcher
from infer_cli.api.deploy.limits import GivenLimits
from infer_cli.api.deploy.lookup import Move, Registry
from infer_cli.api.deploy.resolve import Draft, resolve
from infer_cli.api.results import BatchEstimate, JobStatus, Json
from infer_cli.aws.bucket import Bucket
from infer_cli.batch import tokens
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.storage import Job, is_remote
from infer_cli.batch.writers.s3_output import S3Output
from infer_cli.config.settings import BatchSettings
from infer_cli.deployment.base import LIVE, Deployment
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.hashing import fingerprint
from infer_cli.jobs import reports, transfer
from infer_cli.jobs.bundle import bundle
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.progress import Progress, deployment_name, progress
from infer_cli.jobs.shards import Sizing
from infer_cli.naming import JOBS_PREFIX
from infer_cli.planning.plan import Plan
from infer_cli.planning.quote import Demand, Quote
from infer_cli.planning.weights import PlanInput
from infer_cli.reporting import size

_VECTOR_BYTES = 25_000  # 1,024 numbers, as JSON
# The output's name goes into the hosts' IAM policy, where other marks could be wildcards.
_MARKS = "_+=.@/-"
_WRITABLE = rf"s3://[a-z0-9.-]{{3,63}}/[A-Za-z0-9{_MARKS}]{{1,500}}"


class FleetLauncher(Launcher):
    """Starts a job's fleet, and takes the job's folder along to a fallback region.

    The job is `due` at that time, or else when the quote's deadline has passed from now.
    """

    def __init__(
        self,
        context: Context,
        account: AccountContext,
        quote: Quote,
        folder: JobFolder,
        due: float | None = None,
    ) -> None:
        super().__init__(context, account, quote.named(deployment_name(folder.name)))
        allowed = quote.job and quote.job.deadline_seconds
        self.folder, self._due = folder, time.time() + allowed if allowed else due

    def create(self) -> Deployment:
        place = self.account.registry.account
        if place.region != self.folder.bucket.account.region:
            self.folder = self.folder.move_to(Bucket(place))
        folder = self.folder
        self.context.registry.moves("job").note(Move(folder.name, place.region))
        folder.bucket.put(f"{folder.root}worker.zip", bundle(self.quote.options.job_output))
        folder.set_delivery(None)
        folder.set_cancelled(False)
        if manifest := folder.manifest():
            candidate, serving = self.quote.candidate, self.quote.plan.serving
            slots = candidate.rates.at_once if candidate else serving.parallel
            reports.begin(folder, manifest, self._due, slots)
        return super().create()

    @contextlib.contextmanager
    def yielding_to_others(self) -> Iterator[None]:
        """Ignore a failure to start, if another command has started the same fleet meanwhile."""
        try:
            yield
        except InferError:
            other = None if self.started else self.namesake()
            if other is None or other.status().state not in LIVE:
                raise

    def restart(self) -> None:
        with self.yielding_to_others():
            self.wait(self.start(), until_ready=False)


def submit(
    context: Context,
    account: AccountContext,
    work: Batch,
    draft: Draft,
    demand: Demand,
    settings: BatchSettings,
) -> JobStatus:
    folder = find_job(context.aws, settings.job_name or _default_name(context.aws, work, draft))
    name = folder.name
    account = account.in_region(folder.bucket.account.region)
    options = replace(draft.options, job_name=name, notify=settings.notify)
    manifest, submitted = folder.manifest(), False
    if isinstance(place := work.destination, S3Output):
        place.job = name
    if manifest is None or not work.rows:
        work.claim()
        quote = _quote_new(context, account, work, options, demand)
        attached.warn_of_costs(work, quote)
        work.making.model = described(quote.plan.serving, quote.plan)
        if work.spec.agree is not None:
            work.layout = work.layout._replace(large_model=quote.plan.serving.model)
        if isinstance(place, S3Output) and not _has_work(work, quote):
            return _finish_here(work, folder, quote)
        if not settings.job_name:
            _note_earlier_jobs(work, folder, options.model)
        launcher = FleetLauncher(context, account, quote, folder)
        with launcher.yielding_to_others():
            launcher.prepare()
            work.making.model = described(quote.plan.serving, launcher.quote.plan)
            spent = 0.0 if work.spec.agree is None else _learn(launcher, work, settings)
            if work.tally.sent and work.spec.output and not _has_work(work, quote):
                return _finish_here(work, folder, quote)
            if submitted := _upload(work, folder, quote):
                folder.add_spend(spent)
                launcher.wait(launcher.create(), until_ready=False)
        manifest = launcher.folder.manifest()
    if manifest is None or not (submitted or manifest.fingerprint == transfer.fingerprint(work)):
        raise BadInput(
            f"A job named {name} exists, with other rows or another prompt.",
            f"Choose another {flag('job_name')}, or delete it: infer-cli cancel {name} --delete",
        )
    if not submitted:
        quote = resolve(context, account, _as_submitted(options, work, name, manifest), demand)
        check_model(quote.plan, folder, manifest)
        launcher = FleetLauncher(context, account, quote, folder)
        if progress(folder, manifest, time.time()).state == "stopped":
            launcher.quote = _within_cap(launcher.quote, folder)
            context.reporter.note(f"{name} is unfinished and has no fleet. Resuming it.")
            if isinstance(place, S3Output):
                work.claim()
            launcher.restart()
    if isinstance(place, S3Output) and place.name == manifest.output:
        place.left_to = Job(name, launcher.folder.bucket.account.region)
    found = progress(folder := launcher.folder, manifest, time.time())
    if settings.retry_failed and not submitted and found.state == "done":
        raise BadInput(
            f"{name} is done, and a job is never run twice.",
            f"Run `infer-cli results {name}`, and then this command with another "
            f"{flag('job_name')} and the same {flag('output')}. Only the failed rows are then "
            "sent.",
        )
    if not launcher.started:
        check_limits(
            context, folder, GivenLimits.of(settings)._replace(budget=quote.options.budget)
        )
        context.reporter.note(f"{name} was submitted before, so nothing more was started.")
    more = {"manifest": place.manifest, "agreement": manifest.agreement}
    return job_status(folder, found, job=name, submitted=submitted, **more)


def _has_work(work: Batch, quote: Quote) -> bool:
    unfinished = work.unfinished_for(quote.plan.serving.weights_id)
    return bool(unfinished or (work.spec.agree is not None and agree.has_work(work)))


def _learn(fleet: FleetLauncher, work: Batch, settings: BatchSettings) -> float:
    """Make the promise of --agree with one host, and take what that cost off the fleet's cap.

    Each round depends on the last, so a fleet would mostly wait. It gets the rows that are left.
    """
    quote, account, serving = fleet.quote, fleet.account, fleet.quote.plan.serving
    context = replace(fleet.context, consent=Consent(True, None), budget_only_lowers=False)
    context = replace(context, registry=replace(account.registry, fallbacks=()))
    no_job = {"job_name": None, "notify": None, "job_output": None, "job_disk_gib": 0}
    same = {"engine": serving.engine, "quant": serving.quant, "cheapest": False}
    one_host = {"hosts": None, "max_hosts": None, "instance_type": quote.plan.instance_type}
    changes: Json = no_job | same | one_host | {"budget": quote.cap or "none"}
    draft, job = Draft.of(quote.options, **changes), quote.job
    demand = Demand(lambda _: job and job._replace(deadline_seconds=None))
    launcher = Launcher(context, account, resolve(context, account, draft.options, demand))
    target = ModelTarget(launcher, draft, fleet.folder.root, settings)
    work.unfinished_for(serving.weights_id)
    with always(target.release, context.reporter):
        served = target.identify(attached.needs_of(work))
        assert served.model_id == serving.weights_id
        agree.run(context, work, target, attached.sending(work, target, None), sees_the_rest=False)
    if spent := work.tally.usd or 0:
        fleet.quote = _less(quote, spent, "The batch", "run this command again.")
    return spent


def _finish_here(work: Batch, folder: JobFolder, quote: Quote) -> JobStatus:
    """Write an output in S3 whose rows all have answers already. No job is needed for that."""
    written = attached.outcome(work, work.write())
    work.reporter.note("Every row has been sent before, so no job was started.")
    found = Progress(
        name=folder.name,
        state="done",
        model=quote.options.model,
        rows=written["rows"],
        rows_done=written["rows"],
        hosts=0,
        seconds_left=0,
        usd_so_far=0,
        submitted_at=time.time(),
        deployment=deployment_name(folder.name),
        detail=None,
        output=written["output"],
        rows_failed=written["failed"],
        collected_to=written["output"],
        input_stored=False,
        stored_bytes=0,
    )
    return job_status(folder, found, job=folder.name, submitted=False, manifest=written["manifest"])


def preview(
    context: Context,
    account: AccountContext,
    work: Batch,
    draft: Draft,
    demand: Demand,
    settings: BatchSettings,
) -> BatchEstimate:
    options = replace(draft.options, job_name=settings.job_name or "job", notify=settings.notify)
    return estimate.of_quote(work, _quote_new(context, account, work, options, demand))


def _leaves_weights_open(options: PlanInput) -> bool:
    return not (options.quant_asked or options.engine or options.instance_type)


def _default_name(registry: Registry, work: Batch, draft: Draft) -> str:
    """Name a job after its input, requests and weights.

    If an earlier release has the same job under what were then the default weights, take that name.
    """
    file = PurePath(work.spec.input).name if isinstance(work.spec.input, str) else ""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", file.partition(".")[0])
    stem, requests, options = (
        stem.strip("-")[:40] or "job",
        transfer.fingerprint(work),
        draft.options,
    )
    known: list[object] = [requests, draft.plan.serving.weights_id]
    # The rows of an earlier job may come back, and its output must then be written again.
    if isinstance(place := work.destination, S3Output):
        made = place.made["partitions"]
        known += sorted({made[name]["runs"][-1] for name in made if name.startswith(place.prefix)})
    name = f"{stem}-{fingerprint(known)}"
    bucket = Bucket(registry.account)
    others = bucket.visible_folders(JOBS_PREFIX) if _leaves_weights_open(options) else []
    for other in () if name in others else others:
        with contextlib.suppress(InferError):  # another job's damage does not stop this one
            found = JobFolder(bucket, other).manifest() if other.startswith(f"{stem}-") else None
            is_older = found and not found.scope and found.options["model"] == options.model
            if found and is_older and other == f"{stem}-{fingerprint([requests, found.model_id])}":
                return other
    return name


def find_job(registry: Registry, name: str) -> JobFolder:
    """Find a job's folder in the first region that has it, or else where it would be submitted."""
    folders = [JobFolder(Bucket(place.account), name) for place in registry.places("job", name)]
    found = (folder for folder in folders if len(folders) == 1 or folder.manifest())
    return next(found, folders[0])


def _disk_gib(work: Batch) -> int:
    """Estimate the disk for the rows, and for their replies in the journal, output and draft."""
    reply = _VECTOR_BYTES if work.embeddings else 1000 + 4 * min(work.spec.max_tokens or 1000, 1000)
    own = work.layout.originals.path.stat().st_size if work.layout.originals else 0
    return (2 * work.journal.size_bytes() + 3 * (own + reply * work.rows)) // 2**30


def _quote_new(
    context: Context, account: AccountContext, work: Batch, options: PlanInput, demand: Demand
) -> Quote:
    """Quote a new job. Its hosts write an output in S3 themselves, where they safely can."""
    output = work.spec.output
    if output and re.fullmatch(_WRITABLE, output):
        writing = replace(options, job_output=output, job_disk_gib=_disk_gib(work))
        return resolve(context, account, writing, demand)
    if output and is_remote(output):
        context.reporter.note(
            f"Hosts write only names of letters, digits and {_MARKS}, so this output is written "
            "by `infer-cli results`."
        )
    return resolve(context, account, options, demand)


def _note_earlier_jobs(work: Batch, folder: JobFolder, model: str) -> None:
    """Warn of an earlier release's job that may hold these answers under another default name.

    The name is a hash of the requests, so it changes when a release words them anew.
    """
    stem = folder.name.rpartition("-")[0]
    for name in folder.bucket.visible_folders(JOBS_PREFIX):
        if name.rpartition("-")[0] != stem:
            continue
        earlier = JobFolder(folder.bucket, name)
        with contextlib.suppress(InferError):  # another job's damage does not stop this one
            if not (found := earlier.manifest()) or found.scope or earlier.receipt():
                continue
            if (found.options["model"], sum(found.sizes)) == (model, work.rows):
                work.reporter.note(
                    f"Up to {progress(earlier, found, time.time()).rows_done:,} answered rows will "
                    f"be sent again, if {name} was this job: an earlier release submitted it, and "
                    "the rows, the options or how they are read have changed since. To reuse the "
                    f"answers that still hold, first run `infer-cli results {name} --partial` with "
                    f"this {flag('output')}."
                )


def _upload(work: Batch, folder: JobFolder, quote: Quote) -> bool:
    """Put the job in S3. Return False if another command has just done so."""
    serving, output = quote.plan.serving, work.spec.output
    each = quote.candidate and quote.candidate.rates.request_seconds
    sizing = Sizing(each.value if each else 1, quote.plan.aws.largest.hosts, serving.parallel)
    if weights := row_weights(work, quote):
        sizing = sizing._replace(weigh=lambda request: weights.of(tokens.estimate(request)[0]))
    # Resuming must give the same answers, whatever a later release would choose.
    stored = replace(quote.options, engine=serving.engine, quant=serving.quant).stored()
    place = output if output is None or is_remote(output) else str(Path(output).absolute())
    return transfer.upload(work, folder, sizing, serving.weights_id, place, stored)


def _as_submitted(options: PlanInput, work: Batch, name: str, manifest: Manifest) -> PlanInput:
    """Hold a repeated submission to the output and the choice of weights that the job has."""
    stored, output = manifest.options, work.spec.output
    if output and is_remote(output) and output != manifest.output:
        work.reporter.note(
            f"{name} has another output. For this one: "
            f"infer-cli results {name} -o {shlex.quote(output)}"
        )
    if options.cheapest or (_leaves_weights_open(options) and not manifest.scope):
        options = replace(options, engine=stored["engine"], quant=stored["quant"])
    disk = stored.get("job_disk_gib", 0)
    return replace(options, job_output=stored.get("job_output"), job_disk_gib=disk)


def check_model(plan: Plan, folder: JobFolder, manifest: Manifest) -> None:
    if plan.serving.weights_id != manifest.model_id:
        same = " ".join(flag(name, manifest.options[name]) for name in ("model", "engine", "quant"))
        raise BadInput(
            f"{folder.name} is a job for other weights or engine settings ({manifest.model_id}).",
            f"One job has one model. Give {same}, or submit this one under another "
            f"{flag('job_name')}.",
        )


def _within_cap(quote: Quote, folder: JobFolder) -> Quote:
    """Take what a job has spent off its cap, so that submitting it again cannot spend it twice."""
    spent = sum(fleet["usd"] for fleet in folder.spend())
    resume = f"infer-cli resume {folder.name} {folder.bucket.account.flags}"
    return _less(quote, spent, folder.name, resume)


def _less(quote: Quote, spent: float, who: str, going_on: str) -> Quote:
    if (cap := quote.cap) is None:
        return quote
    left = cap - spent * quote.plan.aws.limits.markup
    try:
        return quote.capped(max(math.floor(round(left * 100, 6)) / 100, 0))
    except BadInput:  # it would not last through a boot
        raise InferError(
            f"{who} has spent ${spent:,.2f} of its cap of ${cap:,.2f}, and is unfinished.",
            f"Its answers are kept. To go on under a new cap: {going_on}",
        ) from None


def check_limits(context: Context, folder: JobFolder, given: GivenLimits) -> None:
    """Refuse limits that a fleet which is running already would not keep to."""
    place = context.registry.in_region(folder.bucket.account.region)
    fleet = place.on_aws(deployment_name(folder.name)) if given.named else None
    if fleet and (status := fleet.status()).state in LIVE:
        given.check_met(status, place.account.flags, context.reporter)


def what_is_stored(job: Progress) -> str:
    held = ["its input"] if job.input_stored else []
    if job.collected_to:
        held.append("a copy of its answers")
    elif job.rows_done:
        held.append(f"{job.rows_done:,} answers that nobody has collected")
    return f"{' and '.join(held) or 'nothing of its rows'} ({size(job.stored_bytes)})"


def next_step(job: Progress, place: str) -> str:
    results = f"infer-cli results {job.name} {place}"
    if job.collected_to:
        return f"Its output is in {job.collected_to}. {job.rows_failed:,} of its rows failed."
    if job.output and job.is_live:
        return f"Its hosts will write {job.output}, and are then removed."
    if job.state == "done":
        return f"Collect it: {results}"
    if job.is_live:
        return f"Its hosts are removed when it is done. Collect it then: {results} --wait"
    resume = f"infer-cli resume {job.name} {place}"
    return f"Resume it: {resume}\nOr take the rows so far: {results} --partial"


def job_status(folder: JobFolder, found: Progress, **more: object) -> JobStatus:
    step = next_step(found, folder.bucket.account.flags)
    return JobStatus({**found._asdict(), **more}, _stored=what_is_stored(found), _next_step=step)
