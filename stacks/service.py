"""The construct that puts one model behind its proxy, in a preset or in a user's own app."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import aws_cdk as cdk
import jsii
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_s3_assets as s3_assets
from aws_cdk import aws_secretsmanager as secrets
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from infer_cli.catalog.prices import snapshot
from infer_cli.config.options import Options
from infer_cli.config.spelling import as_keyword, spelled
from infer_cli.deployment.record import DeploymentRecord
from infer_cli.errors import BadInput
from infer_cli.model_files.lookup import look_up
from infer_cli.naming import FORMAT, LEASE_SECONDS, NAME_TAG, TUNNEL_URL, AwsNames
from infer_cli.planning.hardware import check_offered
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import make_plan
from infer_cli.runtime import metrics
from infer_cli.runtime.decisions import FAILED_BOOT_LIMIT
from infer_cli.stacks import host, monitoring, roles
from infer_cli.stacks.given import Given
from infer_cli.stacks.guard import Guard, cleanup_role
from infer_cli.stacks.network import Balancer
from infer_cli.stacks.roles import BUCKET, accept, ec2_arn
from infer_cli.userdata.assets import (
    Asset,
    AssetLocation,
    References,
    guard_asset,
    host_asset,
    sample_user_data,
    user_data,
)

_SHARD_RECEIVES = 5
LOG_DAYS = 7
_LONGEST_WAIT_SECONDS = 43200  # CloudFormation's limit
_OUTSIDE_RECIPE = (
    *("allow", "limits", "lifetime_renews", "capacity_wait_seconds", "prices", "price_basis"),
    *("fleet", "region", "preset", "zone_ids", "commit"),
    *("schedule", "pauses_when_idle", "dashboard", "notify", "sizes"),
)
"""The settings that change without replacing the host, and so are not in the recipe's hash."""


def _shard_queues(scope: Construct) -> tuple[sqs.CfnQueue, sqs.CfnQueue]:
    """Make the queue of a detached job's shards, and its dead-letter queue. SQS encrypts both."""
    dead = sqs.CfnQueue(scope, "DeadShards")
    live = sqs.CfnQueue(
        scope,
        "Shards",
        visibility_timeout=LEASE_SECONDS,
        redrive_policy={"deadLetterTargetArn": dead.attr_arn, "maxReceiveCount": _SHARD_RECEIVES},
    )
    for queue in (live, dead):
        accept(
            queue, "SQS4", "A message is a shard's number, and only the hosts' role can send one."
        )
    return live, dead


def _default_name(path: str) -> str:
    name = re.sub("[^A-Za-z0-9]+", "-", path)
    return name if len(name) <= 40 else f"{name[:33]}-{_digest(path)[:6]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _patience(plan: Plan) -> int:
    """Give the seconds that the stack waits for a host to answer, once its group exists.

    A single host has launched by then. A fleet's group is created empty, so its wait includes the
    launches.
    """
    boot = plan.aws.boot_timeout_seconds
    if not plan.aws.fleet:
        return boot
    several = plan.aws.capacity_wait_seconds + (FAILED_BOOT_LIMIT + 2) * boot
    return min(several, _LONGEST_WAIT_SECONDS)


def check_zones(scope: Construct, plan: Plan) -> None:
    """Refuse a type that the region does not offer. `-c skip-check=zones` allows a newer offer."""
    if scope.node.try_get_context("skip-check") != "zones":
        check_offered(plan.aws.required_types, plan.aws.region)


@jsii.implements(iam.IGrantable, ec2.IConnectable)
class ModelService(Construct):
    """A host or a fleet that serves one model. The stack completes when the model answers.

    `subnets` default to the VPC's public ones, or with `options.private` or `options.internal` to
    those with a way out. `weights_bucket` holds the model's files, under `weights_prefix`.
    The deployment is named by `options.name`, or else by the construct's path. Neither its guard
    nor `infer-cli down` ever deletes your stack: they only stop the host. The host's and the
    guard's code are assets of your app, so the account needs `cdk bootstrap` as for any other.

    Public: `plan`, `role`, `api_key`, `certificate`, and the properties and methods below.
    """

    _rest_of_stack: Sequence[str] | None = None
    """ARNs of the stack's other resources, if all of it is ours to delete."""
    _how_to_limit = "Set ttl, idle or budget in its options."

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
        super().__init__(scope, construct_id)
        self._given = Given(encryption_key, weights_bucket, weights_prefix, hf_token, ttl, idle)
        with spelled(as_keyword):
            self._build(vpc, options or Options(), subnets)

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

    def _build(self, vpc: ec2.IVpc, options: Options, subnets: ec2.SubnetSelection | None) -> None:
        if options.internal and not options.private:  # either kind of subnet will do
            public = (
                vpc.select_subnets(**subnets._values).has_public
                if subnets
                else not vpc.private_subnets
            )
            options = replace(options, private=not public)
        self.plan = self._plan_for(self._given.added_to(options))
        self._bound = self._given.for_resources(self.plan)
        self._names, self._account = AwsNames(self.plan.name), self._bound.aws.account
        for other in cdk.Stack.of(self).node.find_all():
            if (
                isinstance(other, ModelService)
                and other is not self
                and other.plan.name == self.plan.name
            ):
                raise BadInput(f"Two services are named {self.plan.name}.", "Rename one.")
        selected = self._select(vpc, subnets)
        self._host_asset = host_asset(self.plan)
        launch = asdict(self.plan.aws) | dict.fromkeys(_OUTSIDE_RECIPE)
        script = sample_user_data(self.plan, self._host_asset)
        self._recipe = _digest(f"{script}{launch}{self._given.identity}")[:8]

        self._queues = _shard_queues(self) if self.plan.aws.job else ()
        self._add_access(vpc, selected.subnet_ids)
        self._add_secrets()
        self._add_logs()
        self._add_host()
        self._dashboard = monitoring.dashboard(self, self.plan) if self.plan.aws.dashboard else None
        self._add_group(selected.subnet_ids)
        for resource in (self._group, *self._needs_gateway):
            resource.node.add_dependency(selected.internet_connectivity_established)
        if self._rest_of_stack is None:  # a stack of our own carries them itself
            for key, value in self._account.tags.items():
                cdk.Tags.of(self).add(key, value)
        self._say_price()

    def _say_price(self) -> None:
        """Have the cdk command print the price, as information: a warning would fail `--strict`."""
        plan = self.plan
        cdk.Annotations.of(self).add_info(
            f"{plan.name} bills up to ${plan.usd_per_hour:,.2f} an hour, from "
            f"{plan.aws.price_basis}. Limits: {plan.aws.limits.describe(self._how_to_limit)}"
        )

    def _plan_for(self, options: Options) -> Plan:
        if options.vpc_id:
            raise BadInput("A construct has no use for vpc_id.", "Pass `vpc` and `subnets`.")
        named = replace(options, name=options.name or _default_name(self.node.path))
        region = cdk.Stack.of(self).region
        known = None if cdk.Token.is_unresolved(region) else region
        plan = make_plan(look_up(named), snapshot(), known, vpc_is_given=True)
        check_zones(self, plan)
        return plan

    def _publish(self, construct_id: str, asset: Asset) -> AssetLocation:
        """Hand an asset to the CDK, and return where the stack's synthesizer puts it in S3."""
        # Not a temporary folder: with --no-staging, the cdk command reads it after the app ends.
        folder = Path(cast(cdk.Stage, cdk.Stage.of(self)).asset_outdir, "infer-cli", asset.sha256)
        asset.write(folder)
        added = s3_assets.Asset(self, construct_id, path=str(folder), asset_hash=asset.sha256)
        return AssetLocation(added.s3_bucket_name, added.s3_object_key, owner=None)

    def _select(self, vpc: ec2.IVpc, subnets: ec2.SubnetSelection | None) -> ec2.SelectedSubnets:
        private = self._account.private
        usual = ec2.SubnetType.PRIVATE_WITH_EGRESS if private else ec2.SubnetType.PUBLIC
        selected = vpc.select_subnets(**(subnets or ec2.SubnetSelection(subnet_type=usual))._values)
        if not private and not selected.has_public:
            raise BadInput("A host needs a public subnet.", "Select one, or set private=True.")
        return selected

    def _add_access(self, vpc: ec2.IVpc, subnet_ids: list[str]) -> None:
        self._firewall = ec2.SecurityGroup(
            self, "Firewall", vpc=vpc, description=f"Who may reach {self.plan.name}"
        )
        ports = [ec2.Port.HTTPS] if self._account.internal else [ec2.Port.HTTPS, ec2.Port.SSH]
        for network in self.plan.aws.allow:
            for port in ports:
                self._firewall.add_ingress_rule(ec2.Peer.ipv4(network), port, "infer-cli")
        self._connections = ec2.Connections(
            security_groups=[self._firewall], default_port=ec2.Port.HTTPS
        )
        self._address, self._address_arn, self._url = None, None, TUNNEL_URL
        self._balancer, fleet = None, self.plan.aws.fleet
        self._certified = "127.0.0.1"
        """What the hosts' certificate names."""
        if self.plan.aws.has_balancer:
            certificate = fleet.certificate_arn if fleet else None
            if certificate and len(subnet_ids) < 2:
                raise BadInput("A load balancer needs two zones, and this fleet has one.")
            self._balancer = Balancer(
                self,
                "Balancer",
                vpc_id=vpc.vpc_id,
                subnet_ids=subnet_ids,
                firewall_id=self._firewall.security_group_id,
                certificate_arn=certificate,
                internal=self._account.internal,
            )
            name = self._balancer.resource.attr_dns_name
            self._url = f"https://{(fleet and fleet.domain) or name}/v1"
            self._certified = self._certified if certificate else name
        if self.plan.aws.has_address:
            self._address = ec2.CfnEIP(self, "Address", domain="vpc")
            self._address_arn = ec2_arn("elastic-ip", self._address, ".AllocationId")
            self._url, self._certified = f"https://{self._address.ref}/v1", self._address.ref

    @property
    def _needs_gateway(self) -> list[Construct]:
        return [*filter(None, [self._address, self._balancer and self._balancer.resource])]

    def _secret(self, construct_id: str, generated: bool) -> secrets.ISecret:
        recipe = secrets.CfnSecret.GenerateSecretStringProperty(
            exclude_punctuation=True, password_length=48
        )
        secret = secrets.CfnSecret(
            self,
            construct_id,
            generate_secret_string=recipe if generated else None,
            kms_key_id=self._account.kms_key,
            tags=[cdk.CfnTag(key=NAME_TAG, value=self.plan.name)],  # the user's policy asks for it
        )
        accept(secret, "SMG4", "It ends with the deployment, and clients hold it until then.")
        self._secret_arns.append(secret.ref)
        return secrets.Secret.from_secret_complete_arn(self, f"{construct_id}Handle", secret.ref)

    def _add_secrets(self) -> None:
        self._secret_arns: list[str] = []
        self.api_key = self._secret("Key", generated=True)
        # The first host fills it. The id follows the kind of address, which the certificate names.
        kind = "InsideCertificate" if self._account.internal else "Certificate"
        self.certificate = self._secret(kind, generated=False)
        self._trusted = self._parameter("Trusted", self._names.certificate, "none yet")
        self._webui_arn = self._secret("Admin", True).secret_arn if self.plan.aws.webui else None

    def _add_logs(self) -> None:
        # The group outlives a rollback, so a second attempt must not want the same name.
        attempt = cdk.Fn.select(2, cdk.Fn.split("/", cdk.Aws.STACK_ID))
        self._logs = logs.CfnLogGroup(
            self,
            "Logs",
            log_group_name=self._names.log_prefix + attempt
            if self._rest_of_stack is not None
            else None,
            retention_in_days=LOG_DAYS,
        )
        self._logs.apply_removal_policy(cdk.RemovalPolicy.RETAIN)

    def _add_host(self) -> None:
        # A wait condition cannot be updated, so each recipe gets its own.
        self._signal = cdk.CfnWaitConditionHandle(self, f"Signal{self._recipe}")
        refs = References(
            region=cdk.Aws.REGION,
            signal_url=self._signal.ref,
            log_group=self._logs.ref,
            address=self._certified,
            allocation_id=self._address.attr_allocation_id if self._address else None,
            webui_secret=self._webui_arn,
            key_secret=self.api_key.secret_arn,
            certificate_secret=self.certificate.secret_arn,
            bucket=BUCKET if self.plan.aws.uses_bucket else None,
            queue=self._queues[0].ref if self._queues else None,
        )
        refs = self._given.for_host(self.plan, refs)
        location = self._publish("HostFiles", self._host_asset)
        self._role = role = host.host_role(
            self,
            self._bound,
            refs,
            asset=location,
            log_arn=self._logs.attr_arn,
            address_arn=self._address_arn,
            queue_arn=self._queues[0].attr_arn if self._queues else None,
        )
        # Spelled out, since the CDK would take the path in an opaque ARN for the role's name.
        account = f"arn:{cdk.Aws.PARTITION}:iam::{cdk.Aws.ACCOUNT_ID}"
        role_arn = f"{account}:role{self._names.role_path(cdk.Aws.REGION)}{role.ref}"
        self.role = iam.Role.from_role_arn(self, "RoleHandle", role_arn)
        script = user_data(self.plan, self._host_asset, location, refs)
        self._template = host.launch_template(
            self, self._bound, script, role=role, security_group_id=self._firewall.security_group_id
        )

    def _parameter(self, construct_id: str, name: str, value: str) -> ssm.CfnParameter:
        return ssm.CfnParameter(self, construct_id, name=name, type="String", value=value)

    def _add_record(self) -> ssm.CfnParameter:
        record = DeploymentRecord(
            name=self.plan.name,
            stack_id=cdk.Aws.STACK_ID,
            owns_stack=self._rest_of_stack is not None,
            serving=self.plan.serving,
            instance_type=self.plan.aws.instance_type,
            usd_per_hour=self.plan.usd_per_hour,
            stop_after_seconds=self.plan.stop_after_seconds,
            terms=self.plan.aws.limits,
            base_url=self._url,
            security_group=self._firewall.security_group_id,
            key_secret=self.api_key.secret_arn,
            certificate_secret=self.certificate.secret_arn,
            log_group=self._logs.ref,
            host=self.plan.aws.host,
            private=self.plan.aws.is_closed,
            spot=self.plan.aws.spot,
            webui_secret=self._webui_arn,
            fingerprints=dict(self.plan.fingerprints),
            fleet=self.plan.aws.fleet,
            job=self.plan.aws.job,
            cache_weights=self.plan.aws.cache_weights,
            prices=dict(self.plan.aws.prices),
            capacity_wait_seconds=self.plan.aws.capacity_wait_seconds,
            lifetime_renews=self.plan.aws.lifetime_renews,
            internal=self._account.internal,
            schedule=self.plan.aws.schedule,
            pauses_when_idle=self.plan.aws.pauses_when_idle,
            dashboard=self._dashboard.ref if self._dashboard else None,
        )
        return self._parameter("Record", self._names.record, record.to_json())

    def _add_guard(self) -> Guard:
        role_arn = None
        if (rest := self._rest_of_stack) is not None:
            firewall = cast(ec2.CfnSecurityGroup, self._firewall.node.default_child)
            ours = [
                ec2_arn("security-group", firewall, ".GroupId"),
                ec2_arn("launch-template", self._template),
                *filter(None, [self._address_arn]),
            ]
            role = cleanup_role(
                self,
                self.plan,
                ec2_arns=[*rest, *ours],
                secret_arns=self._secret_arns,
                queue_arns=[queue.attr_arn for queue in self._queues],
                balancer=self._balancer,
            )
            role_arn = role.attr_arn
        return Guard(
            self,
            "Guard",
            plan=self.plan,
            recipe=self._recipe,
            code=self._publish("GuardCode", guard_asset()),
            log_group=self._logs,
            signal_url=self._signal.ref,
            template=self._template,
            host_role=self._role,
            cleanup_role_arn=role_arn,
        )

    def _add_group(self, subnet_ids: list[str]) -> None:
        weights = self.plan.weights
        revision = self.plan.aws.commit or weights.revision
        facts = {"version": FORMAT, "repo": weights.repo, "revision": revision}
        self._group = host.group(self, self.plan, self._template, subnet_ids, self._balancer)
        # No host is billed before it can be found and stopped.
        self._group.node.add_dependency(
            self._add_guard().armed,
            self._add_record(),
            self._parameter("Facts", self._names.facts, json.dumps(facts)),
            self._trusted,
            *self._given.grant(self.plan, self.role),
        )
        if self.plan.aws.fleet and self.plan.aws.fleet.least_hosts:
            monitoring.scaling_policy(self, self.plan, self._group)
        # Unlike a creation policy, a wait condition shows why a boot failed in `cdk deploy`.
        # It cannot be updated, so its id holds a hash of the host's settings.
        ready = cdk.CfnWaitCondition(
            self,
            f"Ready{self._recipe}",
            handle=self._signal.ref,
            timeout=str(_patience(self.plan)),
        )
        ready.node.add_dependency(self._group)
