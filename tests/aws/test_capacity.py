"""Scarce capacity against the emulator: waiting, other sizes and other regions. No host boots."""

import json
import threading
import time
from pathlib import Path

import pytest

from infer_cli import Session
from tests.rig.aws.group import NO_CAPACITY
from tests.rig.deployments import BATCH, MOVING, NAME
from tests.rig.jobs import SUBMIT
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]


def regions(cloud):
    return [host["Placement"]["AvailabilityZone"][:-1] for host in cloud.running()]


def buckets(cloud):
    """Those that hold anything, but for staging buckets."""
    names = (bucket["Name"] for bucket in cloud.aws.s3.list_buckets()["Buckets"])
    ours = (name for name in names if "staging" not in name)
    return [name for name in ours if cloud.aws.s3.list_objects_v2(Bucket=name)["KeyCount"]]


def test_a_refusal_is_told_at_once_and_waited_out(cloud, caplog):
    caplog.set_level("INFO", "infer_cli")
    cloud.capacity.left = 0

    def capacity_comes():
        until(lambda: "Trying for" in caplog.text)
        cloud.capacity.left = 1
        cloud.tick(time.time())

    (helper := threading.Thread(target=capacity_comes)).start()
    found = Session().up(yes=True, no_wait=True, fallback_region="us-west-2")
    helper.join()
    assert f"A launch failed: {NO_CAPACITY}\nTrying for 30m more" in caplog.text
    assert (found.where, regions(cloud)) == ("us-east-1", ["us-east-1"])


def test_a_single_host_takes_another_size_and_is_metered_at_its_price(cli, cloud, up):
    cloud.capacity.sold_out = {"c8g.16xlarge"}
    assert "c8g.16xlarge (or else m8g.12xlarge" in up().err
    status = cli("status", "--json").json
    assert (status["instance_type"], round(status["usd_per_hour"], 2)) == ("m8g.12xlarge", 2.19)
    cloud.tick(time.time() + 1800)
    assert cli("status", "--json").json["usd_so_far"] == pytest.approx(1.1, abs=0.02)


def test_a_size_that_the_quota_forbids_is_neither_priced_nor_tried(cli, cloud):
    words = ("up", "--host", "gpu")
    assert "at most $2.2" in cli(*words, code=2).err
    cloud.account.quotas["L-DB2E81BA"] = 4
    assert "g6e.2xlarge" not in cli(*words, code=2).err.partition("--cheapest")[0]


def test_the_guard_ends_a_first_launch_that_nobody_waits_for(cli, cloud):
    cloud.capacity.left = 0
    cli("up", "--yes", "--no-wait", "--hosts", 2, "--no-fallback")
    until(lambda: "cannot launch" in cli("status").out)
    for minutes in (1, 30):
        cloud.tick(time.time() + 60 * minutes)
    assert cli("status", "--json").json["state"] == "starting"
    cloud.tick(time.time() + 60 * 34)
    until(lambda: cloud.formation.stacks[0].status == "ROLLBACK_COMPLETE")
    assert "No host could be launched" in cli("status").out
    assert cloud.billing() == []


def test_up_moves_on_and_every_command_finds_it_there(cli, cloud, monkeypatch, tmp_path):
    cloud.capacity.sold_out, cloud.account.dearer = {"us-east-1"}, {"us-west-2": 1.5}
    words = ("up", "--no-wait", "--fallback-region", "me-south-1", *MOVING, "--cache-weights")
    run = cli(*words, "--yes", "--json")
    assert "me-south-1 is left out" in run.err
    assert run.err.index("$2.59 an hour") < run.err.index("$3.89 an hour")
    assert (run.json["where"], regions(cloud)) == ("us-west-2", ["us-west-2"])
    assert cloud.formation.all_live() == []
    cloud.aws.s3.head_bucket(Bucket="infer-cli-123456789012-us-west-2")  # for the weights

    assert "Attaching to" in cli(*words).err
    assert cli("status", "--json").json["where"] == "us-west-2"
    assert [found["name"] for found in cli("ls", "--json").json] == [NAME]
    with monkeypatch.context() as another_machine:
        another_machine.setenv("INFER_CLI_HOME", str(tmp_path / "elsewhere"))
        assert cli("ls", "--json").json == []
        assert cli("status", *MOVING[2:], "--json").json["where"] == "us-west-2"

    # Someone else's deployment in that region is none of `down --all`'s business.
    cli("up", "--yes", "--no-wait", "--region", "us-west-2", "--name", "theirs", "--spot")
    assert cli("down", "--all", "--json").json["removed"] == [NAME]
    cli("down", "--region", "us-west-2")
    assert cloud.everything() == []


def test_what_the_guard_leaves_in_a_fallback_region_is_swept(cli, cloud):
    cloud.capacity.sold_out = {"us-east-1"}
    cli("up", "--yes", "--no-wait", *MOVING, "--ttl", "30m")
    cloud.tick(time.time() + 1800)
    until(lambda: not cloud.region("us-west-2").formation.live())
    assert "its lifetime ended" in cli("logs", NAME).out
    cli("down")
    assert (cloud.everything(), list(Path("home/moved").rglob("*.json"))) == ([], [])


def test_each_region_needs_its_own_consent(cloud):
    cloud.capacity.sold_out, cloud.account.dearer = {"us-east-1"}, {"us-west-2": 1.5}
    session = Session(confirm=lambda question: question.usd_per_hour < 3)
    with pytest.raises(Exception, match="Nothing was started"):
        session.up(capacity_wait="0s", fallback_region=["us-west-2"])
    assert (cloud.everything(), cloud.region("us-west-2").formation.stacks) == ([], [])


def test_a_batch_with_no_capacity_anywhere_tries_only_the_named_regions(cli, cloud):
    cloud.capacity.left = 0
    assert "No zone of us-west-2 has capacity" in cli(*BATCH, *MOVING, "--yes", code=1).err
    assert (sorted(cloud.regions), cloud.everything()) == (["us-east-1", "us-west-2"], [])


def test_a_detached_job_takes_its_rows_along(cli, cloud):
    cloud.capacity.sold_out = {"us-east-1"}
    words = (*SUBMIT, *MOVING, "--job-name", "j", "-o", "out.csv")
    assert "results j --region us-west-2" in cli(*words).out
    assert (buckets(cloud), regions(cloud)) == (["infer-cli-123456789012-us-west-2"], ["us-west-2"])
    assert "submitted before" in cli(*words).err
    assert [job["state"] for job in cli("jobs", "--json").json] == ["starting"]
    assert json.loads(cli("results", "j", "--partial", "--json", code=3).out)["rows"] == 1
    cli("cancel", "j")
    cli("resume", "j", "--yes")
    assert until(lambda: regions(cloud)) == ["us-west-2"]
    cli("cancel", "j", "--delete")
    assert (cli("jobs", "--json").json, cloud.everything()) == ([], [])
    # S3 could refuse the first region's bucket, if the move had deleted it.
    cloud.capacity.sold_out = set()
    cli(*SUBMIT, "--job-name", "next", "-o", "out.csv")
    assert buckets(cloud) == ["infer-cli-123456789012-us-east-1"]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (("--capacity-wait", "2h"), "at most 50m"),
        (("--capacity-wait", "none", "--hosts", 2), "at most 6h"),
        (("--fallback-region", "Oregon"), "not well formed"),
        (
            (*MOVING, "--vpc-id", "vpc-01234567", "--subnet-id", "subnet-01234567"),
            "only one region",
        ),
        (("--host", "gpu", "--region", "eu-west-1"), "No zone of eu-west-1 offers g6e.xlarge"),
        (("--engine-arg=--lora", "--engine-arg=./x.gguf"), "no adapter"),
        (("--engine-arg=--chat-template-file=mine.jinja",), "names the file mine.jinja"),
        (("--engine-arg=--flash-atn",), "Did you mean --flash-attn"),
        (("--host", "gpu", "--engine-arg=--gpu-memory-utilization=0.85"), "has 37.7 GiB to give"),
        (("--host", "gpu", "--engine-arg=--gpu-memory-utilization=85"), "a share such as 0.9"),
    ],
)
def test_what_cannot_start_is_refused_by_a_dry_run(cli, monkeypatch, words, told):
    monkeypatch.delenv("INFER_CLI_LLAMA_SOURCES")
    assert told in cli("up", "--dry-run", *words, code=2).err


def test_a_type_that_only_some_zones_offer_gets_only_those(cloud, up):
    up("--host", "gpu")
    subnets = cloud.aws.ec2.describe_subnets()["Subnets"]
    ours = {subnet["AvailabilityZoneId"] for subnet in subnets if "10.77." in subnet["CidrBlock"]}
    offers = cloud.aws.ec2.describe_instance_type_offerings(
        LocationType="availability-zone-id",
        Filters=[{"Name": "instance-type", "Values": ["g6e.xlarge"]}],
    )
    assert ours == {offer["Location"] for offer in offers["InstanceTypeOfferings"]}
    assert 0 < len(ours) < 6


def test_a_detached_dry_run_admits_nobody(cli):
    assert "nobody: its hosts need only" in cli(*SUBMIT, "--dry-run").out
