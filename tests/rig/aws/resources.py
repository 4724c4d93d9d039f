"""How each resource type is made and deleted, through the emulator's own APIs.

A maker returns the resource's Ref, its attributes, and a function that deletes it. By then `aws`
holds the rights of whoever deletes the stack.
"""

import io
import json
import secrets
import string
import time
import uuid
import zipfile

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

MAKERS = {}
_PLAIN_IMAGE = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"


def maker(kind):
    return lambda function: MAKERS.setdefault(f"AWS::{kind}", function)


@maker("EC2::VPC")
def vpc(aws, name, props):
    ref = aws.ec2.create_vpc(**props)["Vpc"]["VpcId"]
    return ref, {}, lambda: aws.ec2.delete_vpc(VpcId=ref)


@maker("EC2::InternetGateway")
def gateway(aws, name, props):
    ref = aws.ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    return ref, {}, lambda: aws.ec2.delete_internet_gateway(InternetGatewayId=ref)


@maker("EC2::VPCGatewayAttachment")
def attachment(aws, name, props):
    aws.ec2.attach_internet_gateway(**props)
    return name, {}, lambda: aws.ec2.detach_internet_gateway(**props)


@maker("EC2::RouteTable")
def route_table(aws, name, props):
    ref = aws.ec2.create_route_table(**props)["RouteTable"]["RouteTableId"]
    return ref, {}, lambda: aws.ec2.delete_route_table(RouteTableId=ref)


@maker("EC2::Route")
def route(aws, name, props):
    aws.ec2.create_route(**props)
    return (
        name,
        {},
        lambda: aws.ec2.delete_route(
            **{key: props[key] for key in ("RouteTableId", "DestinationCidrBlock")}
        ),
    )


@maker("EC2::Subnet")
def subnet(aws, name, props):
    made = aws.ec2.create_subnet(**props)["Subnet"]
    return made["SubnetId"], made, lambda: aws.ec2.delete_subnet(SubnetId=made["SubnetId"])


@maker("EC2::SubnetRouteTableAssociation")
def association(aws, name, props):
    ref = aws.ec2.associate_route_table(**props)["AssociationId"]
    return ref, {}, lambda: aws.ec2.disassociate_route_table(AssociationId=ref)


@maker("EC2::SecurityGroup")
def security_group(aws, name, props):
    ref = aws.ec2.create_security_group(
        GroupName=name, Description=props["GroupDescription"], VpcId=props["VpcId"]
    )["GroupId"]
    for rule in props.get("SecurityGroupIngress", []):
        wanted = {key: rule[key] for key in ("IpProtocol", "FromPort", "ToPort", "CidrIp")}
        aws.ec2.authorize_security_group_ingress(GroupId=ref, **wanted)
    return ref, {"GroupId": ref}, lambda: aws.ec2.delete_security_group(GroupId=ref)


@maker("EC2::EIP")
def address(aws, name, props):
    made = aws.ec2.allocate_address(**props)
    assert made["PublicIp"].startswith("127."), "the rehearsal stays on loopback"

    def delete():
        found = aws.ec2.describe_addresses(AllocationIds=[made["AllocationId"]])["Addresses"][0]
        if found.get("AssociationId"):
            aws.ec2.disassociate_address(AssociationId=found["AssociationId"])
        aws.ec2.release_address(AllocationId=made["AllocationId"])

    return made["PublicIp"], made, delete


def launch_data(aws, props):
    """With the image looked up, and the name of its parameter."""
    data = dict(props["LaunchTemplateData"])
    named = data["ImageId"].removeprefix("resolve:ssm:")
    # moto lacks the GPU images.
    parameter = _PLAIN_IMAGE if "/deeplearning/ami/x86_64/" in named else named
    data["ImageId"] = aws.ssm.get_parameters(Names=[parameter])["Parameters"][0]["Value"]
    return data, named


@maker("EC2::LaunchTemplate")
def launch_template(aws, name, props):
    data, named = launch_data(aws, props)
    made = aws.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
    ref = made["LaunchTemplate"]["LaunchTemplateId"]
    aws.cloud.launch_data[ref], aws.cloud.image_parameters[ref] = data, named
    return (
        ref,
        {"LatestVersionNumber": "1"},
        lambda: aws.ec2.delete_launch_template(LaunchTemplateId=ref),
    )


def group_request(props):
    kept = ("AutoScalingGroupName", "CapacityRebalance", "LaunchTemplate", "MixedInstancesPolicy")
    sizes = ("MinSize", "MaxSize", "DesiredCapacity")
    return {
        **{key: props[key] for key in kept if key in props},
        **{key: int(props[key]) for key in sizes if key in props},
        "VPCZoneIdentifier": ",".join(props["VPCZoneIdentifier"]),
    }


@maker("AutoScaling::AutoScalingGroup")
def group(aws, name, props):
    """It is complete only once it has as many hosts as it wants."""
    ref = props["AutoScalingGroupName"]
    aws.autoscaling.create_auto_scaling_group(**group_request(props))
    made = aws.cloud.region(aws.region).scaling.groups[ref]

    def delete():
        named = {"AutoScalingGroupName": ref}
        aws.autoscaling.update_auto_scaling_group(**named, MinSize=0, DesiredCapacity=0)
        aws.autoscaling.delete_auto_scaling_group(**named)

    while len(made.hosts) < made.desired and not aws.cancelled:
        time.sleep(0.05)
    if "DesiredCapacity" not in props:  # the guard's first minute passes at once
        aws.cloud.fire(aws.cloud.caller(aws.region), time.time(), False, f"{ref}-guard")
    return ref, {}, delete


@maker("AutoScaling::ScalingPolicy")
def scaling_policy(aws, name, props):
    named = {"AutoScalingGroupName": props["AutoScalingGroupName"], "PolicyName": name}
    aws.autoscaling.put_scaling_policy(**props | named)
    return name, {}, lambda: aws.autoscaling.delete_policy(**named)


@maker("CloudWatch::Dashboard")
def dashboard(aws, name, props):
    aws.cloudwatch.put_dashboard(**props)
    ref = props["DashboardName"]
    return ref, {}, lambda: aws.cloudwatch.delete_dashboards(DashboardNames=[ref])


@maker("EC2::SecurityGroupIngress")
def ingress(aws, name, props):
    rule = {key: props[key] for key in ("IpProtocol", "FromPort", "ToPort")}
    rule["UserIdGroupPairs"] = [{"GroupId": props["SourceSecurityGroupId"]}]
    asked = {"GroupId": props["GroupId"], "IpPermissions": [rule]}
    aws.ec2.authorize_security_group_ingress(**asked)
    return name, {}, lambda: aws.ec2.revoke_security_group_ingress(**asked)


@maker("ElasticLoadBalancingV2::TargetGroup")
def targets(aws, name, props):
    asked = {key: value for key, value in props.items() if key != "TargetGroupAttributes"}
    ref = aws.elbv2.create_target_group(Name=f"t{name[-8:]}", **asked)["TargetGroups"][0][
        "TargetGroupArn"
    ]
    aws.elbv2.modify_target_group_attributes(
        TargetGroupArn=ref, Attributes=props["TargetGroupAttributes"]
    )
    return ref, {}, lambda: aws.elbv2.delete_target_group(TargetGroupArn=ref)


@maker("ElasticLoadBalancingV2::LoadBalancer")
def balancer(aws, name, props):
    asked = {
        key: props[key] for key in ("Subnets", "SecurityGroups", "Type", "Scheme") if key in props
    }
    (made,) = aws.elbv2.create_load_balancer(Name=f"b{name[-8:]}", **asked)["LoadBalancers"]
    ref = made["LoadBalancerArn"]
    aws.elbv2.modify_load_balancer_attributes(
        LoadBalancerArn=ref, Attributes=props["LoadBalancerAttributes"]
    )
    return ref, made, lambda: aws.elbv2.delete_load_balancer(LoadBalancerArn=ref)


@maker("ElasticLoadBalancingV2::Listener")
def listener(aws, name, props):
    ref = aws.elbv2.create_listener(**props)["Listeners"][0]["ListenerArn"]
    return ref, {}, lambda: aws.elbv2.delete_listener(ListenerArn=ref)


@maker("SQS::Queue")
def queue(aws, name, props):
    ref = aws.sqs.create_queue(
        QueueName=name, Attributes={k: json.dumps(v) for k, v in props.items()}
    )["QueueUrl"]
    return ref, {"Arn": aws.arn("sqs", name)}, lambda: aws.sqs.delete_queue(QueueUrl=ref)


@maker("SecretsManager::Secret")
def secret(aws, name, props):
    value = {}
    if recipe := props.get("GenerateSecretString"):
        marks = "" if recipe.get("ExcludePunctuation") else string.punctuation
        alphabet = string.ascii_letters + string.digits + marks
        value["SecretString"] = "".join(
            secrets.choice(alphabet) for _ in range(recipe["PasswordLength"])
        )
    tags = list({tag["Key"]: tag for tag in [*aws.tags, *props.get("Tags", ())]}.values())
    ref = aws.secretsmanager.create_secret(Name=name, Tags=tags, **value)["ARN"]
    return (
        ref,
        {},
        lambda: aws.secretsmanager.delete_secret(SecretId=ref, ForceDeleteWithoutRecovery=True),
    )


@maker("SSM::Parameter")
def parameter(aws, name, props):
    aws.ssm.put_parameter(**props)
    return props["Name"], {}, lambda: aws.ssm.delete_parameter(Name=props["Name"])


@maker("Logs::LogGroup")
def log_group(aws, name, props):
    ref = props.get("LogGroupName", name)
    aws.logs.create_log_group(logGroupName=ref)
    aws.logs.put_retention_policy(logGroupName=ref, retentionInDays=props["RetentionInDays"])
    return (
        ref,
        {"Arn": aws.arn("logs", f"log-group:{ref}:*")},
        lambda: aws.logs.delete_log_group(logGroupName=ref),
    )


@maker("IAM::Role")
def role(aws, name, props):
    name, trust = name[-64:], json.dumps(props["AssumeRolePolicyDocument"])
    made = aws.iam.create_role(RoleName=name, Path=props["Path"], AssumeRolePolicyDocument=trust)
    (policy,) = props["Policies"]
    named = {"RoleName": name, "PolicyName": policy["PolicyName"]}
    aws.iam.put_role_policy(**named, PolicyDocument=json.dumps(policy["PolicyDocument"]))

    def delete():
        aws.iam.get_role(RoleName=name)
        aws.iam.delete_role_policy(**named)
        aws.iam.delete_role(RoleName=name)

    return name, made["Role"], delete


@maker("IAM::InstanceProfile")
def profile(aws, name, props):
    named = {"InstanceProfileName": name}
    made = aws.iam.create_instance_profile(**named, Path=props["Path"])["InstanceProfile"]
    aws.iam.add_role_to_instance_profile(**named, RoleName=props["Roles"][0])

    def delete():
        aws.iam.get_instance_profile(**named)
        aws.iam.remove_role_from_instance_profile(**named, RoleName=props["Roles"][0])
        aws.iam.delete_instance_profile(**named)

    return name, made, delete


@maker("S3::Bucket")
def bucket(aws, name, props):
    ref = props["BucketName"]
    # In us-east-1, S3 itself would let an owner create the same bucket twice.
    if ref in s3_backends[DEFAULT_ACCOUNT_ID]["aws"].buckets:
        raise RuntimeError(f"{ref} already exists")
    place = {"CreateBucketConfiguration": {"LocationConstraint": aws.region}}
    namespace = props.get("BucketNamespace", "global")
    aws.s3.create_bucket(
        Bucket=ref, BucketNamespace=namespace, **({} if aws.region == "us-east-1" else place)
    )
    if tags := [tag for tag in aws.tags if not tag["Key"].startswith("aws:")]:
        aws.s3.put_bucket_tagging(Bucket=ref, Tagging={"TagSet": tags})
    return ref, {}, lambda: aws.s3.delete_bucket(Bucket=ref)


def zipped_code(aws, code):
    """Lambda copies code from S3 once, with its caller's rights. The release's code is inline."""
    if "ZipFile" not in code:
        return aws.s3.get_object(Bucket=code["S3Bucket"], Key=code["S3Key"])["Body"].read()
    held = io.BytesIO()
    with zipfile.ZipFile(held, "w") as archive:
        entry = zipfile.ZipInfo("index.py")
        entry.external_attr = 0o644 << 16
        archive.writestr(entry, code["ZipFile"])
    return held.getvalue()


@maker("Lambda::Function")
def function(aws, name, props):
    ref, props = (
        props["FunctionName"],
        props | {"Code": {"ZipFile": zipped_code(aws, props["Code"])}},
    )
    made = getattr(aws, "lambda").create_function(**props)
    aws.cloud.functions[made["FunctionArn"]] = props
    return (
        ref,
        {"Arn": made["FunctionArn"]},
        lambda: getattr(aws, "lambda").delete_function(FunctionName=ref),
    )


@maker("Lambda::Permission")
def permission(aws, name, props):
    getattr(aws, "lambda").add_permission(**props, StatementId="rule")
    return (
        name,
        {},
        lambda: getattr(aws, "lambda").remove_permission(
            FunctionName=props["FunctionName"], StatementId="rule"
        ),
    )


@maker("Events::Rule")
def rule(aws, name, props):
    ref = props["Name"]
    arn = aws.events.put_rule(Name=ref, ScheduleExpression=props["ScheduleExpression"])["RuleArn"]
    aws.events.put_targets(Rule=ref, Targets=props["Targets"])

    def delete():
        aws.events.remove_targets(Rule=ref, Ids=[target["Id"] for target in props["Targets"]])
        aws.events.delete_rule(Name=ref)

    return ref, {"Arn": arn}, delete


@maker("CloudFormation::WaitConditionHandle")
def handle(aws, name, props):
    return f"{aws.cloud.url}/signal/{uuid.uuid4()}?Expires=1&Signature=a%2Bb%3D", {}, lambda: None


@maker("CloudFormation::WaitCondition")
def wait_condition(aws, name, props):
    path = props["Handle"].removeprefix(aws.cloud.url)
    while path not in aws.cloud.signals:
        if aws.cancelled:
            raise RuntimeError("Resource creation cancelled")
        time.sleep(0.05)
    signal = aws.cloud.signals[path]
    if signal["Status"] != "SUCCESS":
        raise RuntimeError(
            f"WaitCondition received failed message: '{signal['Reason']}' "
            f"for uniqueId: {signal['UniqueId']}"
        )
    return name, {}, lambda: None
