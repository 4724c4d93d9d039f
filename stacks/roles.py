"""IAM roles with one inline policy, which exists as soon as the role does."""

from typing import Any

from aws_cdk import Acknowledgment, Aws, CfnElement, Fn, Validations
from aws_cdk import aws_iam as iam
from constructs import Construct

from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.naming import NAME_TAG, AwsNames, bucket_name
from infer_cli.planning.plan import Plan

Statement = dict[str, Any]
REGION = "${AWS::Region}"
BUCKET = bucket_name(Aws.ACCOUNT_ID, Aws.REGION)
HERE = "<AWS::Region>:<AWS::AccountId>"  # as cdk-nag prints them


def arn(service: str, resource: str) -> str:
    """Make an ARN in this account and region. `resource` is in Fn::Sub's syntax."""
    region = "" if service in ("iam", "cloudwatch") else REGION
    return Fn.sub(f"arn:${{AWS::Partition}}:{service}:{region}:${{AWS::AccountId}}:{resource}")


def ec2_arn(kind: str, resource: CfnElement, attribute: str = "") -> str:
    return arn("ec2", f"{kind}/${{{resource.logical_id}{attribute}}}")


def parameter_arn(name: str) -> str:
    return arn("ssm", f"parameter{name}")


def parameters_arn(names: AwsNames) -> str:
    return parameter_arn(f"{names.parameters}/*")


def group_arn(names: AwsNames) -> str:
    return arn("autoscaling", f"autoScalingGroup:*:autoScalingGroupName/{names.group}")


def image_arn(plan: Plan) -> str:
    """Name the image's parameter, which Auto Scaling may read as whoever changes a group."""
    parameter = HOST_KINDS[plan.aws.host].image_parameter
    return Fn.sub(f"arn:${{AWS::Partition}}:ssm:{REGION}::parameter{parameter}")


def tagged(plan: Plan) -> dict[str, Any]:
    return {"StringEquals": {f"aws:ResourceTag/{NAME_TAG}": plan.name}}


def accept_tagged(scope: Construct, kind: str) -> None:
    reason = "Ids are unknown in advance. A condition limits it to this deployment's tag."
    accept_wildcard(scope, f"ec2:{HERE}:{kind}/*", reason)


def in_bucket(actions: str, *keys: str) -> Statement:
    """Allow actions in our bucket, only while this account owns it: its name can be guessed."""
    root = f"arn:${{AWS::Partition}}:s3:::{bucket_name('${AWS::AccountId}', REGION)}"
    ours = {"StringEquals": {"aws:ResourceAccount": Aws.ACCOUNT_ID}}
    return allow(actions, *(Fn.sub(f"{root}/{key}".rstrip("/")) for key in keys), when=ours)


def accept_bucket(scope: Construct, key: str) -> None:
    bucket = bucket_name("<AWS::AccountId>", "<AWS::Region>")
    accept_wildcard(scope, f"s3:::{bucket}/{key}", "This folder is the deployment's own.")


def allow(actions: str, *resources: str, when: dict[str, Any] | None = None) -> Statement:
    statement = {"Effect": "Allow", "Action": actions.split(), "Resource": list(resources)}
    return {**statement, "Condition": when} if when else statement


def role(
    scope: Construct, construct_id: str, plan: Plan, *, service: str, statements: list[Statement]
) -> iam.CfnRole:
    trust = {
        "Effect": "Allow",
        "Action": "sts:AssumeRole",
        "Principal": {"Service": f"{service}.amazonaws.com"},
    }
    return iam.CfnRole(
        scope,
        construct_id,
        path=Fn.sub(AwsNames(plan.name).role_path(REGION)),
        permissions_boundary=plan.aws.account.permissions_boundary,
        assume_role_policy_document={"Version": "2012-10-17", "Statement": [trust]},
        policies=[
            iam.CfnRole.PolicyProperty(
                policy_name="infer-cli",
                policy_document={"Version": "2012-10-17", "Statement": statements},
            )
        ],
    )


def accept(scope: Construct, rule: str, reason: str) -> None:
    """Record why a cdk-nag rule does not apply."""
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))


def accept_wildcard(scope: Construct, resource: str, reason: str) -> None:
    """Record why a wildcard is needed. `resource` is as cdk-nag prints it, from the service on."""
    prefix = "" if resource == "*" else "arn:<AWS::Partition>:"
    accept(scope, f"IAM5[Resource::{prefix}{resource}]", reason)


def accept_shared_wildcards(scope: Construct, names: AwsNames) -> None:
    accept_wildcard(scope, "*", "These calls have no resource, or a condition narrows them.")
    accept_wildcard(scope, f"ssm:{HERE}:parameter{names.parameters}/*", "It is this deployment's.")
    accept_wildcard(
        scope,
        f"autoscaling:{HERE}:autoScalingGroup:*:autoScalingGroupName/{names.group}",
        "The group is named. Its id is unknown until after this role must exist.",
    )
