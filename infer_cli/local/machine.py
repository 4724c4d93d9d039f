"""What an engine needs of this machine: its files, ports, and a prebuilt or compiled program."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from infer_cli import paths
from infer_cli.errors import InferError, flag
from infer_cli.local import processes
from infer_cli.model_files.fetch import model_file, projector_file
from infer_cli.model_files.integrity import only_one
from infer_cli.planning.plan import Plan
from infer_cli.reporting import Advance, Reporter, indent


def _lacking_tools() -> list[str]:
    tools = ["bash", "cmake", "make", os.environ.get("CXX", "c++").split(" ")[0]]
    return [tool for tool in tools if not shutil.which(tool)]


def _refusal() -> Path:
    return paths.cache() / "engines" / "compiling-declined"


def compiling_was_declined() -> bool:
    """Say whether the user has been offered a compiled engine, and refused it."""
    return _refusal().exists()


def wants_compiling(ask: Callable[[], object]) -> bool:
    """Ask whether to compile, if this machine can. A refusal is remembered."""
    if compiling_was_declined() or _lacking_tools():
        return False
    if ask():
        return True
    _refusal().parent.mkdir(parents=True, exist_ok=True)
    _refusal().touch()
    return False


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


async def _install(prefix: Path, spec: str) -> None:
    import rattler

    packages = paths.cache() / "conda"
    records = await rattler.solve(
        [os.environ.get("INFER_CLI_CONDA_CHANNEL") or "conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=packages / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=packages / "packages", show_progress=False)


def _program(prefix: Path, name: str) -> Path | None:
    pattern = f"**/bin/{name}.exe" if sys.platform == "win32" else f"bin/{name}"
    return next((path for path in prefix.glob(pattern) if path.is_file()), None)


class LocalMachine:
    def __init__(self, plan: Plan, key_file: Path, reporter: Reporter) -> None:
        self._plan, self.key_file, self.reporter = plan, key_file, reporter

    def model_file(self) -> Path:
        return model_file(self._plan, self.reporter)

    def projector_file(self) -> Path:
        return projector_file(self._plan, self.reporter)

    def free_ports(self, count: int) -> list[int]:
        with ExitStack() as held:
            bound = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
            return [held.enter_context(one).getsockname()[1] for one in bound]

    def install(self, folder: str, spec: str, program: str) -> Path:
        prefix, name = paths.cache() / "engines" / folder, spec.split()[0]
        stamp = prefix / "installed"
        with only_one(prefix, self.reporter):
            if not (stamp.exists() and stamp.read_text() == spec and _program(prefix, program)):
                # The installer would trust its own list of what is there.
                shutil.rmtree(prefix, ignore_errors=True)
                self.reporter.note(f"Installing {name} from conda-forge (once).")
                try:
                    # In a thread of its own, since a notebook's thread already runs an event loop.
                    with ThreadPoolExecutor(1) as thread:
                        thread.submit(asyncio.run, _install(prefix, spec)).result()
                except Exception as error:  # rattler's errors share no narrower class
                    raise InferError(
                        f"The prebuilt {name} could not be installed: {error}",
                        f"Check the network. With llama.cpp, {flag('build', 'native')} needs no "
                        "conda-forge.",
                    ) from None
                stamp.write_text(spec)
        if (found := _program(prefix, program)) is None:
            raise InferError(
                f"The prebuilt {name} has no {program}.", f"Delete {paths.cache() / 'conda'}."
            )
        return found

    def compile(self, title: str, target: Path, command: Sequence[str]) -> Path:
        with only_one(target.parent, self.reporter):
            if not target.exists():
                if lacking := _lacking_tools():
                    raise InferError(
                        f"{flag('build', 'native')} needs {', '.join(lacking)}.",
                        "On Debian or Ubuntu: apt install build-essential cmake. "
                        f"Or use {flag('build', 'prebuilt')}.",
                    )
                target.parent.mkdir(exist_ok=True)
                with self.reporter.progress(f"Compiling {title} for this CPU (once)") as advance:
                    _build(title, target.parent, command, advance)
        return target
