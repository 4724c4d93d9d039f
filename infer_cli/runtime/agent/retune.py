"""Restart llama.cpp with other settings, or else as it was, and print what then runs.

usage: retune show | retune start [WORD...]

`tune` sends this file over SSH, so it imports nothing of ours. It finishes even if that
connection is lost, and its settings last until the host restarts.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

UNIT = "infer-engine.service"
TUNED = Path("/run/infer/tuned")
LOAD_SECONDS = 3 * 3600


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def unit(name: str) -> str:
    return output("systemctl", "show", "--value", "--property", name, UNIT).strip()


def last_words(name: str, count: int) -> list[str]:
    """What a unit's own program printed last. With -u, systemd's remarks would crowd that out."""
    words = ["journalctl", "--no-pager", "-q", "-o", "cat", "-n", str(count)]
    lines = output(*words, f"_SYSTEMD_UNIT={name}").splitlines()
    result = output("systemctl", "show", "--value", "--property", "Result", name).strip()
    return lines + ["It ran out of memory, and the kernel killed it."] * (result == "oom-kill")


def starts(words: str) -> bool:
    TUNED.write_text(words)
    if subprocess.run(["python3", "/opt/infer", "topology.arrange"]).returncode:
        return False
    subprocess.run(["systemctl", "restart", UNIT])
    url = json.loads(Path("/etc/infer/config.json").read_text())["engine_url"]
    deadline = time.monotonic() + LOAD_SECONDS
    while unit("ActiveState") == "active" and time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError),
            build_opener(ProxyHandler({})).open(f"{url}/health", None, 9),
        ):
            return True
        time.sleep(0.3)
    return False


def running() -> dict[str, object]:
    command = Path(f"/proc/{unit('MainPID')}/cmdline").read_text().rstrip("\0").split("\0")
    placed = dict(
        x.split("=", 1) for x in Path("/etc/infer/placement.env").read_text().splitlines()
    )
    return {
        "command": command,
        "tuned": TUNED.read_text().split(),
        "own": command[command.index("--offline") + 1 + len(placed["TUNING"].split()) :],
        "cores": int(placed["THREADS"]),
        "nodes": len(list(Path("/sys/devices/system/node").glob("node[0-9]*"))),
    }


def main(action: str, *words: str) -> dict[str, object]:
    if not TUNED.exists():
        return {"unsupported": True}
    with TUNED.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = TUNED.read_text()
        if action == "start" and not starts(" ".join(words)):
            return {"failed": last_words(UNIT, 12), "went_back": starts(before)}
        return running()


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
