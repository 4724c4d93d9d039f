"""The sandbox keeps a host away from this machine. These tests only look, and alter nothing."""

import json
import os

import pytest

from tests.rig.host.sandbox import Sandbox
from tests.rig.serving import Text, until

pytestmark = pytest.mark.slow
CAP_SYS_ADMIN, CAP_MKNOD = 21, 27
INSPECTION = """#!/usr/bin/python3
import glob, json, os, stat

paths = [*glob.glob("/dev/*"), "/proc/1/fd/0"]
devices = [path for path in paths if os.path.exists(path) and stat.S_ISCHR(os.stat(path).st_mode)]
seen = {
    "status": dict(line.split(":\\t", 1) for line in open("/proc/self/status")),
    "read_only": {path: bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in devices},
    "file_systems": {path: os.stat(path).st_dev for path in devices},
}
with open("/rig/io/seen", "w") as file:
    json.dump(seen, file)
"""
KILLS_NOTHING = """#!/bin/bash
set -e
export PATH=/usr/bin
printf 'ExecStart=/usr/bin/id\\nRestart=always\\nRestartSec=600\\n' >/etc/systemd/system/a.service
systemctl start a.service
until [ "$(systemctl show --value --property MainPID a.service)" = 0 ]; do sleep 0.1; done
systemctl kill --signal=KILL a.service
systemctl stop a.service
"""


@pytest.fixture
def run(sandboxes_work, parts, tmp_path):
    """Run a script as a host's user-data, and give the folder that the host shares with us."""
    started = []

    def start(script):
        host = Sandbox(
            parts,
            script,
            instance_type="c8g.large",
            ports=[cloud.server_port],
            access_key="testing",
            lookup=lambda path: None,
            source=tmp_path,
            faults={},
        )
        started.append(host)
        until(lambda: not (host.io / "run-user-data").exists() or host.process.poll() is not None)
        assert host.process.poll() is None, host.logs()
        assert (host.io / "user-data.status").read_text() == "0", host.logs()
        return host.io

    with Text("") as cloud:
        yield start
        for host in started:
            host.destroy()


def test_a_host_cannot_change_the_owner_or_mode_of_this_machines_devices(run):
    seen = json.loads((run(INSPECTION) / "seen").read_text())
    ours = os.stat("/dev/null").st_dev  # noqa: PTH116
    shared = {path for path, system in seen["file_systems"].items() if system == ours}
    assert "/dev/null" in shared
    assert [path for path in shared if not seen["read_only"][path]] == []
    # It could otherwise mount them again, or make nodes of its own.
    for kind in ("CapPrm", "CapEff"):
        assert int(seen["status"][kind], 16) & (1 << CAP_SYS_ADMIN | 1 << CAP_MKNOD) == 0
    assert int(seen["status"]["NoNewPrivs"]) == 1


def test_stopping_a_unit_with_no_process_signals_nobody(run):
    """Process 0 means the caller's whole group, which would end the script."""
    assert (run(KILLS_NOTHING) / "user-data.status").read_text() == "0"
