"""`compare`: run each model with each prompt on one sample."""

import math
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from infer_cli.api import attached, batch, capabilities
from infer_cli.api.account import AccountContext
from infer_cli.api.capabilities import Needs
from infer_cli.api.cleanup import on_failure
from infer_cli.api.context import Context, Question
from infer_cli.api.descriptions import plan_text
from infer_cli.api.provisioning import Provisioner
from infer_cli.api.resolving import Draft, Resolver, options_from
from infer_cli.api.results import CommandResult
from infer_cli.api.targets import Connection, ModelTarget, ServedModel, Target, UrlTarget
from infer_cli.batch import frames
from infer_cli.batch.pipeline import Batch, prepared
from infer_cli.batch.spec import BatchSpec, Rows
from infer_cli.compare import report, summary
from infer_cli.compare.trial import Trial, WholeFile, mean_tokens, trial_of
from infer_cli.errors import BadInput, InferError
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.spending import parse_budget
from infer_cli.reporting import Reporter, dollars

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

    def connect(self) -> Connection:
        self.connection = self.connection or self.target.connect()
        return self.connection


@contextmanager
def _readable_again(rows: Rows) -> Iterator[Rows]:
    if not isinstance(rows, str):
        yield frames.to_table(rows) if frames.is_frame(rows) else list(rows)
    elif rows == "-" or Path(rows).is_fifo():
        with TemporaryDirectory(prefix="infer-cli-") as folder:
            piped = nullcontext(sys.stdin.buffer) if rows == "-" else Path(rows).open("rb")  # noqa: SIM115
            with piped as pipe, (copy := Path(folder, "stdin")).open("wb") as sink:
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
        self.specs = _specs(rows, given, context.reporter)
        self.store, self.models = (
            attached.store_for(context, self.specs[0]),
            list(dict.fromkeys(given["model"])),
        )
        self.on_aws = not given.keys() & {"endpoint", "local"}
        self.budget = parse_budget(given.get("budget", "none")) if self.on_aws else None

    def _options(self, model: str) -> dict[str, Any]:
        """What is left of the budget, rounded down, is this model's."""
        used = math.ceil(self.spent * 100) / 100
        left = {"budget": f"{self.budget - used:.2f}"} if self.budget else {}
        return {**self.given, "model": model, **left}

    def _draft(self, model: str) -> Draft:
        draft = Draft.of(options_from(self.context, self._options(model)), self.account)
        return draft.for_images() if self.has_images else draft

    def check(self) -> list[Draft]:
        """Check all that can be before any model starts, and give those with rows to answer."""
        drafts = [] if "endpoint" in self.given else list(map(self._draft, self.models))
        drafts = [Resolver(self.account, draft).settled for draft in drafts]
        unfinished = set()
        for number, spec in enumerate(self.specs):
            with prepared(
                spec, Reporter() if number else self.context.reporter, self.store
            ) as work:
                if work.embeddings:
                    raise BadInput(
                        "`compare` scores answers, and these requests ask for embeddings."
                    )
                if work.has_images:
                    self.has_images, drafts = True, [draft.for_images() for draft in drafts]
                for at, (_, plan) in enumerate(drafts):
                    capabilities.check_plan(batch.needs_of(work), plan)
                    unfinished |= {at} if work.workload(plan.serving.weights_id).rows else set()
        return [drafts[at] for at in sorted(unfinished)]

    def agree(self, drafts: list[Draft]) -> None:
        if not (self.on_aws and drafts):
            return
        plans = [Resolver(self.account, draft).resolve()[1] for draft in drafts]
        limit = f", for at most {dollars(self.budget)} in all" if self.budget else ""
        whole = f"They run one after another{limit}."
        details = "\n\n".join([*map(plan_text, plans), whole])
        self.context.reporter.note(details)
        question = Question("Start them?", details, max(plan.usd_per_hour for plan in plans))
        self.context.consent.to_spend(question)
        self.context = replace(self.context, consent=self.context.consent._replace(yes=True))

    def _target(self, model: str) -> Target:
        if "endpoint" in self.given:
            return UrlTarget(self.given["endpoint"], model, self.context.reporter)
        if self.budget and self.budget - self.spent < 0.01:
            raise InferError(f"The budget is spent before {model}.", "The same command resumes.")
        provisioner = Provisioner(self.context, Resolver(self.account, self._draft(model)))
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
        forecast = Resolver(self.account, draft, lambda _: job).candidate.forecast
        return WholeFile(rows, forecast and forecast.usd.value, forecast and forecast.hours.value)

    def trials_of(self, model: str) -> Iterator[Trial]:
        context, kept, began = self.context, _Kept(self._target(model)), time.monotonic()
        with on_failure(kept.target.release, context.reporter):
            for number, spec in enumerate(self.specs, 1):
                context.reporter.note(
                    f"Trying {model}" + f" with prompt {number}" * (len(self.specs) > 1)
                )
                with prepared(spec, Reporter(), self.store) as work:
                    work.reporter = context.reporter
                    attached.run(
                        context, work, kept, batch.needs_of(work), self.given.get("concurrency")
                    )
                    yield trial_of(model, spec.prompt, work, self._whole_file(model, work))
        kept.target.release()
        if kept.connection and kept.connection.price:
            self.spent += kept.connection.price.usd_per_hour * (time.monotonic() - began) / 3600


def run(context: Context, rows: Rows, given: Given) -> CommandResult:
    if "model" not in given:
        raise BadInput("Say what to compare: repeat --model, --prompt or both.")
    batch.check_choices({key: value for key, value in given.items() if key != "prompt_file"})
    page = Path(given["report"]) if "report" in given else None
    if page and (page.is_dir() or not page.parent.is_dir() or page.suffix not in (".html", ".htm")):
        raise BadInput(
            f"{page} cannot be the report.", "Give a .html file in a folder that exists."
        )
    with _readable_again(rows) as again:
        comparison = _Comparison(context, again, given)
        comparison.agree(comparison.check())
        trials = [trial for model in comparison.models for trial in comparison.trials_of(model)]
    fields = summary.fields(trials) | {
        "usd": round(comparison.spent, 4),
        "report": page and str(page),
    }
    if page:
        page.write_text(report.page(trials), encoding="utf-8", errors="replace")
    return CommandResult(fields, summary.text(trials))
