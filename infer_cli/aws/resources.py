"""Each kind of resource that a deployment can leave behind: its price, and how it is removed."""

import shlex
from typing import Any, NamedTuple

from botocore import xform_name

from infer_cli.aws.account import CLIENTS, Account, AwsError
from infer_cli.catalog.prices import HOURS_A_MONTH, IPV4_USD_PER_HOUR
from infer_cli.deployment.base import LeftoverResource
from infer_cli.planning.sizing import DASHBOARD_USD_PER_MONTH, SECRET_USD_PER_MONTH

_GONE = ("NotFound", "NoSuchEntity", "not found", "does not exist", "NonExistent")


class ResourceKind(NamedTuple):
    resource_type: str
    action: str
    key: str
    usd_per_month: float = 0
    force: str = ""


# In an order in which they can go.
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


class Resource(NamedTuple):
    kind: str
    id: str
    proven: bool = True
    """That it is ours. A tag alone is no proof: anyone can copy one."""
    usd_per_month: float = 0

    def leftover(self, account: Account, why: str = "") -> LeftoverResource:
        kind = KINDS[self.kind]
        service, operation = kind.action.split(":")
        words = [
            "aws",
            CLIENTS.get(service, service),
            xform_name(operation, "-"),
            f"--{xform_name(kind.key, '-')}",
            self.id,
        ]
        words += [f"--{xform_name(kind.force, '-')}"] if kind.force else []
        price = round(self.usd_per_month or kind.usd_per_month, 2)
        return LeftoverResource(
            self.kind, self.id, price, f"{shlex.join(words)} {account.flags}", why
        )


def _loosen(account: Account, resource: Resource) -> None:
    """Undo what would make AWS refuse to delete it."""
    call, name = account.call, resource.id
    if resource.kind == "role":
        # One that has gone has no path, so AWS would answer any other call with a refusal.
        call("iam:GetRole", RoleName=name)
        for policy in account.items("iam:ListRolePolicies", "PolicyNames", RoleName=name):
            call("iam:DeleteRolePolicy", RoleName=name, PolicyName=policy)
    elif resource.kind == "instance profile":
        for role in call("iam:GetInstanceProfile", InstanceProfileName=name)["InstanceProfile"][
            "Roles"
        ]:
            call(
                "iam:RemoveRoleFromInstanceProfile",
                InstanceProfileName=name,
                RoleName=role["RoleName"],
            )
    elif resource.kind == "schedule":
        if targets := account.items("events:ListTargetsByRule", "Targets[].Id", Rule=name):
            call("events:RemoveTargets", Rule=name, Ids=targets)
    elif resource.kind == "gateway":
        path = "InternetGateways[].Attachments[].VpcId"
        for vpc in account.items("ec2:DescribeInternetGateways", path, InternetGatewayIds=[name]):
            call("ec2:DetachInternetGateway", InternetGatewayId=name, VpcId=vpc)


def remove(account: Account, resources: list[Resource]) -> dict[Resource, str]:
    """Try every one, and give AWS's reason for each that stays."""
    refused = {}
    for resource in sorted(resources, key=lambda resource: list(KINDS).index(resource.kind)):
        kind = KINDS[resource.kind]
        request: dict[str, Any] = {
            kind.key: [resource.id] if kind.key.endswith(("Ids", "Names")) else resource.id
        }
        request |= {kind.force: True} if kind.force else {}
        try:
            _loosen(account, resource)
            account.call(kind.action, **request)
        except AwsError as error:
            if error.bad_login:
                raise
            if not any(map(error.means, _GONE)):
                refused[resource] = error.message
    return refused
