"""Each request in flight is an open file, and many systems allow only 256 or 1,024 by default."""

import sys
from contextlib import suppress

_FOR_OTHER_USES = 64


def allow_connections(wanted: int) -> int:
    """Raise this process's own limit if need be, and give how many connections it then allows."""
    if sys.platform == "win32":
        return wanted
    import resource

    # A pool keeps idle connections to each host, beside those that are in use.
    needed = 2 * wanted + _FOR_OTHER_USES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    with suppress(ValueError, OSError):  # macOS has a ceiling that `hard` does not show
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return max(min(wanted, soft - _FOR_OTHER_USES), 1)
