"""Stacks that hold one deployment and nothing else, for the cdk command and for our own."""

import os
import re
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from constructs import Construct

from infer_cli.catalog.hosts import DEFAULT_REGION, zones_by_region
from infer_cli.catalog.prices import snapshot
from infer_cli.config.options import Options
from infer_cli.config.spelling import as_context_key, as_keyword, spelled
from infer_cli.errors import BadInput
from infer_cli.model_files.lookup import look_up
from infer_cli.naming import (
    CDK_STAGING_STACK,
    FORMAT,
    FORMAT_TAG,
    NAME_TAG,
    STAGING_STACK,
    STAGING_STACKS,
    TUNNEL_URL,
    staging_export,
)
from infer_cli.planning.fleet import USUAL_HOSTS
from infer_cli.planning.hardware import not_offered
from infer_cli.planning.plan import AccountSettings, Plan
from infer_cli.planning.planner import make_plan
from infer_cli.stacks.context import options_from_context
from infer_cli.stacks.network import Network
from infer_cli.stacks.service import ModelService, check_zones
from infer_cli.stacks.staging import depend_on_staging, staging_synthesizer
from infer_cli.userdata.assets import (
    Asset,
    AssetLocation,
    guard_asset,
    host_asset,
    sample_user_data,
)

_one_at_a_time = threading.Lock()  # the CDK's bridge to Node is not safe for threads


class _WholeStackService(ModelService):
    """The service in a preset, whose plan is already made and whose guard deletes the stack."""

    _how_to_limit = "Give -c ttl=8h, -c idle=1h or -c budget=20."

    def __init__(
        self,
        scope: Construct,
        vpc: ec2.IVpc,
        network: Network | None,
        plan: Plan,
        staging: str | None,
    ) -> None:
        self._planned, self._staging = plan, staging
        self.published: dict[str, Asset] = {}
        self._rest_of_stack = network.arns if network else []
        super().__init__(scope, "Service", vpc=vpc)
        if network:
            self._group.node.add_dependency(*network.way_out)
            for resource in self._needs_gateway:
                resource.node.add_dependency(network.way_out[0])

    def _plan_for(self, options: Options) -> Plan:
        return self._planned

    def _publish(self, construct_id: str, asset: Asset) -> AssetLocation:
        location = super()._publish(construct_id, asset)
        self.published[location.key] = asset
        if not self._staging:
            return location
        # The import is what keeps the staging stack from being deleted under this one.
        bucket = cdk.Fn.import_value(staging_export(self._staging))
        return AssetLocation(bucket, location.key, cdk.Aws.ACCOUNT_ID)


def _users_vpc(scope: Construct, account: AccountSettings) -> ec2.IVpc:
    """Refer to the user's VPC by its ids, since a lookup would need an account at synthesis."""
    kind, subnets = "private" if account.private else "public", list(account.subnet_ids)
    described: dict[str, Any] = {
        f"{kind}_subnet_ids": subnets,
        f"{kind}_subnet_route_table_ids": ["unused"] * len(subnets),
    }
    return ec2.Vpc.from_vpc_attributes(
        scope, "Vpc", vpc_id=str(account.vpc_id), availability_zones=["unused"], **described
    )


def _listed_zones(types: Sequence[str], region: str) -> list[str]:
    for name in types:
        if region not in zones_by_region(name):
            raise not_offered(name, region)
    return sorted({zone for name in types for zone in zones_by_region(name)[region]})


class Preset(cdk.Stack):
    """One deployment, in a VPC of its own unless given one. It needs no `cdk bootstrap`.

    `options` default to the CDK context (`-c model=...`), and `zone_ids` to the zones known to
    offer the instance type. The guard and `infer-cli down` delete this whole stack, so put your
    own resources in another one.

    It adds a shared staging stack to your app, whose bucket takes its template and assets. With a
    `synthesizer` of your own, they go where that puts them and there is no staging stack.
    """

    _host: ClassVar[str]
    _engine: ClassVar[str]

    @classmethod
    def _completed(cls, options: Options) -> Options:
        if options.host not in (None, cls._host):
            raise BadInput(f"{cls.__name__} has no {options.host} host.")
        return replace(options, host=cls._host, engine=options.engine or cls._engine)

    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        *,
        options: Options | None = None,
        zone_ids: Sequence[str] | None = None,
        env: cdk.Environment | None = None,
        _plan: Plan | None = None,
        **stack_props: Any,
    ) -> None:
        region = (env and env.region) or os.environ.get("CDK_DEFAULT_REGION") or DEFAULT_REGION
        if (plan := _plan) is None:
            with spelled(as_keyword if options else as_context_key):
                options = options or options_from_context(scope.node.try_get_context)
                options = replace(self._completed(options), name=options.name or construct_id)
                plan = make_plan(look_up(options), snapshot(), region)
                if not zone_ids:
                    check_zones(scope, plan)
        if plan.name in STAGING_STACKS:
            raise BadInput(f"The name {plan.name} is reserved.", "Choose another --name.")
        zone_ids = zone_ids or plan.aws.zone_ids
        account = plan.aws.account
        zones = [] if account.vpc_id else zone_ids or _listed_zones(plan.aws.required_types, region)
        tags = {**stack_props.pop("tags", {}), **account.tags}
        synthesizer = stack_props.pop("synthesizer", None)
        defaults: dict[str, Any] = {
            "description": f"infer-cli: {plan.model} on {plan.instance_type}",
            "analytics_reporting": False,
        }
        super().__init__(
            scope,
            construct_id,
            stack_name=plan.name,
            env=cdk.Environment(account=env.account if env else None, region=region),
            tags=tags | {NAME_TAG: plan.name, FORMAT_TAG: str(FORMAT)},
            synthesizer=synthesizer or staging_synthesizer(region),
            **(defaults | stack_props),
        )
        self.node.set_context("aws:cdk:enable-path-metadata", False)
        # Only the commands give a plan, and they upload the assets themselves.
        staging = None if synthesizer else STAGING_STACK if _plan else CDK_STAGING_STACK
        if staging:
            depend_on_staging(self, staging, tags)
        network = Network(self, "Network", zone_ids=zones) if zones else None
        vpc = network.vpc if network else _users_vpc(self, account)
        service = _WholeStackService(self, vpc, network, plan, staging)
        self.service: ModelService = service
        self._assets = service.published
        # Deployed stacks have these short logical ids, and a new id would replace its resource.
        for element in self.node.find_all():
            if isinstance(element, cdk.CfnElement):
                parts = element.node.path.removeprefix(self.node.path).split("/")[2:]
                element.override_logical_id("".join(parts).removesuffix("Resource"))
        target = f"{plan.name} --region {region}"
        connect = f'eval "$(infer-cli env {target})"'
        if self.service._url == TUNNEL_URL:
            connect += f" && infer-cli tunnel {target}"
        if account.internal and not plan.aws.allow:
            connect = f"infer-cli allow {plan.name} CALLERS_CIDR --region {region} && {connect}"
        elif not (plan.aws.allow or account.private):
            connect = f"infer-cli allow {target} && {connect}"
        if balancer := self.service._balancer:
            cdk.CfnOutput(self, "BalancerName", value=balancer.resource.attr_dns_name)
        for output, value in {
            "BaseUrl": self.service._url,
            "Connect": connect,
            "Limits": plan.aws.limits.describe(service._how_to_limit),
            "Remove": f"infer-cli down {target}",
            "UsdPerHour": f"{plan.usd_per_hour:.2f}",
        }.items():
            cdk.CfnOutput(self, output, value=value)


class GravitonLlamaStack(Preset):
    """llama.cpp on Graviton4."""

    _host, _engine = "graviton", "llama.cpp"


class EpycLlamaStack(Preset):
    """llama.cpp on AMD EPYC."""

    _host, _engine = "epyc", "llama.cpp"


class GpuVllmStack(Preset):
    """vLLM on NVIDIA GPUs."""

    _host, _engine = "gpu", "vllm"


class GpuOllamaStack(Preset):
    """Ollama on NVIDIA GPUs."""

    _host, _engine = "gpu", "ollama"


class SpotFleetStack(Preset):
    """A group of Spot and On-Demand hosts, of any kind and engine. By default, one of each."""

    @classmethod
    def _completed(cls, options: Options) -> Options:
        return options if options.is_fleet else replace(options, hosts=USUAL_HOSTS)


PRESETS: dict[str, type[Preset]] = {
    preset.__name__: preset
    for preset in (GravitonLlamaStack, EpycLlamaStack, GpuVllmStack, GpuOllamaStack, SpotFleetStack)
}


def add_presets(app: cdk.App) -> None:
    """Add every preset to an app. One that the context does not suit fails only when chosen."""
    for name, preset in PRESETS.items():
        try:
            preset(app, name)
        except BadInput as error:
            chosen = app.node.try_get_context("name")
            named = chosen if chosen and re.fullmatch("[A-Za-z][A-Za-z0-9-]*", chosen) else name
            stack = cdk.Stack(app, name, stack_name=named, synthesizer=cdk.LegacyStackSynthesizer())
            cdk.Annotations.of(stack).add_error(str(error))


class Synthesised(NamedTuple):
    template: str
    tags: dict[str, str]
    staging_template: str
    assets: dict[str, Asset]
    """By their keys in the staging bucket."""

    def write(self, plan: Plan, folder: Path) -> list[Path]:
        """Write everything that would be deployed, for a person to read."""
        host = host_asset(plan)
        folder.mkdir(parents=True, exist_ok=True)
        files = {
            folder / "template.json": self.template,
            folder / "user-data.sh": sample_user_data(plan, host),
            folder / "staging-template.json": self.staging_template,
        }
        for path, text in files.items():
            path.write_text(text, encoding="utf-8", newline="\n")
        return [*files, *host.write(folder / "host"), *guard_asset().write(folder / "guard")]


def synthesise(plan: Plan) -> Synthesised:
    """Make the templates and assets that `cdk deploy` would, without the cdk command."""
    preset = plan.aws.preset
    with _one_at_a_time, tempfile.TemporaryDirectory() as folder:
        # The CDK's own validation would double the time. The tests run it on every preset.
        app = cdk.App(outdir=folder, tree_metadata=False, builtin_cloud_formation_validation=False)
        stack = PRESETS[preset](
            app, preset, env=cdk.Environment(region=plan.aws.region), _plan=plan
        )
        (staging,) = stack.dependencies
        assembly = app.synth()
        template, staging_template = (
            Path(folder, each.template_file).read_text(encoding="utf-8")
            for each in (stack, staging)
        )
        tags = dict(assembly.get_stack_artifact(stack.artifact_id).tags)
    return Synthesised(template, tags, staging_template, stack._assets)
