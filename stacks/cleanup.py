"""The role with which the guard deletes a stack.

It outlives the stack, which would otherwise lose its rights halfway through. `down` removes it.
"""

from collections.abc import Sequence

from aws_cdk import RemovalPolicy
from aws_cdk import aws_iam as iam
from constructs import Construct

from infer_cli.naming import AwsNames
from infer_cli.planning.plan import Plan
from infer_cli.stacks import roles
from infer_cli.stacks.balancer import Balancer
from infer_cli.stacks.roles import allow, arn

# A role that has gone has no path, so asking after it needs a right to every role.
_READ = "autoscaling:Describe* ec2:Describe* iam:GetInstanceProfile iam:GetRole"
_EC2 = """
ec2:DeleteInternetGateway ec2:DeleteLaunchTemplate ec2:DeleteRoute ec2:DeleteRouteTable
ec2:DeleteSecurityGroup ec2:DeleteSubnet ec2:DeleteTags ec2:DeleteVpc ec2:DetachInternetGateway
ec2:DisassociateRouteTable
"""
_BALANCER = """
elasticloadbalancing:DeleteListener elasticloadbalancing:DeleteLoadBalancer
elasticloadbalancing:DeleteTargetGroup
"""
_IAM = """
iam:DeleteInstanceProfile iam:DeleteRole iam:DeleteRolePolicy iam:DetachRolePolicy
iam:ListAttachedRolePolicies iam:ListRolePolicies
iam:RemoveRoleFromInstanceProfile
"""


def cleanup_role(
    scope: Construct,
    plan: Plan,
    *,
    ec2_arns: Sequence[str],
    secret_arns: Sequence[str],
    queue_arns: Sequence[str],
    balancer: Balancer | None,
) -> iam.CfnRole:
    names = AwsNames(plan.name)
    path = names.role_path(roles.REGION)
    reads = f"{_READ} elasticloadbalancing:Describe*" if balancer else _READ
    address = "ec2:DisassociateAddress ec2:ReleaseAddress" if plan.aws.has_address else ""
    ingress = "ec2:RevokeSecurityGroupIngress" if balancer else ""
    statements = [
        allow(reads, "*"),
        allow(f"{_EC2} {address} {ingress}", *ec2_arns),
        allow(_IAM, arn("iam", f"role{path}*"), arn("iam", f"instance-profile{path}*")),
        allow(
            "autoscaling:DeleteAutoScalingGroup autoscaling:UpdateAutoScalingGroup",
            roles.group_arn(names),
        ),
        allow(
            "events:DeleteRule events:DescribeRule events:ListTargetsByRule events:RemoveTargets",
            arn("events", f"rule/{names.guard}"),
        ),
        allow(
            "lambda:DeleteFunction lambda:GetFunction lambda:GetPolicy lambda:RemovePermission",
            arn("lambda", f"function:{names.guard}"),
        ),
        allow("secretsmanager:DeleteSecret secretsmanager:DescribeSecret", *secret_arns),
        allow(
            "ssm:DeleteParameter ssm:GetParameters",
            roles.parameters_arn(names),
            roles.image_arn(plan),
        ),
    ]
    if address:  # a host that is slow to end still holds it
        interfaces = arn("ec2", "network-interface/*")
        statements.append(allow("ec2:DisassociateAddress", interfaces, when=roles.tagged(plan)))
    if plan.aws.fleet and plan.aws.fleet.least_hosts:
        statements.append(allow("autoscaling:DeletePolicy", roles.group_arn(names)))
    if plan.aws.dashboard:
        board = f"dashboard/infer-cli-{plan.name}-{roles.REGION}"
        statements.append(
            allow("cloudwatch:DeleteDashboards cloudwatch:GetDashboard", arn("cloudwatch", board))
        )
    if queue_arns:
        statements.append(allow("sqs:DeleteQueue sqs:GetQueueAttributes", *queue_arns))
    if balancer:
        parts = (balancer.resource, balancer.listener, balancer.targets)
        statements.append(allow(_BALANCER, *(part.ref for part in parts)))
    role = roles.role(scope, "CleanupRole", plan, service="cloudformation", statements=statements)
    role.apply_removal_policy(RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE)
    roles.accept_shared_wildcards(role, names)
    roles.accept_tagged(role, "network-interface")
    for action in (action for action in reads.split() if "*" in action):
        reason = (
            "CloudFormation chooses what to read while it deletes, and a refusal would stall it."
        )
        roles.accept(role, f"IAM5[Action::{action}]", reason)
    for kind in ("role", "instance-profile"):
        roles.accept_wildcard(
            role,
            f"iam::<AWS::AccountId>:{kind}{names.role_path('<AWS::Region>')}*",
            "The path is this deployment's alone. The guard's role is made after this one.",
        )
    return role
