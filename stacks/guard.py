"""The function that watches a deployment every minute, and the role with which it deletes it."""

import json
from collections.abc import Sequence

from aws_cdk import Aws, RemovalPolicy
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from infer_cli.hashing import fingerprint
from infer_cli.naming import FORMAT, JOB_DELIVERY, JOB_REPORT, JOBS_PREFIX, AwsNames
from infer_cli.planning.plan import Plan
from infer_cli.runtime.observed import FleetConfig, GuardConfig
from infer_cli.stacks import roles
from infer_cli.stacks.monitoring import target_load
from infer_cli.stacks.network import Balancer
from infer_cli.stacks.roles import Statement, allow, arn
from infer_cli.userdata.assets import GUARD_HANDLER, AssetLocation

_READ = """
autoscaling:DescribeAutoScalingGroups autoscaling:DescribeScalingActivities ec2:DescribeInstances
"""
_TEND = """
autoscaling:DeleteScheduledAction autoscaling:PutScheduledUpdateGroupAction
autoscaling:ResumeProcesses autoscaling:SuspendProcesses
autoscaling:TerminateInstanceInAutoScalingGroup autoscaling:UpdateAutoScalingGroup
"""
# A role that has gone has no path, so asking after it needs a right to every role.
_CLEANUP_READ = "autoscaling:Describe* ec2:Describe* iam:GetInstanceProfile iam:GetRole"
_CLEANUP_EC2 = """
ec2:DeleteInternetGateway ec2:DeleteLaunchTemplate ec2:DeleteRoute ec2:DeleteRouteTable
ec2:DeleteSecurityGroup ec2:DeleteSubnet ec2:DeleteTags ec2:DeleteVpc ec2:DetachInternetGateway
ec2:DisassociateRouteTable
"""
_CLEANUP_BALANCER = """
elasticloadbalancing:DeleteListener elasticloadbalancing:DeleteLoadBalancer
elasticloadbalancing:DeleteTargetGroup
"""
_CLEANUP_IAM = """
iam:DeleteInstanceProfile iam:DeleteRole iam:DeleteRolePolicy iam:DetachRolePolicy
iam:ListAttachedRolePolicies iam:ListRolePolicies
iam:RemoveRoleFromInstanceProfile
"""


def guard_config(plan: Plan, recipe: str) -> GuardConfig:
    hosting, fleet = plan.aws, None
    if mixed := hosting.fleet:
        shares = mixed.on_demand, mixed.on_demand_percent
        fleet = FleetConfig(hosting.first_hosts, *shares, mixed.fallback)
        if mixed.least_hosts:
            fleet = fleet._replace(max_hosts=hosting.limits.hosts, target_load=target_load(plan))
    notice = {"topic": hosting.notify, "job": hosting.job, "output": hosting.job_output}
    notice["delivery"] = f"{JOBS_PREFIX}{hosting.job}/{JOB_DELIVERY}"
    return GuardConfig(
        limits=hosting.limits,
        recipe=recipe,
        boot_timeout=hosting.boot_timeout_seconds,
        capacity_wait=hosting.capacity_wait_seconds,
        prices=hosting.prices,
        fleet=fleet,
        spend_prefix=hosting.job and f"{JOBS_PREFIX}{hosting.job}/spend/",
        notice=notice if hosting.notify else {},
        name=plan.name,
        schedule=hosting.schedule,
        pauses_when_idle=hosting.pauses_when_idle,
        sizes=hosting.sizes,
        report_key=hosting.sizes and hosting.job and f"{JOBS_PREFIX}{hosting.job}/{JOB_REPORT}",
    )


def _launching(template: ec2.CfnLaunchTemplate, host_role: iam.CfnRole) -> list[Statement]:
    """Allow a launch, which Auto Scaling may try with the rights of whoever changes a group."""
    from_ours = {"ArnEquals": {"ec2:LaunchTemplate": roles.ec2_arn("launch-template", template)}}
    return [
        allow("ec2:RunInstances", "*", when=from_ours),
        allow("ec2:CreateTags", "*", when={"StringEquals": {"ec2:CreateAction": "RunInstances"}}),
        allow("iam:PassRole", host_role.attr_arn),
    ]


class Guard(Construct):
    """The guard's function. Without `cleanup_role_arn` it only empties the group."""

    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        *,
        plan: Plan,
        recipe: str,
        code: AssetLocation,
        log_group: logs.CfnLogGroup,
        signal_url: str,
        template: ec2.CfnLaunchTemplate,
        host_role: iam.CfnRole,
        cleanup_role_arn: str | None,
    ) -> None:
        super().__init__(scope, construct_id)
        names, config = AwsNames(plan.name), guard_config(plan, recipe)
        spend, limits, fleet = config.spend_prefix, config.limits, config.fleet
        size = (fleet.hosts, fleet.on_demand) if fleet else ()
        planned = (limits.lifetime, limits.idle, limits.budget, *size)
        # An update rewrites a value only if it differs. So the spend is never forgotten, and what
        # `extend` and `scale` have changed lasts until the stack's own limits or size change.
        stored = [
            ssm.CfnParameter(self, key, name=name, type="String", value=json.dumps(value))
            for key, name, value in (
                ("State", names.guard_state, {"version": FORMAT}),
                ("Limits", names.limits, {"version": FORMAT, "of": fingerprint(planned)}),
            )
        ]
        environment = {"CONFIG": config.to_json(), "STACK": Aws.STACK_ID, "SIGNAL_URL": signal_url}
        statements = [
            allow(_READ, "*"),
            allow(_TEND, roles.group_arn(names)),
            allow("cloudformation:DescribeStacks", Aws.STACK_ID),
            allow(
                "ssm:GetParameter ssm:GetParameters",
                roles.parameters_arn(names),
                roles.image_arn(plan),
            ),
            allow("ssm:PutParameter", roles.parameter_arn(names.guard_state)),
            allow("logs:CreateLogStream logs:PutLogEvents", log_group.attr_arn),
        ]
        if cleanup_role_arn:
            environment["CLEANUP_ROLE"] = cleanup_role_arn
            statements += [
                allow("cloudformation:DeleteStack", Aws.STACK_ID),
                allow("iam:PassRole", cleanup_role_arn),
            ]
        if fleet:
            statements += _launching(template, host_role)
        if fleet and fleet.max_hosts:
            statements.append(allow("cloudwatch:GetMetricStatistics", "*"))
        if spend:
            environment["BUCKET"] = roles.BUCKET
            statements.append(roles.in_bucket("s3:PutObject", f"{spend}*"))
        if config.report_key:
            statements.append(roles.in_bucket("s3:GetObject", config.report_key))
        if topic := config.notice.get("topic"):
            for_it = {"StringEquals": {"kms:EncryptionContext:aws:sns:topicArn": topic}}
            statements += [
                roles.in_bucket("s3:GetObject", config.notice["delivery"]),
                allow("sns:Publish", topic),
                allow("kms:Decrypt kms:GenerateDataKey", "*", when=for_it),
            ]
        role = roles.role(self, "Role", plan, service="lambda", statements=statements)
        roles.accept_shared_wildcards(role, names)
        if spend:
            roles.accept_bucket(role, f"{spend}*")
        function = lambda_.CfnFunction(
            self,
            "Function",
            function_name=names.guard,
            runtime="python3.14",
            handler=GUARD_HANDLER,
            code=lambda_.CfnFunction.CodeProperty(s3_bucket=code.bucket, s3_key=code.key),
            role=role.attr_arn,
            timeout=50,
            memory_size=256,
            environment=lambda_.CfnFunction.EnvironmentProperty(variables=environment),
            logging_config=lambda_.CfnFunction.LoggingConfigProperty(log_group=log_group.ref),
        )
        rule = events.CfnRule(
            self,
            "Clock",
            name=names.guard,
            schedule_expression="rate(1 minute)",
            targets=[events.CfnRule.TargetProperty(id="guard", arn=function.attr_arn)],
        )
        self.armed = lambda_.CfnPermission(
            self,
            "Permission",
            action="lambda:InvokeFunction",
            function_name=function.ref,
            principal="events.amazonaws.com",
            source_arn=rule.attr_arn,
        )
        function.node.add_dependency(*stored)


def cleanup_role(
    scope: Construct,
    plan: Plan,
    *,
    ec2_arns: Sequence[str],
    secret_arns: Sequence[str],
    queue_arns: Sequence[str],
    balancer: Balancer | None,
) -> iam.CfnRole:
    """Make the role with which the guard deletes a stack.

    It outlives the stack, which would otherwise lose its rights halfway through. `down` removes it.
    """
    names = AwsNames(plan.name)
    path = names.role_path(roles.REGION)
    reads = f"{_CLEANUP_READ} elasticloadbalancing:Describe*" if balancer else _CLEANUP_READ
    address = "ec2:DisassociateAddress ec2:ReleaseAddress" if plan.aws.has_address else ""
    ingress = "ec2:RevokeSecurityGroupIngress" if balancer else ""
    statements = [
        allow(reads, "*"),
        allow(f"{_CLEANUP_EC2} {address} {ingress}", *ec2_arns),
        allow(_CLEANUP_IAM, arn("iam", f"role{path}*"), arn("iam", f"instance-profile{path}*")),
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
        statements.append(allow(_CLEANUP_BALANCER, *(part.ref for part in parts)))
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
