"""Do what `cdk deploy` would: upload the template and assets, and create the stack."""

import contextlib
import hashlib
import logging
import time
import uuid
from typing import TYPE_CHECKING

from infer_cli import interrupts
from infer_cli.aws import ownership
from infer_cli.aws.account import Account, AwsError
from infer_cli.aws.bucket import Bucket
from infer_cli.aws.deployment import AwsDeployment
from infer_cli.aws.remote import RemoteStack, describe_stack
from infer_cli.aws.staging import ATTEMPTS, POLL_SECONDS, Staging, StagingError
from infer_cli.aws.teardown import tear_down
from infer_cli.deployment.base import Deployment
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.naming import STAGING_STACKS
from infer_cli.planning.plan import Plan
from infer_cli.reporting import Reporter

if TYPE_CHECKING:
    from infer_cli.stacks.presets import Synthesised

log = logging.getLogger(__name__)
START_SECONDS = 60


def check_name(account: Account, name: str, replacing: Deployment | None) -> None:
    fix = f"Choose another {flag('name')}."
    if name in STAGING_STACKS and not replacing:
        raise BadInput(f"The name {name} is reserved.", fix)
    if isinstance(replacing, AwsDeployment) and not replacing.remote.owns_stack:
        raise BadInput(f"{name} has no host, and is part of your own stack.", fix)
    if not replacing and describe_stack(account, name):
        raise BadInput(f"A stack named {name} exists, and is not a deployment.", fix)


def may_have_been_created(error: BaseException) -> bool:
    """Say whether the stack may exist although `create` raised this error."""
    return not isinstance(error, AwsError | StagingError)


def _prepare_auto_scaling(account: Account) -> None:
    """Create Auto Scaling's role early. A first group that creates it can fail to use it."""
    with contextlib.suppress(AwsError):  # it exists, or the stack will say what is wrong
        account.call("iam:CreateServiceLinkedRole", AWSServiceName="autoscaling.amazonaws.com")


def _upload(bucket: Bucket, stack: "Synthesised") -> str:
    """Upload the assets and the template as the cdk command would. Return the template's URL."""
    for key, asset in stack.assets.items():
        bucket.put(key, asset.zipped())
    template = stack.template.encode()
    key = f"{hashlib.sha256(template).hexdigest()}.json"
    bucket.put(key, template)
    return bucket.url(key)


def _wait_for_import(remote: RemoteStack) -> None:
    """Wait until the new stack has imported the bucket's name, or has failed to."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and remote.stack()["StackStatus"] == "CREATE_IN_PROGRESS":
        # CloudFormation resolves imports before it starts on the first resource.
        if any(event["LogicalResourceId"] != remote.names.name for event in remote.stack_events()):
            return
        time.sleep(POLL_SECONDS)


def _attempt(
    staging: Staging, plan: Plan, stack: "Synthesised", reporter: Reporter
) -> AwsDeployment | None:
    """Create the stack. If the staging stack was removed meanwhile, undo it and return None."""
    account, starter = staging.account, ownership.caller(staging.account)
    staging_id = staging.ensure(stack.staging_template, plan.aws.account.tags)
    try:
        template = _upload(staging.bucket(staging_id), stack)
        # If we left before the reply, the clean-up could look for the stack before it exists.
        with interrupts.held():
            reply = account.call(
                "cloudformation:CreateStack",
                StackName=plan.name,
                TemplateURL=template,
                Capabilities=["CAPABILITY_IAM"],
                Tags=[{"Key": k, "Value": v} for k, v in (stack.tags | starter.tags).items()],
                ClientRequestToken=f"infer-cli-{uuid.uuid4()}",  # makes a retried call harmless
            )
    except AwsError:
        if staging.is_intact(staging_id):
            raise
        return None
    remote = RemoteStack(account, plan.name, reply["StackId"])
    deployment = AwsDeployment(remote, time.time(), starter, plan)
    try:
        _wait_for_import(remote)
        if staging.is_intact(staging_id):
            return deployment
    except InferError as error:  # the stack exists and may bill, so the caller must get it
        log.debug("Could not confirm that the staging stack is intact: %s", error.message)
        return deployment
    try:
        tear_down(remote, reporter)
    except InferError as error:  # as a kind of error after which the stack may exist
        raise InferError(error.message, error.fix) from None
    return None


def create(account: Account, plan: Plan, stack: "Synthesised", reporter: Reporter) -> AwsDeployment:
    _prepare_auto_scaling(account)
    staging = Staging(account)
    try:
        for _ in range(ATTEMPTS):
            if deployment := _attempt(staging, plan, stack, reporter):
                return deployment
            reporter.note("Another command has just removed the staging stack. Trying again.")
        raise StagingError("Another command keeps removing the staging stack.", "Try again later.")
    except BaseException:
        with contextlib.suppress(InferError):  # `down` tries again
            staging.remove_if_unused()
        raise
