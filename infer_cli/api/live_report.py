"""What `live-check` did, as a file that is safe to attach to a bug report."""

import json
import os
import platform
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from infer_cli import paths
from infer_cli.api.redaction import redact, secrets_in
from infer_cli.batch.writers.report import Report
from infer_cli.errors import InferError
from infer_cli.reporting import moment

FORMAT = 1
STEPS = ("create", "boot", "door", "batch", "teardown")
_PACKAGES = ("infer-cli", "aws-cdk-lib", "boto3")
_LINES = ("transcript", "host_log")


def _explained(error: BaseException) -> str:
    if isinstance(error, InferError):
        return str(error)
    return "".join(traceback.format_exception(error))


class LiveReport:
    def __init__(self, profile: str | None) -> None:
        self.facts: dict[str, Any] = {
            "began": moment(time.time()),
            "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
            "system": f"{platform.system()} {platform.machine()}",
            **dict.fromkeys(("region", "plan", "host", "batch", "usd_total")),
            "left": [],
        }
        self.transcript: list[str] = []
        self.host_log: list[str] = []
        self.private = {**secrets_in(os.environ), str(paths.home()): "<INFER_CLI_HOME>"}
        """Each text that must not appear, with what takes its place."""
        if (home := Path.home()) != home.parent:
            self.private[str(home)] = "~"
        if profile := profile or os.environ.get("AWS_PROFILE"):
            self.private |= {f"--profile {profile}": "--profile <name>", f"({profile})": "(<name>)"}
        self._steps: dict[str, dict[str, Any]] = {
            name: {"name": name, "result": "not run", "seconds": None, "error": None}
            for name in STEPS
        }

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        step, began = self._steps[name], time.monotonic()
        step["result"] = "unfinished"
        try:
            yield
            step["result"] = "passed"
        except KeyboardInterrupt:
            step["result"] = "interrupted"
            raise
        except Exception as error:
            step |= {"result": "failed", "error": _explained(error)}
            raise
        finally:
            step["seconds"] = round(time.monotonic() - began, 1)

    def data(self) -> dict[str, Any]:
        steps = list(self._steps.values())
        whole = {
            "version": FORMAT,
            "ok": all(step["result"] == "passed" for step in steps),
            "steps": steps,
            **self.facts,
            # Joined, because a private key takes several lines.
            **{key: "\n".join(getattr(self, key)) for key in _LINES},
        }
        shown: dict[str, Any] = redact(whole, self.private)
        return shown | {key: shown[key].splitlines() for key in _LINES}

    def write(self, path: Path) -> None:
        Report(path, "--output", is_page=False).write(json.dumps(self.data(), indent=2) + "\n")
