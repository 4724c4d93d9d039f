"""The construct that goes in a user's own app."""

from contextlib import suppress
from typing import Any

import aws_cdk as cdk
import jsii
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_secretsmanager as secrets
from constructs import Construct

from infer_cli.config.options import Options
from infer_cli.config.spelling import as_keyword, spelled
from infer_cli.errors import BadInput
from infer_cli.naming import TUNNEL_URL
from infer_cli.runtime import metrics
from infer_cli.stacks import monitoring, roles
from infer_cli.stacks.deployed import Deployed
from infer_cli.stacks.given import Given


@jsii.implements(iam.IGrantable, ec2.IConnectable)
class ModelService(Deployed):
    """A host or a fleet that serves one model. The stack completes when the model answers.

    `subnets` default to the VPC's public ones, or with `options.private` or `options.internal` to
    those with a way out. `weights_bucket` holds the model's files, under `weights_prefix`.
    The deployment is named by `options.name`, or else by the construct's path. Neither its guard
    nor `infer-cli down` ever deletes your stack: they only stop the host. The host's and the
    guard's code are assets of your app, so the account needs `cdk bootstrap` as for any other.

    Public: `plan`, `role`, `api_key`, `certificate`, and the properties and methods below.
    """

    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        *,
        vpc: ec2.IVpc,
        options: Options | None = None,
        subnets: ec2.SubnetSelection | None = None,
        encryption_key: kms.IKey | None = None,
        weights_bucket: s3.IBucket | None = None,
        weights_prefix: str = "",
        hf_token: secrets.ISecret | None = None,
        ttl: cdk.Duration | None = None,
        idle: cdk.Duration | None = None,
    ) -> None:
        given = Given(encryption_key, weights_bucket, weights_prefix, hf_token, ttl, idle)
        with spelled(as_keyword):
            super().__init__(
                scope,
                construct_id,
                vpc=vpc,
                options=options or Options(),
                subnets=subnets,
                given=given,
            )

    @property
    def url(self) -> str:
        """The base URL. It raises `BadInput` for a service that only a tunnel can reach."""
        if self._url == TUNNEL_URL:
            raise BadInput(
                f"{self.plan.name} has no address that other services can call.",
                "Set internal=True in its options.",
            )
        return self._url

    @property
    def certificate_parameter(self) -> str:
        """The name of the SSM parameter that holds the certificate for callers to trust."""
        return self._trusted.ref

    @property
    def connections(self) -> ec2.Connections:
        """Its security group, with 443 as the default port."""
        return self._connections

    @property
    def grant_principal(self) -> iam.IPrincipal:
        """The hosts' role."""
        return self.role

    def grant_invoke(self, grantee: iam.IGrantable) -> iam.Grant:
        """Let a caller read the key and the certificate, and admit it if it is in a VPC."""
        grant = self.api_key.grant_read(grantee).combine(
            iam.Grant.add_to_principal(
                grantee=grantee,
                actions=["ssm:GetParameter"],
                resource_arns=[roles.parameter_arn(self._names.certificate)],
            )
        )
        if key := self._account.kms_key:
            via = {"StringLike": {"kms:ViaService": "secretsmanager.*.amazonaws.com"}}
            iam.Grant.add_to_principal(
                grantee=grantee, actions=["kms:Decrypt"], resource_arns=[key], conditions=via
            )
        theirs = None
        with suppress(AttributeError, RuntimeError):  # a role, or a function outside any VPC
            theirs = grantee.connections  # type: ignore[attr-defined]
        if theirs:
            theirs.allow_to_default_port(self._connections, f"Calls {self.plan.name}")
        elif self._account.internal and hasattr(type(grantee), "connections"):
            raise BadInput(
                f"{self.plan.name} is internal, and this caller is in no VPC.", "Give it `vpc`."
            )
        return grant

    def metric_requests(self, **changes: Any) -> cloudwatch.Metric:
        """The number of requests. Each `metric_` method takes the keywords of `Metric.with_`."""
        return monitoring.metric(self.plan, metrics.REQUESTS).with_(**changes)

    def metric_errors(self, **changes: Any) -> cloudwatch.Metric:
        """The requests that got a status of 400 or more."""
        return monitoring.metric(self.plan, metrics.ERRORS).with_(**changes)

    def metric_input_tokens(self, **changes: Any) -> cloudwatch.Metric:
        """The tokens that the engine read."""
        return monitoring.metric(self.plan, metrics.INPUT_TOKENS).with_(**changes)

    def metric_output_tokens(self, **changes: Any) -> cloudwatch.Metric:
        """The tokens that the engine wrote."""
        return monitoring.metric(self.plan, metrics.OUTPUT_TOKENS).with_(**changes)

    def metric_requests_in_flight(self, **changes: Any) -> cloudwatch.Metric:
        """The average number of requests that run or wait on a host."""
        return monitoring.metric(self.plan, metrics.IN_FLIGHT).with_(**changes)

    def metric_requests_waiting(self, **changes: Any) -> cloudwatch.Metric:
        """The average number of requests in a host's queue."""
        return monitoring.metric(self.plan, metrics.WAITING).with_(**changes)
