"""The decisions of the guard and of each host, and the limits that they work from."""

import contextlib
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import BadInput, Options, make_plan
from infer_cli.aws.state import Snapshot, with_changes
from infer_cli.naming import AwsNames
from infer_cli.planning.spending import parse_budget
from infer_cli.runtime.agent import lifecycle
from infer_cli.runtime.limits import BUDGET, IDLE, LIFETIME, GuardState, Limits, Meter
from infer_cli.runtime.observed import HostState
from tests.rig.aws.group import NO_CAPACITY
from tests.rig.guard import NEW, NONE, config, dead, decide, ready

BOOTS = "3 boots failed in a row"


def booting(number):
    return HostState(f"i-{number}", launched=number, alive=True, ready=False)


def after(*ticks, **limits):
    """The state after the guard has looked at each (time, hosts)."""
    state = NEW
    for now, hosts in ticks:
        wanted = max(sum(host.alive for host in hosts), 1)
        stored = json.dumps(decide(0, now, config(**limits), wanted, hosts, state).state._asdict())
        state = GuardState.from_stored(json.loads(stored))
    return state


@pytest.mark.parametrize(
    ("limits", "now", "hosts", "stopped", "overdue"),
    [
        ({}, 10**9, [ready(1)], None, []),
        ({"lifetime": 7200}, 7109, [ready(1)], None, []),
        ({"lifetime": 7200}, 7110, [ready(1)], LIFETIME, []),
        ({"lifetime": 7200}, 7200, [], LIFETIME, []),
        ({"lifetime": 7200, "usd_fixed": 0.06}, 7000, [ready(1)], LIFETIME, []),
        ({"budget": 1}, 910, [booting(1)], None, []),
        ({"budget": 1}, 912, [booting(1)], BUDGET, []),
        ({"budget": 1, "markup": 2}, 412, [ready(1)], BUDGET, []),
        ({"budget": 1}, 412, [ready(1), ready(2)], BUDGET, []),
        ({"budget": 1, "lifetime": 5000}, 9000, [], BUDGET, []),
        ({"idle": 600}, 1599, [ready(1, active=1000)], None, []),
        ({"idle": 600}, 1600, [ready(1, active=1000)], IDLE, []),
        ({"idle": 600}, 1600, [ready(1, active=1000), ready(2, active=1500)], None, []),
        ({"idle": 600}, 1700, [booting(1)], None, []),
        ({}, 1801, [booting(1)], None, []),
        ({}, 1802, [booting(1)], None, ["i-1"]),
        ({}, 60, [dead(1), dead(2), booting(3)], None, []),
        ({}, 60, [dead(1), dead(2), dead(3), booting(4)], None, []),
        ({}, 60, [dead(1), dead(2), dead(3)], BOOTS, []),
        ({}, 2000, [dead(1), dead(2), booting(3)], BOOTS, []),
        ({}, 60, [ready(1), dead(2), dead(3), dead(4)], None, []),
        ({}, 60, [dead(1), dead(2), ready(3, alive=False), dead(4), dead(5)], None, []),
    ],
)
def test_decisions(limits, now, hosts, stopped, overdue):
    decision = decide(0, now, config(**limits), 1, hosts, NEW)
    assert (decision.state.stopped, decision.overdue) == (stopped, overdue)


def test_an_empty_group_ends_a_deployment_only_once_it_has_had_a_host():
    limits = config(lifetime=7200)
    assert not decide(0, 60, limits, 0, [], NEW).state.stopped
    assert decide(0, 60, limits, 0, [ready(1, alive=False)], NEW).state.stopped
    assert not decide(0, 60, config(), 0, [ready(1, alive=False)], NEW).state.stopped
    assert Snapshot("CREATE_IN_PROGRESS", True, 0, wanted=0).state()[0] == "starting"


def test_failed_boots_count_after_ec2_has_forgotten_them():
    ticks = [(60, [dead(number)]) for number in (1, 2, 3)]
    assert [after(*ticks[:n]).stopped for n in (1, 2, 3)] == [None, None, BOOTS]
    assert after(*ticks).version == 1


def test_a_replacements_boot_is_not_idleness_and_a_stop_is_final():
    boot = [(100, [ready(1, active=100)]), (1500, [booting(200)])]
    assert not after(*boot, (2099, [ready(200)]), idle=600).stopped
    assert after(*boot, (2100, [ready(200)]), (2160, []), idle=600).stopped == IDLE


def test_spend_follows_each_host_and_its_type_and_survives_an_update():
    state = after((1000, [ready(0)]), (2000, [ready(0), ready(1500), ready(1900)]), usd_fixed=3.6)
    assert state.spent == pytest.approx(2 + 2 + 0.5 + 0.1)
    state = state._replace(stopped=BOOTS, rate=0)
    cheaper = config("b")._replace(prices={"small": 0.36})
    updated = decide(
        0, 3000, cheaper, 1, [ready(2500)._replace(instance_type="small")], state
    ).state
    assert (updated.spent, updated.stopped) == (pytest.approx(4.65), None)


@pytest.mark.parametrize(
    ("refusal", "patience"),
    [(NO_CAPACITY, 720), ("You have requested more vCPU capacity than your vCPU limit of 5", 0)],
)
def test_a_first_launch_is_waited_for_unless_waiting_cannot_help(refusal, patience):
    state, waited = NEW, 0
    while not (decision := decide(0, 60 + waited, config(), 1, [], state, [refusal])).failure:
        state, waited = decision.state, waited + 60
    assert (waited, decision.failure) == (patience, f"No host could be launched. {refusal}")
    served = after((30, [ready(1)]))
    assert not decide(0, 10**5, config(), 1, [], served, [refusal]).state.stopped


def test_the_state_of_a_large_fleet_fits_in_a_parameter():
    hosts = [
        HostState(f"i-{n:017x}", 1.7e9 + n, n % 2, False, failure="x" * 256) for n in range(400)
    ]
    assert (
        len(json.dumps(decide(1.7e9, 1.7e9 + 500, config(), 200, hosts, NEW).state._asdict()))
        < 4096
    )


@pytest.mark.parametrize(
    ("limits", "state", "now", "reason"),
    [
        ({"lifetime": 7200}, {}, 7199, None),
        ({"lifetime": 7200}, {}, 7200, LIFETIME),
        ({"budget": 2}, {}, 2000, BUDGET),
        ({"budget": 2}, {"spent": 1.5, "at": 100}, 600, BUDGET),
        ({"idle": 600}, {}, 1099, None),
        ({"idle": 600}, {}, 1100, IDLE),
        ({"idle": 600}, {"at": 1050}, 1100, None),
    ],
)
def test_a_host_reaches_the_same_deadlines_alone(limits, state, now, reason):
    assert (
        lifecycle.reason_to_stop(
            Meter(NONE._replace(**limits), GuardState(**state), 0, 1), now, active=500
        )
        == reason
    )


JUNK = st.sampled_from(["soon", "", True, -1, float("nan"), float("inf"), [1], {"i-1": "x"}])


@given(
    st.dictionaries(st.sampled_from([*Limits._fields, "other"]), JUNK),
    st.dictionaries(st.sampled_from([*GuardState._fields, "other"]), JUNK | st.none()),
)
def test_damaged_values_never_switch_a_limit_off(changes, stored):
    state = GuardState.from_stored({"spent": 0.6, "at": 500, "recipe": "a"} | stored)
    for limit in ({"lifetime": 1000}, {"budget": 1}, {"idle": 600}):
        limits = NONE._replace(**limit).updated(changes)
        assert limits == NONE._replace(**limit)
        assert decide(0, 1000, config(**limit), 1, [ready(0)], state).state.stopped
        assert lifecycle.reason_to_stop(Meter(limits, state, 0, 1), 1000, active=0)


def test_a_host_keeps_its_limits_when_the_other_parameters_are_damaged():
    record = json.dumps({"terms": NONE._replace(lifetime=60)._asdict()})
    names = AwsNames("p")
    stored = {names.record: record, names.limits: "{", names.guard_state: "[]"}
    reply = {
        "Parameters": [{"Name": name, "Value": value} for name, value in stored.items()],
        "AutoScalingGroups": [{"CreatedTime": "1970-01-01T00:00:00+00:00", "DesiredCapacity": 1}],
    }
    host = SimpleNamespace(names=names, aws=lambda *_: reply)
    assert lifecycle.read(host).stop_at == 60


def test_spend_is_unknown_for_hosts_that_went_before_any_guard_metered_them():
    assert Meter(NONE, NEW, began=0, hosts=0).spent(10**6) is None
    assert Meter(NONE, GuardState(spent=5, at=100), began=0, hosts=0).spent(10**6) == 5


def test_a_change_that_would_stop_it_at_once_is_refused():
    meter = Meter(NONE, GuardState(spent=5, at=100), began=0, hosts=1)
    assert with_changes(meter, {"budget": 6}, now=100).stop_at == pytest.approx(1100)
    with pytest.raises(BadInput, match=r"spent about \$5.00"):
        with_changes(meter, {"budget": 5.1}, now=100)


def test_the_budget_counts_everything_by_the_hour_and_at_on_demand_prices(cli):
    for more in ([], ["--spot"]):
        plan = cli("up", "--dry-run", "--budget", "$10", "--json", *more).json
        assert (plan["stop_after_seconds"], plan["idle_seconds"]) == (int(36000 / 2.5922), 3600)
    assert make_plan(Options(budget=100, ttl="2h")).stop_after_seconds == 7200
    abroad = cli("up", "--dry-run", "--budget", "10", "--region", "sa-east-1").out
    assert "$10.00, which lasts 2h 12m" in abroad
    assert "It counts 1.75 times" in abroad


def test_each_limit_is_shown_and_can_be_turned_off(cli):
    def shown(*words):
        lines = cli("up", "--dry-run", *words).out.splitlines()
        return [" ".join(x.split()) for x in lines if x.startswith(("Life", "When idle", "Budget"))]

    assert shown() == [
        "Lifetime 24h, which costs at most $62.21",
        "When idle removed after 1h without a request",
        "Budget none",
    ]
    off = shown("--ttl", "none", "--idle", "NONE", "--budget", "none")
    assert off == ["Lifetime none", "When idle it keeps running", "Budget none"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": 0.3}, r"spent before the host has booted.\s+.*\$0.48"),
        ({"budget": 0}, "spent before the host has booted"),
        ({"ttl": "2h", "model": "r1-671b", "quant": "BF16", "budget": 20}, "spent before"),
        *(
            ({"budget": text}, "not a budget")
            for text in ("-5", "nan", "inf", "1e3", "2,50", "", "€5")
        ),
        ({"idle": "0s"}, "1m or more"),
        ({"idle": "30"}, "not a time"),
    ],
)
def test_limits_that_cannot_work_are_refused(options, words):
    with pytest.raises(BadInput, match=words):
        make_plan(Options(**options))


@given(st.integers(0, 10**10), st.sampled_from(["{:.2f}", "${:,.2f}", " {:.2f} USD"]), st.text())
def test_budgets_are_read_or_refused(cents, form, anything):
    assert parse_budget(form.format(cents / 100)) == cents / 100
    with contextlib.suppress(BadInput):
        assert (parse_budget(anything) or 0) >= 0
