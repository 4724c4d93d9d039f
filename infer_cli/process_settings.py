"""Settings of the whole process. They change only in a program that calls `own_process`."""

import sys
import threading
import warnings
from contextlib import suppress

# A thread that waits for Python's interpreter lock wakes every 5 ms to ask for it. When a fleet's
# replies arrive together, those wake-ups leave no time for the work.
_USUAL_SWITCH_SECONDS, _WAKE_UPS_A_SECOND, _FEW_THREADS = 0.005, 5000, 300
_OTHER_OPEN_FILES = 64
_owned = threading.Event()


def own_process() -> None:
    """Let batches raise the switch interval and the limit on open files, as they need to.

    The command and a job's worker call this. Without it, the library changes neither.
    """
    _owned.set()
    warnings.filterwarnings("ignore", module="openpyxl")  # of features that we do not read


def fit_switch_interval(threads: int) -> None:
    if _owned.is_set():
        is_many = threads > _FEW_THREADS
        sys.setswitchinterval(threads / _WAKE_UPS_A_SECOND if is_many else _USUAL_SWITCH_SECONDS)


def allow_connections(wanted: int) -> int:
    """Return how many of these connections the limit on open files allows, raising it if we may."""
    if sys.platform == "win32":
        return wanted
    import resource

    # A pool keeps idle connections to each host, beside those that are in use.
    needed = 2 * wanted + _OTHER_OPEN_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    if _owned.is_set():
        raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        with suppress(ValueError, OSError):  # macOS has a ceiling that `hard` does not show
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
    return max(min(wanted, soft - _OTHER_OPEN_FILES), 1)
