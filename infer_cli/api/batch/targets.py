"""What a batch runs on: a deployment, or a model to be started. A URL is in `endpoint`."""

import hashlib
import os
import socket
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from infer_cli.api.batch.deadline import DeadlineWatch
from infer_cli.api.batch.keep_alive import RunLimits
from infer_cli.api.call import Context
from infer_cli.api.deploy import capabilities, matching
from infer_cli.api.deploy.capabilities import Needs
from infer_cli.api.deploy.connect import ensure_ingress, start_if_paused
from infer_cli.api.deploy.launch import Launcher
from infer_cli.api.deploy.limits import GivenLimits
from infer_cli.api.deploy.quote import cap_text
from infer_cli.api.deploy.resolve import Draft
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.send.bedrock import BedrockSender
from infer_cli.batch.send.runner import Patience, in_flight_for
from infer_cli.batch.storage import is_remote
from infer_cli.batch.tally import Price
from infer_cli.config.option import flags
from infer_cli.config.settings import BatchSettings
from infer_cli.config.values import parse_lifetime
from infer_cli.deployment.base import LIVE, Deployment, Status
from infer_cli.engines import engine_named
from infer_cli.errors import InferError, flag
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import Json
from infer_cli.planning.plan import Plan, Serving
from infer_cli.planning.quote import Quote
from infer_cli.reporting import Reporter, moment

RESTART_PATIENCE_SECONDS = 15 * 60


class Connection(NamedTuple):
    endpoint: Endpoint
    concurrency: int
    """For each host, or 0 if that must be found by trying."""
    patience: Patience
    price: Price | None = None
    deployment: Deployment | None = None
    is_fleet: bool = False
    copies: int = 1
    """Of the model, on each host."""
    label_field: str | None = None
    """How its engine is held to a list of labels, if that is known."""
    run_limits: RunLimits = RunLimits()
    sender: BedrockSender | None = None
    """Given by a service that has its own way to send, and its own pace."""


class ServedModel(NamedTuple):
    model_id: str
    """Whose answers these will be, for the journal."""
    model: str | None
    context: int | None = None


class Target(ABC):
    has_summary = False
    """Set once the batch has a result that gives its cost."""
    usd: float | None = None
    """The estimate for the rows that are to be sent, if there is one."""

    @abstractmethod
    def identify(self, needs: Needs) -> ServedModel:
        """Say what will answer, or refuse if it cannot. Starts nothing."""

    def whose_answers(self, work: Batch, served: ServedModel) -> str:
        """Return the id under which the batch's journal files this target's answers."""
        return served.model_id

    def describe(self) -> Json:
        """Say what is known of the model and its engine by now, for the manifest."""
        return {}

    def approve(self) -> None:  # noqa: B027 - a running deployment needs no approval
        """Do the checks and ask the question of `connect` now, ahead of a long wait."""

    @abstractmethod
    def connect(self) -> Connection: ...

    def release(self) -> None:  # noqa: B027 - a URL has nothing to release
        """Remove what the batch must not leave running."""


def usd_of(quote: Quote) -> float | None:
    return quote.candidate.cost if quote.candidate and quote.candidate.forecast else None


def described(serving: Serving, plan: Plan | None = None) -> Json:
    """Describe a model for the manifest. A deployment does not record its weights' source."""
    found = {"name": serving.model, "quant": serving.quant, "engine": serving.engine}
    if not plan or plan.serving.weights_id != serving.weights_id:
        return {**found, "weights": None, "revision": None}
    weights, commit = plan.weights, plan.hosting and plan.hosting.commit
    source = weights.s3 or weights.path or weights.repo or weights.tag
    return {**found, "weights": source, "revision": commit or (weights.repo and weights.revision)}


def _patience(deployment: Deployment, reporter: Reporter) -> Patience:
    told = {None, ""}

    def worth_waiting(seconds: float) -> bool:
        try:
            status = deployment.status()
        except InferError:
            return seconds < RESTART_PATIENCE_SECONDS
        if status.detail not in told:
            told.add(status.detail)
            reporter.note(str(status.detail))
        # The guard limits how long a replacement host may boot.
        replacing = status.state == "starting" and status.where != "local"
        return replacing or (status.state in LIVE and seconds < RESTART_PATIENCE_SECONDS)

    return worth_waiting


def _connection(deployment: Deployment, status: Status, reporter: Reporter) -> Connection:
    if status.state != "ready" or status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "")
    return Connection(
        deployment.endpoint(),
        in_flight_for(status.serving.parallel),
        _patience(deployment, reporter),
        Price(status.usd_per_hour),
        deployment,
        status.fleet,
        status.serving.copies,
        engine_named(status.serving.engine).label_field,
    )


def _connect(context: Context, deployment: Deployment, seen: Status | None) -> Connection:
    """Wait until it answers, unless `seen`, its status of a moment ago, says that it does."""
    if seen is None or seen.state != "ready":
        start_if_paused(context, deployment)
        deployment.wait(context.reporter)
        seen = ensure_ingress(context, deployment)
    return _connection(deployment, seen, context.reporter)


def _note_end(context: Context, deployment: Deployment, seen: Status | None) -> None:
    """Say when a borrowed deployment ends, since the batch will not extend it."""
    if seen and seen.stop_at and seen.state != "paused":
        context.reporter.note(
            f"{deployment.name} ends at {moment(seen.stop_at)}, and a batch that is still running "
            "stops then. `infer-cli extend` moves that time."
        )


def _served(serving: Serving, needs: Needs, reporter: Reporter) -> ServedModel:
    capabilities.note_confidence(needs, engine_named(serving.engine), reporter)
    return ServedModel(serving.weights_id, serving.model, serving.context)


def _served_by(status: Status, needs: Needs, reporter: Reporter) -> ServedModel:
    if status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "Try again shortly.")
    capabilities.check(needs, status.serving, status.engine_command)
    return _served(status.serving, needs, reporter)


def _is_anothers(left_over: Deployment) -> bool:
    """Tell whether a batch's host is another user's. Earlier releases did not record that."""
    return left_over.owner.kind != "you" and left_over.status().started_by is not None


class NamedTarget(Target):
    def __init__(self, context: Context, deployment: Deployment, down: bool) -> None:
        self.context, self.deployment, self.down = context, deployment, down
        self.seen: Status | None = None
        context.watched.append(deployment)

    def identify(self, needs: Needs) -> ServedModel:
        self.seen = self.deployment.status()
        return _served_by(self.seen, needs, self.context.reporter)

    def describe(self) -> Json:
        return described(self.seen.serving) if self.seen and self.seen.serving else {}

    def connect(self) -> Connection:
        _note_end(self.context, self.deployment, self.seen)
        return _connect(self.context, self.deployment, self.seen)

    def release(self) -> None:
        if self.down and not self.deployment.removed:
            self.deployment.down(self.context.reporter)


class ModelTarget(Target):
    """Borrows a deployment that already serves the model, or else starts its own.

    Its own is named after the output, so a batch that was killed finds it again and removes it.
    """

    def __init__(
        self,
        launcher: Launcher,
        draft: Draft,
        output: str,
        settings: BatchSettings,
        deadline: DeadlineWatch | None = None,
    ) -> None:
        self.deadline = deadline
        self.launcher, self.context, self.draft = launcher, launcher.context, draft
        self.keep, self.down, self.usd = settings.keep, settings.down, usd_of(launcher.quote)
        self.limits = GivenLimits.of(settings)._replace(budget=launcher.quote.options.budget)
        whole = output if is_remote(output) else Path(output).resolve()
        place = os.fsencode(f"{socket.gethostname()}:{whole}")
        self.name = matching.BATCH_PREFIX + hashlib.sha256(place).hexdigest()[:8]
        self.found: Deployment | None = None
        self.left_over: Deployment | None = None
        self.woken_at: float | None = None
        self._is_approved = False
        self.seen: Status | None = None

    def _find_left_over(self) -> Deployment | None:
        found = matching.named(self.context, self.name)
        if found and _is_anothers(found):
            from infer_cli.aws.ownership import machine_id

            # Two containers, or two users of one server, can have the same host name and output.
            self.name = f"{self.name}-{machine_id()[:6]}"
            return matching.named(self.context, self.name)
        return found

    def identify(self, needs: Needs) -> ServedModel:
        context, quote, wanted = self.context, self.launcher.quote, self.draft
        if quote.job and quote.job.deadline_seconds:  # only the quoted hosts would meet it
            wanted = Draft(
                quote.options, replace(quote.plan, fingerprints=wanted.plan.fingerprints)
            )
        self.left_over = self._find_left_over()
        if self.left_over and matching.suits(status := self.left_over.status(), self.draft):
            self.found, self.seen = self.left_over, status
        elif not quote.options.name:
            self.found = matching.any_that_suits(context, wanted)
        if not (self.keep or quote.options.name):
            self.launcher.quote = quote.named(self.name)
        elif not self.found:
            self.found = matching.suiting_by_name(context, quote.plan.name, wanted)
        context.watched.extend(filter(None, {self.found, self.left_over}))
        if self.found:
            self.seen = self.seen or self.found.status()
            return _served_by(self.seen, needs, context.reporter)
        capabilities.check_plan(needs, quote.plan)
        return _served(quote.plan.serving, needs, context.reporter)

    def describe(self) -> Json:
        plan = self.launcher.quote.plan
        return described((self.seen and self.seen.serving) or plan.serving, plan)

    def approve(self) -> None:
        if not (self.found or self.left_over or self.draft.options.local):
            self.launcher.prepare()
            self._is_approved = True

    def _hold_to_limits(self, found: Deployment, seen: Status) -> RunLimits:
        """Apply the given limits: to the batch's own deployment, or to this run on another's."""
        if seen.where == "local":
            return RunLimits()
        reporter, cap, given = self.context.reporter, self.launcher.quote.cap, self.limits
        unmet, spent = given.unmet(seen, time.time()), seen.usd_so_far or 0
        if found is self.left_over:
            from infer_cli.api.deploy import changes

            changes.tighten(found, unmet)
            if cap and not (seen.budget_usd or given.budget):
                with suppress(InferError):  # an old stack's limits are fixed, but the run's hold
                    changes.tighten(found, GivenLimits(budget=f"{spent + cap:.2f}"))
            reporter.note(cap_text(cap))
            return RunLimits(None, cap, spent, "started")
        if unmet.idle and not self.down:
            GivenLimits(idle=unmet.idle).check_met(
                seen, self.context.registry.flags(found), reporter
            )
        if held := given._replace(idle=None).named:
            reporter.note(f"This run is held to {flags(held)}. {found.name} keeps its own limits.")
        lifetime = parse_lifetime(given.ttl)
        run = RunLimits(lifetime and time.time() + lifetime, cap, spent)
        if seen.state == "paused" and not self.keep:
            return run._replace(role="woke")  # the question gives the cap
        reporter.note(cap_text(cap))
        return run

    def connect(self) -> Connection:
        if self.deadline:
            self.deadline.weigh_rows()
        made = self._connect()
        return made._replace(run_limits=made.run_limits._replace(deadline=self.deadline))

    def _connect(self) -> Connection:
        reporter = self.context.reporter
        if self.left_over and self.left_over is not self.found:
            self.left_over.down(reporter)
        if self.found and self.seen:
            reporter.note(f"Using {self.found.name}, which already serves this model.")
            run = self._hold_to_limits(self.found, self.seen)
            if run.role == "woke" and start_if_paused(self.context, self.found, run.budget):
                self.woken_at = time.time()
            if self.found is not self.left_over:
                _note_end(self.context, self.found, self.seen)
            if self.found is not self.left_over or self.seen.state == "ready":
                return _connect(self.context, self.found, self.seen)._replace(run_limits=run)
        else:
            run = RunLimits(budget=self.launcher.quote.cap if self.keep else None, role="started")
        started = (
            self.found or (self.launcher.create if self._is_approved else self.launcher.start)()
        )
        began = time.monotonic()
        started = self.launcher.wait(started)
        # Whatever --allow says, the batch itself must get in.
        made = _connection(started, ensure_ingress(self.context, started, ask=False), reporter)
        boot = time.monotonic() - began
        price = made.price and made.price._replace(boot_seconds=boot)
        return made._replace(price=price, run_limits=run)

    def release(self) -> None:
        own = [] if self.keep else [self.launcher.started, self.left_over]
        if self.down and self.found and self.found not in own:
            if self.draft.options.name or self.found.owner.kind == "you":
                own.append(self.found)
            else:
                self.context.reporter.note(
                    f"{self.found.name}, {self.found.owner.clause}, was not removed: "
                    f"{flag('down')} removes it only with {flag('name')}."
                )
        if self.launcher.started and self.has_summary:
            self.launcher.started.says_cost = False
        for deployment in own:
            if deployment and not deployment.removed:
                deployment.down(self.context.reporter)
        if self.woken_at and self.found and not self.found.removed:
            from infer_cli.api.deploy import lifecycle

            lifecycle.stop_again(self.context, self.found, self.woken_at)
