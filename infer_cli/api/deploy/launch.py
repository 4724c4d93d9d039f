"""Start the deployment that a quote describes, with consent before anything bills."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING

from infer_cli.api.call import Context
from infer_cli.api.deploy import matching
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.lookup import Move, Registry
from infer_cli.api.deploy.quote import alternatives_text, quote_text
from infer_cli.api.deploy.resolve import resolve
from infer_cli.deployment.base import KEPT, Deployment
from infer_cli.errors import BadInput, InferError, NoCapacity, NoConsent, flag
from infer_cli.local import deployment as local
from infer_cli.local.machine import wants_compiling
from infer_cli.planning.plan import Plan
from infer_cli.planning.quote import Quote
from infer_cli.reporting import Question, moment

if TYPE_CHECKING:
    from infer_cli.stacks.presets import Synthesised


def synthesised(plan: Plan) -> "Synthesised":
    """Make a plan's template and assets. Only this loads the CDK, which takes seconds."""
    from infer_cli.stacks.presets import synthesise

    return synthesise(plan)


class Launcher:
    """Launches one quote: in its own region or, if that has no capacity, in a fallback.

    `suggests` is False for a command that has no options with which to choose another host.
    """

    def __init__(
        self, context: Context, account: AccountContext, quote: Quote, suggests: bool = True
    ) -> None:
        self.context, self.account, self.quote, self._suggests = context, account, quote, suggests
        self.started: Deployment | None = None
        """Set even when starting was interrupted, if the deployment came to exist."""

    def start(self) -> Deployment:
        if self.quote.options.local:
            return self._start_here()
        self.prepare()
        return self.create()

    def namesake(self) -> Deployment | None:
        """Find the deployment that has this one's name. A job's region may not be named now."""
        name, place = self.quote.plan.name, self.account.registry
        if (found := matching.named(self.context, name)) or self.quote.options.local:
            return found
        return None if place in self.context.registry.named_regions else place.on_aws(name)

    def _replaceable(self) -> Deployment | None:
        """Find the ended deployment that has the name, and check that it may be removed."""
        if (old := self.namesake()) is None:
            return None
        if (state := old.status().state) in KEPT:
            raise InferError(f"{old.name} is already running.")
        options = self.quote.options
        if options.name or options.job_name or state == "stopping" or old.owner.kind == "you":
            return old
        # One that has failed still has an address and a key, which its owner may want.
        described = f"{old.name}, {old.owner.clause}, is {state}"
        if not self.context.consent.is_given_for_others(f"{described}. Replace it?"):
            place = self.context.registry.flags(old)
            raise BadInput(
                f"{described}, and has the name that this one would get.",
                f"Choose another {flag('name')}, or remove it: infer-cli down {old.name} {place}",
            )
        return old

    def _start_here(self) -> Deployment:
        context, quote = self.context, self.quote
        if old := self._replaceable():
            old.down(context.reporter)
        if build := self._faster_build():
            options = replace(quote.asked, build=build)
            self.quote = resolve(context, self.account, options, quote.demand).named(
                quote.plan.name
            )
        context.reporter.note(quote_text(self.quote))
        self.started = local.start(self.quote.plan, context.reporter)
        context.watched.append(self.started)
        return self.started

    def _faster_build(self) -> str | None:
        """Ask a person at a terminal whether to compile the engine, and if so return that build."""
        plan, consent = self.quote.plan, self.context.consent
        offer, confirm = plan.engine.faster_build(plan.build), consent.confirm
        asks = self.context.is_command and not (self.quote.options.build or consent.yes)
        if not (asks and offer and confirm):
            return None
        build, question = offer
        return build if wants_compiling(lambda: confirm(Question(question))) else None

    def prepare(self) -> None:
        """Run the preflight, get consent, and remove an ended deployment that has the name."""
        from infer_cli.aws.bucket import Bucket

        self._approve(old := self._replaceable())
        if old:
            old.down(self.context.reporter)
        if self.quote.plan.aws.uses_bucket:
            Bucket(self.account.registry.account).ensure()

    def _approve(self, old: Deployment | None) -> None:
        from infer_cli.api.deploy import preflight
        from infer_cli.aws import launch
        from infer_cli.aws.connect import access

        context, account, options, plan = (
            self.context,
            self.account,
            self.quote.options,
            self.quote.plan,
        )
        if not (options.private or options.allow or options.job_name):
            plan = replace(plan, hosting=replace(plan.aws, allow=(access.caller_network(),)))
        replaced = old if old and old.region == account.region else None
        launch.check_name(account.registry.account, plan.name, replaced)
        if plan.aws.webui:
            self._check_saved_chats(plan.name)
        # What is about to be removed would count against these quotas.
        skipped = (*context.skipped_checks, *(("vpcs", "addresses") if replaced else ()))
        found = preflight.run(account, self.quote if self._suggests else None, plan, skipped)
        preflight.raise_on_errors(found, context.reporter)
        self.quote = self.quote._replace(plan=(plan := account.preflight.confirmed(plan)))
        context.reporter.note(details := quote_text(self.quote))
        cap = self.quote.cap or plan.aws.limits.budget
        hourly = plan.aws.largest.usd_per_hour
        context.consent.to_spend(Question("Start it?", details, hourly, cap))

    def _check_saved_chats(self, name: str) -> None:
        """Say that chats saved under this name are restored. Ask first if they are another's."""
        from infer_cli.aws.bucket import Bucket
        from infer_cli.aws.chats import SavedChats

        if (saved := SavedChats.find(Bucket(self.account.registry.account), name)) is None:
            return
        if not self.quote.options.name and (owner := saved.owner).kind != "you":
            said = f"S3 holds the chats of an earlier {name}, {owner.clause}."
            if not self.context.consent.is_given_for_others(f"{said} Take them over?"):
                raise BadInput(
                    said,
                    f"Choose another {flag('name')}. If they are yours, add {flag('name', name)}.",
                )
        self.context.reporter.note(f"It restores the chats saved at {moment(saved.saved_at)}.")

    def create(self) -> Deployment:
        """Create the stack, after `prepare`. Billing starts here."""
        from infer_cli.aws import chats, launch
        from infer_cli.aws.bucket import Bucket
        from infer_cli.aws.deployment import remote_of

        plan, place, reporter = self.quote.plan, self.account.registry, self.context.reporter
        account = place.account
        started: Deployment | None = None
        if plan.aws.webui:
            chats.note_owner(Bucket(account), plan.name)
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

    def wait(self, deployment: Deployment, until_ready: bool = True) -> Deployment:
        """Wait for a deployment, and return it or the one that took its place in a fallback region.

        Without `until_ready`, wait only until its region is certain.
        """
        context = self.context
        if not (until_ready or context.registry.fallbacks):
            return deployment
        untried = [] if self.quote.options.local else context.registry.named_regions
        while True:
            try:
                (deployment.wait if until_ready else deployment.wait_for_launch)(context.reporter)
                return deployment
            except NoCapacity as error:
                if not deployment.removed:
                    raise
                untried = [p for p in untried if p.account.region != deployment.region]
                if (moved := self._start_elsewhere(untried)) is None:
                    others = (
                        alternatives_text(self.quote) if self._suggests and self.started else ""
                    )
                    raise NoCapacity(error.message, error.fix + others) from None
                deployment = moved

    def _start_elsewhere(self, untried: list[Registry]) -> Deployment | None:
        """Start in the first of these regions that passes its checks, taking each off the list."""
        reporter, home, quote = self.context.reporter, self.account, self.quote
        while untried:
            self.account = AccountContext(place := untried.pop(0), "full")
            reporter.note(f"Trying {place.account.region} instead.")
            try:
                there = resolve(self.context, self.account, quote.same_model, quote.demand)
                self.quote = there.capped(quote.options.budget, quote.cap).named(quote.plan.name)
                self.prepare()
            except NoConsent:
                raise
            except InferError as error:
                reporter.note(f"{place.account.region} is left out. {error.message}")
                self.account, self.quote = home, quote
            else:
                return self.create()
        return None
