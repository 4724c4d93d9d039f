"""The IAM rights that the commands need. CloudFormation acts with its caller's rights."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from infer_cli.naming import NAME_TAG, ROOT


class Rights(NamedTuple):
    """One statement. Vital actions must take its first resource's kind, or the simulator denies."""

    name: str
    actions: str
    resources: tuple[str, ...] = ("*",)
    vital: bool = True
    """Whether a deployment fails without them, or could not be removed."""
    when: dict[str, Any] | None = None
    purpose: str = "deploy"
    """The policy in `documents` that it belongs to."""

    @property
    def named(self) -> list[str]:
        """List the actions without a wildcard, since the simulator refuses the others."""
        return [action for action in self.actions.split() if "*" not in action]


def _arns(service: str, *resources: str) -> tuple[str, ...]:
    region = "" if service == "iam" else "*"
    return tuple(f"arn:*:{service}:{region}:*:{resource}" for resource in resources)


_GROUPS = _arns("autoscaling", "autoScalingGroup:*:autoScalingGroupName/infer-cli-*")
_LINKED = ("autoscaling", "spot", "elasticloadbalancing")
_STAGING = "arn:*:s3:::infer-cli-staging-*"
_BALANCER = """AddTags CreateListener CreateLoadBalancer CreateTargetGroup DeleteListener
DeleteLoadBalancer DeleteTargetGroup ModifyLoadBalancerAttributes ModifyTargetGroupAttributes"""
RIGHTS = (
    Rights(
        "Read",
        """autoscaling:DescribeAutoScalingGroups autoscaling:DescribeScalingActivities
        cloudformation:DescribeStackEvents cloudformation:DescribeStacks
        cloudformation:ListStackResources cloudformation:ListStacks ec2:DescribeAddresses
        ec2:DescribeInstances ec2:DescribeInternetGateways ec2:DescribeLaunchTemplates
        ec2:DescribeNetworkInterfaces ec2:DescribeRouteTables ec2:DescribeSecurityGroups
        ec2:DescribeSubnets ec2:DescribeVolumes ec2:DescribeVpcAttribute ec2:DescribeVpcs
        iam:GetInstanceProfile iam:GetRole iam:ListRoles logs:DescribeLogGroups
        secretsmanager:GetRandomPassword secretsmanager:ListSecrets""",
    ),
    Rights(
        "LookFurther",
        """autoscaling:Describe* ec2:Describe* ec2:GetSecurityGroupsForVpc
        ec2:ValidateSecurityGroupQuotasForInterface elasticloadbalancing:Describe*
        iam:SimulatePrincipalPolicy logs:Describe* pricing:GetProducts
        savingsplans:DescribeSavingsPlansOfferingRates servicequotas:GetAWSDefaultServiceQuota
        servicequotas:GetServiceQuota""",
        vital=False,
    ),
    Rights(
        "Stacks",
        "cloudformation:CreateStack cloudformation:DeleteStack",
        _arns("cloudformation", "stack/*"),
    ),
    Rights("Validation", "cloudformation:DescribeEvents", vital=False),
    Rights(
        "Network",
        """ec2:AssociateRouteTable ec2:AttachInternetGateway ec2:CreateInternetGateway
        ec2:CreateRoute ec2:CreateRouteTable ec2:CreateSubnet ec2:CreateVpc
        ec2:DeleteInternetGateway ec2:DeleteRoute ec2:DeleteRouteTable ec2:DeleteSubnet
        ec2:DeleteVpc ec2:DetachInternetGateway ec2:DisassociateRouteTable
        ec2:ModifySubnetAttribute ec2:ModifyVpcAttribute""",
    ),
    Rights("Address", "ec2:AllocateAddress ec2:DisassociateAddress ec2:ReleaseAddress"),
    Rights(
        "Host",
        """ec2:AuthorizeSecurityGroupEgress ec2:AuthorizeSecurityGroupIngress
        ec2:CreateLaunchTemplate ec2:CreateSecurityGroup ec2:CreateTags ec2:DeleteLaunchTemplate
        ec2:DeleteSecurityGroup ec2:DeleteTags ec2:RevokeSecurityGroupEgress
        ec2:RevokeSecurityGroupIngress ec2:RunInstances""",
    ),
    Rights(
        "Group",
        """autoscaling:CreateAutoScalingGroup autoscaling:CreateOrUpdateTags
        autoscaling:DeleteAutoScalingGroup autoscaling:UpdateAutoScalingGroup""",
        _GROUPS,
    ),
    Rights(
        "Resize",
        """autoscaling:DeleteScheduledAction autoscaling:PutScheduledUpdateGroupAction
        autoscaling:TerminateInstanceInAutoScalingGroup""",
        _GROUPS,
        vital=False,
    ),
    Rights(
        "Roles",
        """iam:CreateRole iam:DeleteRole iam:DeleteRolePolicy iam:DetachRolePolicy iam:GetRolePolicy
        iam:ListAttachedRolePolicies iam:ListRolePolicies iam:PassRole iam:PutRolePolicy
        iam:TagRole""",
        _arns("iam", f"role{ROOT}/*"),
    ),
    Rights(
        "Profiles",
        """iam:AddRoleToInstanceProfile iam:CreateInstanceProfile iam:DeleteInstanceProfile
        iam:RemoveRoleFromInstanceProfile""",
        _arns("iam", f"instance-profile{ROOT}/*"),
    ),
    Rights(
        "FirstUse",
        "iam:CreateServiceLinkedRole",
        _arns("iam", *(f"role/aws-service-role/{s}.amazonaws.com/*" for s in _LINKED)),
        vital=False,
    ),
    Rights(
        "Guard",
        """lambda:AddPermission lambda:CreateFunction lambda:DeleteFunction lambda:Get*
        lambda:GetFunction lambda:RemovePermission lambda:TagResource""",
        _arns("lambda", "function:infer-cli-*"),
    ),
    Rights(
        "Clock",
        """events:DeleteRule events:DescribeRule events:List* events:ListTargetsByRule
        events:PutRule events:PutTargets events:RemoveTargets events:TagResource""",
        _arns("events", "rule/infer-cli-*"),
    ),
    Rights(
        "Logs",
        """logs:CreateLogGroup logs:DeleteLogGroup logs:FilterLogEvents logs:Get* logs:List*
        logs:PutRetentionPolicy logs:TagResource""",
        _arns("logs", f"log-group:{ROOT}/*"),
    ),
    Rights("InYourStack", "logs:FilterLogEvents", _arns("logs", "log-group:*Logs*"), vital=False),
    Rights(
        "Parameters",
        """ssm:AddTagsToResource ssm:DeleteParameter ssm:GetParameter ssm:GetParameters
        ssm:GetParametersByPath ssm:List* ssm:PutParameter""",
        _arns("ssm", f"parameter{ROOT}/*", f"parameter{ROOT}"),
    ),
    Rights("Images", "ssm:GetParameters", ("arn:*:ssm:*::parameter/aws/service/*",)),
    Rights(
        "Secrets",
        """secretsmanager:CreateSecret secretsmanager:DeleteSecret secretsmanager:DescribeSecret
        secretsmanager:GetSecretValue secretsmanager:TagResource""",
        _arns("secretsmanager", "secret:*"),
    ),
    Rights(
        "Balancer",
        " ".join(f"elasticloadbalancing:{action}" for action in _BALANCER.split()),
        purpose="fleets",
    ),
    Rights(
        "Queues",
        """sqs:CreateQueue sqs:DeleteQueue sqs:GetQueueAttributes sqs:GetQueueUrl
        sqs:ListQueueTags sqs:TagQueue""",
        _arns("sqs", "job-*"),
        purpose="fleets",
    ),
    Rights(
        "Bucket",
        """s3:CreateBucket s3:DeleteBucket s3:DeleteObject s3:GetObject s3:ListBucket
        s3:PutLifecycleConfiguration s3:PutObject""",
        ("arn:*:s3:::infer-cli-*",),
        vital=False,
        purpose="fleets",
    ),
    Rights(
        "Scaling",
        "autoscaling:DeletePolicy autoscaling:PutScalingPolicy",
        _GROUPS,
        purpose="service",
    ),
    Rights(
        "Dashboard",
        """cloudwatch:DeleteDashboards cloudwatch:GetDashboard cloudwatch:ListTagsForResource
        cloudwatch:PutDashboard cloudwatch:TagResource""",
        ("arn:*:cloudwatch::*:dashboard/infer-cli-*",),
        purpose="service",
    ),
    Rights("Metrics", "cloudwatch:GetMetricData", vital=False, purpose="service"),
    Rights(
        "NewKey",
        "secretsmanager:PutSecretValue",
        _arns("secretsmanager", "secret:*"),
        vital=False,
        when={"Null": {f"aws:ResourceTag/{NAME_TAG}": "false"}},
        purpose="service",
    ),
    Rights("Topic", "sns:GetTopicAttributes", vital=False, purpose="fleets"),
    Rights("StagingBucket", "s3:CreateBucket s3:ListBucket", (_STAGING,)),
    Rights("StagingObjects", "s3:GetObject s3:PutObject", (f"{_STAGING}/*",)),
    Rights(
        "StagingUpkeep",
        "s3:DeleteBucket s3:DeleteObject s3:Get* s3:List* s3:PutBucketTagging s3:TagResource",
        (_STAGING,),
        vital=False,
    ),
    Rights("StagingUsers", "cloudformation:ListImports", vital=False),
    Rights(
        "Leftovers",
        "ec2:DeleteNetworkInterface ec2:DeleteVolume ec2:TerminateInstances",
        vital=False,
        when={"Null": {f"aws:ResourceTag/{NAME_TAG}": "false"}},
    ),
    Rights(
        "GuardDutysEndpoint",
        "ec2:DeleteVpcEndpoints",
        vital=False,
        when={"Null": {"aws:ResourceTag/GuardDutyManaged": "false"}},
    ),
    Rights("Bedrock", "bedrock-mantle:CreateInference", vital=False, purpose="bedrock"),
    Rights(
        "Reach",
        """ec2-instance-connect:SendSSHPublicKey ssm:StartSession ssm:TerminateSession
        ssmmessages:OpenDataChannel""",
        vital=False,
        purpose="connect",
    ),
)
_SEPARATE = (
    Rights(
        "CdkCommand",
        """cloudformation:CreateChangeSet cloudformation:DeleteChangeSet
        cloudformation:DescribeChangeSet cloudformation:ExecuteChangeSet cloudformation:GetTemplate
        cloudtrail:LookupEvents""",
        purpose="cdk",
    ),
    Rights(
        "UpdateHost",
        "ec2:CreateLaunchTemplateVersion ec2:DeleteLaunchTemplateVersions ec2:ModifyLaunchTemplate",
        purpose="cdk",
    ),
    Rights(
        "UpdateGuard",
        "lambda:UpdateFunctionCode lambda:UpdateFunctionConfiguration",
        _arns("lambda", "function:infer-cli-*"),
        purpose="cdk",
    ),
)


def _policy(granted: Iterable[Rights]) -> dict[str, Any]:
    """Merge the statements for the same resources, since IAM takes only 6,144 characters."""
    merged: dict[str, dict[str, Any]] = {}
    for rights in granted:
        empty: dict[str, Any] = {"Effect": "Allow", "Action": [], "Resource": [*rights.resources]}
        empty |= {"Condition": rights.when} if rights.when else {}
        statement = merged.setdefault(str((rights.resources, rights.when)), empty)
        actions = {*statement["Action"], *rights.actions.split()}
        starts = tuple(action.removesuffix("*") for action in actions if action.endswith("*"))
        statement["Action"] = sorted(a for a in actions if "*" in a or not a.startswith(starts))
    return {"Version": "2012-10-17", "Statement": list(merged.values())}


def documents() -> dict[str, dict[str, Any]]:
    """Make one policy for each purpose. Everyone needs "deploy", and the others add to it."""
    every = (*RIGHTS, *_SEPARATE)
    purposes = dict.fromkeys(rights.purpose for rights in every)
    return {name: _policy(r for r in every if r.purpose == name) for name in purposes}


def document() -> dict[str, Any]:
    """Make the policy of `doctor --policy`. It is nearly full: put new purposes in `_SEPARATE`."""
    return _policy(RIGHTS)


def example(rights: Rights, partition: str, region: str, account: str, name: str) -> str:
    """Make up an ARN of the deployment with this name, for the policy simulator."""
    pattern = rights.resources[0]
    if pattern == "*":
        return pattern
    _, _, service, where, owner, resource = pattern.split(":", 5)
    own = f"{region}/{name}/example" if service == "iam" else f"{name}/example"
    filled = resource.replace("infer-cli-*", f"infer-cli-{name}").replace("/*", f"/{own}")
    place = f"{region if where else ''}:{account if owner else ''}"
    return f"arn:{partition}:{service}:{place}:{filled.replace('*', 'example')}"
