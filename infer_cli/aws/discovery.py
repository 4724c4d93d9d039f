"""Find deployments, from any laptop: by their stack's tag, or by their record in a user's stack."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from infer_cli.aws.account import Account, tags_of
from infer_cli.aws.deployment import AwsDeployment
from infer_cli.aws.ownership import Starter
from infer_cli.aws.remote import RemoteStack, describe_stack, log_groups, parameter, tagged_name
from infer_cli.aws.state import last_words, log_lines
from infer_cli.deployment.base import Status
from infer_cli.deployment.record import DeploymentRecord
from infer_cli.errors import InferError
from infer_cli.naming import ROOT, AwsNames


def find(account: Account, name: str) -> AwsDeployment | None:
    text = parameter(account, AwsNames(name).record)
    record = DeploymentRecord.from_json(text) if text else None
    stack = describe_stack(account, record.stack_id if record else name)
    if stack is None or not (record or tagged_name(stack)):
        return None
    remote = RemoteStack(account, name, stack["StackId"], record)
    starter = Starter.in_tags(tags_of(stack))
    return AwsDeployment(remote, stack["CreationTime"].timestamp(), starter)


def find_all(account: Account) -> list[AwsDeployment]:
    stored = account.items(
        "ssm:GetParametersByPath", "Parameters[].Name", Path=ROOT, Recursive=True
    )
    names = {path.split("/")[2] for path in stored if path.endswith("/record")}
    for stack in account.items("cloudformation:DescribeStacks", "Stacks"):
        if name := tagged_name(stack):
            names.add(name)
    return [found for name in sorted(names) if (found := find(account, name))]


def expired(account: Account, living: Collection[str]) -> list[Status]:
    """List the deployments whose stack is gone, and has left its logs or its role."""
    groups = account.items("logs:DescribeLogGroups", "logGroups", logGroupNamePrefix=f"{ROOT}/")
    began = {group["logGroupName"].split("/")[2]: group["creationTime"] / 1000 for group in groups}
    for role in account.items("iam:ListRoles", "Roles", PathPrefix=f"{ROOT}/{account.region}/"):
        began.setdefault(role["Path"].split("/")[3], role["CreateDate"].timestamp())
    found = []
    for name in sorted(began.keys() - {*living, ""}):
        reason, usd = last_words(leftover_logs(account, name))
        why = f"The guard removed it: {reason}." if reason else "Its stack has been deleted."
        detail = f"{why} To remove the rest: infer-cli down {name} {account.flags}"
        facts = {"where": account.region, "started_at": began[name], "usd_so_far": usd}
        found.append(Status(name=name, state="expired", serving=None, detail=detail, **facts))
    return found


def everywhere(account: Account) -> tuple[list[Status], dict[str, InferError]]:
    """List the deployments in every enabled region, and the regions that could not be read."""

    def look(region: str) -> list[Status] | InferError:
        try:
            there = Account(region, account.profile)
            living = [found.status() for found in find_all(there)]
            return [*living, *expired(there, [status.name for status in living])]
        except InferError as error:
            return error

    regions = sorted(r["RegionName"] for r in account.call("ec2:DescribeRegions")["Regions"])
    with ThreadPoolExecutor(8) as pool:
        looks = {region: pool.submit(copy_context().run, look, region) for region in regions}
        results = {region: future.result() for region, future in looks.items()}
    statuses = [status for found in results.values() if isinstance(found, list) for status in found]
    errors = {name: found for name, found in results.items() if isinstance(found, InferError)}
    return statuses, errors


def leftover_logs(account: Account, name: str) -> list[str]:
    """Read the logs of a deployment whose stack the guard or `cdk destroy` has deleted."""
    groups = log_groups(account, name)
    found = [
        e for g in groups for e in account.items("logs:FilterLogEvents", "events", logGroupName=g)
    ]
    return log_lines(found)
