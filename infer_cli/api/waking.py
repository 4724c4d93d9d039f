"""Offer to start a stopped deployment that a command is about to use."""

from infer_cli.api.context import Context
from infer_cli.deployment.base import Deployment


def start_if_paused(context: Context, deployment: Deployment, cap: float | None = None) -> bool:
    """Whether it was started. Raises unless someone agrees. `cap` is that of a batch which will
    stop it again."""
    if not deployment.is_paused():
        return False
    from infer_cli.api import service  # which loads boto3

    service.start(context, deployment, cap)
    return True
