"""A job with a deadline, on the emulator with real workers and the deployed guard.

No host boots, and the tests set the guard's clock.
"""

import re
import shlex
import signal
import time

import pytest

from infer_cli.aws.account import Account
from infer_cli.aws.bucket import Bucket
from infer_cli.jobs.folder import JobFolder
from tests.rig.deadlines import predict
from tests.rig.deployments import expire, ids, mark
from tests.rig.jobs import SUBMIT, Topic, read, write
from tests.rig.serving import until

pytestmark = pytest.mark.slow
TEXTS = [f"row {n}" for n in range(600)]
JOB = (*SUBMIT, "--job-name", "j", "-o", "out.csv", "--parallel", 4, "--max-tokens", 150)


@pytest.fixture(autouse=True)
def _one_host_seems_enough(monkeypatch):
    predict(monkeypatch, row_seconds=3.5)


class Slow:
    """Lets a real worker answer and report some rows, and dates that as a slower host would."""

    def __init__(self, cloud, crew):
        self.cloud, self.crew, self.folder = (
            cloud,
            crew,
            JobFolder(Bucket(Account(None, None)), "j"),
        )
        crew.start_engine(seconds=0.2)

    def tick(self, at, check=True):
        mark(self.cloud, self.cloud.running(), active=str(int(at) + 60))
        self.cloud.tick(at, check)
        self.now = at

    def measured(self, slower_by):
        first = self.folder.report()
        mark(self.cloud, until(self.cloud.running), ready="true", boot=str(int(first.at) + 400))
        self.tick(first.at + 400)
        worker = self.crew.worker(LEASE_SECONDS="3")
        until(lambda: first.left - self.folder.report().left >= 60, 120)
        worker.send_signal(signal.SIGUSR1)
        assert worker.wait(60) == 0
        report = self.folder.report()
        at = self.now + (first.left - report.left) * report.row_seconds * slower_by
        self.folder.set_report(report._replace(at=round(at)))
        return at


def test_a_job_that_began_with_one_host_grows_and_is_in_time(cli, cloud, crew):
    write(TEXTS)
    said = cli(*JOB, "--deadline", "1h").err
    assert "Estimated: 1 x" in said
    assert "up to 4 hosts, at most $" in said
    at = (slow := Slow(cloud, crew)).measured(slower_by=2)
    cloud.stuck = {"autoscaling:PutScheduledUpdateGroupAction"}
    slow.tick(at, check=False)
    assert len(ids(cloud)) == 1  # more would pass the cap before the stop that is scheduled
    cloud.stuck = set()
    slow.tick(at + 60)
    assert 1 < len(ids(cloud)) <= 4
    (job,) = cli("jobs", "--json").json
    assert (job["late"], job["warning"]) == (False, None)
    assert time.time() + job["seconds_left"] < job["due_at"]

    mark(cloud, cloud.running(), ready="true")
    assert [w.wait(120) for w in [crew.worker() for _ in ids(cloud)]] == [0] * len(ids(cloud))
    mark(cloud, cloud.running()[:1], ready="finished")
    slow.tick(job["due_at"])
    until(lambda: not cloud.formation.live())
    result = cli("results", "j", "--json").json
    assert [row["answer"] for row in read()] == TEXTS
    assert (crew.requests, result["late"]) == (len(TEXTS), False)
    assert 0 < result["usd"] < float(re.search(r"Cap: \$([\d.]+\d)", said)[1])
    assert cloud.everything() == []


def test_a_job_that_cannot_be_in_time_says_so_once_and_what_it_would_take(cli, cloud, crew):
    write(TEXTS)
    topic = Topic(cloud)
    cli(*JOB, "--deadline", "1h", "--hosts", 1, "--notify", topic.arn)
    at = (slow := Slow(cloud, crew)).measured(slower_by=2)
    for minute in range(4):
        slow.tick(at + 60 * minute)
    (job,), (told,) = cli("jobs", "--json").json, topic.told()
    assert (job["late"], len(ids(cloud)), told["status"]) == (True, 1, "late")
    assert job["warning"] in cli("jobs").out
    assert f"it would take {job['hosts_needed']} hosts" in told["reason"]

    cli(*shlex.split(job["warning"].rpartition("infer-cli ")[2]), "--yes")
    slow.tick(slow.now + 10)
    assert (cli("jobs", "--json").json[0]["late"], len(ids(cloud))) == (False, job["hosts_needed"])

    expire(cloud, 30)
    assert "up to 4 hosts" in cli("resume", "j", "--max-hosts", 4, "--yes").err
    resumed = slow.folder.report()
    assert (resumed.due, resumed.left < len(TEXTS) - 59) == (job["due_at"], True)
