"""An engine that can be started again with other settings, wherever it runs."""

from typing import Protocol

from infer_cli.engines.tuning import Started
from infer_cli.errors import InferError
from infer_cli.http.endpoint import Endpoint


class DidNotStart(InferError):
    """The engine refused the new settings, and runs as it did before."""


class Restartable(Protocol):
    instance_type: str | None

    def endpoint(self) -> Endpoint:
        """Give the endpoint of the one engine that is restarted."""

    def started(self) -> Started: ...

    def restart(self, words: list[str]) -> Started:
        """Restart the engine and wait until it answers, or raise `DidNotStart`."""

    def keep(self, started: Started) -> None:
        """Keep its present settings for later starts."""
