"""An attached batch with a deadline, on the emulator. A stand-in engine answers for its hosts."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from infer_cli.api.batch import deadline, keep_alive
from infer_cli.aws.connect.endpoints import EndpointResolver
from infer_cli.http.endpoint import Endpoint
from infer_cli.runtime.observed import REPORT_TAG, Report
from tests.rig.deployments import ids, serve
from tests.rig.jobs import read, write
from tests.rig.llm import stream
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]
TEXTS = [f"row {n}" for n in range(600)]
MODEL = ("--model", "r1-distill-8b", "--host", "graviton", "--parallel", 4)
BATCH = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", *MODEL, "--deadline", "1h")


class Stalled:
    """Holds every row after the 60th, and lets ten minutes pass: a third of the estimated speed."""

    def __init__(self, llm, monkeypatch):
        write(TEXTS)
        self.llm, self.ahead, self.looks, self.free = llm, 0, 0, threading.Event()
        endpoint, llm.reply = Endpoint(f"{llm.url}/v1", "key", "m"), self._reply
        monkeypatch.setattr(EndpointResolver, "_direct", lambda *_: [endpoint])
        monkeypatch.setattr(keep_alive, "LOOK_EVERY_SECONDS", 0.2)
        monkeypatch.setattr(deadline, "time", SimpleNamespace(time=self._look))

    def _look(self):
        self.looks += 1
        return time.time() + self.ahead

    def _reply(self, request, prompt):
        if int(prompt.split()[1]) >= 60:
            self.free.wait(120)
        stream(request, prompt)

    def let_pass(self, seconds):
        """Return once the batch has looked at its deadline after that time."""
        until(lambda: len(self.llm.bodies) > 60, 120)
        self.ahead, looks = self.ahead + seconds, self.looks
        until(lambda: self.looks >= looks + 2)


def report(cloud):
    (group,) = cloud.aws.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    return Report.parse({t["Key"]: t["Value"] for t in group.get("Tags", ())}.get(REPORT_TAG, ""))


def test_its_guard_adds_hosts_and_its_cost_counts_them(cli, cloud, llm, monkeypatch):
    rows = Stalled(llm, monkeypatch)

    def meanwhile():
        try:
            serve(cloud, until(cloud.running, 120))
            for seconds in (0, 600):
                rows.let_pass(seconds)
                cloud.tick(time.time() + rows.ahead)
            rows.let_pass(200)
            return len(ids(cloud)), report(cloud)
        finally:
            rows.free.set()

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(meanwhile)
        run = cli(*BATCH, "--yes", "--json")
    hosts, last = seen.result()
    assert (hosts > 1, last.left) == (True, pytest.approx(540, abs=1))
    assert f"it goes on with {hosts} hosts" in run.err
    assert run.json["usd_per_hour"] == pytest.approx(0.73 * (1 + (hosts - 1) / 4), rel=0.1)
    assert [row["answer"] for row in read()] == TEXTS
    assert cloud.billing() == []


def test_a_borrowed_fleet_keeps_its_size_and_the_batch_says_that_it_is_late(
    cli, cloud, up, llm, monkeypatch
):
    up(*MODEL, "--hosts", 1)
    serve(cloud, cloud.running())
    rows = Stalled(llm, monkeypatch)

    def meanwhile():
        try:
            for seconds in (0, 600, 130):
                rows.let_pass(seconds)
            cloud.tick(time.time() + rows.ahead)
        finally:
            rows.free.set()

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(meanwhile)
        said = cli(*BATCH, "--yes").err
    seen.result()
    assert said.count("It will miss its deadline") == said.count("does not resize") == 1
    assert (len(ids(cloud)), report(cloud)) == (1, None)
