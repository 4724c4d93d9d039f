"""`up`: start a model or attach to one, or only show what would be deployed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from infer_cli.api import capabilities, typed_limits
from infer_cli.api.account import AccountContext
from infer_cli.api.context import Context
from infer_cli.api.descriptions import plan_text
from infer_cli.api.ingress import ensure_ingress
from infer_cli.api.provisioning import Provisioner, synthesised
from infer_cli.api.remarks import remarks
from infer_cli.api.resolving import Draft, Resolver, options_from
from infer_cli.api.results import CommandResult, plan_json
from infer_cli.api.waking import start_if_paused
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.deployment.base import Deployment, Status
from infer_cli.errors import BadInput
from infer_cli.planning.hardware import check_offered


def _resolver(context: Context, account: AccountContext, given: Mapping[str, Any]) -> Resolver:
    draft = Draft.of(options_from(context, given), account)
    if draft.plan.weights.embeds:
        draft = draft.for_embeddings()
        capabilities.check_plan(capabilities.Needs(embeddings=True), draft.plan)
    return Resolver(account, draft)


def preview(context: Context, given: Mapping[str, Any]) -> CommandResult:
    """It never calls AWS."""
    registry, where, written = context.registry, "local", []
    if registry.local_only and "out" in given:
        raise BadInput("A local plan has no template or user-data.", "Leave --out or --local out.")
    if not registry.local_only:
        from infer_cli.aws.account import configured_region

        where = configured_region(registry.region, registry.profile) or DEFAULT_REGION
    resolver = _resolver(context, AccountContext(replace(registry, region=where), "none"), given)
    options, plan = resolver.resolve()
    if plan.hosting and "zones" not in context.skipped_checks:
        check_offered(plan.aws.required_types, where)
    for line in remarks(resolver.chooser, options, plan) if plan.hosting else ():
        context.reporter.note(line)
    if "out" in given:
        folder = Path(given["out"])
        written = [str(path) for path in synthesised(plan).write(plan, folder)]
        context.reporter.note(
            f"Wrote the template and the {len(written) - 1} files that it deploys to {folder}."
        )
    return CommandResult({**plan_json(plan), "where": where, "files": written}, plan_text(plan))


def provisioner_for(context: Context, given: Mapping[str, Any]) -> Provisioner:
    if "out" in given:
        raise BadInput("--out goes with --dry-run.")
    return Provisioner(context, _resolver(context, AccountContext(context.registry, "full"), given))


def attach_or_start(provisioner: Provisioner, given: Mapping[str, Any]) -> Deployment:
    context, plan = provisioner.context, provisioner.resolver.asked.plan
    if (found := provisioner.existing()) is None:
        return provisioner.start()
    context.watched.append(found)
    context.reporter.note(f"Attaching to {found.name}, which already has {plan.model}.")
    if typed := typed_limits.typed_in(given):
        place = context.registry.flags(found)
        typed_limits.refuse_if_unmet(found.status(), typed, place, context.reporter)
    start_if_paused(context, found)
    return found


def admit_when_ready(provisioner: Provisioner, deployment: Deployment) -> Status:
    context, hosting = provisioner.context, provisioner.resolver.asked.plan.hosting
    deployment.wait_for_rest(context.reporter)
    status = ensure_ingress(context, deployment, hosting.allow if hosting else ())
    if hosting and hosting.fleet and hosting.fleet.certificate_arn:
        from infer_cli.aws.deployment import on_aws

        target = on_aws(deployment).balancer_name() or "the load balancer"
        context.reporter.note(
            f"Clients must use the certificate's name (--domain). Point it at {target}."
        )
    return status


def abandon(provisioner: Provisioner, can_come_back: bool) -> None:
    """After a failure. A boot on AWS takes long, so a command that can be rerun lets it go on."""
    if (started := provisioner.started) is None or started.removed:
        return
    if can_come_back and not provisioner.resolver.asked.options.local:
        provisioner.context.reporter.note(
            f"{started.name} was not removed. Run the same command to follow it again."
        )
    else:
        started.down(provisioner.context.reporter)
