"""Check a change to a running deployment's limits. Nothing here calls AWS."""

import math

from infer_cli.errors import BadInput
from infer_cli.reporting import dollars
from infer_cli.runtime.limits import BUDGET, LimitChanges, Meter


def with_changes(meter: Meter, changes: LimitChanges, now: float) -> Meter:
    """Return the meter under the new limits. Refuse a limit that would stop it at once."""
    after = meter._replace(limits=meter.limits.updated(changes))
    for reason, end in after.largest.deadlines.items():
        key = "budget" if reason == BUDGET else "lifetime"
        if key in changes and end < now + 2 * meter.limits.lead_seconds:
            message = f"That {key} would stop it at once."
            if reason == BUDGET:
                spent = dollars(meter.spent(now) or 0)
                message += f" It has spent about {spent}, which counts towards the budget."
            raise BadInput(message, f"Give a larger {key}, or remove it with `infer-cli down`.")
    return after


def check_budget_lasts(grown: Meter, now: float) -> None:
    if grown.largest.deadlines.get(BUDGET, math.inf) < now + 2 * grown.limits.lead_seconds:
        raise BadInput(
            f"With {grown.largest.hosts} hosts, its budget would stop it at once.",
            "Raise that first, with `infer-cli extend --budget`.",
        )
