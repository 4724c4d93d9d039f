"""`scale`."""

from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.aws.deployment import on_aws
from infer_cli.aws.preflight import Preflight
from infer_cli.cli import checkup, flags
from infer_cli.cli.console import Console
from infer_cli.cli.usage import Command
from infer_cli.cli.views import deployments
from infer_cli.errors import BadInput
from infer_cli.planning.fleet import check_size
from infer_cli.reporting import dollars, moment


def _name_and_size(words: tuple[str, ...], hosts: int | None) -> tuple[str | None, int | None]:
    names = [word for word in words if not word.isdecimal()]
    sizes = [int(word) for word in words if word.isdecimal()] + [hosts] * (hosts is not None)
    if names[1:] or sizes[1:]:
        raise click.UsageError("Give one name and one number of hosts.")
    return next(iter(names), None), next(iter(sizes), None)


@click.command(cls=Command)
@click.argument("words", nargs=-1, metavar="[NAME] [HOSTS]")
@click.option("--hosts", type=int, metavar="N", help="The same as the HOSTS argument.")
@click.option("--on-demand", type=int, metavar="N", help="How many of them are never Spot.")
@flags.skip_check
@flags.yes
@flags.as_json
@flags.where
def scale(
    console: Console,
    registry: Registry,
    words: tuple[str, ...],
    hosts: int | None,
    on_demand: int | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Change how many hosts a fleet has."""
    name, hosts = _name_and_size(words, hosts)
    if hosts is None and on_demand is None:
        raise click.UsageError("Give the number of hosts, or --on-demand.")
    deployment = on_aws(registry.pick(name))
    remote, before = deployment.remote, deployment.running_meter()
    if (fleet := remote.whole_record().fleet) is None:
        raise BadInput(f"{deployment.name} is a single host.", "Start a fleet with `up --hosts N`.")
    if hosts == 0:
        raise BadInput("A fleet needs a host.", f"To remove it: infer-cli down {deployment.name}")
    after = before._replace(hosts=before.hosts if hosts is None else hosts)
    check_size(after.hosts, on_demand or 0)
    if after.hosts > before.hosts or on_demand:
        changed = fleet if on_demand is None else fleet._replace(on_demand=on_demand)
        was, now = fleet.on_demand_hosts(before.hosts), changed.on_demand_hosts(after.hosts)
        more = (max(now - was, 0), max(after.hosts - now - before.hosts + was, 0))
        if "quota" not in console.skipped_checks:
            checkup.insist(
                Preflight(remote.account).room_for(fleet.instance_types[0], *more, fleet.fallback),
                console,
            )
        stop = f" It then stops at {moment(after.stop_at)}." if after.stop_at else ""
        console.note(
            f"{after.hosts} hosts cost at most {dollars(after.usd_per_hour)} an hour.{stop}"
        )
        console.consent("Change it?", yes)
    request: dict[str, Any] = {"MaxSize": after.hosts, "DesiredCapacity": after.hosts}
    if on_demand is not None:
        request["MixedInstancesPolicy"] = {
            "InstancesDistribution": {"OnDemandBaseCapacity": on_demand}
        }
    remote.account.call(
        "autoscaling:UpdateAutoScalingGroup", AutoScalingGroupName=remote.names.group, **request
    )
    console.watched.append(deployment)
    console.result(*deployments.status_views(deployment.status()), as_json)
