"""Turn new requests away from a host that is to go, and let those in flight finish."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infer_cli.naming import READY_TAG
from infer_cli.runtime.agent.host import RUN, Host, reload_proxy
from infer_cli.runtime.limits import GuardState
from infer_cli.runtime.power import PowerCommand, why_paused

HEALTH_CHECK_SECONDS = 35  # in which a load balancer stops choosing a host that fails its check
SPOT_NOTICE = "AWS takes this host back in two minutes."


class Drain:
    """Drains a host through two files for the proxy: one fails its check, one refuses requests."""

    def __init__(self, host: Host) -> None:
        self._host, self._refusing = host, Path(host.config["draining"])
        self._failing = self._refusing.with_suffix(".soon")
        self._reason: str | None = None
        self._since = 0.0

    def follow(self, state: GuardState, changes: Mapping[str, Any]) -> None:
        if self._reason == SPOT_NOTICE:
            return
        if cause := why_paused(state, PowerCommand.among(changes)):
            self._reason = f"This host finishes its requests and goes, because {cause}."
        elif self._host.id in state.retiring:
            self._reason = "This host is no longer needed, so it finishes its requests and goes."
        else:
            self._reason = None
            if self._failing.exists():  # it was started again before it had gone
                self._tag("true")
                self._refusing.unlink(missing_ok=True)
                self._failing.unlink()

    def _tag(self, value: str) -> None:
        if (RUN / "ready").exists():
            self._host.tag(READY_TAG, value)

    def step(self) -> None:
        """Take the next step, if any. A lone host ignores a Spot notice: no other could serve."""
        config = self._host.config
        if config["fleet"] or "job" in config:
            with contextlib.suppress(OSError):  # there is no such path until the notice comes
                self._host.metadata("spot/instance-action")
                self._reason = SPOT_NOTICE
        if self._reason is None or self._refusing.exists():
            return
        balanced = config["balanced"] and (RUN / "ready").exists()
        if not self._failing.exists():
            self._failing.touch()
            self._since = time.time()
        if balanced and time.time() - self._since < HEALTH_CHECK_SECONDS:
            return
        if balanced:
            reload_proxy()  # which closes idle connections, so that their clients go elsewhere
        self._refusing.touch()
        self._tag("draining")
        self._host.report("lifecycle", "done", lines=[self._reason])
