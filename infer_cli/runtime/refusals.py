"""What Auto Scaling's messages say of a launch that failed."""

from __future__ import annotations

import re
from collections.abc import Sequence

CAPACITY, QUOTA, KEY, FREE_PLAN = "capacity", "quota", "key", "free plan"
_PATTERNS = {
    KEY: "KMS|Client error on launch",
    FREE_PLAN: "not eligible for Free Tier",
    QUOTA: "vCPU limit|VcpuLimitExceeded|Max ?spot ?instance ?count",
    CAPACITY: "not have sufficient|no Spot capacity|Insufficient(Instance)?Capacity"
    "|UnfulfillableCapacity",
}


def kind_of(message: str) -> str | None:
    return next((k for k, words in _PATTERNS.items() if re.search(words, message, re.I)), None)


def is_about_spot(message: str) -> bool:
    return "spot" in message.lower()


def hopeless(messages: Sequence[str], falls_back: bool, had_hosts: bool) -> str | None:
    """Find a refusal that waiting will not cure, and that the group has no way round.

    A lack of capacity among them shows that some launch would have been allowed. A quota may be
    held for a moment by one of the group's own hosts, which is shutting down.
    """
    if CAPACITY in map(kind_of, messages):
        return None
    lasting = (KEY, FREE_PLAN) if had_hosts else (KEY, FREE_PLAN, QUOTA)
    blocking = (m for m in messages if not (falls_back and is_about_spot(m)))
    return next((message for message in blocking if kind_of(message) in lasting), None)
