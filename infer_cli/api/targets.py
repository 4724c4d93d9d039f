"""What a batch runs on: a deployment, or a model to be started. A URL is in `url_target`."""

import hashlib
import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.api import capabilities, typed_limits
from infer_cli.api.capabilities import Needs
from infer_cli.api.context import Context
from infer_cli.api.descriptions import cap_text
from infer_cli.api.ingress import ensure_ingress
from infer_cli.api.provisioning import BATCH_PREFIX, Provisioner
from infer_cli.api.typed_limits import RunLimits
from infer_cli.api.waking import start_if_paused
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.send.runner import Patience, in_flight_for
from infer_cli.batch.storage import is_remote
from infer_cli.batch.tally import Price
from infer_cli.config.option import flags
from infer_cli.deployment.base import LIVE, Deployment, Status
from infer_cli.engines import engine_named
from infer_cli.errors import InferError
from infer_cli.http.client import Endpoint
from infer_cli.planning.plan import Serving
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


class ServedModel(NamedTuple):
    model_id: str
    """Whose answers these will be, for the journal."""
    model: str | None
    context: int | None = None


class Target(ABC):
    @abstractmethod
    def identify(self, needs: Needs) -> ServedModel:
        """Say what will answer, or refuse if it cannot. Starts nothing."""

    def whose_answers(self, work: Batch, served: ServedModel) -> str:
        """The id under which the batch's journal files this target's answers."""
        return served.model_id

    @abstractmethod
    def connect(self) -> Connection: ...

    def release(self) -> None:  # noqa: B027 - a URL has nothing to release
        """Remove what the batch must not leave running."""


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
    """`seen` is its status of a moment ago. Each look at a stack takes several calls to AWS."""
    if seen is None or seen.state != "ready":
        start_if_paused(context, deployment)
        deployment.wait(context.reporter)
        seen = ensure_ingress(context, deployment)
    return _connection(deployment, seen, context.reporter)


def _note_end(context: Context, deployment: Deployment, seen: Status | None) -> None:
    """A batch does not extend a deployment that it did not start."""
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
    """Earlier releases did not record who started a batch's host, so only its name can tell."""
    return left_over.owner.kind != "you" and left_over.status().started_by is not None


class NamedTarget(Target):
    def __init__(self, context: Context, deployment: Deployment, down: bool) -> None:
        self.context, self.deployment, self.down = context, deployment, down
        self.seen: Status | None = None
        context.watched.append(deployment)

    def identify(self, needs: Needs) -> ServedModel:
        self.seen = self.deployment.status()
        return _served_by(self.seen, needs, self.context.reporter)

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

    def __init__(self, provisioner: Provisioner, output: str, given: Mapping[str, Any]) -> None:
        self.provisioner, self.context = provisioner, provisioner.context
        self.keep, self.down = "keep" in given, "down" in given
        self.typed = typed_limits.typed_in(given)
        whole = output if is_remote(output) else Path(output).resolve()
        place = os.fsencode(f"{socket.gethostname()}:{whole}")
        self.name: str | None = BATCH_PREFIX + hashlib.sha256(place).hexdigest()[:8]
        self.found: Deployment | None = None
        self.left_over: Deployment | None = None
        self.woken_at: float | None = None
        self.seen: Status | None = None

    def identify(self, needs: Needs) -> ServedModel:
        provisioner, asked = self.provisioner, self.provisioner.resolver.asked
        self.left_over = provisioner.named(str(self.name))
        if self.left_over and _is_anothers(self.left_over):
            from infer_cli.aws.ownership import machine_id

            # Two containers, or two users of one server, can have the same host name and output.
            self.name = f"{self.name}-{machine_id()[:6]}"
            self.left_over = provisioner.named(self.name)
        if self.left_over and provisioner.suits(status := self.left_over.status(), asked):
            self.found, self.seen = self.left_over, status
        elif self.keep or asked.options.name:
            self.found, self.name = provisioner.existing(), None
        else:
            self.found = provisioner.any_that_suits()
        self.context.watched.extend(filter(None, {self.found, self.left_over}))
        if self.found:
            self.seen = self.seen or self.found.status()
            return _served_by(self.seen, needs, self.context.reporter)
        plan = provisioner.resolver.settled.plan
        capabilities.check_plan(needs, plan)
        return _served(plan.serving, needs, self.context.reporter)

    def _hold_to_limits(self, found: Deployment, seen: Status) -> RunLimits:
        """Its own deployment takes the typed limits. On another's, they hold for this run."""
        if seen.where == "local":
            return RunLimits()
        reporter, cap = self.context.reporter, self.provisioner.resolver.cap
        unmet, spent = typed_limits.unmet(seen, self.typed, time.time()), seen.usd_so_far or 0
        if found is self.left_over:
            from infer_cli.api import changes

            changes.tighten(found, unmet)
            if cap and not (seen.budget_usd or "budget" in self.typed):
                with suppress(
                    InferError
                ):  # an old one's limits are fixed, and the run's still hold
                    changes.tighten(found, {"budget": f"{spent + cap:.2f}"})
            reporter.note(cap_text(cap))
            return RunLimits(None, cap, spent, "started")
        if "idle" in unmet and not self.down:
            place = self.context.registry.flags(found)
            typed_limits.refuse_if_unmet(seen, {"idle": unmet["idle"]}, place, reporter)
        if held := [name for name in self.typed if name != "idle"]:
            reporter.note(f"This run is held to {flags(held)}. {found.name} keeps its own limits.")
        run = RunLimits(typed_limits.run_ends(self.typed), cap, spent)
        if seen.state == "paused" and not self.keep:
            return run._replace(role="woke")  # the question gives the cap
        reporter.note(cap_text(cap))
        return run

    def connect(self) -> Connection:
        reporter, resolver = self.context.reporter, self.provisioner.resolver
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
            run = RunLimits(budget=resolver.cap if resolver.keeps else None, role="started")
        started = self.found or self.provisioner.start(self.name)
        began = time.monotonic()
        started = self.provisioner.wait(started)
        # Whatever --allow says, the batch itself must get in.
        made = _connection(started, ensure_ingress(self.context, started, ask=False), reporter)
        boot = time.monotonic() - began
        price = made.price and made.price._replace(boot_seconds=boot)
        return made._replace(price=price, run_limits=run)

    def release(self) -> None:
        own = [] if self.keep else [self.provisioner.started, self.left_over]
        if self.down and self.found and self.found not in own:
            if self.provisioner.resolver.asked.options.name or self.found.owner.kind == "you":
                own.append(self.found)
            else:
                self.context.reporter.note(
                    f"{self.found.name}, {self.found.owner.clause}, was not removed: "
                    "--down removes it only with --name."
                )
        for deployment in own:
            if deployment and not deployment.removed:
                deployment.down(self.context.reporter)
        if self.woken_at and self.found and not self.found.removed:
            from infer_cli.api import service

            service.stop_again(self.context, self.found, self.woken_at)
