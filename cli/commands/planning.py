"""`models`, `plan` and `doctor`."""

import json

import click

from infer_cli.cli.options import Call, command
from infer_cli.cli.views.models import catalog


@command()
def models(call: Call) -> None:
    """List the models that can be asked for by name."""
    call.run(call.session.models, view=catalog)


@command(
    common="""model requests input_tokens output_tokens shared_tokens deadline spot host regions
    all json local region"""
)
def plan(call: Call) -> None:
    """Find the cheapest way to serve a model or run a job. It needs no account.

    \b
      infer-cli plan --model r1-distill-70b
      infer-cli plan --model qwen3-8b --requests 6000 --input-tokens 800 \\
        --output-tokens 150 --deadline 8h
    """
    call.run(call.session.plan)


@command(common="model host instance_type spot hosts policy json region profile")
def doctor(call: Call) -> None:
    """Check that the account can run a deployment, and give each problem's fix.

    It takes the flags of `up`, and changes nothing. With --endpoint bedrock, it checks that
    instead, by sending one request that costs under $0.0001.
    """
    if call.screen.get("policy"):
        from infer_cli.api.deploy.preflight import iam_policy

        click.echo(json.dumps(iam_policy(), indent=2))
    else:
        call.run(call.session.doctor)
