"""One boot, for benchmarks/throughput.py, which runs this file by name and reads its output.

The build and the download each take PACE_SECONDS without using the CPU.
"""

import json
import os
import threading
import time

from infer_cli.api.deploy.lookup import Registry
from infer_cli.reporting import Reporter
from tests.rig.command import Running
from tests.rig.host import source
from tests.rig.serving import until

TURN_BYTES = 1 << 18


def test_boot(cloud, hosts, hub, tmp_path, monkeypatch):
    pace = int(os.environ["PACE_SECONDS"])
    commit = source.commit(tmp_path / "source", source.HANDS_OVER, seconds=pace)
    monkeypatch.setenv("INFER_CLI_LLAMA_SOURCES", f"git file:///rig/source {commit}")
    whole = sum(map(len, hub.files.values()))
    link, clock = threading.Lock(), {"free": 0}

    def slowly(request, start, data):
        """Connections share one link in small turns, since a silent one is given up."""
        request.send(206, Content_Length=len(data))
        for at in range(0, len(data), TURN_BYTES):
            piece = data[at : at + TURN_BYTES]
            with link:
                clock["free"] = turn = max(clock["free"], time.time()) + pace * len(piece) / whole
            time.sleep(max(0, turn - time.time()))
            request.wfile.write(piece)
        return True

    hub.fault = slowly

    up = Running("up", "--model", "r1-distill-70b", "--yes", "--no-wait").ends
    until(lambda: hosts.sandboxes, 300)
    began = time.time()
    up()
    remote = Registry(Reporter()).pick(None).remote
    until(lambda: (hosts.only()[1].root / "var/log/units/infer-proxy.service").exists(), pace + 300)
    until(lambda: any(host.ready for host in remote.instances()))
    boot = time.time() - began
    events = [json.loads(event["message"]) for event in remote.logged(logStreamNamePrefix="i-")]
    stages = {event["stage"]: event["seconds"] for event in events if event["status"] == "done"}
    assert {"build", "download", "load"} <= set(stages)
    print(f"\nBOOT {json.dumps({**stages, 'boot': boot})}")
