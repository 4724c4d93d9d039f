"""Billing ends on time and `down` proves it, against the emulator with a clock that we set."""

import json
import signal
import time

import pytest

from tests.rig.command import Running
from tests.rig.deployments import NAME, settled
from tests.rig.samples.records import AWS_RECORD_1
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]
OURS = [{"Key": "infer-cli:name", "Value": NAME}]


def make_ready(cloud, active):
    tags = {"infer-cli:ready": "true", "infer-cli:active": str(int(active))}
    hosts = [host["InstanceId"] for host in cloud.running()]
    cloud.aws.ec2.create_tags(
        Resources=hosts, Tags=[{"Key": k, "Value": v} for k, v in tags.items()]
    )


@pytest.mark.parametrize(
    ("step", "stacks"),
    [
        ("iam:SimulatePrincipalPolicy", 0),
        ("cloudformation:CreateStack", 0),  # that of the staging stack
        ("s3:PutObject", 0),
        ("cloudformation:DescribeStackEvents", 1),
        ("logs:FilterLogEvents", 1),
    ],
)
def test_up_is_killed_at_each_step(cli, cloud, step, stacks):
    run = Running("up", "--yes", "--ttl", "20m")
    cloud.on_call = lambda action: action == step and run.process.send_signal(signal.SIGKILL)
    run.ends(-9)
    assert len(cloud.formation.stacks) == stacks
    if stacks:
        until(cloud.running)
        cloud.tick(time.time() + 1200)
        assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])
    cli("down", NAME)
    assert cloud.everything() == []


def test_the_budget_stops_a_host_that_hangs_in_boot_and_down_sweeps(cli, cloud, up):
    up("--budget", "1", "--idle", "1m")
    began, lasts = cloud.formation.stacks[0].created.timestamp(), 3600 / 2.5922
    assert cli("status", "--json").json["stop_at"] == pytest.approx(began + lasts, abs=1)
    cloud.tick(began + 1200)
    assert len(cloud.running()) == 1
    assert cli("ls", "--json").json[0]["usd_so_far"] == 0.86
    cloud.tick(began + lasts - 60)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])

    (found,) = cli("ls", "--all-regions", "--region", "eu-west-1", "--json").json
    spent = pytest.approx(0.95, abs=0.015)  # the host is launched a few seconds after `began`
    assert (found["state"], found["where"], found["usd_so_far"]) == ("expired", "us-east-1", spent)
    assert "its budget was spent" in found["detail"]
    assert cli("down", "--all", "--json").json["usd_total"] == found["usd_so_far"]
    assert cloud.everything() == []
    assert cli("down", NAME, "--json").json == {
        "removed": [],
        "usd_total": None,
        "left": [],
        "kept": [],
    }
    up()
    assert "It cost about $" in cli("down").err
    assert cloud.everything() == []


def test_an_idle_host_is_stopped(cloud, up):
    up()
    make_ready(cloud, used := time.time() + 5000)
    cloud.tick(used + 3590)
    assert len(cloud.running()) == 1
    cloud.tick(used + 3601)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])


def test_extend_moves_each_limit_and_keeps_the_host(cli, cloud, up):
    def left(*words):
        return round(cli("extend", *words, "--json").json["seconds_left"] / 3600, 1)

    up("--ttl", "1h", "--budget", "5")
    (host,), now = cloud.running(), time.time()
    make_ready(cloud, now + 10**6)
    assert left("--by", "30m") == 1.5
    assert "budget runs out first" in cli("extend", "--ttl", "8h").err
    assert left("--budget", "13") == 5
    assert "at once" in cli("extend", "--budget", "0.01", code=2).err
    assert left("--budget", "none", "--idle", "none") == 8
    assert cli("status", "--json").json["idle_seconds"] is None
    cloud.tick(now + 7.9 * 3600)
    assert [found["InstanceId"] for found in cloud.running()] == [host["InstanceId"]]
    assert "cloudformation:UpdateStack" not in cloud.calls
    cloud.tick(now + 8.1 * 3600)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])


def test_damaged_parameters_do_not_disarm_the_guard(cloud, up):
    up("--ttl", "20m")
    cloud.aws.ssm.delete_parameter(Name=f"/infer-cli/{NAME}/limits")
    cloud.aws.ssm.put_parameter(Name=f"/infer-cli/{NAME}/guard", Value="{", Overwrite=True)
    cloud.stuck = {"autoscaling:UpdateAutoScalingGroup", "ssm:PutParameter"}
    cloud.tick(time.time() + 1200, check=False)
    assert settled(cloud) == "DELETE_FAILED"
    cloud.stuck = set()
    cloud.tick(time.time() + 1260)
    until(lambda: not cloud.billing())


def test_a_delete_that_the_guard_is_denied_is_finished_by_down(cli, cloud, up):
    up("--ttl", "20m")
    cloud.stuck = {"ec2:DeleteLaunchTemplate"}
    cloud.tick(time.time() + 1200)
    assert (settled(cloud), cloud.running()) == ("DELETE_FAILED", [])
    (found,) = cli("ls", "--json").json
    assert (found["state"], found["usd_per_hour"]) == ("failed", 0)

    cloud.refusals["ec2:ReleaseAddress"] = "UnauthorizedOperation"
    run = cli("down", "--json", code=1)
    address, stack = run.json["left"]
    assert (address["kind"], address["usd_per_month"], stack["kind"]) == ("address", 3.65, "stack")
    assert f"aws ec2 release-address --allocation-id {address['id']} --region" in run.err
    assert cloud.billing() == [cloud.aws.ec2.describe_addresses()["Addresses"][0]["PublicIp"]]
    cloud.refusals.clear()
    cli("down")
    assert cloud.everything() == []


def test_down_lists_what_only_bears_our_tag_and_touches_nothing_of_the_users(cli, cloud, up):
    up()
    up("--name", f"{NAME}-2")
    ec2, tagged = cloud.aws.ec2, [{"ResourceType": "volume", "Tags": OURS}]
    volume = ec2.create_volume(AvailabilityZone="us-east-1a", Size=100, TagSpecifications=tagged)[
        "VolumeId"
    ]
    cloud.aws.secretsmanager.create_secret(Name="mine", SecretString="x")
    cloud.aws.ssm.put_parameter(Name=f"/infer-cli/{NAME}/stray", Value="x", Type="String")
    for _ in range(2):
        (left,) = cli("down", NAME, "--json", code=1).json["left"]
        assert (left["id"], left["usd_per_month"]) == (volume, 8)
    assert len(cloud.running()) == 1
    cli("down", f"{NAME}-2")
    assert cloud.everything() == ["mine", volume]


def test_what_cannot_be_looked_at_is_not_called_gone(cli, cloud, up):
    up()
    cloud.refusals["ec2:DescribeVolumes"] = "UnauthorizedOperation"
    assert "volume (not checked)" in cli("down", code=1).err
    assert cloud.everything() == []
    cloud.refusals = {"ssm:GetParametersByPath": "AccessDeniedException"}
    assert "could not be read: af-south-1" in cli("ls", "--all-regions", code=1).err


def test_a_stack_that_rolled_back_is_found_and_removed(cli, cloud):
    cloud.stuck = {"lambda:CreateFunction"}
    cli("up", "--yes", "--no-wait")
    until(lambda: cloud.formation.stacks[0].status == "ROLLBACK_COMPLETE")
    assert cli("ls", "--all-regions", "--json").json[0]["state"] == "failed"
    assert "is failed" in cli("extend", "--by", "1h", code=1).err
    cli("down")
    assert cloud.everything() == []


def test_a_deployment_with_a_version_1_record_is_shown_and_removed(cli, cloud, up):
    up()
    stack, root = cloud.formation.stacks[0], f"/infer-cli/{NAME}"
    old = AWS_RECORD_1 | {"name": NAME, "stack_id": stack.id, "stop_after_seconds": 7200}
    cloud.aws.ssm.put_parameter(Name=f"{root}/record", Value=json.dumps(old), Overwrite=True)
    cloud.aws.ssm.delete_parameter(Name=f"{root}/limits")
    status = cli("status", "--json").json
    assert (status["usd_per_hour"], status["stop_at"] - status["started_at"]) == (0.65, 7200)
    assert "earlier infer-cli" in cli("extend", "--by", "1h", code=1).err
    cli("down")
    assert cloud.everything() == []
