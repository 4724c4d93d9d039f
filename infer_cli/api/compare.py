"""`compare`: run each model with each prompt on one sample."""

import math
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from infer_cli.api import attached, batch, capabilities, forecast
from infer_cli.api.account import AccountContext
from infer_cli.api.capabilities import Needs
from infer_cli.api.cleanup import always
from infer_cli.api.context import Context, Question
from infer_cli.api.descriptions import cap_text, plan_text
from infer_cli.api.provisioning import Provisioner
from infer_cli.api.resolving import Draft, Resolver, ignores_budget, options_from
from infer_cli.api.results import CommandResult, carrying
from infer_cli.api.targets import Connection, ModelTarget, ServedModel, Target
from infer_cli.api.url_target import UrlTarget
from infer_cli.batch.arrow import frames
from infer_cli.batch.pipeline import Batch, prepared
from infer_cli.batch.spec import BatchSpec, Rows
from infer_cli.batch.storage import Permissions, scratch_folder
from infer_cli.batch.writers.destination import is_same_file
from infer_cli.batch.writers.report import Report
from infer_cli.compare import report, summary
from infer_cli.compare.trial import Trial, WholeFile, mean_tokens, trial_of
from infer_cli.errors import BadInput, InferError
from infer_cli.planning.cap import cap_for, estimated_seconds
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.spending import parse_budget
from infer_cli.reporting import Reporter

USUAL_SAMPLE, MOST_ROWS = 100, 10_000
Given = Mapping[str, Any]


class _Kept(Target):
    """One deployment serves all of a model's prompts, so a batch does not release it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._served: ServedModel | None = None
        self.connection: Connection | None = None

    def identify(self, needs: Needs) -> ServedModel:
        self._served = self._served or self.target.identify(needs)
        return self._served

    def whose_answers(self, work: Batch, served: ServedModel) -> str:
        return self.target.whose_answers(work, served)

    def connect(self) -> Connection:
        self.connection = self.connection or self.target.connect()
        return self.connection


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


def _specs(rows: Rows, given: Given, reporter: Reporter) -> list[BatchSpec]:
    shared = {key: value for key, value in given.items() if key not in ("prompt", "prompt_file")}
    shared = shared if "limit" in shared else {"sample": USUAL_SAMPLE, **shared}
    if shared.get("limit", shared.get("sample", 0)) > MOST_ROWS:
        raise BadInput(f"`compare` takes at most {MOST_ROWS:,} rows.", "Give a smaller --sample.")
    prompts = [
        {name: one}
        for name in ("prompt", "prompt_file")
        for one in dict.fromkeys(given.get(name, ()))
    ]
    return [batch.spec_of(rows, shared | prompt, reporter) for prompt in prompts or [{}]]


class _Comparison:
    def __init__(self, context: Context, rows: Rows, given: Given) -> None:
        self.context, self.given, self.spent, self.has_images = context, given, 0.0, False
        self.account = AccountContext(context.registry, "full")
        self.permissions = Permissions()
        self.specs = _specs(rows, given, context.reporter)
        self.store, self.models = (
            attached.store_for(context, self.specs[0]),
            list(dict.fromkeys(given["model"])),
        )
        self.on_aws = not given.keys() & {"endpoint", "local"}
        self.budget = parse_budget(given.get("budget", "none")) if self.on_aws else None

    @property
    def _left(self) -> float | None:
        """What is left of the cap, rounded down, is the next model's."""
        return self.budget and round(self.budget - math.ceil(self.spent * 100) / 100, 2)

    def _options(self, model: str) -> dict[str, Any]:
        left = {"budget": f"{self._left:.2f}"} if self.budget and "budget" in self.given else {}
        return {**self.given, "model": model, **left}

    def _draft(self, model: str) -> Draft:
        draft = Draft.of(options_from(self.context, self._options(model)), self.account)
        return draft.for_images() if self.has_images else draft

    def check(self) -> list[Resolver]:
        """Check all that can be before any model starts, and give those with rows to answer."""
        drafts = [] if "endpoint" in self.given else list(map(self._draft, self.models))
        drafts = [Resolver(self.account, draft).settled for draft in drafts]
        jobs: list[list[WorkloadEstimate]] = [[] for _ in drafts]
        for number, spec in enumerate(self.specs):
            with prepared(
                spec, Reporter() if number else self.context.reporter, self.store
            ) as work:
                self.permissions, work.is_candidate = work.destination.permissions, True
                work.reporter = self.context.reporter
                if work.embeddings:
                    raise BadInput(
                        "`compare` scores answers, and these requests ask for embeddings."
                    )
                if work.has_images:
                    self.has_images, drafts = True, [draft.for_images() for draft in drafts]
                for draft, left in zip(drafts, jobs, strict=True):
                    capabilities.check_plan(batch.needs_of(work), draft.plan)
                    if self.on_aws:  # before the question
                        work.check_repeats(draft.plan.serving.weights_id)
                    job_for = forecast.job_of(work, draft, None, self.given.get("concurrency"))
                    job = job_for(draft.plan.serving.weights_id)
                    left += [job] if job and job.requests else []
        return [
            self._for_all_prompts(draft, left)
            for draft, left in zip(drafts, jobs, strict=True)
            if left and self.on_aws
        ]

    def _for_all_prompts(self, draft: Draft, jobs: list[WorkloadEstimate]) -> Resolver:
        rows = sum(job.requests for job in jobs)
        read = sum(job.requests * job.input_tokens for job in jobs) / rows
        written = sum(job.requests * job.output_tokens for job in jobs) / rows
        whole = WorkloadEstimate(rows, read, written, concurrency=jobs[0].concurrency)
        resolver = Resolver(self.account, draft)
        seconds = estimated_seconds(*draft, whole, resolver.chooser.measured)
        return replace(resolver, default_cap=cap_for(resolver.priced(draft.options), seconds))

    def agree(self, candidates: list[Resolver]) -> None:
        """One cap is confirmed for them all: the budget that was given, or the sum of their own."""
        if not candidates:
            return
        usual = round(sum(one.default_cap or 0 for one in candidates), 2)
        if ignores_budget(self.context, self.given, usual):
            self.given = {key: value for key, value in self.given.items() if key != "budget"}
            candidates = [one.changed(budget=None) for one in candidates]
        if "budget" not in self.given:
            self.budget = usual
        plans = [replace(one, default_cap=self.budget).resolve()[1] for one in candidates]
        limit = f", for at most ${self.budget:,.2f} in all" if self.budget else ""
        whole = f"They run one after another{limit}.\n{cap_text(self.budget)}"
        details = "\n\n".join([*(plan_text(plan, for_batch=True) for plan in plans), whole])
        self.context.reporter.note(details)
        hourly = max(plan.usd_per_hour for plan in plans)
        self.context.consent.to_spend(Question("Start them?", details, hourly, self.budget))
        self.context = replace(self.context, consent=self.context.consent._replace(yes=True))

    def _target(self, model: str) -> Target:
        if "endpoint" in self.given:
            return UrlTarget(self.given["endpoint"], model, self.context.reporter)
        try:
            resolver = Resolver(self.account, self._draft(model), default_cap=self._left)
            if self.budget and self.spent:
                resolver.changed(budget=max(self._left or 0, 0))
        except BadInput:
            if not (self.budget and self.spent):
                raise
            raise InferError(
                f"Too little of the budget of ${self.budget:,.2f} is left to start {model}.",
                "The answers so far are kept. To go on, run the same command again.",
            ) from None
        provisioner = Provisioner(self.context, resolver)
        return ModelTarget(
            provisioner, f"compare {model} {self.specs[0].input!s:.200}", self._options(model)
        )

    def _whole_file(self, model: str, work: Batch) -> WholeFile:
        """A sample is too small to fill a host, so on AWS the planner is given its tokens."""
        rows, tally = work.rows_in_input, work.tally
        if not self.on_aws:
            hours = tally.seconds / tally.sent * rows / 3600 if tally.sent else None
            return WholeFile(rows, 0.0 if "local" in self.given else None, hours)
        job = WorkloadEstimate(rows, *mean_tokens(work))
        draft = Draft.of(options_from(self.context, {**self.given, "model": model}), self.account)
        whole = Resolver(self.account, draft, lambda _: job).candidate.forecast
        return WholeFile(rows, whole and whole.usd.value, whole and whole.hours.value)

    def trials_of(self, model: str) -> Iterator[Trial]:
        context, kept, began = self.context, _Kept(self._target(model)), time.monotonic()
        with always(kept.target.release, context.reporter):
            for number, spec in enumerate(self.specs, 1):
                context.reporter.note(
                    f"Trying {model}" + f" with prompt {number}" * (len(self.specs) > 1)
                )
                with prepared(spec, Reporter(), self.store) as work:
                    work.reporter, work.is_candidate = context.reporter, True
                    # Two comparisons of the same rows would share a deployment's name.
                    work.claim(beside_others="endpoint" in self.given)
                    attached.run(
                        context, work, kept, batch.needs_of(work), self.given.get("concurrency")
                    )
                    yield trial_of(model, spec.prompt, work, self._whole_file(model, work))
        if kept.connection and kept.connection.price:
            timed = kept.connection.price.usd_per_hour * (time.monotonic() - began) / 3600
            # The guard's count has the hosts that failed or were replaced too.
            deployment, run = kept.connection.deployment, kept.connection.run_limits
            metered = (deployment.usd_in_all or 0) - run.spent_before if deployment else 0
            self.spent += max(timed, metered)


def run(context: Context, rows: Rows, given: Given) -> CommandResult:
    if "model" not in given:
        raise BadInput("Say what to compare: repeat --model, --prompt or both.")
    batch.check_choices({key: value for key, value in given.items() if key != "prompt_file"})
    page = Path(given["report"]) if "report" in given else None
    if page and (page.is_dir() or not page.parent.is_dir() or page.suffix not in (".html", ".htm")):
        raise BadInput(
            f"{page} cannot be the report.", "Give a .html file in a folder that exists."
        )
    output = page and Report(page, "--report")
    if page and isinstance(rows, str) and is_same_file(page, rows):
        raise BadInput(f"{page} is the input.", "Choose another --report.")
    with _readable_again(rows) as again:
        comparison = _Comparison(context, again, given)
        comparison.agree(comparison.check())
        trials = [trial for model in comparison.models for trial in comparison.trials_of(model)]
    fields = summary.fields(trials) | {
        "usd": round(comparison.spent, 4),
        "report": page and str(page),
    }
    with carrying(result := CommandResult(fields, summary.text(trials))):
        if output:
            output.write(report.page(trials), comparison.permissions)
    return result
