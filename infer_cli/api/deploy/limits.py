"""The limits that the user gave, when a deployment is running already. None may be ignored."""

import math
import time
from typing import NamedTuple

from infer_cli.config.option import flags
from infer_cli.config.settings import DeploymentSettings
from infer_cli.config.values import parse_lifetime
from infer_cli.deployment.base import Status
from infer_cli.errors import BadInput, as_flag, flag
from infer_cli.planning.spending import parse_budget, parse_idle
from infer_cli.reporting import Reporter


class GivenLimits(NamedTuple):
    """Each is as the user wrote it, or None if they left it to the default."""

    ttl: str | None = None
    idle: str | None = None
    budget: str | float | None = None

    @classmethod
    def of(cls, settings: DeploymentSettings) -> "GivenLimits":
        return cls() if settings.local else cls(settings.ttl, settings.idle, settings.budget)

    @property
    def named(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def unmet(self, status: Status, now: float) -> "GivenLimits":
        """Return those that are tighter than the deployment's own."""
        pairs = {
            "ttl": (parse_lifetime(self.ttl), status.stop_at and status.stop_at - now),
            "idle": (parse_idle(self.idle), status.idle_seconds),
            "budget": (parse_budget(self.budget), status.budget_usd),
        }
        met = (n for n, (ours, its) in pairs.items() if ours is None or ours >= (its or math.inf))
        return self._replace(**dict.fromkeys(met))

    def check_met(self, status: Status, place: str, reporter: Reporter) -> None:
        """Refuse a deployment whose limits are looser. `place` has the flags that find it."""
        if unmet := self.unmet(status, time.time()).named:
            given, extension = (
                " ".join(spell(*one) for one in unmet.items()) for spell in (flag, as_flag)
            )
            raise BadInput(
                f"{status.name} is already running, with looser limits than {given}.",
                f"Leave {flags(unmet)} out, or change its limits first: "
                f"infer-cli extend {status.name} {extension} {place}",
            )
        if self.named:
            reporter.note(
                f"{status.name} keeps its own limits, which are no looser. "
                "`infer-cli extend` changes them."
            )
