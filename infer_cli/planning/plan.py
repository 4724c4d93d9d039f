"""Every decision about a deployment, as plain data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from infer_cli.catalog.models import Weights
from infer_cli.engines import ENGINES, Engine
from infer_cli.engines.base import EngineSettings
from infer_cli.errors import BadInput, flag
from infer_cli.planning.spending import SpendLimits
from infer_cli.runtime.observed import SizeRange
from infer_cli.runtime.purchasing import on_demand_share


@dataclass(frozen=True)
class Serving:
    """What answers requests. Deployment records store these fields."""

    model: str
    quant: str
    engine: str
    context: int
    parallel: int
    weights_id: str
    """Differs whenever the answers could: batch journals are keyed by it."""
    copies: int = 1
    """Of the model, on each host. `parallel` counts the requests of them all."""
    cache_tokens: int | None = None
    """What each copy's cache holds, if requests share it. Long ones then run fewer at once."""


@dataclass(frozen=True)
class Disk:
    size_gib: int
    mibps: int
    iops: int


@dataclass(frozen=True, kw_only=True)
class AccountSettings:
    """What an account's own rules ask for."""

    tags: Mapping[str, str]
    vpc_id: str | None
    subnet_ids: tuple[str, ...]
    private: bool
    internal: bool
    permissions_boundary: str | None
    kms_key: str | None
    hf_token_secret: str | None


class Fleet(NamedTuple):
    """Deployment records store these fields."""

    instance_types: tuple[str, ...]
    """On-Demand hosts take the first that has capacity."""
    on_demand: int
    on_demand_percent: int
    fallback: bool
    certificate_arn: str | None
    domain: str | None
    least_hosts: int | None = None
    """If it scales by itself. The limits then count its largest size."""

    def on_demand_hosts(self, hosts: int) -> int:
        return on_demand_share(hosts, self.on_demand, self.on_demand_percent)


@dataclass(frozen=True, kw_only=True)
class Hosting:
    """The AWS side of a plan."""

    host: str
    instance_type: str
    gpus: int
    """Those that the engine uses."""
    spot: bool
    webui: bool
    reserve_cores: int
    memory_limit_gib: int | None
    disk: Disk
    boot_timeout_seconds: int
    capacity_wait_seconds: int
    limits: SpendLimits
    lifetime_renews: bool
    schedule: str | None
    pauses_when_idle: bool
    dashboard: bool
    prices: Mapping[str, float]
    """Dollars an hour for a host of each type that may be launched, the preferred type first."""
    fleet: Fleet | None
    cache_weights: bool
    job: str | None
    job_output: str | None
    """The place in S3 that the job's hosts may write."""
    notify: str | None
    allow: tuple[str, ...]
    account: AccountSettings
    price_basis: str
    metadata_url: str
    region: str | None
    """None for a stack that could be deployed anywhere."""
    preset: str
    """The name of the preset stack that holds it."""
    zone_ids: tuple[str, ...] = ()
    """The zones in which the preflight found the instance types on offer."""
    commit: str | None = None
    """The hub's commit that the preflight confirmed."""
    sizes: SizeRange | None = None
    """What the guard may choose from, to meet a deadline. The limits count the first size."""

    @property
    def largest(self) -> SpendLimits:
        """The limits with the most hosts that it may have."""
        return self.limits._replace(hosts=self.sizes.most) if self.sizes else self.limits

    @property
    def instance_types(self) -> tuple[str, ...]:
        return tuple(self.prices)

    @property
    def required_types(self) -> tuple[str, ...]:
        """Those that the region must offer. A single host can do without its other sizes."""
        return self.instance_types if self.fleet else (self.instance_type,)

    @property
    def uses_bucket(self) -> bool:
        return bool(self.job or self.cache_weights or self.webui)

    @property
    def has_address(self) -> bool:
        """An Elastic IP. A fleet's hosts keep the addresses that they are launched with."""
        return not (self.is_closed or self.fleet)

    @property
    def is_closed(self) -> bool:
        """Nothing on the internet can reach its hosts, so commands use Session Manager."""
        return self.account.private or self.account.internal

    @property
    def has_balancer(self) -> bool:
        return self.account.internal or bool(self.fleet and self.fleet.certificate_arn)

    @property
    def first_hosts(self) -> int:
        return (self.fleet and self.fleet.least_hosts) or self.limits.hosts


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Made by `make_plan`.

    Public: `name`, `model`, `instance_type`, `memory_needed_gib`, `usd_per_hour` and
    `stop_after_seconds`.
    """

    name: str
    memory_needed_gib: float
    serving: Serving
    weights: Weights
    hub_url: str
    registry_url: str
    engine_sources: str
    engine_args: tuple[str, ...]
    fingerprints: Mapping[str, str]
    build: str | None
    hosting: Hosting | None
    tuned: tuple[str, ...] = ()
    """More arguments for the engine. In a fleet, only hosts of the first type take them."""

    @property
    def aws(self) -> Hosting:
        if self.hosting is None:
            raise BadInput("A local plan has no stack.", f"Leave {flag('local')} out.")
        return self.hosting

    @property
    def engine(self) -> Engine:
        return ENGINES[self.serving.engine]

    @property
    def engine_settings(self) -> EngineSettings:
        return EngineSettings(
            model=self.model,
            weights=self.weights,
            weights_id=self.serving.weights_id,
            context=self.serving.context,
            parallel=math.ceil(self.serving.parallel / self.serving.copies),
            copies=self.serving.copies,
            cache_tokens=self.serving.cache_tokens,
            arguments=self.engine_args,
            tuned=self.tuned,
            registry_url=self.registry_url,
            sources=self.engine_sources,
        )

    @property
    def model(self) -> str:
        return self.serving.model

    @property
    def cache_label(self) -> str:
        """The weights' folder in the S3 cache, within that of their commit."""
        return self.serving.quant + ("-vision" if self.weights.with_projector else "")

    @property
    def instance_type(self) -> str | None:
        return self.hosting.instance_type if self.hosting else None

    @property
    def usd_per_hour(self) -> float:
        """Everything billed by the hour."""
        return self.hosting.limits.usd_per_hour if self.hosting else 0.0

    @property
    def stop_after_seconds(self) -> int | None:
        """The lifetime, or less if the budget runs out first."""
        return self.hosting.limits.stop_after_seconds if self.hosting else None
