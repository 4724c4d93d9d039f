"""What a stack says about its deployment. This is a stored format."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from infer_cli.errors import InferError
from infer_cli.planning.plan import Fleet, Serving
from infer_cli.planning.spending import SpendLimits

FORMAT = 3


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a record whose guard knows only a lifetime, and reads no later change to it."""
    terms = SpendLimits(fields["stop_after_seconds"], None, None, fields["usd_per_hour"], 0, 1, 1)
    return {**fields, "terms": terms._asdict(), "extendable": False}


def _from_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a record whose guard neither sizes a fleet nor schedules the budget's end."""
    return {**fields, "guard_manages_group": False, "lifetime_renews": True}


@dataclass(frozen=True, kw_only=True)
class DeploymentRecord:
    name: str
    stack_id: str
    owns_stack: bool
    serving: Serving
    instance_type: str
    usd_per_hour: float
    stop_after_seconds: int | None
    terms: SpendLimits
    base_url: str
    security_group: str
    key_secret: str
    certificate_secret: str
    log_group: str
    host: str
    private: bool
    spot: bool
    webui_secret: str | None
    fingerprints: dict[str, str]
    extendable: bool = True
    fleet: Fleet | None = None
    job: str | None = None
    cache_weights: bool = False
    prices: dict[str, float] = field(default_factory=dict)
    capacity_wait_seconds: int = 1800
    lifetime_renews: bool = False
    guard_manages_group: bool = True
    """False for a deployment of version 0.1.0, which cannot be stopped or given a new key."""
    internal: bool = False
    """Whether only its VPC can call it. It is then `private` too."""
    schedule: str | None = None
    pauses_when_idle: bool = False
    dashboard: str | None = None

    @property
    def max_hosts(self) -> int | None:
        """Give its largest size, if it scales by itself."""
        return self.terms.hosts if self.fleet and self.fleet.least_hosts else None

    @property
    def tunnelled(self) -> bool:
        """Say whether its base URL is that of `infer-cli tunnel`."""
        balanced = self.internal or (self.fleet and self.fleet.certificate_arn)
        return bool(self.private or self.fleet) and not balanced

    def to_json(self) -> str:
        fields = {"version": FORMAT, **asdict(self), "terms": self.terms._asdict()}
        fields["fleet"] = self.fleet and self.fleet._asdict()
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "DeploymentRecord":
        try:
            fields = json.loads(text)
            if (version := fields.pop("version")) not in (1, 2, FORMAT):
                raise InferError(
                    f"{fields['name']} was deployed by a newer infer-cli.", "Upgrade to manage it."
                )
            fields = _from_version_1(fields) if version == 1 else fields
            fields = _from_version_2(fields) if version <= 2 else fields
            parts = {
                "serving": Serving(**fields["serving"]),
                "terms": SpendLimits(**fields["terms"]),
            }
            fleet = fields.get("fleet") and Fleet(**fields["fleet"])
            return cls(**{**fields, **parts, "fleet": fleet})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InferError("A deployment's record in Parameter Store is damaged.") from None
