"""Restart the engine with other settings, or else as it was, and print what then runs.

usage: retune show | retune key | retune start [WORD...] | retune spread

Trials restart the first copy of the model. `spread` gives the other copies its settings.
`key` gives the engine's own key, since trials go past the proxy.

`tune` sends this file over SSH, so it imports nothing of ours. It finishes even if that
connection is lost, and its settings last until the host restarts.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

UNIT = "infer-engine.service"
TUNED = Path("/run/infer/tuned")
CONFIG = Path("/etc/infer/config.json")
KEY = Path("/etc/infer/key")
LOAD_SECONDS = 3 * 3600


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def config() -> dict[str, Any]:
    """Read the host's settings, with defaults for hosts that earlier releases deployed."""
    return {"copies": 1, "last_word": "--offline", **json.loads(CONFIG.read_text())}


def unit_property(unit: str, name: str) -> str:
    return output("systemctl", "show", "--value", "--property", name, unit).strip()


def with_earlier_errors(lines: list[str], count: int) -> list[str]:
    """Keep the last `count` lines, and the last few errors before them.

    vLLM's log ends in a long traceback that says only "See root cause above".
    """
    errors = re.findall(r"\w+(?:Error|Exception): .*", "\n".join(lines[:-count]))
    return [*lines[-count:], *(f"Earlier: {error}" for error in list(dict.fromkeys(errors))[-3:])]


def log_tail(name: str, count: int) -> list[str]:
    """Read what a unit's program printed last. With -u, systemd's remarks would crowd that out."""
    words = ["journalctl", "--no-pager", "-q", "-o", "cat", "-n", "400"]
    lines = with_earlier_errors(output(*words, f"_SYSTEMD_UNIT={name}").splitlines(), count)
    if unit_property(name, "Result") == "oom-kill":
        lines.append("It ran out of memory, and the kernel killed it.")
    return lines


def restarts(copy: int) -> bool:
    unit = f"infer-engine-{copy}.service" if copy else UNIT
    subprocess.run(["systemctl", "restart", unit])
    address, _, port = config()["engine_url"].rpartition(":")
    url, deadline = f"{address}:{int(port) + copy}", time.monotonic() + LOAD_SECONDS
    while unit_property(unit, "ActiveState") == "active" and time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError),
            build_opener(ProxyHandler({})).open(f"{url}/health", None, 9),
        ):
            return True
        time.sleep(0.3)
    return False


def starts(words: str) -> bool:
    TUNED.write_text(words)
    arranged = not subprocess.run(["python3", "/opt/infer", "topology.arrange"]).returncode
    return arranged and restarts(0)


def engine_command() -> list[str]:
    process = unit_property(UNIT, "MainPID")
    return Path(f"/proc/{process}/cmdline").read_text().rstrip("\0").split("\0")


def running() -> dict[str, object]:
    command = engine_command()
    placed = dict(
        x.split("=", 1) for x in Path("/etc/infer/placement.env").read_text().splitlines()
    )
    return {
        "command": command,
        "tuned": TUNED.read_text().split(),
        "own": command[command.index(config()["last_word"]) + 1 + len(placed["TUNING"].split()) :],
        "cores": int(placed["THREADS"]),
        "nodes": len(list(Path("/sys/devices/system/node").glob("node[0-9]*"))),
    }


def main(action: str, *words: str) -> dict[str, object]:
    if not TUNED.exists():
        return {"unsupported": True}
    if action == "key":
        return {"key": KEY.read_text().strip()}
    with TUNED.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = TUNED.read_text()
        if action == "start" and not starts(" ".join(words)):
            return {"failed": log_tail(UNIT, 12), "went_back": starts(before)}
        if action == "spread" and not all(map(restarts, range(1, config()["copies"]))):
            return {"failed": ["Another copy did not take the settings."], "went_back": False}
        return running()


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
