"""The CDK objects that a construct is given in place of options.

A plan needs plain text, and these objects' names are known only to CloudFormation. So the plan is
made with placeholders, and the stack puts the objects in their places.
"""

from dataclasses import dataclass, replace

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_secretsmanager as secrets

from infer_cli.config.options import Options
from infer_cli.errors import BadInput
from infer_cli.planning.plan import Plan
from infer_cli.userdata.assets import References

_BUCKET = "s3://the-given-bucket/"
_ARGUMENTS = {
    "kms_key": "encryption_key",
    "weights": "weights_bucket",
    "hf_token_secret": "hf_token",
}
_USE = "kms:CreateGrant kms:Decrypt kms:DescribeKey kms:Encrypt kms:GenerateDataKey* kms:ReEncrypt*"


def _seconds(name: str, duration: cdk.Duration | None) -> str | None:
    if duration is not None and not isinstance(duration, cdk.Duration):
        raise BadInput(f"{name} must be a Duration.", f"Try {name}=Duration.hours(8).")
    if duration and duration.is_unresolved():
        raise BadInput(f"{name} must be known at synthesis.", "Give it a number, not a token.")
    return f"{duration.to_minutes(integral=False):.3f}m" if duration else None


@dataclass(frozen=True)
class Given:
    encryption_key: kms.IKey | None = None
    weights_bucket: s3.IBucket | None = None
    weights_prefix: str = ""
    hf_token: secrets.ISecret | None = None
    ttl: cdk.Duration | None = None
    idle: cdk.Duration | None = None

    @property
    def identity(self) -> str:
        """Name the given objects, so that giving another replaces the host."""
        objects = (self.encryption_key, self.weights_bucket, self.hf_token)
        return "".join(given.node.path for given in objects if given)

    def added_to(self, options: Options) -> Options:
        for name, value in vars(options).items():
            if isinstance(value, str) and cdk.Token.is_unresolved(value):
                fix = f"Pass the object itself as {_ARGUMENTS[name]}." if name in _ARGUMENTS else ""
                raise BadInput(f"options.{name} is a token, and must be plain text.", fix)
        if self.weights_prefix and not self.weights_bucket:
            raise BadInput("weights_prefix goes with weights_bucket.")
        values = {
            "kms_key": self.encryption_key and "arn:aws:kms:region:000000000000:key/given",
            "weights": self.weights_bucket and _BUCKET + self.weights_prefix.lstrip("/"),
            "hf_token_secret": self.hf_token and "the-given-secret",
            "ttl": _seconds("ttl", self.ttl),
            "idle": _seconds("idle", self.idle),
        }
        for name in (name for name in values if values[name] and getattr(options, name)):
            raise BadInput(f"Give {_ARGUMENTS.get(name, name)} or options.{name}, not both.")
        return replace(options, **{name: value for name, value in values.items() if value})  # type: ignore[arg-type]

    def for_resources(self, plan: Plan) -> Plan:
        """Put the real key in a plan, and drop the placeholders, so that no role names them."""
        account, weights = plan.aws.account, plan.weights
        if self.encryption_key:
            account = replace(account, kms_key=self.encryption_key.key_arn)
        if self.hf_token:
            account = replace(account, hf_token_secret=None)
        weights = replace(weights, s3=None) if self.weights_bucket else weights
        return replace(plan, weights=weights, hosting=replace(plan.aws, account=account))

    def for_host(self, plan: Plan, refs: References) -> References:
        if secret := self.hf_token:
            refs = replace(refs, token_secret=secret.secret_full_arn or secret.secret_name)
        if bucket := self.weights_bucket:
            refs = replace(refs, s3=f"s3://{bucket.bucket_name}/{self._folder(plan)}")
        return refs

    def _folder(self, plan: Plan) -> str:
        folder = f"{plan.weights.s3}/".removeprefix(_BUCKET).strip("/")
        return folder and f"{folder}/"

    def grant(self, plan: Plan, role: iam.IRole) -> list[iam.Grant]:
        """Let the host read the given objects, and let Auto Scaling encrypt its disk.

        Auto Scaling's own role may not exist yet, so a condition names it.
        """
        if self.encryption_key:
            scaling = "role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"
            arn = f"arn:{cdk.Aws.PARTITION}:iam::{cdk.Aws.ACCOUNT_ID}:{scaling}"
            statement = iam.PolicyStatement(
                actions=_USE.split(),
                principals=[iam.AnyPrincipal()],
                resources=["*"],
                conditions={"ArnEquals": {"aws:PrincipalArn": arn}},
            )
            self.encryption_key.add_to_resource_policy(statement)
        grants = [self.hf_token.grant_read(role)] if self.hf_token else []
        if self.weights_bucket:
            grants.append(self.weights_bucket.grant_read(role, f"{self._folder(plan)}*"))
        return grants
