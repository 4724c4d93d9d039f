"""A process that reads PDFs and images under limits, so that a bad file fails only its own row.

One process serves a whole batch. It watches its own memory and time, which works on every system.
"""

import faulthandler
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

from infer_cli import extras
from infer_cli.batch.rows.record import Unreadable
from infer_cli.errors import InferError

MAX_MEMORY_BYTES, MAX_SECONDS = 1 << 30, 30.0
"""The limits for one file. The time is CPU time, so a busy machine fails no file."""
_OUT_OF_MEMORY, _OUT_OF_TIME = 71, 72
_LOOK_SECONDS, _STUCK_SECONDS = 0.02, 600
# Unlike multiprocessing, this never runs the caller's own script or notebook again.
_START = (
    f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__name__} as w; w.serve()"
)
_deadline = float("inf")
P = ParamSpec("P")
T = TypeVar("T")


def allow(seconds: float) -> None:
    """Give the file that is being read more time."""
    global _deadline
    _deadline += seconds


def _watch(used: Callable[[], int], most: int) -> None:
    while True:
        faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)  # in case this thread starves
        for _ in range(500):
            time.sleep(_LOOK_SECONDS)
            if used() > most:
                os._exit(_OUT_OF_MEMORY)
            if time.process_time() > _deadline:
                os._exit(_OUT_OF_TIME)


def serve() -> None:
    """Run calls in the child process until its input closes."""
    global _deadline
    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the batch gets Ctrl-C too, and stops us
    calls, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that a library prints may mix with the replies
    most, me = int(sys.argv[2]), psutil.Process()
    threading.Thread(target=_watch, args=(lambda: me.memory_info().rss, most), daemon=True).start()
    reply: object = "ready"
    while True:
        # Memory that a library kept must not count against the next file.
        pickle.dump((reply, me.memory_info().rss > most // 3), replies)
        replies.flush()
        seconds, function, args, keywords = pickle.load(calls)
        _deadline = time.process_time() + seconds
        try:
            reply = function(*args, **keywords)
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        except Unreadable as error:
            reply = Unreadable(str(error))
        except ImportError as error:
            reply = ImportError(str(error))
        except Exception as error:  # a damaged file can make a decoder raise anything
            reply = Unreadable(f"the file is damaged: {str(error)[:200] or type(error).__name__}")
        _deadline, args = float("inf"), ()


def _why(code: int) -> str:
    if code == _OUT_OF_MEMORY:
        return f"reading it takes over {MAX_MEMORY_BYTES >> 20:,} MiB of memory, which is the limit"
    if code == _OUT_OF_TIME:
        return f"reading it takes over {MAX_SECONDS:g} seconds, which is the limit"
    return f"its reader crashed with status {code}; it is damaged, or too large for the free memory"


def _cannot_start(cause: object) -> InferError:
    return InferError(
        f"The process that reads PDFs and images cannot start: {cause}.",
        f"Check that {sys.executable} can import infer_cli, psutil, numpy, PIL and pypdfium2.",
    )


class LimitedProcess:
    """A child process that starts when first needed, and again after a file has ended it."""

    _process: "subprocess.Popen[bytes] | None" = None

    def _start(self) -> None:
        extras.need("documents", "Reading PDFs and images")
        path = json.dumps([str(folder) for folder in sys.path])
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, path, str(MAX_MEMORY_BYTES)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            assert self._process.stdout
            pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.close()
            raise _cannot_start(error) from None

    def run(self, function: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
        """Call a module's function in the worker. Raises Unreadable with the reason."""
        if not self._process:
            self._start()
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            pickle.dump((MAX_SECONDS, function, args, keywords), process.stdin)
            process.stdin.flush()
            reply, swollen = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            code = process.wait()
            self.close()
            raise Unreadable(_why(code)) from None
        if swollen:
            self.close()
        if isinstance(reply, ImportError):
            raise _cannot_start(reply)
        if isinstance(reply, Unreadable):
            raise reply
        return cast(T, reply)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError), process:  # closes its pipes, and waits for it
                pass
