"""An engine that can be started again with other settings, wherever it runs."""

from typing import NamedTuple, Protocol

from infer_cli.engines import tuning
from infer_cli.errors import InferError
from infer_cli.http.client import Endpoint


class Started(NamedTuple):
    command: list[str]
    tuned: list[str]
    """The words of the command that tuning added."""
    own: list[str]
    """Those from --engine-arg."""
    cores: int
    nodes: int
    """The machine's NUMA nodes."""

    @property
    def in_force(self) -> dict[str, str]:
        return tuning.in_force(self.command, self.cores)

    @property
    def settings(self) -> dict[str, str]:
        named = tuning.named_in(self.tuned)
        return {name: value for name, value in self.in_force.items() if name in named}


class DidNotStart(InferError):
    """The engine runs again as it did before."""


class Restartable(Protocol):
    instance_type: str | None

    def endpoint(self) -> Endpoint:
        """Of the one engine that is restarted."""

    def started(self) -> Started: ...

    def restart(self, words: list[str]) -> Started:
        """Return once it answers, or raise `DidNotStart`."""

    def keep(self, started: Started) -> None:
        """Make the settings that it runs with last."""
