"""Whether a deployment is to run or to be paused. The latest cause wins."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from infer_cli.runtime.limits import GuardState, is_amount
from infer_cli.runtime.schedule import Schedule

BY_COMMAND, BY_SCHEDULE = "`stop` was run", "its hours ended"
TAKEN_DOWN = "`down` was run"
OFF_HOURS_IDLE_SECONDS = 3600
"""How long a deployment that was started outside its hours may be idle."""


class PowerCommand(NamedTuple):
    power: str = "on"
    at: float = 0  # this tells one command from the next, whatever the caller's clock says

    @classmethod
    def among(cls, changes: Mapping[str, Any]) -> PowerCommand:
        power, at = changes.get("power"), changes.get("power_at", 0)
        return cls(str(power), at) if power in ("on", "off", "down") and is_amount(at) else cls()

    def is_new(self, state: GuardState) -> bool:
        return self.at not in (0, state.commanded)


def why_paused(state: GuardState, command: PowerCommand) -> str | None:
    """Say why a deployment is paused, counting a command that the guard has yet to see."""
    if command.is_new(state):
        return BY_COMMAND if command.power == "off" else None
    return state.paused


def paused(state: GuardState, reason: str, now: float) -> GuardState:
    since = state.paused_at if state.paused else now
    return state._replace(paused=reason, paused_at=since, waking=0)


def woken(state: GuardState, now: float) -> GuardState:
    """End a pause. The spend and the lifetime go on, and earlier failures are forgotten."""
    return state._replace(
        paused=None, waking=now, active=now, last_good=now, unserved=0, short_since=0
    )


def switched(
    state: GuardState, command: PowerCommand, schedule: Schedule | None, began: float, now: float
) -> GuardState:
    """Apply the latest command or edge of the schedule, which is None until a host has served."""
    causes: list[tuple[float, str | None]] = []
    if schedule and (edge := schedule.last_edge(now)).at > max(state.edge, began):
        causes.append((edge.at, None if edge.opens else BY_SCHEDULE))
        state = state._replace(edge=edge.at)
    if command.is_new(state):
        causes.append((command.at, BY_COMMAND if command.power == "off" else None))
        state = state._replace(commanded=command.at)
        if command.power == "down":
            return state._replace(stopped=state.stopped or TAKEN_DOWN)
    if not causes:
        return state
    reason = max(causes, key=lambda cause: cause[0])[1]
    return paused(state, reason, now) if reason else woken(state, now)
