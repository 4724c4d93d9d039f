"""Create the stack that `cdk deploy` would."""

import contextlib
import time
import uuid
from typing import TYPE_CHECKING

from infer_cli.aws.account import Account, AwsError
from infer_cli.aws.deployment import AwsDeployment
from infer_cli.aws.remote import RemoteStack, describe_stack
from infer_cli.deployment.base import Deployment
from infer_cli.errors import BadInput
from infer_cli.planning.plan import Plan
from infer_cli.reporting import Reporter

if TYPE_CHECKING:
    from infer_cli.stacks.synth import Synthesised


def check_name(account: Account, name: str, replacing: Deployment | None) -> None:
    if isinstance(replacing, AwsDeployment) and not replacing.remote.owns_stack:
        raise BadInput(
            f"{name} is stopped, and is part of your own stack.", "Choose another --name."
        )
    if not replacing and describe_stack(account, name):
        raise BadInput(
            f"A stack named {name} exists, and is not a deployment.", "Choose another --name."
        )


def may_have_been_created(error: BaseException) -> bool:
    """Only a refusal by AWS is certain."""
    return not isinstance(error, AwsError)


def _prepare_auto_scaling(account: Account) -> None:
    """An account's first group makes this role itself, and can then fail to use it so soon."""
    with contextlib.suppress(AwsError):  # it exists, or the stack will say what is wrong
        account.call("iam:CreateServiceLinkedRole", AWSServiceName="autoscaling.amazonaws.com")


def create(account: Account, plan: Plan, stack: "Synthesised", reporter: Reporter) -> AwsDeployment:
    _prepare_auto_scaling(account)
    reply = account.call(
        "cloudformation:CreateStack",
        StackName=plan.name,
        TemplateBody=stack.template,
        Capabilities=["CAPABILITY_IAM"],
        Tags=[{"Key": key, "Value": value} for key, value in stack.tags.items()],
        ClientRequestToken=f"infer-cli-{uuid.uuid4()}",  # makes a retried call harmless
    )
    return AwsDeployment(RemoteStack(account, plan.name, reply["StackId"]), time.time(), plan)
