"""What an engine needs of this machine in order to start."""

import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from infer_cli.local import native, prebuilt
from infer_cli.model_files.fetch import model_file, projector_file
from infer_cli.planning.plan import Plan
from infer_cli.reporting import Reporter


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
        return prebuilt.install(folder, spec, program, self.reporter)

    def compile(self, title: str, target: Path, command: Sequence[str]) -> Path:
        return native.compile_once(title, target, command, self.reporter)
