"""Make a deployment usable from here: start it if it is stopped, and admit the caller."""

import time
from collections.abc import Sequence

from infer_cli.api.call import Context
from infer_cli.api.results import Admitted
from infer_cli.config.values import parse_network
from infer_cli.deployment.base import Deployment, Status


def start_if_paused(context: Context, deployment: Deployment, cap: float | None = None) -> bool:
    """Offer to start a stopped deployment, and tell whether it was. Raise if that is refused.

    `cap` is that of a batch which will stop it again.
    """
    if not deployment.is_paused():
        return False
    from infer_cli.api.deploy import lifecycle

    lifecycle.start(context, deployment, cap)
    return True


ADMISSION_SECONDS = 20


def ensure_ingress(
    context: Context, deployment: Deployment, allow: tuple[str, ...] = (), ask: bool = True
) -> Status:
    """Admit `allow` to a ready deployment, or else offer to admit this machine."""
    status = deployment.status()
    closed = status.private and not (status.internal and allow)
    if status.where == "local" or closed or (status.state == "ready" and not allow):
        return status
    from infer_cli.aws.connect import access
    from infer_cli.aws.deployment import remote_of

    remote = remote_of(deployment)
    if allow:
        access.admit(remote, allow)
    else:
        caller = access.caller_network()
        if not access.covers(access.admitted(remote), caller):
            question = f"Admit this machine, {caller}, to {deployment.name}?"
            if ask and not context.consent.is_given(question):
                return status
            access.admit(remote, [caller])
            context.reporter.note(f"Admitted {caller}.")
    deadline = time.monotonic() + (0 if allow else ADMISSION_SECONDS)
    while (status := deployment.status()).state == "unreachable" and time.monotonic() < deadline:
        time.sleep(1)
    return status


def allow(deployment: Deployment, addresses: Sequence[str], remove: bool) -> Admitted:
    from infer_cli.aws.connect import access
    from infer_cli.aws.deployment import remote_of

    networks, remote = [parse_network(text) for text in addresses], remote_of(deployment)
    (access.revoke if remove else access.admit)(remote, networks or [access.caller_network()])
    return Admitted({"name": deployment.name, "allow": access.admitted(remote)})
