"""How far a batch's fleet may grow and shrink to meet its deadline."""

from infer_cli.runtime.observed import MOST_HOSTS

GROWTH = 4
"""Hosts at half speed need twice as many, and those that are added lose a boot's time too."""


def most_hosts(first: int, allowed: float) -> int:
    return max(int(min(GROWTH * first, MOST_HOSTS, allowed)), first)
