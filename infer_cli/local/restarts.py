"""Restart the engine on this machine."""

import psutil

from infer_cli.deployment.restartable import DidNotStart
from infer_cli.engines.tuning import Started, Tuning
from infer_cli.errors import InferError
from infer_cli.http.endpoint import Endpoint
from infer_cli.local.deployment import LocalDeployment
from infer_cli.reporting import indent


class LocalEngine:
    instance_type: str | None = None

    def __init__(self, deployment: LocalDeployment, tuning: Tuning) -> None:
        self._deployment, self._tuning = deployment, tuning

    def endpoint(self) -> Endpoint:
        return self._deployment.endpoint()

    def started(self) -> Started:
        command, tuned = self._deployment.record["engine_command"], self._deployment.tuned
        own = list(self._tuning.added_to(command[: len(command) - len(tuned)]))
        # No NUMA modes: nothing here places the engine, or turns the kernel's balancing off.
        return Started(command, tuned, own, psutil.cpu_count(logical=False) or 1, nodes=1)

    def restart(self, words: list[str]) -> Started:
        deployment, before = self._deployment, self._deployment.tuned
        if deployment.restart(words):
            return self.started()
        said = f"The engine did not start.\n{indent(deployment.logs()[-3:])}"
        if deployment.restart(before):
            raise DidNotStart(said)
        raise InferError(
            said, f"Nor did it start as before. See `infer-cli logs {deployment.name}`."
        )

    def keep(self, started: Started) -> None:
        """Do nothing, since `restart` has recorded the settings already."""
