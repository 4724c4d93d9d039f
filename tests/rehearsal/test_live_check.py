"""`live-check` in a new account, with a report that can be shown to strangers."""

import json
import re
import signal
from pathlib import Path

import pytest

from infer_cli.aws import boot, teardown
from infer_cli.aws.deployment import AwsDeployment
from tests.rig.aws.stack import ACCOUNT
from tests.rig.command import Running
from tests.rig.hub import Hub
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def report():
    (path,) = Path().glob("live-check-*.json")
    text = path.read_text()
    assert ACCOUNT not in text
    assert not re.search(r"\d+\.\d+\.\d+\.\d+", text)
    assert f"{Path.cwd()}/home" not in text
    data = json.loads(text)
    return data, " ".join(step["result"].replace(" ", "-") for step in data["steps"]), text


@pytest.fixture
def hostless(cloud, monkeypatch):
    for module in (boot, teardown):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.05)
    with Hub({"m-Q8_0.gguf": b"GGUF"}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield cloud


def test_it_asks_deploys_runs_a_batch_and_leaves_nothing(cloud, hosts, hub, parts):
    cloud.account.quotas = {}
    hub.put("m-Q8_0.gguf", parts.model.read_bytes())
    run = Running("live-check", "--json", typed="y\n").says("The model answers")
    keys = re.findall(r"\w{48}", (hosts.only()[1].root / "etc/infer/key.conf").read_text())
    run.ends()

    assert re.search(r"\$0\.17 an hour.*Budget +\$1\.00.*Start it\?", run.err, re.S)
    assert cloud.everything() == []
    data, results, text = report()
    assert (data, data["ok"], set(results.split())) == (run.json, True, {"passed"})
    assert len(set(keys)) == 2 and not any(key in text for key in keys)
    assert data["batch"]["right"] >= 4
    assert data["host"]["cpu_features"]
    assert any("build the engine): done" in line for line in data["host_log"])


def test_it_tries_the_gpu_path_under_a_stated_budget(cloud, hosts, safetensors):
    run = Running("live-check", "--host", "gpu", "--yes").ends()
    assert re.search(r"on vllm.*g6e\.xlarge.*Budget +\$3\.00", run.err, re.S)
    assert (report()[0]["ok"], cloud.everything()) == (True, [])


def test_a_failed_boot_is_in_the_report(cloud, hosts, hub, parts):
    hub.put("m-Q8_0.gguf", parts.model.read_bytes())
    hosts.faults["disk_bytes"] = 10 << 20
    assert "stage download" in Running("live-check", "--yes").ends(1).err
    data, results, _ = report()
    assert (data["ok"], results) == (False, "passed failed not-run not-run not-run passed")
    assert any("No space left" in line for line in data["host_log"])
    assert cloud.everything() == []


def test_ctrl_c_tears_down_and_reports(hostless):
    run = Running("live-check", "--yes").says("is launched")
    run.process.send_signal(signal.SIGINT)
    run.ends(130)
    assert report()[1] == "passed interrupted not-run not-run not-run passed"
    assert hostless.everything() == []


def test_nothing_starts_without_consent_or_quota(cli, hostless):
    assert "Add --yes" in cli("live-check", code=2).err
    assert "cannot be written" in cli("live-check", "--yes", "-o", "no/report.json", code=2).err
    assert not list(Path().glob("*.json"))
    hostless.account.quotas["L-1216C47A"] = 2
    told = cli("live-check", "--yes", code=1).err
    assert "--desired-value 4" in told
    assert "--instance-type" not in told
    assert report()[1] == "failed not-run not-run not-run not-run not-run"
    assert hostless.formation.stacks == []


def test_a_bug_and_then_ctrl_c_in_the_teardown_still_end_in_one(cli, hostless, monkeypatch):
    real, presses = AwsDeployment.down, [KeyboardInterrupt]

    def wait(self, reporter):
        until(hostless.running)
        raise ValueError(f"account {ACCOUNT}")

    def down(self, reporter):
        if presses:
            raise presses.pop()
        real(self, reporter)

    monkeypatch.setattr(AwsDeployment, "wait", wait)
    monkeypatch.setattr(AwsDeployment, "down", down)
    assert "A fault in infer-cli" in cli("live-check", "--yes", code=1).err
    data, results, _ = report()
    assert results == "passed failed not-run not-run not-run passed"
    assert "ValueError: account <account>" in data["steps"][1]["error"]
    assert hostless.everything() == []


def test_a_teardown_that_fails_says_what_still_bills(cli, hostless, monkeypatch):
    def wait(self, reporter):
        until(hostless.running)
        hostless.refusals["*"] = "ExpiredToken"
        self.status()

    monkeypatch.setattr(AwsDeployment, "wait", wait)
    assert "is still billing" in cli("live-check", "--yes", code=1).err.splitlines()[-1]
    assert report()[1] == "passed failed not-run not-run not-run failed"
