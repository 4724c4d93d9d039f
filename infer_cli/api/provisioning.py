"""Find or start the deployment that was asked for, with consent before anything bills."""

import contextlib
import logging
import shlex
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from infer_cli.api.context import Context, Question
from infer_cli.api.descriptions import cap_text, plan_text
from infer_cli.api.moves import Move
from infer_cli.api.registry import Registry
from infer_cli.api.remarks import remarks
from infer_cli.api.resolving import Draft, Resolver
from infer_cli.config.options import DEPLOYMENT_OPTIONS, Options
from infer_cli.deployment.base import KEPT, Deployment, Status, differences
from infer_cli.errors import BadInput, InferError, NoCapacity, NoConsent
from infer_cli.local import deployment as local
from infer_cli.local import native
from infer_cli.naming import JOB_DEPLOYMENT_PREFIX
from infer_cli.planning.plan import Plan
from infer_cli.reporting import moment

if TYPE_CHECKING:
    from infer_cli.stacks.synth import Synthesised

log = logging.getLogger(__name__)
BATCH_PREFIX, LIVE_CHECK_PREFIX = "batch-", "live-check-"
Prepare = Callable[[Registry], None]


def synthesised(plan: Plan) -> "Synthesised":
    """The CDK takes seconds to load, so only a deployment loads it."""
    from infer_cli.stacks.synth import synthesise

    return synthesise(plan)


def _as_flags(options: Options) -> str:
    words = []
    for option in DEPLOYMENT_OPTIONS:
        if option.name != "name" and (value := getattr(options, option.name)):
            for item in value if isinstance(value, tuple) else [value]:
                words += [option.flag] if item is True else [option.flag, str(item)]
    return shlex.join(words)


def _cost_of_switching(found: Deployment) -> str:
    said = [
        "Switching gives up its address, key and certificate, so every client needs the new ones."
        if found.region
        else "Switching gives up its address and key, so every client needs the new ones."
    ]
    if found.owner.kind != "you":
        said.append(f"It removes a deployment {found.owner.clause}.")
    return " ".join(filter(None, [*said, found.loses_on_removal]))


class Provisioner:
    """`suggests` is False for a command that has no flags with which to choose another host."""

    def __init__(self, context: Context, resolver: Resolver, suggests: bool = True) -> None:
        self.context, self.resolver, self._suggests = context, resolver, suggests
        self._local = resolver.asked.options.local
        self.started: Deployment | None = None
        """Set even when starting was interrupted, if the deployment came to exist."""
        self._prepare: Prepare = lambda registry: None

    @cached_property
    def aws(self) -> Registry:
        """The registry, once the region and the login are known to work."""
        from infer_cli.api import preflight

        registry = self.context.registry
        preflight.raise_on_errors(preflight.check_login(registry), self.context.reporter)
        return registry

    @property
    def _wanted(self) -> Draft:
        """Any running deployment is as good as the cheapest, unless a deadline sets the size."""
        return self.resolver.settled if self.resolver.sized else self.resolver.asked

    def named(self, name: str) -> Deployment | None:
        if self._local:
            return local.find(name)
        # A job may lie in a region that an earlier command named.
        place, found = self.resolver.account.registry, self.aws.in_named_regions(name)
        return found or (None if place in self.aws.named_regions else place.on_aws(name))

    def suits(self, status: Status, wanted: Draft | None = None) -> bool:
        options, plan = wanted or self._wanted
        reasons = differences(status, plan, options) if status.state in KEPT else [status.state]
        log.debug(
            "%s %s.", status.name, f"does not suit: {'; '.join(reasons)}" if reasons else "suits"
        )
        return not reasons

    def any_that_suits(self) -> Deployment | None:
        """Leaves out those of a batch, a job or a check, which may be removed at any moment."""
        running = local.find_all(self.context.reporter) if self._local else self.aws.all_on_aws()
        running.sort(key=lambda found: found.name != self._wanted.plan.name)
        passing = (BATCH_PREFIX, LIVE_CHECK_PREFIX, JOB_DEPLOYMENT_PREFIX)
        lasting = (found for found in running if not found.name.startswith(passing))
        suiting = [(s.state == "paused", f) for f in lasting if self.suits(s := f.status())]
        return min(suiting, key=lambda pair: pair[0])[1] if suiting else None

    def existing(self) -> Deployment | None:
        """What to attach to. Raises if a different deployment has the name."""
        options, plan = self._wanted
        if options.name is None:
            if found := self.any_that_suits():
                return found
            options, plan = self.resolver.settled  # the default name follows the kind of host
        found = self.named(plan.name)
        if found is None or (status := found.status()).state not in KEPT:
            return None
        # A stack has no record in its first seconds.
        while status.serving is None and status.state == "starting":
            time.sleep(2)
            status = found.status()
        if status.state in KEPT and (reasons := differences(status, plan, options)):
            flags = self.context.registry.flags(found)
            again = f"infer-cli up {_as_flags(options)} {flags}"
            how = "there, stopped" if status.state == "paused" else "running"
            raise BadInput(
                f"{found.name} is already {how}, and {'; '.join(reasons)}.",
                f"To run both: {again} --name {found.name[:38]}-2\n"
                f"To switch: infer-cli down {found.name} {flags} && {again} --name {found.name}\n"
                + _cost_of_switching(found),
            )
        return found if status.state in KEPT else None

    def start(
        self,
        name: str | None = None,
        prepare: Prepare = lambda registry: None,
    ) -> Deployment:
        """A deployment that has the name and has ended is removed first.

        `prepare` is called in each region, after the user has agreed and before anything bills.
        """
        name = name or self.resolver.settled.plan.name
        old, reporter = self.named(name), self.context.reporter
        if old:
            self._check_replaceable(old)
        if not self._local:
            self._prepare = prepare
            return self._create(self._approved(name, old), old)
        if old:
            old.down(reporter)
        plan = self.resolver.resolve(name=name, build=self._build())[1]
        reporter.note(plan_text(plan))
        self.started = local.start(plan, reporter)
        self.context.watched.append(self.started)
        return self.started

    def _check_replaceable(self, old: Deployment) -> None:
        """One that has failed still has an address and a key, which its owner may want."""
        if (state := old.status().state) in KEPT:
            raise InferError(f"{old.name} is already running.")
        options = self.resolver.asked.options
        if options.name or options.job_name or state == "stopping" or old.owner.kind == "you":
            return
        described = f"{old.name}, {old.owner.clause}, is {state}"
        if not self.context.consent.is_given_for_others(f"{described}. Replace it?"):
            flags = self.context.registry.flags(old)
            raise BadInput(
                f"{described}, and has the name that this one would get.",
                f"Choose another --name, or remove it: infer-cli down {old.name} {flags}",
            )

    def _build(self) -> str | None:
        """Only a person at a terminal is offered the wait for a compiler."""
        (options, plan), (yes, confirm) = self.resolver.asked, self.context.consent
        offer = plan.engine.faster_build(plan.build)
        if options.build or yes or not (offer and confirm and self.context.is_command):
            return options.build
        return offer[0] if native.is_wanted(lambda: confirm(Question(offer[1]))) else None

    def wait(self, deployment: Deployment, only_launch: bool = False) -> Deployment:
        """Wait until it answers, or until one that takes its place in a fallback region does."""
        reporter, places = self.context.reporter, self.context.registry
        untried = [] if self._local else places.named_regions
        while True:
            try:
                (deployment.wait_for_launch if only_launch else deployment.wait)(reporter)
                return deployment
            except NoCapacity as error:
                if not deployment.removed:
                    raise
                untried = [p for p in untried if p.account.region != deployment.region]
                if (moved := self._start_elsewhere(deployment.name, untried)) is None:
                    raise self._with_alternatives(error) from None
                deployment = moved

    def settle(self, deployment: Deployment) -> Deployment:
        """For a caller that does not wait. With fallbacks, only a launch decides the region."""
        return self.wait(deployment, True) if self.context.registry.fallbacks else deployment

    def _with_alternatives(self, error: NoCapacity) -> NoCapacity:
        if not (self._suggests and self.started):
            return error
        others = self.resolver.chooser.alternatives(*self.resolver.settled)
        return NoCapacity(error.message, error.fix + others)

    def _start_elsewhere(self, name: str, untried: list[Registry]) -> Deployment | None:
        """In the first of these regions that passes its checks. Each is taken off the list."""
        reporter, before = self.context.reporter, self.resolver
        while untried:
            place = untried.pop(0)
            reporter.note(f"Trying {place.account.region} instead.")
            self.resolver = before.in_region(place)
            try:
                plan = self._approved(name, None)
            except NoConsent:
                raise
            except InferError as error:
                reporter.note(f"{place.account.region} is left out. {error.message}")
                self.resolver = before
            else:
                return self._create(plan, None)
        return None

    def _check_saved_chats(self, place: Registry, name: str) -> None:
        """A new host restores the chats that are saved under its name."""
        from infer_cli.aws.bucket import Bucket
        from infer_cli.aws.chats import SavedChats

        if (saved := SavedChats.find(Bucket(place.account), name)) is None:
            return
        if not self.resolver.asked.options.name and (owner := saved.owner).kind != "you":
            said = f"S3 holds the chats of an earlier {name}, {owner.clause}."
            if not self.context.consent.is_given_for_others(f"{said} Take them over?"):
                raise BadInput(
                    said, f"Choose another --name. If they are yours, add --name {name}."
                )
        self.context.reporter.note(f"It restores the chats saved at {moment(saved.saved_at)}.")

    def _approved(self, name: str, old: Deployment | None) -> Plan:
        """The plan, once it has passed the preflight and the user has agreed to it."""
        from infer_cli.api import preflight
        from infer_cli.aws import launch
        from infer_cli.aws.connect import access

        context, account, asked = self.context, self.resolver.account, self.resolver.asked.options
        found_out: dict[str, Any] = {}
        if asked.internal:
            found_out = access.inside(account.registry.account, asked)
        elif not (asked.private or asked.allow or asked.job_name):
            found_out = {"allow": (access.caller_network(),)}
        options, plan = self.resolver.resolve(name=name, **found_out)
        replaced = old if old and old.region == account.region else None
        launch.check_name(account.registry.account, name, replaced)
        if plan.aws.webui:
            self._check_saved_chats(account.registry, name)
        # What is about to be removed would count against these quotas.
        skipped = (*context.skipped_checks, *(("vpcs", "addresses") if replaced else ()))
        found = preflight.run(account, options if self._suggests else None, plan, skipped)
        preflight.raise_on_errors(found, context.reporter)
        plan = account.preflight.confirmed(plan)
        resolver = self.resolver
        lines = [plan_text(plan, resolver.is_batch), *remarks(resolver.chooser, options, plan)]
        lines += [cap_text(resolver.cap, resolver.keeps)] * resolver.is_batch
        context.reporter.note(details := "\n".join(lines))
        cap = resolver.cap or plan.aws.limits.budget
        context.consent.to_spend(Question("Start it?", details, plan.usd_per_hour, cap))
        return plan

    def _create(self, plan: Plan, old: Deployment | None) -> Deployment:
        from infer_cli.aws import chats, launch
        from infer_cli.aws.bucket import Bucket
        from infer_cli.aws.deployment import remote_of

        place, reporter = self.resolver.account.registry, self.context.reporter
        account = place.account
        started: Deployment | None = None
        if old:
            old.down(reporter)
        if plan.aws.uses_bucket:
            Bucket(account).ensure()
        if plan.aws.webui:
            chats.note_owner(Bucket(account), plan.name)
        self._prepare(place)
        reporter.note(f"Creating the stack {plan.name} in {account.region}.")
        stack = synthesised(plan)
        try:
            started = launch.create(account, plan, stack, reporter)
        except BaseException as error:
            if launch.may_have_been_created(error):
                reporter.note(f"The stack may exist. Check: infer-cli ls {account.flags}")
                with contextlib.suppress(InferError):
                    started = place.on_aws(plan.name)
            raise
        finally:
            if started:
                self.started = started
                self.context.watched.append(started)
                move = Move(plan.name, account.region, remote_of(started).stack_id)
                self.context.registry.moves("deployment").note(move)
        return started
