"""A broken boot reaches the user with its stage and last lines, and leaves nothing billing."""

import time
from pathlib import Path

import pytest

from tests.rig.deployments import NAME
from tests.rig.host import source
from tests.rig.host.rehearsal import SMALL, failure_in
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def fails(cli, cloud, stage, words, command):
    run = cli(*command, "--model", "r1-distill-70b", "--yes", code=1)
    told, _, cleanup = run.err.partition("Removing ")
    assert f"The boot failed in stage {stage}" in told
    assert words in told
    assert "still billing" not in cleanup
    assert words in Path(cleanup.split("The log is kept in ")[1].strip().rstrip(".")).read_text()
    assert cloud.everything() == []
    return run


def stall_downloads(hosts, hub):
    """Until the first host is gone, so that a failure which awaited its download would hang."""
    hub.fault = lambda *_: hosts.sandboxes and not until(lambda: hosts.past_logs, 600)


def test_a_download_with_wrong_bytes_in_a_batch(cli, cloud, hosts, hub):
    hub.fault = lambda request, start, data: (
        hosts.sandboxes and not request.send(206, bytes(len(data)))
    )
    Path("in.csv").write_text("text\nhello\n")
    batch = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}")
    fails(cli, cloud, "download", "does not match the hash", batch)
    assert not list(Path().glob("out.csv*"))


def test_an_image_that_will_not_start_on_the_driver(cli, cloud, hosts, hub):
    hub.put("config.json", b"{}")
    hub.put("model.safetensors", b"slow")
    stall_downloads(hosts, hub)
    hosts.faults["old_driver"] = True
    fails(cli, cloud, "image", "unsatisfied condition: cuda>=13.2", ("up", "--host", "gpu"))
    assert "unsatisfied condition" in cli("logs", "GpuVllmStack").out


def test_a_failure_before_the_agent_runs(cli, cloud, hosts):
    def damage_the_hosts_asset(stack):
        for bucket in cloud.aws.s3.list_buckets()["Buckets"]:
            for found in cloud.aws.s3.list_objects_v2(Bucket=bucket["Name"]).get("Contents", ()):
                if found["Key"] in stack.body and found["Size"] > 20_000:
                    cloud.aws.s3.put_object(Bucket=bucket["Name"], Key=found["Key"], Body=b"x")

    cloud.before_imports = damage_the_hosts_asset
    run = cli("up", "--model", "r1-distill-70b", "--yes", code=1)
    assert "Boot failed in stage setup" in run.err
    assert cloud.everything() == []


def test_cdk_deploy_rolls_back_up_recovers_and_failing_replacements_end_it(
    cli, cloud, hosts, hub, cdk, set_source
):
    stall_downloads(hosts, hub)
    set_source("int main() { return undeclared_name; }")
    run = cdk("deploy", NAME, "--require-approval", "never").ends(1)
    assert "Boot failed in stage build" in run.err
    assert "undeclared_name" in run.err
    assert cloud.billing() == []
    status = cli("status", "--json").json
    assert (status["state"], status["stage"], status["usd_per_hour"]) == ("failed", "build", 0)

    set_source(source.HANDS_OVER)
    until(lambda: not hosts.sandboxes)
    assert "does not record who started it" in cli("up", *SMALL, "--yes", code=2).err
    assert cli("up", *SMALL, "--name", NAME, "--yes", "--json").json["state"] == "ready"

    # Each replacement fails in another stage: the third on this file.
    hub.put("m-Q4_0.gguf", next(data for data in hub.files.values() if len(data) > 99)[:3_000_000])
    hosts.next_faults = [{"dnf_failures": 99}, {"disk_bytes": 1 << 20}]
    gone = len(hosts.past_logs)
    cloud.capacity.left = 3
    hosts.terminate(hosts.only()[0])
    until(lambda: len(hosts.past_logs) >= gone + 4, 600)
    cloud.tick(time.time())
    until(lambda: not cloud.formation.live())
    assert cloud.billing() == []
    shown = cli("logs", NAME, "-n", 999).out
    expected = {
        "packages": "Failed to download metadata",
        "download": "No space left",
        "load": "error loading model",
    }
    for log, (stage, words) in zip(hosts.past_logs[gone + 1 :], expected.items(), strict=False):
        assert words in failure_in(log)[stage]
        assert words in shown
