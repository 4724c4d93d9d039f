"""How the guard sizes a fleet for its deadline."""

import pytest

from infer_cli.runtime.deadline import Outlook
from infer_cli.runtime.decisions import decide
from infer_cli.runtime.limits import GuardState
from infer_cli.runtime.observed import (
    FleetConfig,
    GroupSize,
    HostState,
    Observation,
    Report,
    SizeRange,
)
from tests.rig.deadlines import figures
from tests.rig.guard import config

BOOT, DUE = 600, 4 * 3600


class Fleet:
    """Four hosts at $3.60 an hour, which are in time at the estimated row a second each."""

    def __init__(self, speed, most=16, budget=None, left=44_000, changes=None):
        fleet, sizes = FleetConfig(4, 1, 0, True), SizeRange(1, most, BOOT)
        settings = config(budget=budget)._replace(fleet=fleet, sizes=sizes)
        self.config = settings.updated(changes or {})
        self.hosts = [HostState(f"i-{n}", 1, True, True, spot=n > 0, booted=BOOT) for n in range(4)]
        self.speed, self.left, self.now = speed, left, BOOT
        self.state, self.size, self.reports = GuardState(), GroupSize(4, 4, 1), True

    def after(self, minutes):
        """No other host ever launches, and none drains."""
        for _ in range(minutes + (self.now == BOOT)):
            if self.reports:
                self.report = Report(DUE, self.now, self.left, 100, 1, 8)
            seen = Observation(0, self.now, self.size, self.hosts, report=self.report)
            decision = decide(self.config, seen, self.state)
            self.state, self.size = decision.state, decision.size
            self.now, self.left = self.now + 60, self.left - 60 * self.speed * len(self.hosts)
        return Outlook.from_stored(self.state.outlook)


def test_a_fleet_at_the_estimated_speed_is_left_alone():
    outlook = (fleet := Fleet(1)).after(60)
    assert (fleet.size, fleet.state.retiring, outlook.late) == (GroupSize(4, 4, 1), {}, 0)
    assert outlook.finish == pytest.approx(BOOT + 11_000, abs=30)


def test_a_slow_fleet_grows_once_it_is_measured_and_its_stop_comes_forward():
    fleet = Fleet(0.5, budget=200)
    assert fleet.after(2).hosts == 4
    stop = fleet.state.stop_scheduled
    assert (fleet.after(5).late, fleet.size) == (0, GroupSize(9, 9, 1))
    assert fleet.state.stop_scheduled < stop / 2


def test_a_fast_fleet_drains_a_spot_host_and_only_after_a_while():
    fleet = Fleet(2)
    assert fleet.after(19).hosts == 4
    assert fleet.after(2).hosts == 3
    assert (list(fleet.state.retiring), fleet.size.desired) == (["i-1"], 4)


def test_at_its_largest_size_it_says_what_it_would_take():
    fleet = Fleet(0.5, most=5)
    assert not fleet.after(4).late
    said = fleet.after(2).warning("j", "--region r")
    assert fleet.size.desired == 5
    assert said.endswith("it would take 8 hosts: infer-cli scale j 8 --region r")


def test_it_buys_no_boots_with_a_budget_that_cannot_finish_and_names_one_that_can():
    outlook = (fleet := Fleet(0.5, budget=60)).after(6)
    assert (fleet.size.desired, outlook.late) == (4, 1)
    assert f"extend j --budget {outlook.budget_needed:.2f}" in outlook.warning("j", "")
    fleet.config = fleet.config.updated({"budget": outlook.budget_needed})
    assert (fleet.after(1).late, fleet.size.desired) == (0, 9)


def test_hosts_that_never_launch_are_not_counted_on():
    fleet = Fleet(0.5)
    assert not fleet.after(10).late
    assert "AWS has not launched them" in fleet.after(8).warning("j", "")


def test_no_host_is_added_that_would_boot_after_the_last_row():
    fleet = Fleet(0.5, left=1200)
    fleet.now = DUE - 300
    outlook = fleet.after(6)
    assert (fleet.size.desired, outlook.late, outlook.hosts_needed) == (4, 1, 0)


@pytest.mark.parametrize("speed", [0.5, 2])
def test_scale_has_the_last_word(speed):
    fleet = Fleet(speed, changes={"hosts": 4, "scaled_at": 1})
    assert (fleet.after(30).late, fleet.size.desired) == (speed < 1, 4)
    assert not fleet.state.retiring


def test_a_batch_that_no_longer_reports_gets_no_more_hosts():
    (fleet := Fleet(1)).after(10)
    fleet.reports = False
    assert (fleet.after(220).late, fleet.size.desired) == (0, 4)


@pytest.mark.parametrize(
    "text", ["", "1 2 3", "2 1 1 1 1 1 1", "1 1 1 nan 1 1 1", "1 1 1 -1 1 1 1", "1 1 1 1 1 0 1"]
)
def test_a_damaged_report_is_ignored(text):
    assert Report.parse(text) is None


@pytest.mark.slow
def test_jobs_that_could_be_in_time_are_and_none_passes_its_cap():
    seen = figures(range(200))
    assert seen["could, and did"] >= 0.95 * seen["could"], seen
    assert seen["passed the cap"] == seen["passed the most hosts"] == 0, seen
    assert seen["turned more than twice"] == 0, seen
    assert seen["late, and warned with a quarter of the time left"] >= 0.8 * seen["late"], seen
    assert seen["in time, and warned"] <= 0.03 * seen["jobs"], seen
    events = ("grew from one host", "dropped hosts", "lost a Spot host", "late")
    assert all(seen[event] >= 5 for event in events), seen
