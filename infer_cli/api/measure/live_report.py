"""What `live-check` did, as a file that is safe to attach to a bug report."""

import ipaddress
import json
import os
import platform
import re
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from infer_cli import paths
from infer_cli.batch.writers.report import Report
from infer_cli.errors import InferError
from infer_cli.reporting import moment

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST_SECRET = 6
_TOKEN = "[A-Za-z0-9+/]"
# In order: a later one may rely on an earlier one having run.
_PATTERNS = {
    r"(?s)-----BEGIN [A-Z ]+-----.*?(-----END [A-Z ]+-----|\Z)": "<key>",
    r"(?<=://)[^/\s]+@": "<login>@",
    r"(://[^\s?]+\?)[^\s\"']+": r"\1<query>",
    r"(?i)\b(bearer|failure message:) \S+": r"\1 <secret>",
    r"\b(A[KS]IA|AROA|AIDA)[A-Z0-9]{16,17}\b|\bhf_\w{20,}": "<key>",
    rf"(?<!{_TOKEN})(?={_TOKEN}*[a-z])(?={_TOKEN}*[A-Z])(?={_TOKEN}*\d){_TOKEN}{{40,}}=*": "<key>",
    r"(arn:[\w-]+:(iam|sts)::\w+:(user|assumed-role|federated-user))/[\w+=,.@/-]+": r"\1/<user>",
    r"((?<![0-9A-Za-z])|(?<=%3A))\d{12}(?![0-9A-Za-z])": "<account>",
    r"(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}": "<email>",
    r"\b(ec2|ip)(-\d{1,3}){4}\b|(?<![\d.])\d{1,3}(\.\d{1,3}){3}(?!\.?\d)": "<address>",
    # A proxy or a mirror is named after its company.
    r"(?<=://)(<login>@)?(?!([\w.-]+\.)?(amazonaws\.com|huggingface\.co|hf\.co|github\.com)"
    r"(?![\w.-]*\w))[\w.-]+": "<address>",
}
_MAYBE_IPV6 = re.compile(r"(?<![\w:])[0-9A-Fa-f]{0,4}(:[0-9A-Fa-f]{0,4}){2,7}(?![\w:])")


def secrets_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        value: "<secret>"
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    }


def _ipv6(found: re.Match[str]) -> str:
    try:
        ipaddress.IPv6Address(found[0])
    except ValueError:  # a time of day, most likely
        return found[0]
    return "<address>"


def redact(value: Any, known: Mapping[str, str]) -> Any:
    """Redact each text in a value. `known` maps what no pattern could find to its stand-in."""
    if isinstance(value, dict):
        return {key: redact(item, known) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item, known) for item in value]
    if not isinstance(value, str):
        return value
    for text in sorted(filter(None, known), key=len, reverse=True):
        value = value.replace(text, known[text])
    for pattern, stand_in in _PATTERNS.items():
        value = re.sub(pattern, stand_in, value)
    return _MAYBE_IPV6.sub(_ipv6, value)


FORMAT = 2
STEPS = ("create", "boot", "proxy", "batch", "speed", "teardown")
_PACKAGES = ("infer-cli", "aws-cdk-lib", "boto3")
_LINES = ("transcript", "host_log")


def _explained(error: BaseException) -> str:
    if isinstance(error, InferError):
        return str(error)
    return "".join(traceback.format_exception(error))


class LiveReport:
    def __init__(self, profile: str | None, steps: tuple[str, ...] = STEPS) -> None:
        self.facts: dict[str, Any] = {
            "began": moment(time.time()),
            "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
            "system": f"{platform.system()} {platform.machine()}",
            **dict.fromkeys(("region", "plan", "host", "batch", "speed", "usd_total")),
            "left": [],
        }
        self.transcript: list[str] = []
        self.host_log: list[str] = []
        self.private = {**secrets_in(os.environ), str(paths.home()): "<INFER_CLI_HOME>"}
        """Each text that must not appear, with what takes its place."""
        if (home := Path.home()) != home.parent:
            self.private[str(home)] = "~"
        if profile := profile or os.environ.get("AWS_PROFILE"):
            self.private |= {
                f"--profile {profile}": "--profile <name>",
                f"({profile})": "(<name>)",
            }
        self._steps: dict[str, dict[str, Any]] = {
            name: {"name": name, "result": "not run", "seconds": None, "error": None}
            for name in steps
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
        Report(path, "output", is_page=False).write(json.dumps(self.data(), indent=2) + "\n")
