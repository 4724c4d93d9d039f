"""A deployment's hosts: their launch template, their group and their role."""

from aws_cdk import Aws, CfnAutoScalingRollingUpdate, CfnTag, CfnUpdatePolicy, Fn
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from constructs import Construct

from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.hub.repos import s3_place
from infer_cli.naming import (
    ACTIVE_TAG,
    BOOT_TAG,
    JOBS_PREFIX,
    KEY_TAG,
    NAME_TAG,
    READY_TAG,
    SSH_KEY_TAG,
    WEIGHTS_PREFIX,
    AwsNames,
    beside_output,
)
from infer_cli.planning.plan import Plan
from infer_cli.runtime.metrics import NAMESPACE
from infer_cli.stacks import roles
from infer_cli.stacks.network import Balancer
from infer_cli.stacks.roles import Statement, allow, arn
from infer_cli.userdata.assets import AssetLocation, References

_Template = ec2.CfnLaunchTemplate
_Group = autoscaling.CfnAutoScalingGroup
_SESSIONS = """
ssm:UpdateInstanceInformation ssmmessages:CreateControlChannel ssmmessages:CreateDataChannel
ssmmessages:OpenControlChannel ssmmessages:OpenDataChannel
"""
_OWN_TAGS = (ACTIVE_TAG, BOOT_TAG, KEY_TAG, READY_TAG, SSH_KEY_TAG)
_QUEUE = "sqs:ChangeMessageVisibility sqs:DeleteMessage sqs:ReceiveMessage sqs:SendMessage"


def launch_template(
    scope: Construct, plan: Plan, user_data: str, *, role: iam.CfnRole, security_group_id: str
) -> ec2.CfnLaunchTemplate:
    kind, disk, names = HOST_KINDS[plan.aws.host], plan.aws.disk, AwsNames(plan.name)
    profile = iam.CfnInstanceProfile(scope, "HostProfile", roles=[role.ref], path=role.path)
    account, ours = plan.aws.account, {NAME_TAG: plan.name}
    tags = {
        "instance": {"Name": names.group, **account.tags, **ours},
        "volume": {**account.tags, **ours},
        "network-interface": ours,
    }
    volume = _Template.EbsProperty(
        volume_type="gp3",
        volume_size=disk.size_gib,
        throughput=disk.mibps,
        iops=disk.iops,
        encrypted=True,
        kms_key_id=account.kms_key,
        delete_on_termination=True,
    )
    data = _Template.LaunchTemplateDataProperty(
        # EC2 looks it up at each launch, so a newer image is no change to the stack.
        image_id=f"resolve:ssm:{kind.image_parameter}",
        instance_type=plan.aws.instance_type,
        iam_instance_profile=_Template.IamInstanceProfileProperty(arn=profile.attr_arn),
        metadata_options=_Template.MetadataOptionsProperty(
            http_tokens="required", http_put_response_hop_limit=1
        ),
        block_device_mappings=[
            _Template.BlockDeviceMappingProperty(device_name="/dev/xvda", ebs=volume)
        ],
        network_interfaces=[
            _Template.NetworkInterfaceProperty(
                device_index=0,
                # Needed to reach AWS and ask for the Elastic IP.
                associate_public_ip_address=not account.private,
                delete_on_termination=True,
                groups=[security_group_id],
            )
        ],
        tag_specifications=[
            _Template.TagSpecificationProperty(
                resource_type=resource, tags=[CfnTag(key=k, value=v) for k, v in pairs.items()]
            )
            for resource, pairs in tags.items()
        ],
        user_data=Fn.base64(user_data),
    )
    return _Template(scope, "Host", launch_template_data=data)


def group(
    scope: Construct,
    plan: Plan,
    template: ec2.CfnLaunchTemplate,
    subnet_ids: list[str],
    balancer: Balancer | None,
) -> autoscaling.CfnAutoScalingGroup:
    chosen = _Group.LaunchTemplateSpecificationProperty(
        launch_template_id=template.ref, version=template.attr_latest_version_number
    )
    # A launch template that a group uses must not itself ask for Spot.
    fleet, hosts = plan.aws.fleet, str(plan.aws.limits.hosts)
    is_mixed = plan.aws.spot or fleet or plan.aws.instance_types[1:]
    percent = fleet.on_demand_percent if fleet else 0 if plan.aws.spot else 100
    mixed = _Group.MixedInstancesPolicyProperty(
        launch_template=_Group.LaunchTemplateProperty(
            launch_template_specification=chosen,
            overrides=[{"instanceType": name} for name in plan.aws.instance_types],
        ),
        instances_distribution=_Group.InstancesDistributionProperty(
            on_demand_base_capacity=fleet.on_demand if fleet else None,
            on_demand_percentage_above_base_capacity=percent,
            spot_allocation_strategy="price-capacity-optimized",
        ),
    )
    made = _Group(
        scope,
        "Group",
        auto_scaling_group_name=AwsNames(plan.name).group,
        # So that a host can leave without being replaced.
        min_size="0",
        # CloudFormation would wait for every host that it asked for, so the guard fills a fleet.
        desired_capacity=None if fleet else hosts,
        max_size=hosts,
        vpc_zone_identifier=subnet_ids,
        launch_template=None if is_mixed else chosen,
        mixed_instances_policy=mixed if is_mixed else None,
        # It would end a serving host as soon as its successor is running, long before that answers.
        capacity_rebalance=False if fleet else None,
    )
    if balancer:
        # The balancer only routes round a host that fails its check. Were the group to replace
        # it, every restart of a large model would cost a whole boot.
        made.target_group_arns = [balancer.targets.ref]
        made.health_check_grace_period = plan.aws.boot_timeout_seconds
    made.cfn_options.update_policy = CfnUpdatePolicy(
        auto_scaling_rolling_update=CfnAutoScalingRollingUpdate(min_instances_in_service=0)
    )
    roles.accept(made, "AS3", "The guard watches the group; nobody would read the notices.")
    if is_mixed:
        roles.accept(made, "EC26", "The disk is encrypted. The rule cannot read a mixed policy.")
    return made


def _optional(plan: Plan) -> tuple[list[Statement], dict[str, str]]:
    """List the rights that options add, with the reason for each wildcard in them."""
    account, statements, wildcards = plan.aws.account, [], {}
    if plan.aws.is_closed:
        statements.append(allow(_SESSIONS, "*"))
    if account.kms_key:
        service = Fn.sub(f"secretsmanager.{roles.REGION}.amazonaws.com")
        via = {"StringEquals": {"kms:ViaService": service}}
        statements.append(allow("kms:Decrypt kms:GenerateDataKey", account.kms_key, when=via))
    if secret := account.hf_token_secret:
        # A secret's ARN ends in six random characters.
        if not secret.startswith("arn:"):
            secret = arn("secretsmanager", f"secret:{secret}-??????")
        statements.append(allow("secretsmanager:GetSecretValue", secret))
    if plan.weights.s3:
        bucket, prefix = s3_place(plan.weights.s3).values()
        root = f"arn:${{AWS::Partition}}:s3:::{bucket}"
        within = {"StringEquals": {"s3:prefix": prefix}} if prefix else None
        statements.append(allow("s3:ListBucket", Fn.sub(root), when=within))
        statements.append(allow("s3:GetObject", Fn.sub(f"{root}/{prefix}*")))
        wildcards[f"s3:::{bucket}/{prefix}*"] = "These are the model's files."
    return statements, wildcards


def _writing(output: str) -> tuple[list[Statement], dict[str, str]]:
    """List the rights to a job's output, to what lies beside it, and to their bucket's key."""
    bucket = output.split("/")[2]
    keys = [url.split("/", 3)[3] for url in (output, *beside_output(output))]
    root, folders = f"arn:{Aws.PARTITION}:s3:::{bucket}", [key for key in keys if key[-1] == "/"]
    objects = [f"{root}/{key}{'*' * (key in folders)}" for key in keys]
    for_them = {
        "kms:ViaService": "s3.*.amazonaws.com",
        "kms:EncryptionContext:aws:s3:arn": [root, *objects],
    }
    within = {"StringLike": {"s3:prefix": [f"{key}*" for key in folders]}}
    statements = [
        allow("s3:AbortMultipartUpload s3:GetObject s3:PutObject", *objects),
        allow("kms:Decrypt kms:GenerateDataKey", "*", when={"StringLike": for_them}),
        allow("s3:DeleteObject", *(f"{root}/{key}*" for key in folders)),
        allow("s3:ListBucket", root, when=within),
    ]
    reason = "This folder is the job's output, or that output's journal."
    return statements, {f"s3:::{bucket}/{key}*": reason for key in folders}


def _in_bucket(plan: Plan) -> tuple[list[str], list[str]]:
    """List the keys that a host may only read, such as its worker, and those it may write."""
    job = f"{JOBS_PREFIX}{plan.aws.job}"
    writes = [f"{WEIGHTS_PREFIX}{plan.weights.repo}/*"] if plan.aws.cache_weights else []
    writes += [f"{AwsNames(plan.name).chats}*"] if plan.aws.webui else []
    return ([f"{job}/*"], [*writes, f"{job}/work/*"]) if plan.aws.job else ([], writes)


def _reading(asset: AssetLocation) -> Statement:
    owned = {"StringEquals": {"aws:ResourceAccount": asset.owner}} if asset.owner else None
    return allow("s3:GetObject", f"arn:{Aws.PARTITION}:s3:::{asset.bucket}/{asset.key}", when=owned)


def host_role(
    scope: Construct,
    plan: Plan,
    refs: References,
    *,
    asset: AssetLocation,
    log_arn: str,
    address_arn: str | None,
    queue_arn: str | None,
) -> iam.CfnRole:
    """Make the role that says what a host may do."""
    ours = roles.tagged(plan)
    own_tags = {"ForAllValues:StringEquals": {"aws:TagKeys": list(_OWN_TAGS)}}
    held = filter(None, (refs.key_secret, refs.certificate_secret, refs.webui_secret))
    hosts, names = arn("ec2", "instance/*"), AwsNames(plan.name)
    statements, wildcards = _optional(plan)
    if plan.aws.job_output:
        writing, folders = _writing(plan.aws.job_output)
        statements, wildcards = statements + writing, wildcards | folders
    own_metrics = {"StringEquals": {"cloudwatch:namespace": NAMESPACE}}
    statements += [
        _reading(asset),
        allow("logs:CreateLogStream logs:PutLogEvents", log_arn),
        allow("secretsmanager:GetSecretValue", *held),
        allow("secretsmanager:PutSecretValue", refs.certificate_secret),
        allow(
            "ssm:GetParameter ssm:PutParameter",
            *map(roles.parameter_arn, (names.facts, names.certificate)),
        ),
        allow("cloudwatch:PutMetricData", "*", when=own_metrics),
        allow("ssm:GetParameters", roles.parameters_arn(names)),
        allow("autoscaling:DescribeAutoScalingGroups", "*"),
        allow("autoscaling:TerminateInstanceInAutoScalingGroup", roles.group_arn(names)),
        allow("ec2:CreateTags", hosts, when=ours | own_tags),
    ]
    if address_arn:
        statements += [
            allow("ec2:AssociateAddress", address_arn),
            allow("ec2:AssociateAddress", hosts, arn("ec2", "network-interface/*"), when=ours),
        ]
    reads, writes = _in_bucket(plan)
    if writes:
        statements.append(roles.in_bucket("s3:DeleteObject s3:GetObject s3:PutObject", *writes))
    if plan.aws.webui:
        listing = roles.in_bucket("s3:ListBucket", "")
        listing["Condition"]["StringEquals"]["s3:prefix"] = names.chats
        # The cdk command makes no bucket, and a stack must not own one that outlives it.
        statements += [listing, allow("s3:CreateBucket", *listing["Resource"])]
    if queue_arn:
        statements += [
            roles.in_bucket("s3:GetObject s3:ListBucket", "", *reads),
            allow(_QUEUE, queue_arn),
        ]
    deletes = [f"{JOBS_PREFIX}{plan.aws.job}/rows/*"] if plan.aws.job_output else []
    if deletes:  # the job's input, once its output is written
        statements.append(roles.in_bucket("s3:DeleteObject", *deletes))
    role = roles.role(scope, "HostRole", plan, service="ec2", statements=statements)
    for key in (*reads, *writes, *deletes):
        roles.accept_bucket(role, key)
    roles.accept_shared_wildcards(role, names)
    for kind in ("instance", "network-interface"):
        roles.accept_tagged(role, kind)
    for resource, reason in wildcards.items():
        roles.accept_wildcard(role, resource, reason)
    return role
