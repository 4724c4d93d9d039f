"""Find or start the deployment that a command asks for, asking before anything bills."""

import contextlib
import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from infer_cli.api.registry import Registry
from infer_cli.cli import checkup
from infer_cli.cli.choosing import Chooser
from infer_cli.cli.console import Console
from infer_cli.cli.recall import with_tuning
from infer_cli.cli.site import Site
from infer_cli.cli.views import deployments
from infer_cli.config.options import Options
from infer_cli.deployment.base import LIVE, Deployment, Status, differences
from infer_cli.errors import BadInput, InferError
from infer_cli.local import deployment as local
from infer_cli.naming import JOB_DEPLOYMENT_PREFIX
from infer_cli.planning.checks import flag
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import make_plan, plan_on_aws
from infer_cli.planning.ranking import JobFor

BATCH_PREFIX, LIVE_CHECK_PREFIX = "batch-", "live-check-"
ADMISSION_SECONDS = 20


class Provisioner:
    def __init__(self, console: Console, registry: Registry, options: Options, yes: bool) -> None:
        self.console, self.registry, self.yes = console, registry, yes
        self.site = Site(registry, online=not options.local)
        self.site.lend_token(options)
        self.options, self.plan = options, make_plan(options)
        self.job_for: JobFor = lambda _: None
        """What a batch has left to do."""
        self.before_launch: Callable[[], None] = lambda: None
        """Called once the user has agreed, and before anything bills."""
        self.started: Deployment | None = None
        """Set even when starting was interrupted, if the deployment came to exist."""
        self.offers_alternatives = True
        """False for a command that has no flags to choose another host with."""

    @cached_property
    def chooser(self) -> Chooser:
        return self.site.chooser(self.options, self.job_for)

    def change(self, **options: Any) -> None:
        self.options = replace(self.options, **options)
        self.plan = make_plan(self.options)

    def priced(self, site: Site) -> Plan:
        return plan_on_aws(self.options, site.prices, site.region or site.prices.region)

    def settle(self) -> None:
        """Make --cheapest's choice, with the account's prices and quotas."""
        if self.options.cheapest:
            self.options = self.chooser.cheapest(self.options)
            self.plan = make_plan(self.options)

    @cached_property
    def aws(self) -> Registry:
        """Once the region and the login are known to work."""
        checkup.insist(checkup.signed_in(self.registry)[0], self.console)
        return self.registry

    def named(self, name: str) -> Deployment | None:
        return local.find(name) if self.options.local else self.aws.on_aws(name)

    def suits(self, status: Status) -> bool:
        return status.state in LIVE and not differences(status, self.plan, self.options)

    def any_that_suits(self) -> Deployment | None:
        """Those that belong to a running batch or check may vanish at any moment."""
        pool = local.find_all() if self.options.local else self.aws.all_on_aws()
        pool.sort(key=lambda found: found.name != self.plan.name)
        lasting = (
            found
            for found in pool
            if not found.name.startswith((BATCH_PREFIX, LIVE_CHECK_PREFIX, JOB_DEPLOYMENT_PREFIX))
        )
        return next((found for found in lasting if self.suits(found.status())), None)

    def existing(self) -> Deployment | None:
        """What to attach to. Raises if something else has the name."""
        if self.options.name is None and (found := self.any_that_suits()):
            return found
        if self.options.name is None:
            self.settle()  # the default name follows the kind of host
        found = self.named(self.plan.name)
        if found is None or (status := found.status()).state not in LIVE:
            return None
        # A stack in its first seconds has no record yet.
        while status.serving is None and status.state == "starting":
            time.sleep(2)
            status = found.status()
        if status.state in LIVE and (reasons := differences(status, self.plan, self.options)):
            flags = self.registry.flags(found)
            again = f"infer-cli up {shlex.join(self._as_flags())} {flags}"
            raise BadInput(
                f"{found.name} is already running, and {'; '.join(reasons)}.",
                f"To switch: infer-cli down {found.name} {flags} && {again} --name {found.name}\n"
                f"To run both: {again} --name {found.name[:38]}-2",
            )
        return found if status.state in LIVE else None

    def _as_flags(self) -> list[str]:
        words = []
        for key, value in vars(self.options).items():
            if key not in ("name", "local") and value:
                for item in value if isinstance(value, tuple) else [value]:
                    words += [flag(key)] if item is True else [flag(key), str(item)]
        return words

    def start(self, name: str, replace_live: bool = True) -> Deployment:
        """Whatever has the name must be dead or the caller's own: it is removed first."""
        self.settle()
        options, old = replace(self.options, name=name), self.named(name)
        if old and not replace_live and old.status().state in LIVE:
            raise InferError(f"{name} is already running.")
        options = with_tuning(options, self.plan, self.console)
        if options.local:
            if old:
                old.down(self.console)
            plan = make_plan(options)
            self.console.note(deployments.plan_text(plan, "local"))
            self.started = local.start(plan, self.console)
            self.console.watched.append(self.started)
            return self.started
        return self._start_on_aws(options, old)

    def _confirm(self, options: Options, plan: Plan) -> None:
        self.console.note(deployments.plan_text(plan, self.registry.account.region))
        for line in self.chooser.remarks(options, plan):
            self.console.note(line)
        self.console.consent("Start it?", self.yes)

    def _start_on_aws(self, options: Options, old: Deployment | None) -> Deployment:
        from infer_cli.aws import access, launch
        from infer_cli.aws.bucket import Bucket

        account, site = self.registry.account, self.site
        if not (options.private or options.allow or options.job_name):
            options = replace(options, allow=(access.caller_network(),))
        plan = plan_on_aws(options, site.prices, account.region)
        launch.check_name(account, plan.name, old)
        # What is about to be removed would count against the quotas.
        freed = ("vpcs", "addresses") if old else ()
        skipped = (*self.console.skipped_checks, *freed)
        asked = options if self.offers_alternatives else None
        checkup.insist(checkup.examine(site, asked, plan, skipped), self.console)
        self._confirm(options, plan)
        if old:
            old.down(self.console)
        if plan.aws.cache_weights:
            Bucket(account).ensure()
        self.before_launch()
        self.console.note(f"Creating the stack {plan.name} in {account.region}.")
        from infer_cli.stacks.synth import synthesise

        found = site.preflight
        plan = replace(
            plan, hosting=replace(plan.aws, zone_ids=tuple(found.zones or ()), commit=found.commit)
        )
        stack = synthesise(plan)
        try:
            self.started = made = launch.create(account, plan, stack, self.console)
            if self.offers_alternatives:
                made.alternatives = lambda: self.chooser.alternatives(options, plan)
        except BaseException as error:
            if launch.may_have_been_created(error):
                self.console.note(f"The stack may exist. Check: infer-cli ls {account.flags}")
                with contextlib.suppress(InferError):
                    self.started = self.named(plan.name)
            raise
        finally:
            self.console.watched += filter(None, [self.started])
        return self.started


def open_way(deployment: Deployment, console: Console, allow: tuple[str, ...], yes: bool) -> Status:
    """Admit `allow` to a ready deployment, or else offer to admit this machine."""
    status = deployment.status()
    if status.where == "local" or status.private or (status.state == "ready" and not allow):
        return status
    from infer_cli.aws import access
    from infer_cli.aws.deployment import remote_of

    remote = remote_of(deployment)
    if allow:
        access.admit(remote, allow)
    else:
        caller = access.caller_network()
        if not access.covers(access.admitted(remote), caller):
            if not (yes or console.agrees(f"Admit this machine, {caller}, to {deployment.name}?")):
                return status
            access.admit(remote, [caller])
            console.note(f"Admitted {caller}.")
    deadline = time.monotonic() + (0 if allow else ADMISSION_SECONDS)
    while (status := deployment.status()).state == "unreachable" and time.monotonic() < deadline:
        time.sleep(1)
    return status
