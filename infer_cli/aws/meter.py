"""What a deployment has spent, when it will stop, and how a change moves that. No AWS here."""

from typing import Any, NamedTuple

from infer_cli.errors import BadInput
from infer_cli.reporting import dollars
from infer_cli.runtime import limits

Json = dict[str, Any]


class Meter(NamedTuple):
    terms: Json
    state: Json
    """The guard's."""
    began: float
    hosts: int

    @property
    def usd_per_hour(self) -> float:
        return round(limits.rate(self.terms, self.hosts), 4)

    def spent(self, now: float) -> float | None:
        """None if its hosts have gone and no guard has metered them."""
        known = self.hosts or "at" in self.state
        return limits.spent(self.state, self.began, now, self.usd_per_hour) if known else None

    @property
    def deadlines(self) -> dict[str, float]:
        return limits.deadlines(self.terms, self.state, self.began, self.usd_per_hour)

    @property
    def stop_at(self) -> float | None:
        return min(self.deadlines.values(), default=None)

    def changed(self, changes: Json, now: float) -> "Meter":
        """Refuses a limit that would stop it at once: `down` is for that."""
        after = self._replace(terms=self.terms | changes)
        for reason, end in after.deadlines.items():
            key = "budget" if reason == limits.BUDGET else "lifetime"
            if key in changes and end < now + 2 * limits.lead(self.terms):
                spent = f"It has spent about {dollars(self.spent(now) or 0)} of any total."
                raise BadInput(
                    f"That {key} would stop it at once. {spent if key == 'budget' else ''}".strip(),
                    "Give more, or use `infer-cli down`.",
                )
        return after
