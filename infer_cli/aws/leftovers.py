"""Find what is left of a deployment, and remove it resource by resource."""

import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from botocore import xform_name

from infer_cli.aws.account import CLIENTS, Account, AwsError, Json, tags_of
from infer_cli.aws.remote import log_groups
from infer_cli.catalog.prices import HOURS_A_MONTH, IPV4_USD_PER_HOUR, snapshot
from infer_cli.deployment.base import LeftoverResource
from infer_cli.naming import NAME_TAG, AwsNames
from infer_cli.planning.sizing import DASHBOARD_USD_PER_MONTH, SECRET_USD_PER_MONTH

_GONE = ("NotFound", "NoSuchEntity", "not found", "does not exist", "NonExistent")


class ResourceKind(NamedTuple):
    resource_type: str
    action: str
    key: str
    usd_per_month: float = 0
    force: str = ""


# In an order in which they can be deleted.
KINDS = {
    "group": ResourceKind(
        "AutoScaling::AutoScalingGroup",
        "autoscaling:DeleteAutoScalingGroup",
        "AutoScalingGroupName",
        force="ForceDelete",
    ),
    "instance": ResourceKind("EC2::Instance", "ec2:TerminateInstances", "InstanceIds"),
    "load balancer": ResourceKind(
        "ElasticLoadBalancingV2::LoadBalancer",
        "elasticloadbalancing:DeleteLoadBalancer",
        "LoadBalancerArn",
        16.43,
    ),
    "target group": ResourceKind(
        "ElasticLoadBalancingV2::TargetGroup",
        "elasticloadbalancing:DeleteTargetGroup",
        "TargetGroupArn",
    ),
    "queue": ResourceKind("SQS::Queue", "sqs:DeleteQueue", "QueueUrl"),
    "endpoint": ResourceKind("EC2::VPCEndpoint", "ec2:DeleteVpcEndpoints", "VpcEndpointIds"),
    "volume": ResourceKind("EC2::Volume", "ec2:DeleteVolume", "VolumeId"),
    "interface": ResourceKind(
        "EC2::NetworkInterface", "ec2:DeleteNetworkInterface", "NetworkInterfaceId"
    ),
    "address": ResourceKind(
        "EC2::EIP", "ec2:ReleaseAddress", "AllocationId", IPV4_USD_PER_HOUR * HOURS_A_MONTH
    ),
    "secret": ResourceKind(
        "SecretsManager::Secret",
        "secretsmanager:DeleteSecret",
        "SecretId",
        SECRET_USD_PER_MONTH,
        "ForceDeleteWithoutRecovery",
    ),
    "dashboard": ResourceKind(
        "CloudWatch::Dashboard",
        "cloudwatch:DeleteDashboards",
        "DashboardNames",
        DASHBOARD_USD_PER_MONTH,
    ),
    "schedule": ResourceKind("Events::Rule", "events:DeleteRule", "Name"),
    "function": ResourceKind("Lambda::Function", "lambda:DeleteFunction", "FunctionName"),
    "parameter": ResourceKind("SSM::Parameter", "ssm:DeleteParameter", "Name"),
    "launch template": ResourceKind(
        "EC2::LaunchTemplate", "ec2:DeleteLaunchTemplate", "LaunchTemplateId"
    ),
    "security group": ResourceKind("EC2::SecurityGroup", "ec2:DeleteSecurityGroup", "GroupId"),
    "route association": ResourceKind(
        "EC2::SubnetRouteTableAssociation", "ec2:DisassociateRouteTable", "AssociationId"
    ),
    "subnet": ResourceKind("EC2::Subnet", "ec2:DeleteSubnet", "SubnetId"),
    "route table": ResourceKind("EC2::RouteTable", "ec2:DeleteRouteTable", "RouteTableId"),
    "gateway": ResourceKind(
        "EC2::InternetGateway", "ec2:DeleteInternetGateway", "InternetGatewayId"
    ),
    "vpc": ResourceKind("EC2::VPC", "ec2:DeleteVpc", "VpcId"),
    "instance profile": ResourceKind(
        "IAM::InstanceProfile", "iam:DeleteInstanceProfile", "InstanceProfileName"
    ),
    "role": ResourceKind("IAM::Role", "iam:DeleteRole", "RoleName"),
    "log group": ResourceKind("Logs::LogGroup", "logs:DeleteLogGroup", "logGroupName"),
}
_TRUSTED = "AssumeRolePolicyDocument.Statement[0].Principal.Service"
_TAGGED = {
    "instance": ("ec2:DescribeInstances", "Reservations[].Instances[]", "InstanceId"),
    "volume": ("ec2:DescribeVolumes", "Volumes", "VolumeId"),
    "interface": ("ec2:DescribeNetworkInterfaces", "NetworkInterfaces", "NetworkInterfaceId"),
    "security group": ("ec2:DescribeSecurityGroups", "SecurityGroups", "GroupId"),
    "vpc": ("ec2:DescribeVpcs", "Vpcs", "VpcId"),
}


class Resource(NamedTuple):
    kind: str
    id: str
    proven: bool = True
    """Whether it is known to be ours. A tag alone is no proof: anyone can copy one."""
    usd_per_month: float = 0

    def leftover(self, account: Account, why: str = "") -> LeftoverResource:
        kind = KINDS[self.kind]
        service, operation = kind.action.split(":")
        words = ["aws", CLIENTS.get(service, service), xform_name(operation, "-")]
        words += [f"--{xform_name(kind.key, '-')}", self.id]
        words += [f"--{xform_name(kind.force, '-')}"] if kind.force else []
        price = round(self.usd_per_month or kind.usd_per_month, 2)
        command = f"{shlex.join(words)} {account.flags}"
        return LeftoverResource(self.kind, self.id, price, command, why)


def _detach(account: Account, resource: Resource) -> None:
    """Undo whatever would make AWS refuse to delete a resource."""
    call, name = account.call, resource.id
    if resource.kind == "role":
        # One that has gone has no path, so AWS would answer any other call with a refusal.
        call("iam:GetRole", RoleName=name)
        for policy in account.items("iam:ListRolePolicies", "PolicyNames", RoleName=name):
            call("iam:DeleteRolePolicy", RoleName=name, PolicyName=policy)
    elif resource.kind == "instance profile":
        named: Json = {"InstanceProfileName": name}
        for role in call("iam:GetInstanceProfile", **named)["InstanceProfile"]["Roles"]:
            call("iam:RemoveRoleFromInstanceProfile", **named, RoleName=role["RoleName"])
    elif resource.kind == "schedule":
        if targets := account.items("events:ListTargetsByRule", "Targets[].Id", Rule=name):
            call("events:RemoveTargets", Rule=name, Ids=targets)
    elif resource.kind == "gateway":
        path = "InternetGateways[].Attachments[].VpcId"
        for vpc in account.items("ec2:DescribeInternetGateways", path, InternetGatewayIds=[name]):
            call("ec2:DetachInternetGateway", InternetGatewayId=name, VpcId=vpc)


def remove(account: Account, resources: list[Resource]) -> dict[Resource, str]:
    """Try to delete each resource. Return AWS's reason for each that stays."""
    refused = {}
    for resource in sorted(resources, key=lambda resource: list(KINDS).index(resource.kind)):
        kind = KINDS[resource.kind]
        request: dict[str, Any] = {
            kind.key: [resource.id] if kind.key.endswith(("Ids", "Names")) else resource.id
        }
        request |= {kind.force: True} if kind.force else {}
        try:
            _detach(account, resource)
            account.call(kind.action, **request)
        except AwsError as error:
            if error.bad_login:
                raise
            if not error.means(*_GONE):
                refused[resource] = error.message
    return refused


def _price(found: Json) -> float:
    prices = snapshot()
    hourly = prices.on_demand.get(found.get("InstanceType", ""), 0)
    return float(hourly * HOURS_A_MONTH + found.get("Size", 0) * prices.disk["gib"])


def _is_going(found: Json) -> bool:
    state = found.get("State")
    name = state["Name"] if isinstance(state, dict) else state
    return name in ("terminated", "deleting", "deleted") or "DeletedDate" in found


def in_stack(account: Account, stack_id: str) -> list[Resource]:
    """List what a stack has made and not deleted. Routes and the like go with their owners."""
    kinds = {f"AWS::{kind.resource_type}": name for name, kind in KINDS.items()}
    path = "StackResourceSummaries[?ResourceStatus!='DELETE_COMPLETE' && PhysicalResourceId][]"
    resources = []
    for held in account.items("cloudformation:ListStackResources", path, StackName=stack_id):
        kind, name = kinds.get(held["ResourceType"]), held["PhysicalResourceId"]
        if kind == "address":  # the stack knows it by its number
            same = [{"Name": "public-ip", "Values": [name]}]
            found = account.call("ec2:DescribeAddresses", Filters=same)["Addresses"]
            resources += [Resource(kind, address["AllocationId"]) for address in found]
        elif kind:
            resources.append(Resource(kind, name))
    return resources


def added_by_guardduty(account: Account, stack_id: str) -> list[Resource]:
    """List what GuardDuty has put in the stack's own VPC, which would block its deletion."""
    if not (vpcs := [part.id for part in in_stack(account, stack_id) if part.kind == "vpc"]):
        return []
    theirs = [
        {"Name": "vpc-id", "Values": vpcs},
        {"Name": "tag:GuardDutyManaged", "Values": ["true"]},
    ]
    endpoints = account.items("ec2:DescribeVpcEndpoints", "VpcEndpoints", Filters=theirs)
    groups = account.items("ec2:DescribeSecurityGroups", "SecurityGroups[].GroupId", Filters=theirs)
    live = [e["VpcEndpointId"] for e in endpoints if e["State"].lower() != "deleted"]
    return [Resource("endpoint", e) for e in live] + [Resource("security group", g) for g in groups]


class LeftoverSearch:
    """A search by tag and name. If the stack was `just_deleted`, what bears its name is ours."""

    def __init__(self, account: Account, name: str, just_deleted: bool) -> None:
        self.account, self.names, self.just_deleted = account, AwsNames(name), just_deleted
        self._filter = [{"Name": f"tag:{NAME_TAG}", "Values": [name]}]
        self.unchecked: dict[str, str] = {}

    def _resources(self, kind: str, listed: list[Json], key: str) -> list[Resource]:
        resources = []
        for found in listed:
            tags = tags_of(found)
            # Only AWS can write these two.
            proven = self.names.name == tags.get("aws:cloudformation:stack-name")
            proven |= self.names.group == tags.get("aws:autoscaling:groupName")
            if tags.get(NAME_TAG) == self.names.name and not _is_going(found):
                resources.append(
                    Resource(kind, found[key], proven and self.just_deleted, _price(found))
                )
        return resources

    def _tagged(self, kind: str) -> list[Resource]:
        if kind == "address":
            listed = self.account.call("ec2:DescribeAddresses", Filters=self._filter)["Addresses"]
            return self._resources(kind, listed, "AllocationId")
        if kind == "secret":
            ours = [{"Key": "tag-key", "Values": [NAME_TAG]}]
            listed = self.account.items("secretsmanager:ListSecrets", "SecretList", Filters=ours)
            # The list may be five minutes old. A description is not.
            fresh = [
                self.account.call("secretsmanager:DescribeSecret", "NotFound", SecretId=resource.id)
                for resource in self._resources(kind, listed, "ARN")
            ]
            return self._resources(kind, fresh, "ARN")
        action, path, key = _TAGGED[kind]
        return self._resources(kind, self.account.items(action, path, Filters=self._filter), key)

    def _named(self, kind: str) -> list[Resource]:
        items, names = self.account.items, self.names
        if kind == "parameter":
            found = items("ssm:GetParametersByPath", "Parameters[].Name", Path=names.parameters)
        elif kind == "group":
            path, asked = "AutoScalingGroups[].AutoScalingGroupName", [names.group]
            found = items(
                "autoscaling:DescribeAutoScalingGroups", path, AutoScalingGroupNames=asked
            )
        else:
            action = "events:DescribeRule" if kind == "schedule" else "lambda:GetFunction"
            exists = self.account.call(action, "NotFound", **{KINDS[kind].key: names.guard})
            found = [names.guard] if exists else []
        return [Resource(kind, name, self.just_deleted) for name in found]

    def _outliving(self, kind: str) -> list[Resource]:
        """Find the log groups and roles, which a stack that deletes itself must leave."""
        if kind == "log group":
            return [Resource(kind, name) for name in log_groups(self.account, self.names.name)]
        path = self.names.role_path(self.account.region)
        roles = self.account.items(
            "iam:ListRoles", f"Roles[].[[RoleName, {_TRUSTED}]][]", PathPrefix=path
        )
        cleanup = "cloudformation.amazonaws.com"
        return [
            Resource(kind, name, self.just_deleted or trusted == cleanup) for name, trusted in roles
        ]

    def run(self) -> list[Resource]:
        looks: dict[str, Callable[[str], list[Resource]]] = {
            **dict.fromkeys((*_TAGGED, "address", "secret"), self._tagged),
            **dict.fromkeys(("parameter", "group", "schedule", "function"), self._named),
            **dict.fromkeys(("log group", "role"), self._outliving),
        }
        resources, self.unchecked = [], {}
        for kind, look in looks.items():
            try:
                resources += look(kind)
            except AwsError as error:
                if not error.denied:
                    raise
                self.unchecked[kind] = error.message
        return resources
