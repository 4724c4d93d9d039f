"""A clock that tests can move forward. In the sandbox, Python loads it into the lifecycle service.

The clock jumps only during a sleep, which then ends. At its next sleep the service confirms the
jump, so the test knows that it has been once round its loop at the new time.
"""

import time
from pathlib import Path

WANTED, CONFIRMED = Path("/rig/io/clock"), Path("/rig/io/clock.confirmed")
_real_time, _real_sleep, _ahead = time.time, time.sleep, 0


def _sleep(seconds):
    global _ahead
    CONFIRMED.write_text(str(_ahead))
    end = time.monotonic() + seconds
    while (wanted := int(WANTED.read_text() or _ahead)) == _ahead and time.monotonic() < end:
        _real_sleep(0.1)
    _ahead = wanted


time.time, time.sleep = lambda: _real_time() + _ahead, _sleep
