"""`compare`: run each model with each prompt on one sample."""

import math
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path

from infer_cli.api.batch import attached, bedrock, estimate, run
from infer_cli.api.batch.endpoint import UrlTarget
from infer_cli.api.batch.targets import Connection, ModelTarget, ServedModel, Target
from infer_cli.api.call import Context
from infer_cli.api.cleanup import always
from infer_cli.api.deploy import capabilities
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.launch import Launcher
from infer_cli.api.deploy.quote import cap_text, plan_text
from infer_cli.api.deploy.resolve import Draft, plan_input, refuses_budget, resolve
from infer_cli.api.results import CompareResult, attaching
from infer_cli.batch.arrow import frames
from infer_cli.batch.pipeline import Batch, prepared
from infer_cli.batch.spec import BatchSpec, Rows
from infer_cli.batch.storage import Permissions, scratch_folder
from infer_cli.batch.writers.destination import is_same_file
from infer_cli.batch.writers.report import Report
from infer_cli.catalog.bedrock import NAME as BEDROCK
from infer_cli.catalog.bedrock import PREFIX
from infer_cli.compare import report
from infer_cli.compare.trial import Trial, WholeFile, mean_tokens, trial_of
from infer_cli.config.settings import BatchSettings, CompareSettings
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.quote import Demand, Quote, cap_for, estimated_seconds
from infer_cli.planning.spending import parse_budget
from infer_cli.reporting import Question, Reporter

USUAL_SAMPLE, MOST_ROWS = 100, 10_000


def compare(context: Context, rows: Rows, settings: CompareSettings) -> CompareResult:
    if not settings.model:
        raise BadInput(f"Say what to compare: repeat {flag('model')}, {flag('prompt')} or both.")
    page = Path(settings.report) if settings.report else None
    if page and (page.is_dir() or not page.parent.is_dir() or page.suffix not in (".html", ".htm")):
        raise BadInput(
            f"{page} cannot be the report.", "Give a .html file in a folder that exists."
        )
    output = page and Report(page, "report")
    if page and isinstance(rows, str) and is_same_file(page, rows):
        raise BadInput(f"{page} is the input.", f"Choose another {flag('report')}.")
    batches, models = _batches(settings), list(dict.fromkeys(settings.model))
    with _readable_again(rows) as again:
        specs = [run.spec_of(again, one, context.reporter) for one in batches]
        comparison = _Comparison(context, batches[0], specs, models)
        comparison.agree(comparison.check())
        trials = [trial for model in models for trial in comparison.trials_of(model)]
    totals = {"usd": round(comparison.spent, 4), "report": page and str(page)}
    with attaching(result := CompareResult(report.fields(trials) | totals, _trials=trials)):
        if output:
            output.write(report.page(trials), comparison.permissions)
    return result


def _batches(settings: CompareSettings) -> list[BatchSettings]:
    """Make and check the settings of a batch for each prompt, with the first model."""
    names = {field.name for field in fields(BatchSettings)} - {"prompt", "prompt_file", "model"}
    shared = BatchSettings(**settings.given(names), model=settings.model[0])
    if not (shared.limit or shared.sample):
        shared = replace(shared, sample=USUAL_SAMPLE)
    if (shared.limit or shared.sample or 0) > MOST_ROWS:
        raise BadInput(
            f"`compare` takes at most {MOST_ROWS:,} rows.", f"Give a smaller {flag('sample')}."
        )
    batches = [replace(shared, prompt=text) for text in dict.fromkeys(settings.prompt)]
    batches += [replace(shared, prompt_file=file) for file in dict.fromkeys(settings.prompt_file)]
    on_bedrock = any(model.startswith(PREFIX) for model in settings.model)
    run.check_choices((batches := batches or [shared])[0], on_bedrock)
    return batches


@contextmanager
def _readable_again(rows: Rows) -> Iterator[Rows]:
    if not isinstance(rows, str):
        yield frames.to_table(rows) if frames.is_frame(rows) else list(rows)
    elif rows == "-" or Path(rows).is_fifo():
        with scratch_folder() as folder:
            (copy := folder / "stdin").touch(mode=0o600)  # so the report is private too
            piped = nullcontext(sys.stdin.buffer) if rows == "-" else Path(rows).open("rb")  # noqa: SIM115
            with piped as pipe, copy.open("wb") as sink:
                shutil.copyfileobj(pipe, sink)
            yield str(copy)
    else:
        yield rows


class _Kept(Target):
    """A target that serves all of a model's prompts, so that one batch does not release it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._served: ServedModel | None = None
        self.connection: Connection | None = None

    def identify(self, needs: capabilities.Needs) -> ServedModel:
        self._served = self._served or self.target.identify(needs)
        return self._served

    def whose_answers(self, work: Batch, served: ServedModel) -> str:
        return self.target.whose_answers(work, served)

    def connect(self) -> Connection:
        self.connection = self.connection or self.target.connect()
        return self.connection


def _cap_of(quote: Quote, jobs: list[WorkloadEstimate]) -> float:
    """Work out the cap of one deployment that does all these jobs."""
    rows = sum(job.requests for job in jobs)
    read = sum(job.requests * job.input_tokens for job in jobs) / rows
    written = sum(job.requests * job.output_tokens for job in jobs) / rows
    whole = WorkloadEstimate(rows, read, written, concurrency=jobs[0].concurrency)
    seconds = estimated_seconds(quote.options, quote.plan, whole, quote.chooser.measured)
    return cap_for(quote.plan, seconds)


class _Comparison:
    def __init__(
        self, context: Context, settings: BatchSettings, specs: list[BatchSpec], models: list[str]
    ) -> None:
        self.context, self.settings, self.specs, self.spent = context, settings, specs, 0.0
        self.account = AccountContext(context.registry, "full")
        self.store, self.permissions = attached.store_for(context, specs[0]), Permissions()
        self.on_aws = not settings.given(("endpoint", "local"))
        self.offers = {
            model: bedrock.offer_in(context, model.removeprefix(PREFIX))
            for model in models
            if model.startswith(PREFIX) or settings.endpoint == BEDROCK
        }
        self.others = [model for model in models if model not in self.offers]
        self.budget = parse_budget(settings.budget) if self.on_aws or self.offers else None
        self.on_bedrock: list[bedrock.BedrockQuote] = []
        """For each model and prompt with rows to send there."""
        self.doubtful = 0.0
        """What Bedrock may bill for replies that were lost."""
        self.drafts: dict[str, Draft] = {}
        self.quotes: dict[str, Quote] = {}

    def check(self) -> dict[str, float]:
        """Check all that can be before a model starts. Return the cap of each that has to."""
        context, account = self.context, self.account
        for model in self.others if self.settings.endpoint is None else ():
            options = plan_input(context, account, replace(self.settings, model=model))
            self.drafts[model] = Draft.of(options)
        jobs: dict[str, list[WorkloadEstimate]] = {}
        for number, spec in enumerate(self.specs):
            with prepared(spec, Reporter() if number else context.reporter, self.store) as work:
                self.permissions, work.is_candidate = work.destination.permissions, True
                work.reporter = context.reporter
                if work.embeddings:
                    raise BadInput(
                        "`compare` scores answers, and these requests ask for embeddings."
                    )
                there = (bedrock.quote_of(work, offer) for offer in self.offers.values())
                self.on_bedrock += [quote for quote in there if quote.counts.requests]
                for model, draft in self.drafts.items():
                    if not number:
                        self.drafts[model] = draft = (
                            draft.for_images() if work.has_images else draft
                        )
                        self.quotes[model] = resolve(context, account, draft.options, Demand())
                    capabilities.check_plan(
                        attached.needs_of(work), plan := self.quotes[model].plan
                    )
                    if self.on_aws:  # before the question
                        work.check_repeats(plan.serving.weights_id)
                        job_for = estimate.job_of(work, draft, None, self.settings.concurrency)
                        if (job := job_for(plan.serving.weights_id)) and job.requests:
                            jobs.setdefault(model, []).append(job)
        return {model: _cap_of(self.quotes[model], left) for model, left in jobs.items()}

    def agree(self, caps: dict[str, float]) -> None:
        """Confirm one cap for all models: the budget that was given, or the sum of their own."""
        if not (caps or self.on_bedrock):
            return
        usual = round(sum(caps.values()) + sum(quote.default_cap for quote in self.on_bedrock), 2)
        if self.settings.budget is None or refuses_budget(
            self.context, self.settings.budget, usual
        ):
            self.settings, self.budget = replace(self.settings, budget=None), usual
        plans = [self.quotes[model].capped(self.budget or "none").plan for model in caps]
        for quote in self.on_bedrock:
            quote.check_cap(self.budget)
            bedrock.endpoint_for(quote.offer, self.context.registry.profile)  # is there a login?
        limit = f", for at most ${self.budget:,.2f} in all" if self.budget else ""
        whole = f"They run one after another{limit}.\n{cap_text(self.budget)}"
        hosts = (plan_text(plan, for_batch=True) for plan in plans)
        details = "\n\n".join([*hosts, *(quote.text() for quote in self.on_bedrock), whole])
        self.context.reporter.note(details)
        hourly = max((plan.usd_per_hour for plan in plans), default=0)
        self.context.consent.to_spend(Question("Start them?", details, hourly, self.budget))
        self.context = replace(self.context, consent=self.context.consent._replace(yes=True))

    @property
    def _used(self) -> float:
        return self.spent + self.doubtful

    def _target(self, model: str) -> Target:
        if self.settings.endpoint is not None:
            return UrlTarget(self.settings.endpoint, model, self.context.reporter)
        quote = self.quotes[model]
        if self.budget and self.on_aws:
            left = max(round(self.budget - math.ceil(self._used * 100) / 100, 2), 0)
            try:
                quote = quote.capped(None if self.settings.budget is None else left, left)
            except BadInput:
                if not self._used:
                    raise
                raise InferError(
                    f"Too little of the budget of ${self.budget:,.2f} is left to start {model}.",
                    "The answers so far are kept. To go on, run the same command again.",
                ) from None
        launcher = Launcher(self.context, self.account, quote)
        purpose = f"compare {model} {self.specs[0].input!s:.200}"
        return ModelTarget(launcher, self.drafts[model], purpose, self.settings)

    def _whole_file(self, model: str, work: Batch) -> WholeFile:
        """Estimate all rows. A sample cannot fill a host, so on AWS the planner gets its tokens."""
        rows, tally = work.rows_in_input, work.tally
        sent, (read, written) = rows - work.duplicates_in_input, mean_tokens(work)
        if offer := self.offers.get(model):
            return WholeFile(rows, offer.usd(sent, read, written), None)
        if not self.on_aws:
            hours = tally.seconds / tally.sent * sent / 3600 if tally.sent else None
            return WholeFile(rows, 0.0 if self.settings.local else None, hours)
        unanswered = work.workload("")
        shared = int(read * unanswered.shared_tokens / max(unanswered.input_tokens, 1))
        job = WorkloadEstimate(sent, read, written, shared_tokens=shared)
        options = replace(self.drafts[model].options, budget=None)
        host = resolve(self.context, self.account, options, Demand(lambda _: job)).candidate
        whole = host.forecast if host else None
        return WholeFile(rows, whole and whole.usd.value, whole and whole.hours.value)

    def _trial(self, model: str, number: int, target: Target) -> Trial:
        context, spec = self.context, self.specs[number]
        which = f" with prompt {number + 1}" if self.specs[1:] else ""
        context.reporter.note(f"Trying {model}{which}")
        with prepared(spec, Reporter(), self.store, is_candidate=True) as work:
            work.reporter = context.reporter
            # Two comparisons of the same rows would share a deployment's name.
            work.claim(beside_others=self.settings.endpoint is not None)
            attached.run(context, work, target, self.settings.concurrency)
            return trial_of(model, spec.prompt, work, self._whole_file(model, work))

    def trials_of(self, model: str) -> Iterator[Trial]:
        return self._trials_on_bedrock(model) if model in self.offers else self._trials(model)

    def _trials_on_bedrock(self, model: str) -> Iterator[Trial]:
        for number in range(len(self.specs)):
            left = None if self.budget is None else max(self.budget - self._used, 0)
            target = bedrock.BedrockTarget(self.context, self.offers[model], left)
            yield self._trial(model, number, target)
            self.spent += target.meter.spent
            self.doubtful += target.meter.doubtful

    def _trials(self, model: str) -> Iterator[Trial]:
        kept, began = _Kept(self._target(model)), time.monotonic()
        with always(kept.target.release, self.context.reporter):
            for number in range(len(self.specs)):
                yield self._trial(model, number, kept)
        if kept.connection and (price := kept.connection.price):
            timed = (price.usd_per_hour or 0) * (time.monotonic() - began) / 3600
            # The guard's count has the hosts that failed or were replaced too.
            deployment, limits = kept.connection.deployment, kept.connection.run_limits
            metered = (deployment.usd_in_all or 0) - limits.spent_before if deployment else 0
            self.spent += max(timed, metered)
