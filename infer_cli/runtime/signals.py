"""Tell a stack's wait condition how the first boot has ended."""

from __future__ import annotations

import contextlib
import json
import time
from urllib.request import Request, urlopen


def signal_stack(url: str, sender: str, status: str, reason: str) -> None:
    """Signal a wait condition, and ignore a failure: its address expires with the creation."""
    body = json.dumps({"Status": status, "Reason": reason, "UniqueId": sender, "Data": "-"})
    for pause in (1, 2, 0):
        with contextlib.suppress(OSError):
            request = Request(url, body.encode(), {"Content-Type": ""}, method="PUT")
            urlopen(request, timeout=10).close()
            return
        time.sleep(pause)
