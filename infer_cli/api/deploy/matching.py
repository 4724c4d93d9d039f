"""Find a running deployment that can take the place of the one that was asked for."""

import logging
import shlex
import time

from infer_cli.api.call import Context
from infer_cli.api.deploy.resolve import DEPLOYMENT_NAMES, Draft
from infer_cli.config.option import as_words
from infer_cli.deployment.base import KEPT, Deployment, Status, differences
from infer_cli.errors import BadInput
from infer_cli.local import deployment as local
from infer_cli.naming import JOB_DEPLOYMENT_PREFIX

log = logging.getLogger(__name__)
BATCH_PREFIX, LIVE_CHECK_PREFIX = "batch-", "live-check-"


def named(context: Context, name: str) -> Deployment | None:
    return local.find(name) if context.registry.local_only else context.aws.in_named_regions(name)


def suits(status: Status, wanted: Draft) -> bool:
    is_kept = status.state in KEPT
    reasons = differences(status, wanted.plan, wanted.options) if is_kept else [status.state]
    log.debug("%s %s.", status.name, f"does not suit: {'; '.join(reasons)}" if reasons else "suits")
    return not reasons


def any_that_suits(context: Context, wanted: Draft) -> Deployment | None:
    """Find one that suits, other than a batch's, a job's or a check's, which may go at any time."""
    is_local = wanted.options.local
    running = local.find_all(context.reporter) if is_local else context.aws.all_on_aws()
    running.sort(key=lambda found: found.name != wanted.plan.name)
    passing = (BATCH_PREFIX, LIVE_CHECK_PREFIX, JOB_DEPLOYMENT_PREFIX)
    lasting = (found for found in running if not found.name.startswith(passing))
    suiting = [(s.state == "paused", f) for f in lasting if suits(s := f.status(), wanted)]
    return min(suiting, key=lambda pair: pair[0])[1] if suiting else None


def _cost_of_switching(found: Deployment) -> str:
    lost = "address, key and certificate" if found.region else "address and key"
    said = [f"Switching gives up its {lost}, so every client needs the new ones."]
    if found.owner.kind != "you":
        said.append(f"It removes a deployment {found.owner.clause}.")
    return " ".join(filter(None, [*said, found.loses_on_removal]))


def suiting_by_name(context: Context, name: str, wanted: Draft) -> Deployment | None:
    """Find the deployment with this name, and raise if it is not the one that is wanted."""
    if (found := named(context, name)) is None:
        return None
    # A stack has no record in its first seconds.
    while (status := found.status()).serving is None and status.state == "starting":
        time.sleep(2)
    if status.state not in KEPT:
        return None
    if reasons := differences(status, wanted.plan, wanted.options):
        place, asked = context.registry.flags(found), vars(wanted.options)
        values = {key: asked[key] for key in DEPLOYMENT_NAMES if key != "name" and asked[key]}
        again = f"infer-cli up {shlex.join(as_words(values))} {place}"
        how = "there, stopped" if status.state == "paused" else "running"
        raise BadInput(
            f"{name} is already {how}, and {'; '.join(reasons)}.",
            f"To run both: {again} --name {name[:38]}-2\n"
            f"To switch: infer-cli down {name} {place} && {again} --name {name}\n"
            + _cost_of_switching(found),
        )
    return found
