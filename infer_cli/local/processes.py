"""Start a process that outlives this one, and end it with all that it has started."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from infer_cli import interrupts


def spawn(command: Sequence[str], log: Path, extra: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    # The engines take settings, and further keys, from these variables.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("LLAMA_", "OLLAMA_"))}
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    process = None
    try:
        with interrupts.held(), log.open("wb") as sink:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                cwd=log.parent,
                env={**inherited, **extra},
                start_new_session=True,
                creationflags=flags,
            )
    except BaseException:
        if process:  # the caller would never learn of it
            end(process.pid, by_force=True)
        raise
    return process


def leads_session(process: psutil.Process) -> bool:
    """Say whether a process leads its own session, as those from `spawn` do."""
    with contextlib.suppress(OSError):
        return sys.platform == "win32" or os.getsid(process.pid) == process.pid
    return False


def end(pid: int, by_force: bool) -> None:
    """Signal a process that leads its own session, and all that it has started."""
    with contextlib.suppress(ProcessLookupError, psutil.Error):
        if sys.platform == "win32":
            leader = psutil.Process(pid)
            for process in [*leader.children(recursive=True), leader]:
                process.kill()
        else:
            os.killpg(pid, signal.SIGKILL if by_force else signal.SIGTERM)


def has_ended(process: psutil.Process) -> bool:
    """Say whether a process's last thread has ended. Until then, it holds its port."""
    with contextlib.suppress(psutil.Error):
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return not process.is_running() or (is_zombie and process.num_threads() <= 1)
    return True
