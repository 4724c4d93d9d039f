"""`doctor`."""

import json
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.aws import findings
from infer_cli.aws.findings import Finding
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.cli import checkup, flags
from infer_cli.cli.console import Console
from infer_cli.cli.site import Site
from infer_cli.cli.usage import Command
from infer_cli.config.options import Options
from infer_cli.errors import BadInput
from infer_cli.planning.planner import plan_on_aws


def _findings(registry: Registry, options: Options, skipped: tuple[str, ...]) -> list[Finding]:
    found, online = checkup.signed_in(registry)
    site = online or Site(registry, online=False)
    try:
        site.lend_token(options)
        if options.cheapest:
            options = site.chooser(options).cheapest(options)
        plan = plan_on_aws(options, site.prices, site.region or DEFAULT_REGION)
    except BadInput as error:
        return [*found, findings.failed("plan", error)]
    summary = f"{plan.model} at {plan.serving.quant} fits {plan.instance_type}."
    found.append(Finding("plan", "ok", summary))
    return found + checkup.examine(site, options, plan, skipped) if online else found


@click.command(cls=Command)
@flags.what
@click.option("--policy", is_flag=True, help="Only print the least IAM policy that works.")
@flags.as_json
@flags.where
def doctor(
    console: Console, registry: Registry, policy: bool, as_json: bool, **arguments: Any
) -> None:
    """Check that the account can run a deployment, and give each problem's fix.

    It takes the flags of `up`, and changes nothing.
    """
    if policy:
        from infer_cli.aws.policy import document

        return click.echo(json.dumps(document(), indent=2))
    if registry.local_only:
        raise click.UsageError("doctor checks an AWS account. For this machine: plan --local")
    options = flags.options_from(flags.take_given(arguments), False, console)
    found = _findings(registry, options, console.skipped_checks)
    errors = [finding for finding in found if finding.level == "error"]
    listed = [{k: v for k, v in f._asdict().items() if k != "exit_code"} for f in found]
    console.result(
        "\n".join(map(checkup.text, found)), {"ok": not errors, "findings": listed}, as_json
    )
    if errors:
        raise checkup.refusal(
            errors, f"{len(errors)} problem{'s' * (len(errors) > 1)} would stop `up`."
        )
    return None
