import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.runtime.guard import HostState, decide, on_demand_needed
from tests.test_guard import NEW, booting, config, dead, ready

CERTIFICATE = "arn:aws:acm:us-east-1:123456789012:certificate/1"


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
        ({"domain": "a.example.com"}, "Add --certificate-arn"),
        ({"cache_weights": True, "engine": "ollama"}, "from the hub"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(BadInput, match=words):
        make_plan(Options(**options))


SPOT = {"StatusCode": "Failed", "StatusMessage": "There is no Spot capacity available"}
OTHER = {"StatusCode": "Failed", "StatusMessage": "You have requested more vCPU capacity"}
FINE = {"StatusCode": "Successful"}


@pytest.mark.parametrize(
    ("activities", "short_for", "needed"),
    [
        ([SPOT], 60, 0),
        ([SPOT], 180, 3),
        ([SPOT, FINE, SPOT, SPOT], 0, 3),
        ([OTHER] * 5, 900, 0),
        ([FINE] * 3 + [SPOT] * 5, 900, 0),
    ],
)
def test_fallback_needs_spot_to_keep_failing(activities, short_for, needed):
    hosts = [ready(1), ready(2)._replace(spot=True), dead(3)._replace(spot=True)]
    assert on_demand_needed(4, hosts, short_for, activities) == needed


def test_hosts_that_are_reclaimed_or_sent_away_while_booting_have_not_failed():
    state = decide(0, 60, config(), 4, [ready(1), *map(booting, (2, 3, 4))], NEW).state
    gone = [ready(1), *map(dead, (2, 3, 4))]
    assert decide(0, 120, config(), 4, gone, state).state.stopped
    assert not decide(0, 120, config(), 1, gone, state).state.stopped
    reclaimed = [host._replace(reclaimed=True) for host in gone]
    assert not decide(0, 120, config(), 4, reclaimed, state).state.stopped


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
