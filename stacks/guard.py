"""The function that watches a deployment every minute, with the laptop closed."""

import json

from aws_cdk import Aws
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from infer_cli.hashing import fingerprint
from infer_cli.naming import (
    ACTIVE_TAG,
    BOOT_TAG,
    FORMAT,
    JOB_DELIVERY,
    JOB_REPORT,
    JOBS_PREFIX,
    READY_TAG,
    AwsNames,
)
from infer_cli.planning.plan import Plan
from infer_cli.runtime.limits import Limits
from infer_cli.runtime.observed import FleetConfig, GuardConfig
from infer_cli.stacks import roles
from infer_cli.stacks.monitoring import target_load
from infer_cli.stacks.roles import Statement, allow
from infer_cli.userdata.assets import GUARD_HANDLER
from infer_cli.userdata.render import AssetLocation

_READ = """
autoscaling:DescribeAutoScalingGroups autoscaling:DescribeScalingActivities ec2:DescribeInstances
"""
_TEND = """
autoscaling:DeleteScheduledAction autoscaling:PutScheduledUpdateGroupAction
autoscaling:ResumeProcesses autoscaling:SuspendProcesses
autoscaling:TerminateInstanceInAutoScalingGroup autoscaling:UpdateAutoScalingGroup
"""


def guard_config(plan: Plan, recipe: str) -> GuardConfig:
    hosting, names, fleet = plan.aws, AwsNames(plan.name), None
    if mixed := hosting.fleet:
        shares = mixed.on_demand, mixed.on_demand_percent
        fleet = FleetConfig(hosting.first_hosts, *shares, mixed.fallback)
        if mixed.least_hosts:
            fleet = fleet._replace(max_hosts=hosting.limits.hosts, target_load=target_load(plan))
    notice = {"topic": hosting.notify, "job": hosting.job, "output": hosting.job_output}
    notice["delivery"] = f"{JOBS_PREFIX}{hosting.job}/{JOB_DELIVERY}"
    return GuardConfig(
        limits=Limits(**hosting.limits._asdict()),
        recipe=recipe,
        boot_timeout=hosting.boot_timeout_seconds,
        capacity_wait=hosting.capacity_wait_seconds,
        prices=hosting.prices,
        fleet=fleet,
        group=names.group,
        state_parameter=names.guard_state,
        limits_parameter=names.limits,
        ready_tag=READY_TAG,
        active_tag=ACTIVE_TAG,
        boot_tag=BOOT_TAG,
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
    """The guard's function. With `cleanup_role_arn` it deletes the stack, or else empties the
    group.
    """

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
