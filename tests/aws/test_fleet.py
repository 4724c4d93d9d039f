"""A fleet's commands against the emulator, where no host boots."""

import json
import time

import pytest

from tests.rig.deployments import BATCH, CERTIFICATE, ids, mark, purchases, serve
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]


@pytest.mark.parametrize(("words", "after"), [((), 3), (("--no-fallback",), 1)])
def test_the_guard_falls_back_to_on_demand_unless_forbidden(cli, cloud, up, words, after):
    cloud.capacity.no_spot = True
    up("--hosts", 3, "--on-demand", 1, *words)
    assert "2 of 3 hosts cannot launch. Could not launch Spot" in cli("status").out
    cloud.tick(time.time() + 60)
    assert purchases(cli) == ["on-demand"]
    cloud.tick(time.time() + 250)
    assert purchases(cli) == ["on-demand"] * after


def test_a_fleet_that_never_fills_is_complete_with_its_first_host(cli, cloud, up):
    cloud.capacity.left = 1
    up("--hosts", 8, "--capacity-wait", "1m")
    serve(cloud, cloud.running())
    first = ids(cloud)
    for hours in (1, 2):
        cloud.tick(time.time() + 3600 * hours)
    assert (ids(cloud), cloud.formation.stacks[0].status) == (first, "CREATE_COMPLETE")
    cloud.capacity.left = 99
    cloud.tick(time.time())
    assert len(ids(cloud)) >= 8


def test_failed_boots_halt_launches_and_cost_no_serving_host(cli, cloud, up):
    up("--hosts", 2)
    serve(cloud, cloud.running())
    good = ids(cloud)
    cli("scale", 5, "--yes")
    bad = [host for host in cloud.running() if host["InstanceId"] not in good]
    mark(cloud, bad, boot=f"{int(time.time()) + 2} Boot failed in stage build: no")
    cloud.tick(time.time() + 60)
    cloud.aws.ec2.terminate_instances(InstanceIds=[host["InstanceId"] for host in bad])
    (group,) = cloud.region("us-east-1").scaling.groups.values()
    cloud.tick(time.time() + 120)
    assert (ids(cloud), group.suspended) == (good, {"AZRebalance", "Launch"})
    assert "3 boots failed in a row. Boot failed in stage build" in cli("logs").out

    time.sleep(3)
    cli("scale", 4, "--yes")
    cloud.tick(time.time() + 180)
    assert len(ids(cloud)) == 4
    group.rebalance()
    cli("scale", 2)
    assert ids(cloud) == good


def test_an_on_demand_host_goes_only_once_its_spot_successor_serves(cli, cloud, up):
    cloud.capacity.no_spot = True
    up("--hosts", 2)
    for seconds in (60, 250):
        cloud.tick(time.time() + seconds)
    serve(cloud, cloud.running())
    cloud.capacity.no_spot, before = False, ids(cloud)
    cloud.tick(time.time() + 310)
    assert (purchases(cli), cli("status", "--json").json["hosts_wanted"]) == (
        ["on-demand", "on-demand", "spot"],
        2,
    )
    serve(cloud, cloud.running())
    cloud.tick(time.time() + 370)
    state = cloud.aws.ssm.get_parameter(Name="/infer-cli/SpotFleetStack/guard")["Parameter"]
    (leaving,) = json.loads(state["Value"])["retiring"]
    assert leaving in before & ids(cloud)
    mark(cloud, [{"InstanceId": leaving}], ready="draining", active="0")
    cloud.tick(time.time() + 430)
    assert (purchases(cli), leaving in ids(cloud)) == (["on-demand", "spot"], False)


def test_a_budget_holds_while_the_guard_is_silent_and_follows_changes(cli, cloud, up):
    up("--hosts", 2, "--budget", 12)
    (group,) = cloud.region("us-east-1").scaling.groups.values()

    def hours():
        return (until(lambda: group.scheduled)["infer-cli-budget"][0] - time.time()) / 3600

    two = hours()
    cli("scale", 4, "--yes")
    assert hours() == pytest.approx(two / 2, abs=0.03)
    assert "would remove it at once" in cli("scale", 200, "--yes", code=2).err
    cli("extend", "--budget", 24)
    assert hours() == pytest.approx(two, abs=0.03)
    with cloud.lock:
        group.advance(time.time() + two * 3600 + 200)
    assert cloud.running() == []


def test_a_fleet_that_scales_stays_empty_after_the_budgets_scheduled_stop(cli, cloud, up):
    up("--max-hosts", 4, "--budget", 20, "--idle", "none")
    serve(cloud, cloud.running())
    (group,) = cloud.region("us-east-1").scaling.groups.values()
    at, _ = until(lambda: group.scheduled)["infer-cli-budget"]
    with cloud.lock:
        group.advance(at)
        assert (group.base, group.desired) == (1, 0)
        group.resize(desired=2)  # as the scaling policy may, on its last readings
        group.advance(at + 60)
    assert cloud.running() == []
    cloud.tick(at + 61)
    until(lambda: not cloud.formation.live())
    assert "its budget was spent" in cli("logs", "SpotFleetStack").out


def test_a_fleet_shrinks_below_its_on_demand_base_and_grows_again(cli, cloud, up):
    up("--hosts", 3, "--on-demand", 2)
    cli("scale", 1)
    cloud.tick(time.time() + 60)
    assert purchases(cli) == ["on-demand"]
    cli("scale", 3, "--yes")
    assert purchases(cli) == ["on-demand", "on-demand", "spot"]


def test_scale_checks_the_quota_asks_and_moves_the_budget(cli, cloud, up):
    up("--hosts", 2, "--budget", 50, "--ttl", "none")
    until(lambda: len(cloud.running()) == 2)
    before = cli("status", "--json").json
    assert {host["stage"] for host in before["hosts"]} == {"launching"}
    assert (len({host["instance_type"] for host in before["hosts"]}), before["tunnelled"]) == (
        2,
        True,
    )
    assert "Add --yes" in cli("scale", 4, code=2).err
    cloud.account.quotas |= {"L-1216C47A": 64, "L-34B43A08": 200}
    assert "L-34B43A08" in cli("scale", 9, "--yes", code=1).err
    after = cli("scale", "SpotFleetStack", "--hosts", 4, "--yes", "--json").json
    assert after["seconds_left"] == pytest.approx(before["seconds_left"] / 2, rel=0.01)
    assert purchases(cli) == ["on-demand", *["spot"] * 3]
    assert cli("scale", 1, "--json").json["hosts_wanted"] == 1
    assert "infer-cli stop" in cli("scale", 0, code=2).err
    assert "its size is 1, not 2" in cli("up", "--hosts", 2, code=2).err
    cli("down")
    assert cloud.everything() == []


def test_too_little_spot_quota_is_fatal_only_without_fallback(cli, cloud):
    cloud.account.quotas["L-34B43A08"] = 5
    assert "will fall back to On-Demand" in cli("doctor", "--hosts", 3).out
    assert "--desired-value 128" in cli("doctor", "--hosts", 3, "--no-fallback", code=1).out


def test_a_load_balancer_is_made_and_the_guard_removes_it(cli, cloud, up):
    certificate = cloud.aws.acm.request_certificate(DomainName="llm.example.com")["CertificateArn"]
    up("--hosts", 2, "--certificate-arn", certificate, "--ttl", "30m")
    (balancer,) = cloud.aws.elbv2.describe_load_balancers()["LoadBalancers"]
    url = cli("env", "--json").json["OPENAI_BASE_URL"]
    assert (url, len(balancer["AvailabilityZones"])) == (f"https://{balancer['DNSName']}/v1", 5)
    cloud.tick(time.time() + 1800)
    until(lambda: not cloud.formation.live())
    assert cloud.billing() == []
    assert "same region" in cli("up", "--certificate-arn", CERTIFICATE[:-2], code=2).err


def test_a_deadline_sizes_the_fleet(cli, cloud):
    rows = "".join(f"{n} {'word ' * 640}\n" for n in range(600))
    with open("in.csv", "w") as file:  # noqa: PTH123
        file.write(f"text\n{rows}")
    told = cli(*BATCH, "--max-tokens", 150, "--deadline", "1h", code=2).err
    assert "1 On-Demand and 2 Spot" in told
    assert "Estimated: 3 x c8g.16xlarge" in told
    assert (
        "needs about 3 hosts"
        in cli(*BATCH, "--max-tokens", 150, "--deadline", "1h", "--hosts", 2, code=2).err
    )
    assert "miss the deadline" in cli(*BATCH, "--deadline", "2m", code=2).err
