"""Each command's options, parsed. One that was not given is None or empty.

Written by scripts/signatures.py. Change the declarations, and run that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from infer_cli.config.option import Settings
from infer_cli.config.rows import RowOptions


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DeploymentSettings(Settings):
    """Of a deployment."""

    model: str | None = None
    quant: str | None = None
    engine: str | None = None
    context: int | None = None
    parallel: int | None = None
    engine_arg: tuple[str, ...] = ()
    tuned: str | None = None
    build: str | None = None
    weights: str | None = None
    lora: str | None = None
    vision: bool = False
    revision: str | None = None
    hf_token_secret: str | None = None
    host: str | None = None
    instance_type: tuple[str, ...] = ()
    cheapest: bool = False
    spot: bool = False
    hosts: int | None = None
    max_hosts: int | None = None
    on_demand: int | None = None
    on_demand_percent: int | None = None
    no_fallback: bool = False
    capacity_wait: str | None = None
    cache_weights: bool = False
    reserve_cores: int | None = None
    reserve_memory: int | None = None
    ttl: str | None = None
    idle: str | None = None
    on_idle: str | None = None
    schedule: str | None = None
    budget: str | int | float | None = None
    name: str | None = None
    allow: tuple[str, ...] = ()
    webui: bool = False
    certificate_arn: str | None = None
    domain: str | None = None
    vpc_id: str | None = None
    subnet_id: tuple[str, ...] = ()
    private: bool = False
    internal: bool = False
    dashboard: bool = False
    permissions_boundary: str | None = None
    kms_key: str | None = None
    tag: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PlanSettings(DeploymentSettings):
    """Of `plan`."""

    command: ClassVar[str] = "plan"
    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    shared_tokens: int | None = None
    regions: str | None = None
    deadline: str | None = None
    all: bool = False
    live: bool | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DoctorSettings(DeploymentSettings):
    """Of `doctor`."""

    command: ClassVar[str] = "doctor"
    endpoint: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UpSettings(DeploymentSettings):
    """Of `up`."""

    command: ClassVar[str] = "up"
    no_wait: bool = False
    dry_run: bool = False
    out: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BatchSettings(DeploymentSettings, RowOptions):
    """Of `batch`."""

    command: ClassVar[str] = "batch"
    output: str | None = None
    prompt_file: str | None = None
    system_file: str | None = None
    concurrency: int | None = None
    endpoint: str | None = None
    keep: bool = False
    down: bool = False
    deadline: str | None = None
    dry_run: bool = False
    detach: bool = False
    job_name: str | None = None
    notify: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CompareSettings(Settings):
    """Of `compare`."""

    command: ClassVar[str] = "compare"
    prompt: tuple[str, ...] = ()
    prompt_file: tuple[str, ...] = ()
    system: str | None = None
    system_file: str | None = None
    image: str | None = None
    schema: str | Mapping[str, Any] | None = None
    hide_schema: bool = False
    labels: str | Sequence[str] | Mapping[str, str] | None = None
    truth: str | None = None
    max_tokens: int | None = None
    reasoning_budget: int | None = None
    thinking: str | None = None
    temperature: float | None = None
    limit: int | None = None
    sample: int | None = None
    extra_body: str | Mapping[str, Any] | None = None
    retry_failed: bool = False
    encoding: str | None = None
    sheet: str | None = None
    concurrency: int | None = None
    endpoint: str | None = None
    model: tuple[str, ...] = ()
    quant: str | None = None
    engine: str | None = None
    context: int | None = None
    parallel: int | None = None
    engine_arg: tuple[str, ...] = ()
    tuned: str | None = None
    build: str | None = None
    weights: str | None = None
    lora: str | None = None
    vision: bool = False
    revision: str | None = None
    hf_token_secret: str | None = None
    host: str | None = None
    instance_type: tuple[str, ...] = ()
    cheapest: bool = False
    spot: bool = False
    hosts: int | None = None
    on_demand: int | None = None
    on_demand_percent: int | None = None
    no_fallback: bool = False
    capacity_wait: str | None = None
    cache_weights: bool = False
    reserve_cores: int | None = None
    reserve_memory: int | None = None
    ttl: str | None = None
    idle: str | None = None
    budget: str | int | float | None = None
    allow: tuple[str, ...] = ()
    webui: bool = False
    certificate_arn: str | None = None
    domain: str | None = None
    vpc_id: str | None = None
    subnet_id: tuple[str, ...] = ()
    private: bool = False
    permissions_boundary: str | None = None
    kms_key: str | None = None
    tag: tuple[str, ...] = ()
    report: str | None = None


class JobsSettings(Settings):
    """Of `jobs`."""

    command: ClassVar[str] = "jobs"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResultsSettings(Settings):
    """Of `results`."""

    command: ClassVar[str] = "results"
    output: str | None = None
    wait: bool = False
    partial: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResumeSettings(DeploymentSettings):
    """Of `resume`."""

    command: ClassVar[str] = "resume"
    notify: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CancelSettings(Settings):
    """Of `cancel`."""

    command: ClassVar[str] = "cancel"
    delete: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BenchSettings(Settings):
    """Of `bench`."""

    command: ClassVar[str] = "bench"
    name: tuple[str, ...] = ()
    endpoint: str | None = None
    model: str | None = None
    suite: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    shared_tokens: int | None = None
    requests: int | None = None
    concurrency: tuple[str | int, ...] = ()
    usd_per_hour: float | None = None
    report: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TuneSettings(Settings):
    """Of `tune`."""

    command: ClassVar[str] = "tune"
    goal: str = "throughput"
    input_tokens: int | None = None
    output_tokens: int | None = None
    shared_tokens: int | None = None
    time_limit: str = "30m"
    reset: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LsSettings(Settings):
    """Of `ls`."""

    command: ClassVar[str] = "ls"
    all_regions: bool = False


class StatusSettings(Settings):
    """Of `status`."""

    command: ClassVar[str] = "status"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EnvSettings(Settings):
    """Of `env`."""

    command: ClassVar[str] = "env"
    tunnel: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChatSettings(Settings):
    """Of `chat`."""

    command: ClassVar[str] = "chat"
    system: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LogsSettings(Settings):
    """Of `logs`."""

    command: ClassVar[str] = "logs"
    lines: int = 200


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SshSettings(Settings):
    """Of `ssh`."""

    command: ClassVar[str] = "ssh"
    instance: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TunnelSettings(Settings):
    """Of `tunnel`."""

    command: ClassVar[str] = "tunnel"
    port: int = 8000
    webui_port: int = 3000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExtendSettings(Settings):
    """Of `extend`."""

    command: ClassVar[str] = "extend"
    by: str | None = None
    ttl: str | None = None
    idle: str | None = None
    budget: str | int | float | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScaleSettings(Settings):
    """Of `scale`."""

    command: ClassVar[str] = "scale"
    hosts: int | None = None
    on_demand: int | None = None


class StopSettings(Settings):
    """Of `stop`."""

    command: ClassVar[str] = "stop"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StartSettings(Settings):
    """Of `start`."""

    command: ClassVar[str] = "start"
    no_wait: bool = False


class RotateKeySettings(Settings):
    """Of `rotate-key`."""

    command: ClassVar[str] = "rotate-key"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AllowSettings(Settings):
    """Of `allow`."""

    command: ClassVar[str] = "allow"
    allow: tuple[str, ...] = ()
    remove: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DownSettings(Settings):
    """Of `down`."""

    command: ClassVar[str] = "down"
    all: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CacheSettings(Settings):
    """Of `cache`."""

    command: ClassVar[str] = "cache"
    clear: bool = False
    create: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LiveCheckSettings(Settings):
    """Of `live-check`."""

    command: ClassVar[str] = "live-check"
    output: str | None = None
    host: str | None = None
    allow: tuple[str, ...] = ()
    vpc_id: str | None = None
    subnet_id: tuple[str, ...] = ()
    permissions_boundary: str | None = None
    tag: tuple[str, ...] = ()
    endpoint: str | None = None
