"""Run one stage of a boot and report its start, progress and end, or run one of its steps.

usage: agent stage NAME COMMAND... | agent MODULE.STEP
"""

from __future__ import annotations

import importlib
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from infer_cli.errors import StepError
from infer_cli.runtime.agent.host import RUN, Host

HEARTBEAT_SECONDS = 30
LINES = 30
REASON_LENGTH, BRIEF_LENGTH = 700, 200
REPORTED = RUN / "failed"


def failure_reason(stage: str, lines: list[str], length: int = REASON_LENGTH) -> str:
    """Put a failure in one line for the stack's events, which is all that `cdk deploy` shows."""
    text = " | ".join(lines).encode("ascii", "replace").decode()
    return f"Boot failed in stage {stage}: {text[-length:]}"


def memory_kills(kernel_log: str) -> list[str]:
    """Find the programs that the kernel killed for lack of memory. They say nothing themselves."""
    names = re.findall(r"(?i)out of memory.*: Killed process \d+ \((.*?)\)", kernel_log)
    return [f"The host ran out of memory, and the kernel killed {n}." for n in sorted(set(names))]


def _fail(host: Host, name: str, seconds: int, lines: list[str]) -> None:
    kernel = ["journalctl", "--no-pager", "-q", "-o", "cat", "-n", "2000", "-k"]
    log = subprocess.run(kernel, capture_output=True, text=True, errors="replace").stdout
    lines = lines + memory_kills(log)
    host.report(name, "failed", seconds=seconds, lines=lines)
    host.boot_ended(failure_reason(name, lines), failure_reason(name, lines, BRIEF_LENGTH))
    REPORTED.touch()


def died(host: Host) -> None:
    """Report a boot that ended badly, unless a stage has done so itself."""
    if not REPORTED.exists():
        running = sorted(path.suffix[1:] for path in RUN.glob("stage.*"))
        _fail(host, ", ".join(running) or "setup", 0, ["The boot's own process was killed."])


def run_stage(host: Host, name: str, command: list[str]) -> int:
    # Output is kept in memory: a full disk must not take its own explanation with it.
    tail: deque[str] = deque(maxlen=LINES)
    errors: list[str] = []
    began, marker = time.monotonic(), RUN / f"stage.{name}"
    marker.touch()
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )

    def collect() -> None:
        for line in process.stdout or ():
            if text := line.rstrip()[:300]:
                tail.append(text)
                if len(errors) < 3 and re.search(r"\berror:", text):
                    errors.append(text)

    collector = threading.Thread(target=collect)
    collector.start()
    host.report(name, "started")  # this takes a second, for which the work does not wait
    collector.join(HEARTBEAT_SECONDS)
    while collector.is_alive():
        host.report(name, "running", seconds=round(time.monotonic() - began), lines=list(tail)[-1:])
        collector.join(HEARTBEAT_SECONDS)
    seconds = round(time.monotonic() - began)
    if not (status := process.wait()):
        marker.unlink()
        warnings = [line for line in tail if line.startswith("Warning:")]
        host.report(name, "done", seconds=seconds, lines=warnings)
        return 0
    # A parallel build goes on printing long after the error that matters.
    lines = [line for line in tail if line not in errors] + errors
    lines += [f"It was ended by signal {-status}."] if status < 0 else []
    _fail(host, name, seconds, lines)
    return 1


def show_progress() -> Callable[[int, int], None]:
    """Make a callback that prints a download's progress every few seconds."""
    due = 0.0

    def sometimes(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 5
            print(f"{done / 1e9:.1f} of {total / 1e9:.1f} GB", flush=True)

    return sometimes


def main() -> None:
    action, *arguments = sys.argv[1:]
    try:
        if action == "stage":
            sys.exit(run_stage(Host(), arguments[0], arguments[1:]))
        module, step = action.split(".")
        getattr(importlib.import_module(f".{module}", __package__), step)(Host())
    except (StepError, OSError, subprocess.SubprocessError) as error:
        sys.stdout.flush()
        sys.exit(str(error))
