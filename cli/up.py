"""`up`."""

from pathlib import Path
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.cli import batch_engines, flags, readiness, up_preview
from infer_cli.cli.console import Console
from infer_cli.cli.env import usual_shell
from infer_cli.cli.provision import Provisioner, open_way
from infer_cli.cli.usage import Command
from infer_cli.cli.views import deployments
from infer_cli.deployment.base import Deployment, Status
from infer_cli.errors import InferError
from infer_cli.reporting import moment


def _attach_or_start(provisioner: Provisioner, limits_given: list[str]) -> Deployment:
    console = provisioner.console
    if (found := provisioner.existing()) is None:
        return provisioner.start(provisioner.plan.name)
    console.watched.append(found)
    console.note(f"Attaching to {found.name}, which already has {provisioner.plan.model}.")
    if limits_given and not provisioner.options.local:
        stop_at = found.status().stop_at
        kept = f"stops at {moment(stop_at)}" if stop_at else "has no time limit"
        unheeded = f"{flags.spelled(limits_given)} does not change a running deployment"
        console.note(f"{unheeded}: `infer-cli extend` does. This one {kept}.")
    return found


def _ready(provisioner: Provisioner, deployment: Deployment) -> Status:
    console, plan = provisioner.console, provisioner.plan
    try:
        readiness.wait(deployment, console)
        deployment.wait_for_rest(console)
    except KeyboardInterrupt:
        if plan.hosting:
            console.note("It goes on starting. Run the same command to follow it again.")
        elif provisioner.started:
            deployment.down(console)
        raise
    allow = plan.hosting.allow if plan.hosting else ()
    return open_way(deployment, console, allow, provisioner.yes)


def _example(status: Status, flags: str) -> str:
    embeds = status.where == "local" and readiness.embeds(status)
    if usual_shell() == "sh":
        return deployments.curl_line(status, flags, embeds)
    if embeds:
        return f"infer-cli env {status.name} {flags} | Invoke-Expression"
    return f'infer-cli chat {status.name} {flags} -m "Say hello."'


def _naming(deployment: Deployment) -> str:
    from infer_cli.aws.deployment import remote_of

    outputs = remote_of(deployment).stack().get("Outputs", ())
    names = [found["OutputValue"] for found in outputs if found["OutputKey"] == "BalancerName"]
    target = names[0] if names else "the load balancer"
    return f"Clients must use the certificate's name (--domain). Point it at {target}."


@click.command(cls=Command)
@flags.what
@click.option("--no-wait", is_flag=True, help="Return as soon as it is starting.")
@click.option("--dry-run", is_flag=True, help="Only show the plan. Needs no account.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="With --dry-run, write template.json and user-data.sh here.",
)
@flags.yes
@flags.as_json
@flags.where
def up(
    console: Console,
    registry: Registry,
    no_wait: bool,
    dry_run: bool,
    out: Path | None,
    yes: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Start a model and wait until it answers, or attach to one that is running.

    The default is r1-distill-70b on Graviton. It shows the price and asks before anything bills.

    \b
      infer-cli up --model r1-distill-70b
      infer-cli up --model smollm2-135m --local
    """
    given = flags.take_given(arguments)
    options = flags.options_from(given, registry.local_only, console)
    if dry_run:
        return up_preview.show(console, registry, options, out, as_json)
    if out:
        raise click.UsageError("--out goes with --dry-run.")
    provisioner = Provisioner(console, registry, options, yes)
    if provisioner.plan.weights.embeds:
        provisioner.change(engine_arg=batch_engines.embedding_arguments(provisioner.plan))
        plan = provisioner.plan
        batch_engines.check(batch_engines.Needs(embeddings=True), plan.serving, plan.engine_args)
    deployment = _attach_or_start(
        provisioner, [key for key in ("ttl", "idle", "budget") if key in given]
    )
    status = deployment.status() if no_wait else _ready(provisioner, deployment)
    text, data = deployments.status_views(status)
    if not no_wait and status.fleet and not status.tunnelled:
        console.note(_naming(deployment))
    if not no_wait:
        text += f"\n\nTry it:\n{_example(status, registry.flags(deployment))}"
    console.result(text, data, as_json)
    # With --allow, this machine may be shut out on purpose.
    if not no_wait and status.state != "ready" and not options.allow:
        raise InferError(status.detail or f"{status.name} is {status.state}.")
    return None
