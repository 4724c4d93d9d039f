"""The options that describe a deployment."""

from dataclasses import dataclass
from functools import partial

from infer_cli.catalog.hosts import HOST_KINDS, instance_types
from infer_cli.catalog.models import models
from infer_cli.config.option import declare, declared_in
from infer_cli.engines import ENGINES
from infer_cli.errors import flag
from infer_cli.hashing import fingerprint

DEFAULT_LIMITS = {"ttl": "24h", "idle": "1h"}
"""The commands and `Session` apply these. A CDK app has only the limits that it is given."""
JOB_NAME = r"[A-Za-z0-9][\w.-]{0,63}"
_ARN = r"arn:aws[a-z-]*"
_BUILDS = tuple(dict.fromkeys(build for engine in ENGINES.values() for build in engine.builds))
_model = partial(declare, section="Model")
_hosts = partial(declare, section="Hosts", aws_only=True)
_limits = partial(declare, section="Limits", aws_only=True)
_access = partial(declare, section="Access", aws_only=True)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the flag of `infer-cli up` with that name. None leaves it to the planner."""

    model: str = _model(
        "r1-distill-70b",
        "A name from `models`, ORG/REPO on the hub, or a path.",
        "NAME",
        suggestions=models,
        is_path=True,
    )
    quant: str | None = _model(None, "The quantisation, such as Q8_0.", "NAME")
    engine: str | None = _model(
        None,
        "The program that serves the model.",
        "|".join(ENGINES),
        suggestions=ENGINES.keys,
        any_case=True,
    )
    context: int | None = _model(
        None, "The most tokens in one request, counting prompt and reply.", "N", kind=int
    )
    parallel: int | None = _model(None, "How many requests the engine runs at once.", "N", kind=int)
    engine_arg: tuple[str, ...] = _model(
        (), "One more word for the engine's command line.", "WORD", compared=True
    )
    tuned: str | None = _model(
        None,
        "Engine settings from `tune`. Default: those saved for this model and instance type.",
        "SETTINGS|none",
        compared=True,
    )
    build: str | None = _model(
        None,
        "Whether --local installs the engine or compiles it for this CPU.",
        "|".join(_BUILDS),
        suggestions=lambda: _BUILDS,
        any_case=True,
    )
    weights: str | None = _model(
        None,
        "Take the model's files from S3. They may be a fine-tune, in GGUF or safetensors.",
        "s3://BUCKET/PREFIX",
        pattern=(r"s3://[a-z0-9.-]{3,63}(/[\w+=.@/-]{0,300})?", "s3://bucket/prefix/"),
        aws_only=True,
        compared=True,
    )
    lora: str | None = _model(
        None,
        "A LoRA adapter to apply: a folder or GGUF file, ORG/REPO on the hub, or s3://….",
        "PLACE",
        is_path=True,
        compared=True,
    )
    vision: bool = _model(
        False,
        "Load a GGUF model's vision projector. A batch with images does so by itself.",
        compared=True,
    )
    revision: str | None = _model(
        None,
        "The commit, branch or tag to take from the hub. Default: main.",
        "COMMIT",
        pattern=(r"(?!.*(\.\.|//))\w[\w./+@-]{0,199}", "a commit, branch, tag or refs/pr/NUMBER"),
        aws_only=True,
        compared=True,
    )
    hf_token_secret: str | None = _model(
        None,
        "The secret in Secrets Manager that holds a token for the hub.",
        "NAME",
        pattern=(
            rf"{_ARN}:secretsmanager:[a-z0-9-]+:\d{{12}}:secret:[\w/+=.@-]{{1,300}}"
            r"|(?!hf_[A-Za-z0-9]{20})[\w/+=.@-]{1,300}",
            "the name or ARN of a secret that holds the token, never the token",
        ),
        aws_only=True,
    )

    host: str | None = _hosts(
        None,
        "The kind of host.",
        "|".join(HOST_KINDS),
        suggestions=HOST_KINDS.keys,
        any_case=True,
        beats=("instance_type", "endpoint"),
    )
    instance_type: str | tuple[str, ...] | None = _hosts(
        None,
        "An instance type, such as c8g.16xlarge. Several make a fleet.",
        "TYPE",
        repeats=True,
        suggestions=instance_types,
        beats=("host", "endpoint"),
    )
    cheapest: bool = _hosts(
        False, "Use the host and engine that `plan` ranks first.", beats=("endpoint",)
    )
    spot: bool = _hosts(False, "Use a Spot host. It is replaced if AWS reclaims it.", compared=True)
    hosts: int | None = _hosts(
        None, "Start a fleet of this many hosts. All but --on-demand are Spot.", "N", kind=int
    )
    max_hosts: int | None = _hosts(
        None,
        "Grow from --hosts to this many under load, and shrink again.",
        "N",
        kind=int,
        compared=True,
    )
    on_demand: int | None = _hosts(
        None, "How many of a fleet's hosts are On-Demand. Default: 1.", "N", kind=int, compared=True
    )
    on_demand_percent: int = _hosts(
        0, "The percentage of the other hosts that is On-Demand. Default: 0.", "N", compared=True
    )
    no_fallback: bool = _hosts(
        False, "Do not fall back to On-Demand when Spot is unavailable.", compared=True
    )
    capacity_wait: str | None = _hosts(
        None, "How long to keep trying when AWS has no host to give. Default: 30m.", "30m"
    )
    cache_weights: bool = _hosts(False, "Keep the weights in S3, so that later hosts boot sooner.")
    reserve_cores: int = _hosts(
        0, "Leave this many cores for other work on the host.", "N", compared=True
    )
    reserve_memory: int = _hosts(
        0, "Leave this many GiB of memory for other work on the host.", "GIB", compared=True
    )

    ttl: str | None = _limits(
        None,
        f"Remove it after this long. Default: {DEFAULT_LIMITS['ttl']}, or none with --schedule "
        "or --on-idle stop.",
        "24h|none",
    )
    idle: str | None = _limits(
        None,
        f"Remove it after this long without a request. Default: {DEFAULT_LIMITS['idle']}.",
        "1h|none",
    )
    on_idle: str | None = _limits(
        None,
        "What --idle does. Default: delete, or stop if there is a schedule.",
        "delete|stop",
        choices=("delete", "stop"),
        compared=True,
    )
    schedule: str | None = _limits(
        None,
        "Run only in these hours, such as 'Mon-Fri 08:00-18:00 Europe/Berlin'.",
        "HOURS",
        compared=True,
    )
    budget: str | float | None = _limits(
        None,
        "Remove it before it has cost this many dollars. A batch has a cap by default.",
        "USD|none",
        also=(int, float),
    )

    name: str | None = _access(None, "The deployment's name.", "NAME", aws_only=False)
    allow: tuple[str, ...] = _access(
        (), "An IPv4 address or network that may connect. Default: this machine.", "CIDR"
    )
    webui: bool = _access(False, "Add Open WebUI, which you reach through `tunnel`.", compared=True)
    certificate_arn: str | None = _access(
        None,
        "Add a load balancer that uses this certificate from ACM.",
        "ARN",
        pattern=(
            rf"{_ARN}:acm:[a-z0-9-]+:\d{{12}}:certificate/[\w-]{{1,64}}",
            "the ARN of a certificate in ACM, in the same region",
        ),
        compared=True,
    )
    domain: str | None = _access(
        None,
        "The certificate's domain name. You point it at the load balancer.",
        "NAME",
        pattern=(
            r"(?=.{1,253}$)([A-Za-z0-9-]{1,63}\.)+[A-Za-z][A-Za-z0-9-]{1,62}",
            "a name such as llm.example.com",
        ),
        compared=True,
    )
    vpc_id: str | None = _access(
        None,
        "Use this VPC instead of making one. It needs --subnet-id.",
        "ID",
        pattern=(r"vpc-[0-9a-f]{8,17}", "vpc-0123456789abcdef0"),
        compared=True,
    )
    subnet_id: tuple[str, ...] = _access(
        (),
        "A subnet that hosts may use.",
        "ID",
        pattern=(r"subnet-[0-9a-f]{8,17}", "subnet-0123456789abcdef0"),
        compared=True,
    )
    private: bool = _access(
        False, "Give hosts no public address, and reach them by Session Manager.", compared=True
    )
    internal: bool = _access(
        False, "Give it one address inside --vpc-id, and none on the internet.", compared=True
    )
    dashboard: bool = _access(False, "Add a CloudWatch dashboard, for $3 a month.", compared=True)
    permissions_boundary: str | None = _access(
        None,
        "Attach this permissions boundary to every role.",
        "ARN",
        pattern=(
            rf"{_ARN}:iam::(\d{{12}}|aws):policy/[\w+=,.@/-]{{1,300}}",
            "arn:aws:iam::123456789012:policy/Boundary",
        ),
        compared=True,
    )
    kms_key: str | None = _access(
        None,
        "Encrypt the disk and the secrets with this KMS key.",
        "ARN",
        pattern=(
            rf"{_ARN}:kms:[a-z0-9-]+:\d{{12}}:key/[\w-]{{1,64}}",
            "the key's ARN, not its alias",
        ),
        compared=True,
    )
    tag: tuple[str, ...] = _access((), "A tag for the resources.", "KEY=VALUE", compared=True)

    local: bool = declare(
        False,
        "Use this machine, and never call AWS.",
        section="Account",
        beats=("endpoint", "detach", "job_name", "deadline", "notify"),
    )
    job_name: str | None = declare(
        None,
        "The detached job's name. A job with that name is started only once.",
        "NAME",
        pattern=(JOB_NAME, "up to 64 letters, digits, dots, hyphens and underscores"),
    )
    notify: str | None = declare(
        None,
        "Tell this SNS topic when the detached job is done, has failed or is out of budget.",
        "SNS-ARN",
        pattern=(rf"{_ARN}:sns:[a-z0-9-]+:\d{{12}}:[\w-]{{1,256}}", "a standard topic's ARN"),
    )

    def __post_init__(self) -> None:
        for option in OPTIONS.values():
            if option.repeats and option.name != "instance_type":
                given = getattr(self, option.name)
                listed = (given,) if isinstance(given, str) else tuple(given)
                object.__setattr__(self, option.name, listed)
        types = self.instance_types
        object.__setattr__(self, "instance_type", types if types[1:] else next(iter(types), None))

    @property
    def instance_types(self) -> tuple[str, ...]:
        given = self.instance_type or ()
        return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))

    @property
    def is_fleet(self) -> bool:
        counted = self.hosts is not None or self.on_demand is not None or self.on_demand_percent
        return bool(
            counted or self.max_hosts is not None or self.certificate_arn or self.instance_types[1:]
        )


OPTIONS = {option.name: option for option in declared_in(Options)}
_OF_ONE_COMMAND = ("local", "job_name", "notify")
DEPLOYMENT_OPTIONS = tuple(o for o in OPTIONS.values() if o.name not in _OF_ONE_COMMAND)
"""Those that `up`, `plan`, `batch` and the cdk command share."""
SERVICE_OPTIONS = ("schedule", "on_idle", "max_hosts", "internal", "dashboard")
"""Those that are of use only to a deployment that is kept."""


def check_patterns(options: Options) -> None:
    """Refuse text that is not well formed. What passes is safe wherever a plan goes."""
    for option in OPTIONS.values():
        given = getattr(options, option.name)
        for value in (given if isinstance(given, tuple) else [given]) if option.pattern else ():
            if value is not None:
                option.check_pattern(value, flag(option.name))


def fingerprints(options: Options) -> dict[str, str]:
    """Hash the options that a running deployment must share in order to be reused."""
    compared = (option.name for option in OPTIONS.values() if option.compared)
    return {name: fingerprint(value) for name in compared if (value := getattr(options, name))}
