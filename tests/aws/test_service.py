"""A deployment that is kept, against the emulator and a clock that we set. No host boots."""

import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from infer_cli.aws import group
from tests.rig.deployments import BATCH, OFFICE, ids, mark, purchases, serve, settled

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]


@pytest.fixture
def serving(cloud, up, monkeypatch):
    monkeypatch.setattr(group, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(group, "_HOSTS_LOOK_SECONDS", 0)

    def start(*words):
        run = up(*words)
        serve(cloud, cloud.running())
        mark(cloud, cloud.running(), active=str(int(time.time()) - 1))
        cloud.tick(time.time())
        return run

    return start


def status(cli):
    return cli("status", "--json").json


def monday_after_the_next_change():
    day = datetime.now(ZoneInfo("Europe/Berlin")).replace(hour=12, minute=0, second=0)
    day += timedelta(14 - day.weekday())
    while day.utcoffset() == (day - timedelta(7)).utcoffset():
        day += timedelta(7)
    return day


def test_a_week_of_office_hours_over_a_change_of_the_clocks(cli, cloud, serving):
    asked = serving("--schedule", OFFICE, "--ttl", "none").err
    assert "50 hours a week, about $566" in asked and "Warning" not in asked
    address, monday = status(cli)["base_url"], monday_after_the_next_change()

    def hosts_at(day, hour, minute):
        cloud.tick(day.replace(hour=hour, minute=minute).timestamp())
        return len(cloud.running())

    mark(cloud, cloud.running(), ready="draining")
    for day in (monday + timedelta(days) for days in range(-4, 3)):
        if day.weekday() > 4:
            assert hosts_at(day, 12, 0) == 0
            continue
        assert (hosts_at(day, 7, 59), hosts_at(day, 8, 0)) == (0, 1)
        mark(cloud, cloud.running(), ready="true", active=str(2**32))
        # A request is in flight at closing time, and has ended five minutes later.
        assert hosts_at(day, 18, 0) == 1
        mark(cloud, cloud.running(), ready="draining", active="1")
        assert hosts_at(day, 18, 5) == 0
    shown = status(cli)
    assert (shown["state"], shown["base_url"], shown["schedule"]) == ("paused", address, OFFICE)
    cli("down")
    assert cloud.everything() == []


def test_the_question_says_what_a_stop_and_a_short_lifetime_lose(cli, cloud):
    asked = cli("up", "--schedule", OFFICE, "--webui", "--ttl", "24h", code=2).err
    assert "removed, with its schedule, address and key" in asked
    assert "its chats are saved in S3 until `down`" in asked


def test_the_budget_counts_a_stopped_stack_and_a_start_resets_nothing(cli, cloud, serving):
    serving("--budget", 2, "--ttl", "none", "--dashboard")
    began, before = time.time(), status(cli)
    stopped = cli("stop", "--json").json
    assert (stopped["state"], stopped["usd_per_hour"], cloud.running()) == ("paused", 0.0102, [])
    assert stopped["dashboard_url"].endswith(*cloud.watch.dashboards)
    assert "Add --yes" in cli("chat", "-m", "hello", code=2).err
    assert "is stopped" in cli(*BATCH, code=2).err
    cloud.tick(began + 60)
    cloud.tick(began + 100 * 3600)
    assert status(cli)["usd_so_far"] == pytest.approx(1.02 + 0.04, abs=0.04)

    started = cli("start", "--yes", "--no-wait", "--json").json
    assert (started["base_url"], len(cloud.running())) == (before["base_url"], 1)
    assert (started["started_at"], started["usd_so_far"] >= 1) == (before["started_at"], True)
    cli("stop")
    cloud.tick(began + 180 * 3600)
    assert "budget of GravitonLlamaStack would end" in cli("start", "--yes", code=2).err
    cloud.tick(began + 196 * 3600)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])
    assert "its budget was spent" in cli("ls", "--all-regions", "--json").json[0]["detail"]


def test_idleness_stops_it_and_the_lifetime_deletes_it(cli, cloud, serving):
    serving("--idle", "10m", "--on-idle", "stop", "--ttl", "5h", "--hosts", 2)
    began = time.time()
    mark(cloud, cloud.running(), ready="draining")
    cloud.tick(began + 700)
    assert (status(cli)["state"], cloud.running()) == ("paused", [])
    assert "Start it first" in cli("scale", 3, "--yes", code=2).err
    cli("up", "--hosts", 2, "--yes", "--no-wait")
    cloud.tick(began + 760)
    assert (len(cloud.running()), len(cloud.formation.stacks)) == (2, 1)
    cli("stop")
    cloud.tick(began + 5 * 3600)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])


def test_a_key_that_a_host_has_not_taken_up_is_a_failure(cli, cloud, serving, monkeypatch):
    serving()
    monkeypatch.setattr(group, "NEW_KEY_SECONDS", 0)
    assert "may still take the old one" in cli("rotate-key", "--yes", code=1).err


def test_a_fleet_keeps_its_on_demand_base_through_stops_and_starts(cli, cloud, serving):
    serving("--hosts", 2, "--on-demand", 1, "--on-idle", "stop", "--budget", 100)
    cli("stop", "--yes")
    assert cloud.running() == []
    cli("start", "--yes", "--no-wait")
    assert purchases(cli) == ["on-demand", "spot"]
    mark(cloud, cloud.running(), ready="true")
    cloud.tick(time.time() + 60)
    for hours in (2, 3):  # they are idle, and then have drained
        cloud.tick(time.time() + hours * 3600)
    assert (status(cli)["state"], cloud.running()) == ("paused", [])


def test_the_budget_follows_the_real_size_and_the_price_is_the_largest(cli, cloud, serving):
    asked = serving("--max-hosts", 4, "--budget", 100, "--idle", "none", "--ttl", "none").err
    (group,) = cloud.region("us-east-1").scaling.groups.values()
    one, began = status(cli), time.time()
    assert f"${4 * one['usd_per_hour']:.2f} an hour" in asked
    assert (one["max_hosts"], group.maximum, len(group.hosts)) == (4, 4, 1)
    assert "by its --max-hosts" in cli("scale", 5, "--yes", code=2).err

    first, load = ids(cloud), 2 * one["parallel"]
    for minute in range(30, 36):
        datum = {"MetricName": "RequestsInFlight", "Value": load, "Timestamp": began + 60 * minute}
        datum["Dimensions"] = [{"Name": "Deployment", "Value": one["name"]}]
        cloud.aws.cloudwatch.put_metric_data(Namespace="infer-cli", MetricData=[datum])
        if minute in (32, 34, 35):
            cloud.tick(began + 60 * minute + 1)
            assert len(ids(cloud)) == 3  # hosts that are booting count
    grown = status(cli)
    assert grown["usd_per_hour"] == pytest.approx(3 * one["usd_per_hour"], abs=0.01)
    assert grown["stop_at"] < began + (one["stop_at"] - began) / 2
    ((at, _),) = group.scheduled.values()
    assert at < grown["stop_at"] and first < ids(cloud)
    cloud.tick(grown["stop_at"])
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])


@pytest.mark.parametrize("subnet", [1, 2], ids=["public", "private"])
def test_an_internal_deployment_admits_only_its_vpc(cli, cloud, up, subnet):
    made = cloud.make_vpc()
    place = ("--internal", "--vpc-id", made[0], "--subnet-id", made[subnet])
    assert "needs the VPC" in cli("up", "--internal", code=2).err
    assert "is on the internet" in cli("up", *place, "--allow", "0.0.0.0/0", code=2).err
    up(*place)
    (balancer,) = cloud.aws.elbv2.describe_load_balancers()["LoadBalancers"]
    assert (balancer["Scheme"], balancer["Type"]) == ("internal", "network")
    (targets,) = cloud.aws.elbv2.describe_target_groups()["TargetGroups"]
    found = cloud.aws.elbv2.describe_target_group_attributes(
        TargetGroupArn=targets["TargetGroupArn"]
    )
    unhealthy = {a["Key"].removeprefix("target_health_state."): a for a in found["Attributes"]}
    assert unhealthy["unhealthy.connection_termination.enabled"]["Value"] == "false"
    assert unhealthy["unhealthy.draining_interval_seconds"]["Value"] == "900"
    assert status(cli)["base_url"] == f"https://{balancer['DNSName']}/v1"
    (group,) = cloud.aws.ec2.describe_security_groups(GroupIds=balancer["SecurityGroups"])[
        "SecurityGroups"
    ]
    rules = [(r["FromPort"], a["CidrIp"]) for r in group["IpPermissions"] for a in r["IpRanges"]]
    assert rules == [(443, "10.0.0.0/16")]
    (launch,) = cloud.launch_data.values()
    assert launch["NetworkInterfaces"][0]["AssociatePublicIpAddress"] is (subnet == 1)
    assert "is on the internet" in cli("allow", "192.0.2.0/24", code=2).err
    cloud.tick(time.time() + 86400)
    assert (settled(cloud), cloud.billing()) == ("DELETE_COMPLETE", [])
