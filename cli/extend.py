"""`extend`."""

import math
import time
from collections.abc import Callable
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.aws.deployment import on_aws
from infer_cli.aws.meter import with_changes
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.usage import Command
from infer_cli.cli.views import deployments
from infer_cli.config.options import parse_lifetime
from infer_cli.errors import BadInput
from infer_cli.planning.spending import parse_budget, parse_idle
from infer_cli.reporting import moment
from infer_cli.runtime.limits import BUDGET, LIFETIME, LimitChanges, Meter


def _lifetime(meter: Meter, by: int | None, ttl: int | None, now: float) -> int | None:
    if by is None:
        return None if ttl is None else round(now - meter.began + ttl)
    if meter.limits.lifetime is None:
        raise BadInput("It has no lifetime to add to.", "Give --ttl, which counts from now.")
    return int(meter.limits.lifetime + by)


def _when(meter: Meter) -> str:
    return f"at {moment(meter.stop_at)}" if meter.stop_at else "never"


@click.command(cls=Command)
@flags.name
@click.option("--by", metavar="4h", help="Add this to its lifetime.")
@click.option("--ttl", metavar="24h|none", help="Stop this long from now.")
@click.option("--idle", metavar="1h|none", help="Stop after this long unused.")
@click.option("--budget", metavar="USD|none", help="The new total, with what it has spent.")
@flags.yes
@flags.as_json
@flags.where
def extend(
    console: Console,
    registry: Registry,
    name: str | None,
    yes: bool,
    as_json: bool,
    **given: str | None,
) -> None:
    """Move a deployment's deadline, idle stop or budget. Its hosts stay as they are.

    \b
      infer-cli extend --by 4h
      infer-cli extend --budget 50
    """
    parsers: dict[str, Callable[[str], float | None]] = {
        "by": parse_lifetime,
        "ttl": parse_lifetime,
        "idle": parse_idle,
        "budget": parse_budget,
    }
    asked: dict[str, Any] = {k: parsers[k](text) for k, text in given.items() if text is not None}
    if not asked or {"by", "ttl"} <= asked.keys():
        raise click.UsageError("Give --by or --ttl, --idle or --budget.")
    deployment = on_aws(registry.pick(name))
    before, now = deployment.running_meter(), time.time()
    changes: LimitChanges = {}
    if asked.keys() & {"by", "ttl"}:
        changes["lifetime"] = _lifetime(before, asked.get("by"), asked.get("ttl"), now)
    if "idle" in asked:
        changes["idle"] = asked["idle"]
    if "budget" in asked:
        changes["budget"] = asked["budget"]
    after = with_changes(before, changes, now)
    sooner = (after.stop_at or math.inf) < (before.stop_at or math.inf)
    question = f"It would stop sooner: {_when(after)}, instead of {_when(before)}. Go on?"
    if sooner:
        console.confirm(question, yes)
    deployment.change_limits(before, changes)
    if "lifetime" in changes and after.stop_at != after.deadlines.get(LIFETIME):
        console.note("Its budget runs out first: --budget raises it.")
    elif "budget" in changes and after.stop_at != after.deadlines.get(BUDGET):
        console.note("Its lifetime ends first: --by adds to it.")
    console.watched.append(deployment)
    console.result(*deployments.status_views(deployment.status()), as_json)
