"""JSON in Parameter Store, as the guard, the hosts and the commands read and write it."""

from __future__ import annotations

import json
from typing import Any


def storable(value: dict[str, Any]) -> str:
    """Escape double braces, which Parameter Store refuses and an engine's arguments may hold."""
    return json.dumps(value).replace("{{", r"{\u007b")


def stored_object(text: str | None) -> dict[str, Any]:
    """Parse a parameter. One that is missing or damaged counts as empty."""
    try:
        value = json.loads(text or "")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
