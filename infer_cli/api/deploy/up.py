"""`up`: start a model or attach to one, or only show what would be deployed."""

from dataclasses import replace
from pathlib import Path

from infer_cli.api.call import Caller, Context
from infer_cli.api.cleanup import on_failure
from infer_cli.api.deploy import capabilities, matching
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.connect import ensure_ingress, start_if_paused
from infer_cli.api.deploy.launch import Launcher, synthesised
from infer_cli.api.deploy.limits import GivenLimits
from infer_cli.api.deploy.quote import remarks
from infer_cli.api.deploy.resolve import Draft, plan_input, resolve
from infer_cli.api.handle import DeploymentHandle
from infer_cli.api.results import Preview, attaching, plan_fields
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.config.settings import UpSettings
from infer_cli.deployment.base import Deployment, Status
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.planning.hardware import check_offered


def up(caller: Caller, context: Context, settings: UpSettings) -> DeploymentHandle:
    if settings.out:
        raise BadInput(f"{flag('out')} goes with {flag('dry_run')}.")
    account = AccountContext(context.registry, "full")
    draft = _draft(context, account, settings)
    if settings.name:
        found = matching.suiting_by_name(context, draft.plan.name, draft)
    else:
        found = matching.any_that_suits(context, draft)
    launcher = Launcher(context, account, resolve(context, account, draft.options))
    if not (found or settings.name):  # the default name follows the kind of host that was chosen
        found = matching.suiting_by_name(context, launcher.quote.plan.name, draft)
    with on_failure(lambda: _abandon(context, launcher.started), context.reporter):
        if found:
            _attach(context, found, settings)
        found = launcher.wait(found or launcher.start(), until_ready=not settings.no_wait)
        status = found.status() if settings.no_wait else _admit(context, found, draft)
        is_new, is_named = bool(launcher.started), bool(settings.name)
        handle = DeploymentHandle(caller, context, found, status, is_new, is_named)
        # With --allow, this machine may be shut out on purpose.
        if status.state != "ready" and not (settings.no_wait or settings.allow):
            with attaching(handle):
                raise InferError(status.detail or f"{status.name} is {status.state}.")
    return handle


def preview(context: Context, settings: UpSettings) -> Preview:
    """Show what `up` would deploy, without calling AWS."""
    registry, where, written = context.registry, "local", []
    if settings.local and settings.out:
        raise BadInput(
            "A local plan has no template or user-data.",
            f"Leave {flag('out')} or {flag('local')} out.",
        )
    if not settings.local:
        from infer_cli.aws.account import configured_region

        where = configured_region(registry.region, registry.profile) or DEFAULT_REGION
    account = AccountContext(replace(registry, region=where), "none")
    quote = resolve(context, account, _draft(context, account, settings).options)
    plan = quote.plan
    if plan.hosting and "zones" not in context.skipped_checks:
        check_offered(plan.aws.required_types, where)
    for line in remarks(quote):
        context.reporter.note(line)
    if settings.out:
        folder = Path(settings.out)
        written = [str(path) for path in synthesised(plan).write(plan, folder)]
        context.reporter.note(
            f"Wrote the template and the {len(written) - 1} files that it deploys to {folder}."
        )
    return Preview({**plan_fields(plan), "where": where, "files": written}, _plan=plan)


def _draft(context: Context, account: AccountContext, settings: UpSettings) -> Draft:
    draft = Draft.of(plan_input(context, account, settings))
    if draft.plan.weights.embeds:
        draft = draft.for_embeddings()
        capabilities.check_plan(capabilities.Needs(embeddings=True), draft.plan)
    return draft


def _attach(context: Context, found: Deployment, settings: UpSettings) -> None:
    context.watched.append(found)
    status = found.status()
    model = status.serving.model if status.serving else "the model"
    context.reporter.note(f"Attaching to {found.name}, which already has {model}.")
    GivenLimits.of(settings).check_met(status, context.registry.flags(found), context.reporter)
    start_if_paused(context, found)


def _admit(context: Context, deployment: Deployment, draft: Draft) -> Status:
    """Let the user's addresses in, once the deployment's other hosts have had time to boot."""
    hosting = draft.plan.hosting
    deployment.wait_for_rest(context.reporter)
    status = ensure_ingress(context, deployment, hosting.allow if hosting else ())
    if hosting and hosting.fleet and hosting.fleet.certificate_arn:
        from infer_cli.aws.deployment import on_aws

        target = on_aws(deployment).balancer_name() or "the load balancer"
        context.reporter.note(
            f"Clients must use the certificate's name ({flag('domain')}). Point it at {target}."
        )
    return status


def _abandon(context: Context, started: Deployment | None) -> None:
    """Remove what a failed `up` started. A command lets a boot on AWS go on: it can be rerun."""
    if started is None or started.removed:
        return
    if context.is_command and started.region:
        context.reporter.note(
            f"{started.name} was not removed. Run the same command to follow it again."
        )
    else:
        started.down(context.reporter)
