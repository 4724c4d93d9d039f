"""`stop`, `start` and `rotate-key`: look after a deployment that is kept."""

import contextlib
import math
import time
from collections.abc import Callable

from infer_cli.api.call import Context
from infer_cli.api.deploy.quote import a_month, cap_text
from infer_cli.aws import group
from infer_cli.aws.deployment import AwsDeployment
from infer_cli.deployment.base import LIVE, Deployment
from infer_cli.errors import BadInput, InferError, NoConsent
from infer_cli.reporting import Question, dollars, moment
from infer_cli.runtime.limits import BUDGET, Meter
from infer_cli.runtime.power import Schedule

_SHORTEST_RUN_SECONDS = 10 * 60


def _kept(deployment: Deployment, cannot: str) -> tuple[AwsDeployment, Meter]:
    name, anew = deployment.name, "Use `infer-cli down`, and then `up`."
    if not isinstance(deployment, AwsDeployment):
        raise BadInput(f"{name} runs on this machine, and cannot {cannot}.", anew)
    record = deployment.remote.whole_record()
    if not record.guard_manages_group:
        raise InferError(f"{name} was deployed by an earlier infer-cli, and cannot {cannot}.", anew)
    if record.job:
        raise BadInput(f"{name} runs a job, and cannot {cannot}.", "Use `cancel` and `resume`.")
    if deployment.remote.stack()["StackStatus"].endswith("_IN_PROGRESS"):
        raise InferError(f"The stack of {name} is being changed.", "Try again when that is over.")
    return deployment, deployment.running_meter()


def stop(context: Context, deployment: Deployment, check_owner: Callable[[str], None]) -> None:
    found, meter = _kept(deployment, "be stopped")
    check_owner("stop")
    if meter.hosts and (lost := found.loses_on_stop):
        context.reporter.note(lost)
        context.consent.to_change(f"{lost} Stop it?")
    context.watched.append(found)
    found.keep(meter, context.reporter)
    group.stop(found.remote, context.reporter)


def start(context: Context, deployment: Deployment, cap: float | None = None) -> None:
    """Start a stopped deployment, with consent. One that is running is left as it is."""
    found, meter = _kept(deployment, "be started")
    context.watched.append(found)
    if not meter.is_paused:
        return
    running = meter.started(found.remote.chosen_size(), now := time.time())
    largest = running.largest
    # The guard's clock may be ahead of this machine's.
    if (largest.stop_at or math.inf) < (running.state.at or now) + _SHORTEST_RUN_SECONDS:
        spent = largest.stop_at == largest.deadlines.get(BUDGET)
        limit, option = ("budget", "--budget") if spent else ("lifetime", "--by")
        raise BadInput(
            f"The {limit} of {found.name} would end before it had booted.",
            f"Raise it first, with `infer-cli extend {found.name} {option}`.",
        )
    price = dollars(largest.usd_per_hour)
    details = f"{found.name} is stopped. Running, it costs at most {price} an hour."
    if cap:
        details += f" The batch stops it again when it ends.\n{cap_text(cap)}"
    elif running.stop_at:
        details += f" Its limits remove it at {moment(running.stop_at)}."
    else:
        details += f" That is {a_month(largest.usd_per_hour)}, if it runs all the time."
    context.reporter.note(details)
    context.consent.to_spend(Question("Start it?", details, largest.usd_per_hour, cap))
    group.start(found.remote, running)


def stop_again(context: Context, deployment: Deployment, started_at: float) -> None:
    """Stop a deployment that a batch had to start, unless its scheduled hours have begun since."""
    status = deployment.status()
    edge = Schedule.parse(status.schedule).last_edge(time.time()) if status.schedule else None
    if status.state in LIVE and not (edge and edge.opens and edge.at > started_at):
        context.reporter.note(f"Stopping {deployment.name} again, as the batch found it.")
        with contextlib.suppress(NoConsent):
            stop(context, deployment, lambda verb: None)  # it is left as it was found


def rotate_key(
    context: Context, deployment: Deployment, check_owner: Callable[[str], None]
) -> None:
    found = _kept(deployment, "be given a new key")[0]
    check_owner("replace the key of")
    context.consent.to_change(f"Every client of {found.name} will need the new key. Replace it?")
    context.reporter.note("Replacing the key. Hosts take up to a minute to follow.")
    group.rotate_key(found.remote)
    found.forget_key()
