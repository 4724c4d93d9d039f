"""`ls`, `status` and `allow`."""

import time
from dataclasses import replace

import click

from infer_cli.api.registry import Registry
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.usage import Command
from infer_cli.cli.views import deployments
from infer_cli.config.options import parse_network
from infer_cli.deployment.base import Status
from infer_cli.errors import InferError


def _everywhere(registry: Registry) -> tuple[list[Status], dict[str, InferError]]:
    from infer_cli.aws import discovery
    from infer_cli.aws.account import Account, configured_region

    region = configured_region(registry.region, registry.profile) or DEFAULT_REGION
    statuses, unread = discovery.everywhere(Account(region, registry.profile))
    here = replace(registry, local_only=True).everything()
    return [*(found.status() for found in here), *statuses], unread


@click.command(cls=Command)
@click.option("--all-regions", is_flag=True, help="Look everywhere, and for expired ones too.")
@flags.as_json
@flags.where
def ls(console: Console, registry: Registry, all_regions: bool, as_json: bool) -> None:
    """List the deployments on this machine and in the region, with spend and time left."""
    if all_regions and registry.local_only:
        raise click.UsageError("Give --all-regions or --local, not both.")
    if all_regions:
        (statuses, unread), where = _everywhere(registry), "in any region"
    else:
        statuses, unread = [found.status() for found in registry.everything()], {}
        where = registry.where()
    if not statuses and not unread:
        console.note(f"There is no deployment {where}.")
    now = time.time()
    data = [deployments.status_json(found, now) for found in statuses]
    console.result(deployments.list_text(statuses, now) if statuses else "", data, as_json)
    for found in statuses:
        if found.state == "expired":
            console.note(f"{found.name}: {found.detail}")
    if unread:
        first = next(iter(unread.values()))
        raise InferError(
            f"These regions could not be read: {', '.join(unread)}. {first.message}", first.fix
        )


@click.command(cls=Command)
@flags.name
@flags.as_json
@flags.where
def status(console: Console, registry: Registry, name: str | None, as_json: bool) -> None:
    """Show a deployment's stage, health, cost and time left."""
    console.result(*deployments.status_views(registry.pick(name).status()), as_json)


@click.command(cls=Command)
@click.argument("words", nargs=-1, metavar="[NAME] [CIDR]...")
@click.option("--allow", "more", multiple=True, metavar="CIDR", help="The same as a CIDR argument.")
@click.option("--remove", is_flag=True, help="Shut these addresses out again.")
@flags.as_json
@flags.where
def allow(
    console: Console,
    registry: Registry,
    words: tuple[str, ...],
    more: tuple[str, ...],
    remove: bool,
    as_json: bool,
) -> None:
    """Admit addresses to a deployment: by default, this machine's."""
    from infer_cli.aws import access
    from infer_cli.aws.deployment import remote_of

    name = words[0] if words and words[0][:1].isalpha() else None
    networks = [parse_network(word) for word in (*words[bool(name) :], *more)]
    deployment = registry.pick(name)
    remote = remote_of(deployment)
    (access.revoke if remove else access.admit)(remote, networks or [access.caller_network()])
    now = access.admitted(remote)
    text = f"{deployment.name} admits {', '.join(now) or 'nobody'}."
    console.result(text, {"name": deployment.name, "allow": now}, as_json)
