"""Make sure that Ctrl-C arrives, and at a moment when the program can clean up.

Python raises KeyboardInterrupt wherever the main thread happens to be. A finaliser discards it,
a callback from C turns it into another error, and a lock or a pipe can be left unusable. So while
a call of ours runs, the signal is recorded, raised once the main thread is in a safe place, and
raised again if it gets lost. A second Ctrl-C is raised at once, wherever that is.

Code that catches KeyboardInterrupt and goes on must call `handled`.
"""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

from infer_cli.errors import InferError

EXIT_INTERRUPTED = 130
SIGNALS = [
    signal.SIGINT,
    signal.SIGTERM,
    signal.Signals["SIGBREAK" if sys.platform == "win32" else "SIGHUP"],
]
# Wakes the main thread to look again. It must not be mistaken for a second Ctrl-C.
_WAKE = signal.Signals["SIGABRT" if sys.platform == "win32" else "SIGURG"]
_LOOK_SECONDS, _MOST_LOOKS = 0.01, 25
# Modules and function names. An interrupt waits until these have returned.
_NEVER_IN = {"awscrt", "jsii._kernel", "importlib", "weakref", "_weakrefset", "__del__"}
_NEVER_IN |= {"tempfile", "rmtree"}  # nobody would come back for a half-deleted folder
# These may block for long, so an interrupt waits only for _MOST_LOOKS looks.
_RATHER_NOT_IN = {"threading", "queue", "concurrent", "logging", "subprocess", "shutil"}
_RATHER_NOT_IN |= {"__enter__", "__exit__"}


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


class _Watch:
    """Handles the signals for as long as the outermost call lasts."""

    def __init__(self) -> None:
        self.signals = self.looks = 0
        self.pending = self.raised = self.closing = False
        """Whether an interrupt has yet to reach the caller, and whether it is on its way."""
        self.holds: list[Callable[[], object] | None] = []
        self.callers, self.callers_error = set(_frames(sys._getframe())), sys.exception()
        self.undo, self.stop_waking = ExitStack(), ExitStack()

    def open(self) -> None:
        for number in SIGNALS:
            # A program that has its own handler, or ignores the signal, keeps it that way.
            if signal.getsignal(number) is signal.default_int_handler:
                self._replace(number, self._on_signal)

    def close(self) -> None:
        self.closing = True
        self.stop_waking.close()
        self.undo.close()
        self.callers.clear()

    def recovering(self) -> bool:
        """Say whether an `except`, `finally` or `__exit__` is handling an error of this call."""
        return sys.exception() not in (None, self.callers_error)

    def _replace(self, number: int, handler: Callable[[int, FrameType | None], None]) -> None:
        before = signal.getsignal(number) or signal.SIG_DFL
        self.undo.callback(
            lambda: signal.getsignal(number) == handler and signal.signal(number, before)
        )
        signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # A closing terminal, and `timeout`, send their signal twice. That is no second Ctrl-C.
        if self.signals and number != signal.SIGINT:
            return
        again, self.pending, self.signals = self.pending, True, self.signals + 1
        if self.closing:
            return
        if self.signals == 1:
            self._start_waking()
        self._look(frame, insist=again)

    def _start_waking(self) -> None:
        # `threading` takes locks, which the interrupted code may be holding.
        stop, stopped = _thread.allocate_lock(), _thread.allocate_lock()
        main, usual_hook = _thread.get_ident(), sys.unraisablehook

        def wake() -> None:
            told = False
            while not stop.acquire(
                timeout=_LOOK_SECONDS * (10 if self.raised and not self.looks else 1)
            ):
                if not told and (tell := next(filter(None, list(self.holds)), None)):
                    told = True
                    with suppress(Exception):
                        tell()
                if not self.pending:
                    continue
                if sys.platform == "win32":
                    _thread.interrupt_main(_WAKE)
                else:
                    signal.pthread_kill(main, _WAKE)
            stopped.release()

        def hook(lost: Any) -> None:
            if not isinstance(lost.exc_value, KeyboardInterrupt):
                usual_hook(lost)

        self._replace(_WAKE, lambda _, frame: self._look(frame))
        self.undo.callback(setattr, sys, "unraisablehook", usual_hook)
        sys.unraisablehook = hook
        stop.acquire()
        stopped.acquire()
        _thread.start_new_thread(wake, ())
        self.stop_waking.callback(stopped.acquire)
        self.stop_waking.callback(stop.release)

    def _look(self, frame: FrameType | None, insist: bool = False) -> None:
        """Raise the interrupt if this is the place for it."""
        places = set()
        for each in _frames(frame):
            if each in self.callers:
                break
            module = str(each.f_globals.get("__name__"))
            places |= {module, module.partition(".")[0], each.f_code.co_name}
        if not self.pending or self.closing or __name__ in places:
            return
        if not insist:
            recovering = self.recovering()
            if self.holds or places & _NEVER_IN or (self.raised and recovering):
                return
            if (recovering or places & _RATHER_NOT_IN) and self.looks < _MOST_LOOKS:
                self.looks += 1
                return
        self.raised, self.looks = True, 0
        raise KeyboardInterrupt


class _ThisThread(threading.local):
    watch: _Watch | None = None


_here = _ThisThread()


@contextmanager
def _watching() -> Iterator[_Watch]:
    if _here.watch:
        yield _here.watch
        return
    watch = _Watch()
    try:
        _here.watch = watch
        if threading.current_thread() is threading.main_thread():  # only it gets signals
            watch.open()
        yield watch
    finally:
        _here.watch = None
        watch.close()


@contextmanager
def watched() -> Iterator[None]:
    """End a block in KeyboardInterrupt if a signal arrives in it, and then restore the handlers."""
    watch, failure = None, None
    try:
        with _watching() as watch:
            if watch.raised and watch.recovering():  # this is part of the clean-up
                watch = None
            yield
    except Exception as error:
        reported = isinstance(error, InferError) and error.exit_code == EXIT_INTERRUPTED
        if reported or not (watch and watch.pending) or watch.holds:
            raise
        failure = error
    if watch and watch.pending and not watch.holds:
        watch.raised = True
        interrupt = KeyboardInterrupt()
        if failure:
            vars(interrupt).update(vars(failure))  # its notes, and the result so far
        raise interrupt from failure


@contextmanager
def held(tell: Callable[[], object] | None = None) -> Iterator[None]:
    """Hold a first interrupt until the block ends. Another thread calls `tell` when one comes."""
    with watched():
        assert _here.watch
        (holds := _here.watch.holds).append(tell)
        try:
            yield
        finally:
            holds.pop()


def check() -> None:
    """Raise an interrupt that is still waiting for a safe place."""
    with watched():
        pass


def handled() -> None:
    """Forget an interrupt that was caught and dealt with. It would otherwise be raised again."""
    if watch := _here.watch:
        watch.pending = watch.raised = False
