"""What a user asks for, as flags of `up`, as CDK context or in Python."""

import hashlib
import ipaddress
import json
import re
from dataclasses import dataclass

from infer_cli.errors import BadInput

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TERM = r"([0-9]{1,7}(?:\.[0-9]{1,7})?)([dhms])"


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the flag of `infer-cli up` with that name. None leaves it to the planner."""

    model: str = "r1-distill-70b"
    quant: str | None = None
    engine: str | None = None
    context: int | None = None
    parallel: int | None = None
    host: str | None = None
    instance_type: str | tuple[str, ...] | None = None
    """Several make a fleet."""
    local: bool = False
    build: str | None = None
    ttl: str | None = None
    """A lifetime such as "24h". Without one, the deployment runs until it is removed."""
    name: str | None = None
    allow: tuple[str, ...] = ()
    """IPv4 addresses or networks to admit. Without any, nobody can connect."""
    spot: bool = False
    webui: bool = False
    engine_arg: tuple[str, ...] = ()
    """Each is one more word of the engine's command line, or for Ollama a NAME=VALUE."""
    reserve_cores: int = 0
    reserve_memory: int = 0
    """In GiB."""
    weights: str | None = None
    """An s3:// prefix that holds the model's files."""
    revision: str | None = None
    hf_token_secret: str | None = None
    tag: tuple[str, ...] = ()
    """Each is KEY=VALUE."""
    vpc_id: str | None = None
    subnet_id: tuple[str, ...] = ()
    private: bool = False
    permissions_boundary: str | None = None
    kms_key: str | None = None
    cheapest: bool = False
    """Of what the other options leave open, take what `infer-cli plan` ranks first."""
    idle: str | None = None
    """Stop after so long without a request, such as "1h"."""
    budget: str | float | None = None
    """Stop before it has cost so many dollars."""
    hosts: int | None = None
    """Makes it a fleet."""
    on_demand: int | None = None
    on_demand_percent: int = 0
    no_fallback: bool = False
    certificate_arn: str | None = None
    domain: str | None = None
    cache_weights: bool = False
    job_name: str | None = None
    """The detached job that its hosts work on. `batch --detach` sets it."""
    tuned: str | None = None
    """Settings that `infer-cli tune` printed."""

    def __post_init__(self) -> None:
        for name in ("allow", "engine_arg", "tag", "subnet_id"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        types = self.instance_types
        object.__setattr__(self, "instance_type", types if types[1:] else next(iter(types), None))

    @property
    def instance_types(self) -> tuple[str, ...]:
        given = self.instance_type or ()
        return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))

    @property
    def is_fleet(self) -> bool:
        counted = self.hosts is not None or self.on_demand is not None or self.on_demand_percent
        return bool(counted or self.certificate_arn or self.instance_types[1:])


AWS_ONLY = (
    *("host", "instance_type", "ttl", "allow", "spot", "webui", "reserve_cores", "reserve_memory"),
    *("weights", "revision", "hf_token_secret", "tag", "vpc_id", "subnet_id", "private"),
    *("permissions_boundary", "kms_key", "cheapest", "idle", "budget", "hosts", "on_demand"),
    *("on_demand_percent", "no_fallback", "certificate_arn", "domain", "cache_weights"),
)
_COMPARED = (
    *("spot", "webui", "engine_arg", "reserve_cores", "reserve_memory", "weights", "revision"),
    *("tag", "on_demand", "on_demand_percent", "no_fallback", "certificate_arn", "domain"),
    *("vpc_id", "subnet_id", "private", "permissions_boundary", "kms_key", "tuned"),
)


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def fingerprints(options: Options) -> dict[str, str]:
    """Of the options that a running deployment must share with a request that gives them."""
    return {name: fingerprint(value) for name in _COMPARED if (value := getattr(options, name))}


def parse_lifetime(text: str | None, what: str = "lifetime") -> int | None:
    if text is None or text.strip().lower() == "none":
        return None
    compact = text.lower().replace(" ", "")
    if not re.fullmatch(f"(?:{_TERM}){{1,4}}", compact):
        raise BadInput(
            f"{text!r} is not a {what}.", "Give a number and a unit (90m, 24h, 1d12h), or none."
        )
    return round(sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_TERM, compact)))


def parse_network(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text.strip()))
    except ValueError as error:
        raise BadInput(
            f"{text!r} is not an IPv4 address or network: {error}.",
            "Give one such as 203.0.113.7 or 203.0.113.0/24.",
        ) from None


def check_name(name: str) -> str:
    # 40 leaves room for the prefixes within Lambda's limit of 64.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,39}", name):
        raise BadInput(
            f"{name!r} cannot name a deployment.",
            "Use up to 40 letters, digits and hyphens, beginning with a letter.",
        )
    return name
