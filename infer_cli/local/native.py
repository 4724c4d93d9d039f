"""Compile an engine for this CPU, with the recipe that hosts use."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from infer_cli import paths
from infer_cli.errors import InferError, flag
from infer_cli.local import processes
from infer_cli.model_files.locks import only_one
from infer_cli.reporting import Advance, Reporter, indent


def compile_once(title: str, target: Path, command: Sequence[str], reporter: Reporter) -> Path:
    with only_one(target.parent, reporter):
        if not target.exists():
            _check_tools()
            target.parent.mkdir(exist_ok=True)
            with reporter.progress(f"Compiling {title} for this CPU (once)") as advance:
                _build(title, target.parent, command, advance)
    return target


def _lacking_tools() -> list[str]:
    tools = ["bash", "cmake", "make", os.environ.get("CXX", "c++").split(" ")[0]]
    return [tool for tool in tools if not shutil.which(tool)]


def _refusal() -> Path:
    return paths.cache() / "engines" / "compiling-declined"


def was_declined() -> bool:
    """Say whether the user has been offered a compiled engine, and refused it."""
    return _refusal().exists()


def is_wanted(ask: Callable[[], object]) -> bool:
    """Ask whether to compile, if this machine can. A refusal is remembered."""
    if was_declined() or _lacking_tools():
        return False
    if ask():
        return True
    _refusal().parent.mkdir(parents=True, exist_ok=True)
    _refusal().touch()
    return False


def _check_tools() -> None:
    if lacking := _lacking_tools():
        raise InferError(
            f"{flag('build', 'native')} needs {', '.join(lacking)}.",
            "On Debian or Ubuntu: apt install build-essential cmake. "
            f"Or use {flag('build', 'prebuilt')}.",
        )


def _build(title: str, folder: Path, command: Sequence[str], advance: Advance) -> None:
    log = folder / "build.log"
    environment = {**os.environ, "PYTHON": sys.executable}
    with (
        log.open("w", encoding="utf-8") as sink,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                sink.write(line)
                if percent := re.match(r"\[ *(\d+)%\]", line):
                    advance(int(percent[1]), 100, "")
        except BaseException:
            processes.end(process.pid, by_force=False)
            raise
    if process.returncode:
        last = log.read_text(encoding="utf-8").splitlines()[-15:]
        raise InferError(
            f"{title} did not compile:\n{indent(last)}",
            f"The whole log is {log}. {flag('build', 'prebuilt')} needs no compiler.",
        )
