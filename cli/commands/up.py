"""`up`."""

from infer_cli.api.handle import DeploymentHandle
from infer_cli.cli.options import Call, command
from infer_cli.cli.views import deployments
from infer_cli.cli.views.deployments import usual_shell


@command(
    common="""model local host instance_type cheapest spot name ttl idle budget allow webui
    dry_run no_wait yes json region profile"""
)
def up(call: Call) -> None:
    """Start a model and wait until it answers, or attach to one that is running.

    The default is r1-distill-70b on Graviton. It shows the price and asks before anything bills.

    \b
      infer-cli up --model r1-distill-70b
      infer-cli up --model smollm2-135m --local
    """
    if call.options.get("dry_run"):
        call.run(call.session.up)
        return

    def show(deployment: DeploymentHandle) -> None:
        text = deployments.status_text(status := deployment.last_status())
        if not call.options.get("no_wait"):
            text += f"\n\nTry it:\n{deployments.example(status, deployment.flags, usual_shell())}"
        call.show(status, lambda _: text)

    with call.showing_partial(show):
        deployment = call.session.up(**call.options)
    show(deployment)
