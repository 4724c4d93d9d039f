"""`extend` and `scale`: change a running deployment's limits or its size."""

import math
import time
from collections.abc import Callable

from infer_cli.api.call import Context
from infer_cli.api.deploy import preflight
from infer_cli.api.deploy.limits import GivenLimits
from infer_cli.aws import group
from infer_cli.aws.deployment import on_aws
from infer_cli.aws.preflight import Preflight
from infer_cli.aws.state import check_budget_lasts, with_changes
from infer_cli.config.settings import ExtendSettings
from infer_cli.config.values import parse_lifetime
from infer_cli.deployment.base import Deployment
from infer_cli.errors import BadInput, flag
from infer_cli.planning.fleet import check_size
from infer_cli.planning.spending import parse_budget, parse_idle
from infer_cli.reporting import Question, dollars, moment
from infer_cli.runtime.limits import BUDGET, LIFETIME, LimitChanges, Meter


def limit_changes(meter: Meter, given: GivenLimits, by: str | None, now: float) -> LimitChanges:
    changes: LimitChanges = {}
    if by is not None or given.ttl is not None:
        seconds = parse_lifetime(given.ttl if by is None else by)
        if seconds is None or by is None:
            changes["lifetime"] = None if seconds is None else round(now - meter.began + seconds)
            changes["renewal"] = 0
        elif meter.limits.lifetime is None:
            raise BadInput(
                "It has no lifetime to add to.", f"Give {flag('ttl')}, which counts from now."
            )
        else:
            changes["lifetime"] = meter.limits.lifetime + seconds
    if given.idle is not None:
        changes["idle"] = parse_idle(given.idle)
    if given.budget is not None:
        changes["budget"] = parse_budget(given.budget)
    return changes


def tighten(deployment: Deployment, given: GivenLimits) -> None:
    if given.named:
        meter = on_aws(deployment).running_meter()
        on_aws(deployment).change_limits(meter, limit_changes(meter, given, None, time.time()))


def _when(meter: Meter) -> str:
    return f"at {moment(meter.stop_at)}" if meter.stop_at else "never"


def extend(
    context: Context,
    deployment: Deployment,
    settings: ExtendSettings,
    check_owner: Callable[[str], None],
) -> None:
    given = GivenLimits(settings.ttl, settings.idle, settings.budget)
    if not (given.named or settings.by) or (settings.by and settings.ttl):
        raise BadInput(f"Give {flag('by')} or {flag('ttl')}, {flag('idle')} or {flag('budget')}.")
    before, now = on_aws(deployment).running_meter(), time.time()
    changes = limit_changes(before, given, settings.by, now)
    after = with_changes(before, changes, now)
    limits = ("lifetime", "idle", "budget")
    pairs = [(getattr(before.limits, name), getattr(after.limits, name)) for name in limits]
    if any((new or math.inf) < (old or math.inf) for old, new in pairs):
        check_owner("tighten the limits of")
    elif after.limits.budget != before.limits.budget or any(old and not new for old, new in pairs):
        check_owner("loosen the limits of")
    if (after.stop_at or math.inf) < (before.stop_at or math.inf):
        context.consent.to_change(
            f"It would be removed sooner: {_when(after)}, instead of {_when(before)}. Go on?"
        )
    on_aws(deployment).change_limits(before, changes)
    if "lifetime" in changes and after.stop_at != after.deadlines.get(LIFETIME):
        context.reporter.note(f"Its budget runs out first: {flag('budget')} raises it.")
    elif "budget" in changes and after.stop_at != after.deadlines.get(BUDGET):
        context.reporter.note(f"Its lifetime ends first: {flag('by')} adds to it.")
    context.watched.append(deployment)


def scale(
    context: Context,
    deployment: Deployment,
    hosts: int | None,
    on_demand: int | None,
    check_owner: Callable[[str], None],
) -> None:
    if hosts is None and on_demand is None:
        raise BadInput(f"Give the number of hosts, or {flag('on_demand')}.")
    remote, before = on_aws(deployment).remote, on_aws(deployment).running_meter()
    if (fleet := remote.whole_record().fleet) is None:
        raise BadInput(f"{deployment.name} is a single host.", "Start a fleet with `up --hosts N`.")
    if hosts == 0:
        raise BadInput("A fleet needs a host.", f"For none: infer-cli stop {deployment.name}")
    if before.is_paused:
        raise BadInput(f"{deployment.name} is stopped.", "Start it first.")
    if fleet.least_hosts and (hosts or 0) > before.limits.hosts:
        raise BadInput(
            f"{deployment.name} may have {before.limits.hosts} hosts, by its {flag('max_hosts')}."
        )
    if fleet.least_hosts and hosts is None:
        hosts = remote.chosen_size()
    after = before._replace(hosts=before.hosts if hosts is None else hosts)
    check_size(after.hosts, on_demand or 0)
    if after.hosts < before.hosts or (on_demand is not None and on_demand < fleet.on_demand):
        check_owner("shrink")
    if after.hosts > before.hosts:
        check_budget_lasts(after, time.time())
    if after.hosts > before.hosts or on_demand:
        changed = fleet if on_demand is None else fleet._replace(on_demand=on_demand)
        was, now = fleet.on_demand_hosts(before.hosts), changed.on_demand_hosts(after.hosts)
        more = (max(now - was, 0), max(after.hosts - now - before.hosts + was, 0))
        if "quota" not in context.skipped_checks:
            room = Preflight(remote.account).room_for(
                fleet.instance_types[0], *more, fleet.fallback
            )
            preflight.raise_on_errors(room, context.reporter)
        stop = f" It is then removed at {moment(after.stop_at)}." if after.stop_at else ""
        stop += f" Its budget stays {dollars(budget)}." if (budget := after.limits.budget) else ""
        price = f"{after.hosts} hosts cost at most {dollars(after.usd_per_hour)} an hour.{stop}"
        context.reporter.note(price)
        context.consent.to_spend(Question("Change it?", price, after.usd_per_hour, budget))
    group.resize(remote, after, on_demand)
    context.watched.append(deployment)
