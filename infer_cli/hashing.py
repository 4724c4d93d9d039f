"""A short, stable hash, and a mark for ids. Stored names hold them, so they must never change."""

import hashlib
import json

NO_PENALTY = ":no-penalty"
"""Ends the id of a model's answers where the default repeat penalty is turned off."""


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
