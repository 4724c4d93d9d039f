"""Create and remove the staging stack, whose bucket holds deployments' templates and assets.

Every deployment in an account and region shares it, so another command may be creating or
removing it at any moment. CloudFormation is the lock: it refuses to delete a stack whose export
is imported. The bucket is therefore emptied only after a deletion has got past that check.
"""

import logging
import time
from collections.abc import Mapping

from infer_cli.aws.account import Account, AwsError, Json
from infer_cli.aws.bucket import Bucket
from infer_cli.aws.polling import patiently
from infer_cli.aws.remote import describe_stack, tagged_name
from infer_cli.aws.state import stack_failure
from infer_cli.deployment.base import LeftoverResource, SomethingLeft
from infer_cli.errors import InferError
from infer_cli.naming import (
    STAGING_DESCRIPTION,
    STAGING_EXPORT,
    STAGING_STACK,
    staging_bucket_name,
)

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
    """A stack whose first change set has not been run has no description yet."""
    unused = stack["StackStatus"] == "REVIEW_IN_PROGRESS"
    return unused or stack.get("Description") == STAGING_DESCRIPTION


class Staging:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.bucket = Bucket(account, naming=staging_bucket_name)

    def _settled(self, name_or_id: str = STAGING_STACK) -> Json | None:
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
                    f"The stack {STAGING_STACK} is still {stack['StackStatus']} after "
                    f"{PATIENCE_SECONDS // 60} minutes.",
                    "Look at it in the CloudFormation console, then run the command again.",
                )
            time.sleep(POLL_SECONDS)

    def _failure(self, stack_id: str) -> str:
        action = "cloudformation:DescribeStackEvents"
        return stack_failure(self.account.items(action, "StackEvents", StackName=stack_id))

    def _create(self, template: str, tags: Mapping[str, str]) -> None:
        log.debug("Creating the staging stack in %s", self.account.region)
        reply = self.account.call(
            "cloudformation:CreateStack",
            "AlreadyExists",  # another command was quicker
            StackName=STAGING_STACK,
            TemplateBody=template,
            Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
        )
        made = self._settled(reply["StackId"]) if reply else None
        if made and made["StackStatus"].startswith(("ROLLBACK_", "CREATE_FAILED")):
            raise StagingError(
                f"The bucket {self.bucket.name} could not be created. "
                f"{self._failure(made['StackId'])}",
                "If a bucket of yours has that name, delete it. Otherwise compare your rights "
                "with `infer-cli doctor --policy`.",
            )

    def ensure(self, template: str, tags: Mapping[str, str]) -> str:
        """Return the id of a staging stack that can be used, and create one if need be."""
        for _ in range(ATTEMPTS):
            stack = self._settled()
            if stack is None:
                self._create(template, tags)
            elif not _is_ours(stack):
                raise StagingError(
                    f"A stack named {STAGING_STACK} exists, and is not infer-cli's staging stack.",
                    "Delete that stack, or use another --region.",
                )
            elif stack["StackStatus"].startswith(_USABLE) and self.bucket.exists():
                return str(stack["StackId"])
            elif kept := self.remove_if_unused():
                raise StagingError(
                    f"The stack {STAGING_STACK} is damaged ({stack['StackStatus']}, or its bucket "
                    f"has been deleted) and cannot be replaced. {kept[0].reason}",
                    f"To remove every deployment and that stack: {kept[0].command}",
                )
        raise StagingError(
            f"Another command keeps removing the stack {STAGING_STACK}.", "Try again later."
        )

    def is_intact(self, stack_id: str) -> bool:
        """Whether the stack that `ensure` returned has not been removed since."""
        stack = self._settled(stack_id)
        return stack is not None and stack["StackStatus"].startswith(_USABLE)

    def _users(self) -> list[str]:
        """The stacks that import the bucket's name, and deployments that are about to."""
        items = self.account.items
        # An export that no stack imports is a ValidationError.
        importing = items(
            "cloudformation:ListImports", "Imports", "ValidationError", ExportName=STAGING_EXPORT
        )
        starting = [
            stack["StackName"]
            for stack in items("cloudformation:DescribeStacks", "Stacks")
            if tagged_name(stack) and stack["StackStatus"] in _STARTING
        ]
        return sorted({*importing, *starting})

    def _listed(self, reason: str) -> list[LeftoverResource]:
        command = f"infer-cli down --all {self.account.flags}"
        return [
            LeftoverResource("staging stack", STAGING_STACK, 0, command, reason),
            LeftoverResource("staging bucket", self.bucket.name, 0, command, reason),
        ]

    def _remove(self) -> list[LeftoverResource]:
        stack = self._settled()
        if stack is None or not _is_ours(stack):
            return []
        stack_id = stack["StackId"]
        for _ in range(ATTEMPTS):
            if users := self._users():
                log.debug("Keeping the staging stack for %s", users)
                return self._listed(f"It is in use by {', '.join(users)}.")
            if stack["StackStatus"] == "DELETE_FAILED":
                self._empty_bucket(stack_id)
            # The first deletion passes the lock, and then fails because the bucket has objects.
            log.debug("Deleting the staging stack, which is %s", stack["StackStatus"])
            self.account.call("cloudformation:DeleteStack", StackName=stack_id)
            if (stack := self._settled(stack_id)) is None:
                return []
        reason = f"It could not be deleted. {self._failure(stack_id)}"
        raise SomethingLeft(STAGING_STACK, self._listed(reason))

    def _empty_bucket(self, stack_id: str) -> None:
        keys = [item["Key"] for item in self.bucket.listing("")]
        # If another command has deleted this stack meanwhile, those keys are its successor's.
        if self._settled(stack_id):
            try:
                self.bucket.delete(keys)
            except AwsError as error:
                if not error.means("NoSuchBucket"):
                    raise

    def remove_if_unused(self) -> list[LeftoverResource]:
        """Remove the stack and its bucket, or return them with the reason why they stay."""
        try:
            return patiently(self._remove, POLL_SECONDS)
        except AwsError as error:
            if not error.denied or self._settled() is None:
                raise
            return self._listed(
                f"{error.message} `infer-cli doctor --policy` prints the rights that are needed."
            )
