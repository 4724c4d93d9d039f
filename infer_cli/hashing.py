"""A short, stable hash. Stored names and records hold it, so it must never change."""

import hashlib
import json


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
