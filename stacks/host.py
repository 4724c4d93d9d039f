"""What a host is: its image, disk, network and user-data."""

from aws_cdk import CfnAutoScalingRollingUpdate, CfnTag, CfnUpdatePolicy, Fn
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from constructs import Construct

from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.naming import NAME_TAG, AwsNames
from infer_cli.planning.plan import Plan
from infer_cli.stacks import roles
from infer_cli.stacks.balancer import Balancer

_Template = ec2.CfnLaunchTemplate
_Group = autoscaling.CfnAutoScalingGroup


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
