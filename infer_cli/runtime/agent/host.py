"""A host's settings, and its calls to AWS through the image's own AWS CLI."""

from __future__ import annotations

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

from infer_cli.errors import StepError
from infer_cli.naming import BOOT_TAG, AwsNames, engine_unit
from infer_cli.runtime.agent.retune import log_tail, unit_property
from infer_cli.runtime.agent.retune import output as output
from infer_cli.runtime.parameters import storable
from infer_cli.runtime.signals import signal_stack

ETC = Path("/etc/infer")
RUN = Path("/run/infer")
BUSY = RUN / "busy"  # whatever keeps the host in use, other than a request, touches it
TAG_LENGTH = 256


def settings() -> dict[str, Any]:
    plan, stack = (json.loads((ETC / name).read_text()) for name in ("config.json", "stack.json"))
    return {**plan, **stack}


def write(name: str, text: str, mode: int = 0o600) -> None:
    (ETC / name).touch(mode)
    (ETC / name).write_text(text)


def api_key() -> str:
    """Read the engine's own key. The proxy takes it too, but only on its loopback port."""
    return (ETC / "key").read_text().strip()


def reload_proxy() -> None:
    output("nginx", "-s", "reload", "-e", "stderr", "-c", str(ETC / "nginx.conf"))


def start(unit: str, working: Callable[[], object], failure: str) -> None:
    output("systemctl", "start", unit)
    while not working():
        # While it waits to restart a dead unit, systemd calls it "activating".
        if unit_property(unit, "ActiveState") != "active":
            print(*log_tail(unit, 25), sep="\n")
            raise StepError(failure)
        time.sleep(1)


class Copy(NamedTuple):
    """One copy of the model. Each has its own unit and the next port."""

    unit: str
    url: str


class Host:
    def __init__(self) -> None:
        self.config = settings()
        self.names = AwsNames(self.config["name"])
        self.id = self.metadata("instance-id")
        address, _, port = self.config["engine_url"].rpartition(":")
        self.copies = [
            Copy(f"infer-{engine_unit(number)}.service", f"{address}:{int(port) + number}")
            for number in range(self.config["copies"])
        ]

    def metadata(self, path: str) -> str:
        base, opener = self.config["metadata_url"], build_opener(ProxyHandler({}))
        headers = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        token = opener.open(
            Request(f"{base}/latest/api/token", b"", headers, method="PUT"), None, 9
        )
        headers = {"X-aws-ec2-metadata-token": token.read().decode()}
        reply = opener.open(Request(f"{base}/latest/meta-data/{path}", None, headers), None, 9)
        return str(reply.read().decode())

    def aws(self, action: str, request: dict[str, Any], tolerate: str = "") -> dict[str, Any]:
        """Call AWS, with an empty result for the error code `tolerate`.

        The request goes through a file in memory, so no secret is on a command line. Refusals are
        retried as well, since a new role's rights take seconds to spread.
        """
        with tempfile.NamedTemporaryFile("w", dir=RUN) as file:
            json.dump(request, file)
            file.flush()
            command = ["aws", *action.split(), "--cli-input-json", f"file://{file.name}"]
            command += ["--region", self.config["region"], "--output", "json"]
            command += ["--cli-connect-timeout", "5", "--cli-read-timeout", "15"]
            for pause in (1, 2, 4, 8, 0):
                result = subprocess.run(command, capture_output=True, text=True)
                if not result.returncode:
                    return dict(json.loads(result.stdout or "{}"))
                if tolerate and tolerate in result.stderr:
                    return {}
                time.sleep(pause)
        raise StepError(f"aws {action} failed: {result.stderr.strip()}")

    def copy(self, source: str | Path, target: str | Path) -> str:
        """Copy a file to or from S3."""
        how = ["--only-show-errors", "--region", self.config["region"]]
        return output("aws", "s3", "cp", *how, str(source), str(target))

    def report(self, stage: str, status: str, **details: Any) -> None:
        """Log an event where it outlives the host. A boot does not fail for want of a log."""
        message = json.dumps({"version": 1, "stage": stage, "status": status, **details})
        print(message, flush=True)
        stream = {"logGroupName": self.config["log_group"], "logStreamName": self.id}
        event = {"timestamp": int(time.time() * 1000), "message": message}
        with contextlib.suppress(StepError):
            if not (RUN / "stream").exists():
                self.aws("logs create-log-stream", stream, "ResourceAlreadyExistsException")
                (RUN / "stream").touch()
            self.aws("logs put-log-events", {**stream, "logEvents": [event]})

    def boot_ended(self, failure: str = "", brief: str = "") -> None:
        """Tell the guard, and CloudFormation. One host's failure does not end a fleet.

        `brief` is the failure in few enough words for a tag.
        """
        with contextlib.suppress(StepError):
            self.tag(BOOT_TAG, f"{int(time.time())} {brief}".strip()[:TAG_LENGTH])
        if not (failure and self.config["fleet"]):
            status = "FAILURE" if failure else "SUCCESS"
            signal_stack(self.config["signal_url"], self.id, status, failure or "The model answers")

    def secret(self, name: str, tolerate: str = "") -> str:
        request = {"SecretId": self.config[name]}
        return str(
            self.aws("secretsmanager get-secret-value", request, tolerate).get("SecretString", "")
        )

    def tag(self, key: str, value: str) -> None:
        tag = {"Key": key, "Value": value}
        self.aws("ec2 create-tags", {"Resources": [self.id], "Tags": [tag]})

    def facts(self) -> dict[str, Any]:
        reply = self.aws("ssm get-parameter", {"Name": self.names.facts})
        return dict(json.loads(reply["Parameter"]["Value"]))

    def save_facts(self, facts: dict[str, Any]) -> None:
        request = {"Name": self.names.facts, "Value": storable(facts)}
        self.aws("ssm put-parameter", {**request, "Overwrite": True})
