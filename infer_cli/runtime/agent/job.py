"""Start a detached job's worker, and let the host go when the worker has no more use for it."""

from __future__ import annotations

import shutil
from pathlib import Path

from infer_cli.naming import READY_TAG
from infer_cli.runtime.agent.host import Host, output
from infer_cli.runtime.agent.lifecycle import leave

FOLDER = Path("/opt/infer/worker")


def fetch(host: Host) -> None:
    archive = FOLDER.with_suffix(".zip")
    host.copy(f"s3://{host.config['bucket']}/jobs/{host.config['job']}/worker.zip", archive)
    shutil.unpack_archive(archive, FOLDER)
    modules = "infer_cli.jobs.on_host"
    if (libraries := FOLDER / "requirements.txt").exists():  # for writing the job's output
        how = ["--quiet", "--no-cache-dir", "--disable-pip-version-check", "--only-binary", ":all:"]
        output("pip3.11", "install", *how, "--target", str(FOLDER), "-r", str(libraries))
        modules += ", infer_cli.jobs.delivery"
    # While a failure still counts as a failed boot.
    output("env", "-C", str(FOLDER), "python3.11", "-c", f"import {modules}")


def start(host: Host) -> None:
    output("systemctl", "start", "infer-worker.service")


def finish(host: Host) -> None:
    """Mark the job as done, and leave. The guard then ends the other hosts, booting ones too."""
    host.tag(READY_TAG, "finished")
    leave(host, "its job is done")


def spare(host: Host) -> None:
    """Leave if this is a Spot host. The group would replace an On-Demand one, to keep its base."""
    if host.metadata("instance-life-cycle") == "spot":
        leave(host, "the other hosts have the last of its job")
