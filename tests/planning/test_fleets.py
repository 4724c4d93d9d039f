from dataclasses import replace
from datetime import UTC, datetime

import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.model_files.lookup import look_up
from infer_cli.planning.planner import plan_offline
from infer_cli.runtime.observed import FleetConfig, GroupSize, HostState, Observation
from infer_cli.runtime.purchasing import purchase
from tests.rig.aws.group import NO_CAPACITY, NO_SPOT
from tests.rig.deployments import CERTIFICATE
from tests.rig.guard import NEW, config, dead, decide, ready


@pytest.mark.parametrize(
    ("options", "types", "on_demand", "hosts"),
    [
        ({"hosts": 8}, "c8g.16xlarge m8g.16xlarge c8g.12xlarge m8g.12xlarge r8g.12xlarge", 1, 8),
        ({"hosts": 8, "spot": True, "host": "gpu"}, "g6e.xlarge g6e.2xlarge", 0, 8),
        ({"on_demand": 3, "engine": "ollama", "host": "gpu"}, "g6e.xlarge g6e.2xlarge", 3, 3),
        (
            {"hosts": 11, "on_demand_percent": 25, "instance_type": "c7a.16xlarge"},
            "c7a.16xlarge",
            4,
            11,
        ),
        ({"instance_type": ("c7a.16xlarge", "m8a.8xlarge")}, "c7a.16xlarge m8a.8xlarge", 1, 2),
        ({"certificate_arn": CERTIFICATE, "instance_type": "c8g.16xlarge"}, "c8g.16xlarge", 1, 1),
    ],
)
def test_fleets(options, types, on_demand, hosts):
    plan = make_plan(Options(**options))
    assert (plan.name, plan.aws.instance_types) == ("SpotFleetStack", tuple(types.split()))
    assert (plan.aws.fleet.on_demand_hosts(hosts), plan.aws.limits.hosts) == (on_demand, hosts)


def test_the_smallest_type_sets_the_fit_and_the_dearest_the_budget():
    mixed = ("r8g.16xlarge", "c8g.8xlarge")
    plan = make_plan(
        Options(
            instance_type=mixed, hosts=4, context=32768, certificate_arn=CERTIFICATE, budget=100
        )
    )
    assert plan.serving.parallel == 1
    assert plan.usd_per_hour == pytest.approx(4 * (3.77024 + 0.0399) + 0.0605, abs=1e-3)
    assert plan.stop_after_seconds == int(100 / plan.usd_per_hour * 3600)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"instance_type": ("c8g.16xlarge", "m8a.16xlarge")}, "cannot share an image"),
        ({"instance_type": ("g6e.xlarge", "g6e.12xlarge")}, "as many GPUs"),
        ({"instance_type": ("c8g.16xlarge", "c8g.large")}, "c8g.large has"),
        ({"hosts": 0}, "cannot have 0 hosts"),
        ({"hosts": 2, "on_demand": 3}, "not part of 2 hosts"),
        ({"hosts": 2, "on_demand_percent": 101}, "0 to 100"),
        ({"hosts": 2, "webui": True}, "one host"),
        ({"certificate_arn": "arn:aws:acm:$(x)"}, "not well formed"),
        ({"domain": "a.example.com"}, "Add certificate_arn="),
        ({"cache_weights": True, "engine": "ollama"}, "from the hub"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(BadInput, match=words):
        make_plan(Options(**options))


@pytest.mark.parametrize(
    ("refusals", "short_for", "on_demand"),
    [
        ([NO_SPOT], 60, 1),
        ([NO_SPOT], 180, 3),
        ([NO_SPOT, "", NO_SPOT, NO_SPOT], 0, 3),
        ([NO_CAPACITY] * 5, 900, 1),
        ([""] * 3 + [NO_SPOT] * 5, 900, 1),
    ],
)
def test_fallback_needs_spot_to_keep_failing(refusals, short_for, on_demand):
    hosts = [ready(1), ready(2)._replace(spot=True), dead(3)._replace(spot=True)]
    seen = Observation(0, 1000, GroupSize(4, 4, 1), hosts, refusals)
    assert purchase(FleetConfig(4, 1, 0, True), seen, {}, short_for).size.base == on_demand


@pytest.mark.parametrize(
    ("code", "failed"),
    [
        ("Server.SpotInstanceTermination", False),
        ("Client.UserInitiatedShutdown", False),
        ("Client.InstanceInitiatedShutdown", True),
        ("Server.InternalError", True),
    ],
)
def test_only_a_hosts_own_end_is_a_failed_boot(code, failed):
    found = {"InstanceId": "i-1", "LaunchTime": datetime.now(UTC), "StateReason": {"Code": code}}
    host = HostState.described(found | {"State": {"Name": "terminated"}})
    assert bool(host.failure) == failed


@pytest.mark.parametrize(
    ("options", "types"),
    [
        ({}, ("c8g.16xlarge", "m8g.12xlarge")),
        ({"host": "gpu"}, ("g6e.xlarge", "g6e.2xlarge")),
        ({"instance_type": "c8g.16xlarge"}, ("c8g.16xlarge",)),
        ({"reserve_cores": 2}, ("c8g.16xlarge",)),
    ],
)
def test_a_single_host_has_other_sizes_within_its_price(options, types):
    plan = make_plan(Options(**options))
    assert (plan.aws.instance_types, plan.usd_per_hour) == (types, max(plan.aws.prices.values()))
    for name in types:
        assert make_plan(Options(**options | {"instance_type": name})).serving == plan.serving


def test_only_a_default_lifetime_gives_way_to_a_job():
    options = look_up(Options(job_name="j", ttl="24h"))
    plans = (plan_offline(replace(options, ttl_is_default=x)) for x in (True, False))
    assert [plan.aws.limits.renewal for plan in plans] == [1800, 0]


def test_a_job_lives_half_an_hour_past_its_last_progress():
    job = config(lifetime=1000, renewal=1800)
    hosts = [
        HostState("i-1", 1, True, True, active=5000),
        HostState("i-2", 6000, True, False, active=9000),
    ]
    assert [bool(decide(0, t, job, 2, hosts, NEW).state.stopped) for t in (6700, 6710)] == [
        False,
        True,
    ]
