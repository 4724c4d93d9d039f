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
from tests.rig.deadlines import predict
from tests.rig.deployments import ids, serve
from tests.rig.jobs import read, write
from tests.rig.llm import stream
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]
TEXTS = [f"row {n}" for n in range(600)]
MODEL = ("--model", "r1-distill-8b", "--instance-type", "c8g.4xlarge", "--parallel", 4)
BATCH = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", *MODEL, "--deadline", "1h")


@pytest.fixture(autouse=True)
def _one_host_seems_enough(monkeypatch):
    predict(monkeypatch, row_seconds=3.5)


class Stalled:
    """Answers only as many rows as the test lets it, and sets the batch's clock."""

    def __init__(self, llm, monkeypatch):
        write(TEXTS)
        self.ahead, self.looks, self.answered = 0, 0, []
        self.turns = threading.Semaphore(0)
        endpoint, llm.reply = Endpoint(f"{llm.url}/v1", "key", "m"), self._reply
        monkeypatch.setattr(EndpointResolver, "_direct", lambda *_: [endpoint])
        monkeypatch.setattr(keep_alive, "LOOK_EVERY_SECONDS", 0.2)
        monkeypatch.setattr(deadline, "time", SimpleNamespace(time=self._look))

    def _look(self):
        self.looks += 1
        return time.time() + self.ahead

    def _reply(self, request, prompt):
        self.turns.acquire(timeout=40)
        stream(request, prompt)
        self.answered.append(prompt)

    def let_pass(self, seconds, rows):
        """Return once the batch has looked at its deadline after that time and those rows."""
        until(lambda: self.looks > 1, 40)
        total = len(self.answered) + rows
        for _ in range(rows):
            self.turns.release()
        until(lambda: len(self.answered) == total)
        self.ahead, looks = self.ahead + seconds, self.looks
        until(lambda: self.looks >= looks + 2)


def report(cloud):
    (group,) = cloud.aws.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    return Report.parse({t["Key"]: t["Value"] for t in group.get("Tags", ())}.get(REPORT_TAG, ""))


def test_its_guard_adds_hosts_and_its_cost_counts_them(cli, cloud, llm, monkeypatch):
    rows = Stalled(llm, monkeypatch)

    def meanwhile():
        try:
            serve(cloud, until(cloud.running, 40))
            for seconds in (0, 600):
                rows.let_pass(seconds, seconds // 10)
                cloud.tick(time.time() + rows.ahead)
            rows.let_pass(200, 0)
            return len(ids(cloud)), report(cloud)
        finally:
            rows.turns.release(len(TEXTS))

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(meanwhile)
        run = cli(*BATCH, "--yes", "--json")
    hosts, last = seen.result()
    assert (hosts > 1, last.left) == (True, pytest.approx(540, abs=1))
    assert f"it goes on with {hosts} hosts" in run.err
    assert run.json["usd_per_hour"] == pytest.approx(0.65 * (1 + (hosts - 1) / 4), rel=0.1)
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
                rows.let_pass(seconds, seconds // 10)
            cloud.tick(time.time() + rows.ahead)
        finally:
            rows.turns.release(len(TEXTS))

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(meanwhile)
        said = cli(*BATCH, "--yes").err
    seen.result()
    assert said.count("It will miss its deadline") == said.count("does not resize") == 1
    assert (len(ids(cloud)), report(cloud)) == (1, None)
