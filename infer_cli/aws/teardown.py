"""Remove a deployment, and check that it is gone. Every step is safe to repeat."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from infer_cli.aws import chats, group, leftovers
from infer_cli.aws.account import Account, AwsError, patiently
from infer_cli.aws.boot import POLL_SECONDS
from infer_cli.aws.bucket import Bucket, usd_per_month
from infer_cli.aws.leftovers import LeftoverSearch, Resource, added_by_guardduty, in_stack
from infer_cli.aws.remote import RemoteStack
from infer_cli.aws.staging import Staging
from infer_cli.aws.state import stack_failure
from infer_cli.deployment.base import LeftoverResource, SomethingLeft
from infer_cli.errors import InferError
from infer_cli.naming import JOBS_PREFIX, STAGING_STACKS, WEIGHTS_PREFIX
from infer_cli.reporting import Reporter, size
from infer_cli.runtime.observed import EMPTY

PATIENCE_SECONDS = 30 * 60
LOOKS = 6
"""AWS goes on listing a resource for a moment after it has gone."""


def _wait_until(done: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not patiently(done, POLL_SECONDS):
        if time.monotonic() > deadline:
            raise InferError(f"{what} within {PATIENCE_SECONDS // 60} minutes.")
        time.sleep(POLL_SECONDS)


def _empty_group(remote: RemoteStack) -> None:
    """End the hosts, which works even when the stack is too busy to be deleted."""
    try:
        group.set_size(remote, EMPTY)
    except AwsError as error:
        # Where the stack is ours, deleting it is a second way to the same end.
        if not remote.owns_stack and not error.means("not found"):
            raise


def _deleted(remote: RemoteStack, **how: Any) -> bool:
    def status() -> str:
        return str(remote.stack()["StackStatus"])

    def accepted() -> bool:
        action = "cloudformation:DeleteStack"
        return bool(remote.account.call(action, "_IN_PROGRESS", StackName=remote.stack_id, **how))

    _wait_until(accepted, "The stack did not finish its update")
    _wait_until(lambda: status() in ("DELETE_COMPLETE", "DELETE_FAILED"), "The stack did not go")
    return patiently(status, POLL_SECONDS) == "DELETE_COMPLETE"


def _clear_vpc(remote: RemoteStack, reporter: Reporter) -> dict[Resource, str]:
    """Remove what GuardDuty has added. Return AWS's reason for each thing that stays."""
    account = remote.account

    def added(kind: str) -> list[Resource]:
        return [r for r in added_by_guardduty(account, remote.stack_id) if r.kind == kind]

    try:
        if not added_by_guardduty(account, remote.stack_id):
            return {}
        reporter.note("Removing what GuardDuty has added to its VPC.")
        refused = leftovers.remove(account, added("endpoint"))
        # An endpoint holds its security group for a minute or two.
        _wait_until(lambda: bool(refused) or not added("endpoint"), "The endpoint did not go")
        return refused | leftovers.remove(account, added("security group"))
    except AwsError:  # the stack's deletion will say whether that matters
        return {}


def _delete_stack(remote: RemoteStack, reporter: Reporter) -> None:
    """Delete the stack, part by part if it sticks.

    One that the guard began to delete keeps using the guard's role, and not the user's.
    """
    _clear_vpc(remote, reporter)
    if _deleted(remote):
        return
    account = remote.account
    events = [e for e in remote.stack_events() if e["ResourceStatus"] == "DELETE_FAILED"]
    reporter.note(f"The stack is stuck. {stack_failure(events)}\nRemoving its parts one by one.")
    parts = in_stack(account, remote.stack_id)
    # The stack needs its deleting role until the end.
    parts = [part for part in parts if part.kind != "log group" and "CleanupRole" not in part.id]
    foreign = _clear_vpc(remote, reporter)
    refused = leftovers.remove(account, parts)
    if refused:
        _wait_until(
            lambda: not remote.instances() or any(t.kind == "group" for t in refused),
            "The hosts did not terminate",
        )
        refused = leftovers.remove(account, list(refused))
    # Only once nothing would be orphaned: the stack is the best record of what is left.
    if refused or not _deleted(remote, DeletionMode="FORCE_DELETE_STACK"):
        again = f"infer-cli down {remote.names.name} {account.flags}"
        stack = LeftoverResource("stack", remote.names.name, 0, again, "It could not be deleted.")
        left = [resource.leftover(account, why) for resource, why in (foreign | refused).items()]
        raise SomethingLeft(remote.names.name, [*left, stack])


def release_staging(account: Account) -> list[LeftoverResource]:
    """Remove each staging stack and its bucket if nothing uses them. Otherwise return them."""
    kept: list[LeftoverResource] = []
    left: list[LeftoverResource] = []
    for name in STAGING_STACKS:
        try:
            kept += Staging(account, name).remove_if_unused()
        except SomethingLeft as error:
            left += error.left
    if left:
        raise SomethingLeft(left[0].id, left)
    return kept


def _remove_leftovers(
    account: Account, name: str, just_deleted: bool
) -> tuple[list[Resource], list[LeftoverResource]]:
    """Return what had outlived the stack, and what is still there."""
    search = LeftoverSearch(account, name, just_deleted)
    found = first = patiently(search.run, POLL_SECONDS)
    refused: dict[Resource, str] = {}
    for look in range(LOOKS):
        if not found:
            break
        refused = leftovers.remove(account, [resource for resource in found if resource.proven])
        time.sleep(POLL_SECONDS * min(look, 2))
        found = patiently(search.run, POLL_SECONDS)
    foreign = "It bears this name, but may not be ours, so it was not touched."
    left = [t.leftover(account, refused.get(t, "") if t.proven else foreign) for t in found]
    left += [
        LeftoverResource(kind, "(not checked)", 0, "", why)
        for kind, why in search.unchecked.items()
    ]
    return first, left


def sweep(
    account: Account, name: str, just_deleted: bool = False, reporter: Reporter | None = None
) -> list[Resource]:
    """Remove and return what has outlived a stack, or raise with what could not be removed.

    The staging stack goes too if nothing uses it. It is shared, so it is not in the result.
    """
    found, left = _remove_leftovers(account, name, just_deleted)
    try:
        for kept in release_staging(account):
            if reporter and kept.id in STAGING_STACKS:
                reporter.note(f"The stack {kept.id} and its bucket stay. {kept.reason}")
    except SomethingLeft as error:
        left += error.left
    if left:
        raise SomethingLeft(name, left)
    return found


def kept_by_user(remote: RemoteStack) -> list[LeftoverResource]:
    """List what a construct in a user's own stack goes on billing without a host."""
    record, stack = remote.whole_record(), remote.stack_id.split("/")[1]
    held = [
        Resource("secret", arn)
        for arn in (record.key_secret, record.certificate_secret, record.webui_secret)
        if arn
    ]
    if not record.tunnelled:
        kind = "load balancer" if record.fleet or record.internal else "address"
        held.append(Resource(kind, record.base_url.split("/")[2]))
    held += [Resource("dashboard", record.dashboard)] if record.dashboard else []
    command, why = f"cdk deploy {stack}  # without the construct", f"It is part of {stack}."
    return [resource.leftover(remote.account, why)._replace(command=command) for resource in held]


def _saved_chats(remote: RemoteStack) -> chats.SavedChats | None:
    has_webui = remote.known_record and remote.known_record.webui_secret
    return chats.SavedChats.find(Bucket(remote.account), remote.names.name) if has_webui else None


def kept_in_bucket(remote: RemoteStack) -> list[LeftoverResource]:
    record, flags = remote.known_record, remote.account.flags
    folders = {}
    if record and record.cache_weights:
        folders[WEIGHTS_PREFIX] = ("weights cache", f"infer-cli cache --clear {flags}", "")
    if record and record.job:
        folders[f"{JOBS_PREFIX}{record.job}/"] = (
            "job",
            f"infer-cli cancel {record.job} --delete {flags}",
            f" `infer-cli jobs {record.job} {flags}` says whether its answers are collected.",
        )
    bucket = Bucket(remote.account)
    sizes = {prefix: bucket.sizes(prefix).total() for prefix in folders}
    saved = [found.as_kept()] if (found := _saved_chats(remote)) else []
    return saved + [
        LeftoverResource(
            kind,
            f"s3://{bucket.name}/{prefix}",
            usd_per_month(sizes[prefix]),
            command,
            f"It holds {size(sizes[prefix])}.{more}",
        )
        for prefix, (kind, command, more) in folders.items()
        if sizes[prefix]
    ]


def tear_down(
    remote: RemoteStack, reporter: Reporter, with_chats: bool = False
) -> list[LeftoverResource]:
    """Remove a deployment, and return what is kept on purpose."""
    name = remote.names.name
    reporter.note(f"Removing {name}." if remote.owns_stack else f"Removing the host of {name}.")
    if not remote.owns_stack and remote.whole_record().guard_manages_group:
        with contextlib.suppress(InferError):  # or its guard could start it again
            remote.change_limits({"power": "down", "power_at": time.time()})
    _empty_group(remote)
    if remote.owns_stack:
        _delete_stack(remote, reporter)
    _wait_until(lambda: not remote.instances(), "The host did not terminate")
    # Only now, since a host saves them as it shuts down.
    if with_chats and (saved := _saved_chats(remote)):
        saved.delete()
    if remote.owns_stack:
        sweep(remote.account, name, just_deleted=True, reporter=reporter)
        kept = kept_in_bucket(remote)
        reporter.note(f"{name} is gone.{'' if kept else ' Nothing of it is billing.'}")
        return kept
    stack = remote.stack_id.split("/")[1]
    reporter.note(f"{name} has no host now. It is part of your stack {stack}, which stays.")
    return [*kept_by_user(remote), *kept_in_bucket(remote)]
