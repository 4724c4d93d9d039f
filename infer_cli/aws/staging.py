"""Create and remove a staging stack, whose bucket holds deployments' templates and assets.

The commands have one, and the cdk command has another. `naming` says why.

Deployments in an account and region share it, so another command may be creating or
removing it at any moment. CloudFormation is the lock: it refuses to delete a stack whose export
is imported. The bucket is therefore emptied only after a deletion has got past that check.
"""

import logging
import time
from collections.abc import Mapping
from functools import partial

from infer_cli.aws.account import Account, AwsError, Json, patiently
from infer_cli.aws.bucket import Bucket
from infer_cli.aws.remote import describe_stack, tagged_name, why_failed
from infer_cli.deployment.base import LeftoverResource, SomethingLeft
from infer_cli.errors import InferError, flag
from infer_cli.naming import STAGING_DESCRIPTION, STAGING_STACK, staging_bucket_name, staging_export

log = logging.getLogger(__name__)
POLL_SECONDS = 0.5
PATIENCE_SECONDS = 10 * 60
REVIEW_SECONDS = 120
"""How long `cdk deploy` gets to run its change set, before that counts as abandoned."""
ATTEMPTS = 5
_USABLE = ("CREATE_COMPLETE", "UPDATE_")
_STARTING = ("CREATE_IN_PROGRESS", "REVIEW_IN_PROGRESS")


class StagingError(InferError):
    """The staging stack cannot be used, so no deployment was created."""


def _is_busy(stack: Json) -> bool:
    if stack["StackStatus"] == "REVIEW_IN_PROGRESS":
        return bool(time.time() - stack["CreationTime"].timestamp() < REVIEW_SECONDS)
    return bool(stack["StackStatus"].endswith("_IN_PROGRESS"))


def _is_ours(stack: Json) -> bool:
    """Know our stack by its description. One whose first change set has not run has none yet."""
    unused = stack["StackStatus"] == "REVIEW_IN_PROGRESS"
    return unused or stack.get("Description") == STAGING_DESCRIPTION


class Staging:
    def __init__(self, account: Account, name: str = STAGING_STACK) -> None:
        self.account, self.name = account, name

    def bucket(self, stack_id: str) -> Bucket:
        mark = stack_id.rpartition("/")[2].partition("-")[0] if self.name == STAGING_STACK else ""
        return Bucket(self.account, naming=partial(staging_bucket_name, mark=mark))

    def _settled(self, name_or_id: str) -> Json | None:
        """Wait until the stack is not changing. Return None if it does not exist."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            stack = patiently(lambda: describe_stack(self.account, name_or_id), POLL_SECONDS)
            if stack is None or stack["StackStatus"] == "DELETE_COMPLETE":
                return None
            if not (_is_ours(stack) and _is_busy(stack)):
                return stack
            if time.monotonic() > deadline:
                raise StagingError(
                    f"The stack {self.name} is still {stack['StackStatus']} after "
                    f"{PATIENCE_SECONDS // 60} minutes.",
                    "Look at it in the CloudFormation console, then run the command again.",
                )
            time.sleep(POLL_SECONDS)

    def _create(self, template: str, tags: Mapping[str, str]) -> None:
        log.debug("Creating the staging stack in %s", self.account.region)
        reply = self.account.call(
            "cloudformation:CreateStack",
            "AlreadyExists",  # another command was quicker
            StackName=self.name,
            TemplateBody=template,
            Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
        )
        made = self._settled(reply["StackId"]) if reply else None
        if made and made["StackStatus"].startswith(("ROLLBACK_", "CREATE_FAILED")):
            raise StagingError(
                f"The bucket {self.bucket(made['StackId']).name} could not be created. "
                f"{why_failed(self.account, made['StackId'])}",
                "Compare your rights with `infer-cli doctor --policy`.",
            )

    def ensure(self, template: str, tags: Mapping[str, str]) -> str:
        """Return the id of a staging stack that can be used, and create one if need be."""
        for _ in range(ATTEMPTS):
            stack = self._settled(self.name)
            if stack is None:
                self._create(template, tags)
            elif not _is_ours(stack):
                raise StagingError(
                    f"A stack named {self.name} exists, and is not infer-cli's staging stack.",
                    f"Delete that stack, or use another {flag('region')}.",
                )
            elif (
                stack["StackStatus"].startswith(_USABLE) and self.bucket(stack["StackId"]).exists()
            ):
                return str(stack["StackId"])
            elif kept := self.remove_if_unused():
                raise StagingError(
                    f"The stack {self.name} is damaged ({stack['StackStatus']}, or its bucket "
                    f"has been deleted) and cannot be replaced. {kept[0].reason}",
                    f"To remove every deployment and that stack: {kept[0].command}",
                )
        raise StagingError(
            f"Another command keeps removing the stack {self.name}.", "Try again later."
        )

    def is_intact(self, stack_id: str) -> bool:
        """Say whether the stack that `ensure` returned is still there."""
        stack = self._settled(stack_id)
        return stack is not None and stack["StackStatus"].startswith(_USABLE)

    def _users(self) -> list[str]:
        """List the stacks that import the bucket's name, and deployments that are about to."""
        items, export = self.account.items, staging_export(self.name)
        # An export that no stack imports is a ValidationError.
        importing = items(
            "cloudformation:ListImports", "Imports", "ValidationError", ExportName=export
        )
        starting = [
            stack["StackName"]
            for stack in items("cloudformation:DescribeStacks", "Stacks")
            if tagged_name(stack) and stack["StackStatus"] in _STARTING
        ]
        return sorted({*importing, *starting})

    def _listed(self, stack_id: str, reason: str) -> list[LeftoverResource]:
        command = f"infer-cli down --all {self.account.flags}"
        return [
            LeftoverResource("staging stack", self.name, 0, command, reason),
            LeftoverResource("staging bucket", self.bucket(stack_id).name, 0, command, reason),
        ]

    def _remove(self) -> list[LeftoverResource]:
        stack = self._settled(self.name)
        if stack is None or not _is_ours(stack):
            return []
        stack_id = stack["StackId"]
        for _ in range(ATTEMPTS):
            if users := self._users():
                log.debug("Keeping the staging stack for %s", users)
                return self._listed(stack_id, f"It is in use by {', '.join(users)}.")
            if stack["StackStatus"] == "DELETE_FAILED":
                self._empty_bucket(stack_id)
            # The first deletion passes the lock, and then fails because the bucket has objects.
            log.debug("Deleting the staging stack, which is %s", stack["StackStatus"])
            self.account.call("cloudformation:DeleteStack", StackName=stack_id)
            if (stack := self._settled(stack_id)) is None:
                return []
        reason = f"It could not be deleted. {why_failed(self.account, stack_id)}"
        raise SomethingLeft(self.name, self._listed(stack_id, reason))

    def _empty_bucket(self, stack_id: str) -> None:
        bucket = self.bucket(stack_id)
        keys = [item["Key"] for item in bucket.listing("")]
        # If another command has deleted this stack meanwhile, those keys may be its successor's.
        if self._settled(stack_id):
            bucket.delete(keys)

    def remove_if_unused(self) -> list[LeftoverResource]:
        """Remove the stack and its bucket, or return them with the reason why they stay."""
        try:
            return patiently(self._remove, POLL_SECONDS)
        except AwsError as error:
            if not error.denied or (stack := self._settled(self.name)) is None:
                raise
            return self._listed(
                stack["StackId"],
                f"{error.message} `infer-cli doctor --policy` prints the rights that are needed.",
            )
