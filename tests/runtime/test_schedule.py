"""Hours in a time zone, and what the guard makes of them."""

from datetime import datetime
from itertools import groupby
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import BadInput, Options, make_plan
from infer_cli.runtime.decisions import decide
from infer_cli.runtime.limits import GuardState
from infer_cli.runtime.observed import GroupSize, HostState, Observation
from infer_cli.runtime.power import DAYS, PowerCommand, Schedule
from tests.rig.deployments import OFFICE
from tests.rig.guard import config


def utc(text):
    return datetime.fromisoformat(f"2027-{text}+00:00").timestamp()


@pytest.mark.parametrize(
    ("text", "now", "opens"),
    [
        (OFFICE, "03-26 06:59", "03-26 07:00"),
        (OFFICE, "03-26 07:00", "03-29 06:00"),  # the clocks go forward in between
        (OFFICE, "10-29 12:00", "11-01 07:00"),
        ("Sun 02:30-09:00 Europe/Berlin", "03-27 12:00", "03-28 01:30"),  # there is no 02:30
        ("Sun 02:30-09:00 Europe/Berlin", "10-30 12:00", "10-31 00:30"),  # there are two
        ("Sun 02:30-09:00 Europe/Berlin", "10-31 00:31", "11-07 01:30"),
        ("sat-mon, wed 9:00-17:00 Asia/Kolkata", "01-05 00:00", "01-06 03:30"),
        ("daily 22:00-06:00 America/Argentina/Buenos_Aires", "01-05 00:00", "01-05 01:00"),
    ],
)
def test_the_next_opening(text, now, opens):
    assert Schedule.parse(text).next_opening(utc(now)) == utc(opens)


@given(
    st.sets(st.sampled_from(DAYS), min_size=1),
    st.lists(st.integers(4, 23), min_size=2, max_size=2, unique=True),
    st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Auckland"]),
    st.integers(int(utc("01-01 00:00")), int(utc("12-31 00:00"))),
)
def test_it_is_open_when_a_clock_in_its_zone_says_so(days, hours, zone, now):
    opens, closes = hours
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    today, yesterday = (DAYS[local.weekday() - back] in days for back in (0, 1))
    expected = today and opens <= local.hour < closes + 24 * (closes < opens)
    expected |= yesterday and local.hour < closes < opens
    schedule = Schedule.parse(f"{','.join(days)} {opens}:00-{closes}:00 {zone}")
    assert schedule.last_edge(now).opens == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Mon-Fri 08:00-18:00", "needs days, hours and a time zone"),
        ("Mon-Fri 08:00-18:00 CET", "needs days, hours and a time zone"),
        ("0 8 * * 1-5", "needs days, hours and a time zone"),
        ("Mon-Fri 08:00-24:30 UTC", "needs days, hours and a time zone"),
        ("Mon-Fri 08:00-18:00 Europe/Narnia", "is not a time zone"),
        ("Mo-Fr 08:00-18:00 UTC", "is not a day"),
        ("Mon 08:00-08:00 UTC", "hours are empty"),
    ],
)
def test_a_wrong_schedule_is_refused(text, said):
    with pytest.raises(BadInput, match=said):
        make_plan(Options(schedule=text))


def changes(text, first, hours, commands=()):
    """When its host comes and goes, in UTC. The host answers at once, and is never asked."""
    began, commands = utc(first), {utc(at): power for at, power in commands}
    settings, size, state = config()._replace(schedule=text), GroupSize(1, 1), GuardState()
    seen = []
    for now in range(int(began), int(began) + hours * 3600, 600):
        if now in commands:
            settings = settings._replace(command=PowerCommand(commands[now], now))
        hosts = [HostState("i-1", began, True, True, draining=True)] * size.desired
        state, size, *_ = decide(settings, Observation(began, now, size, hosts), state)
        assert not state.stopped
        seen.append((size.desired, now))
    starts = [next(run) for _, run in groupby(seen, lambda pair: pair[0])][1:]
    return [f"{datetime.fromtimestamp(at, ZoneInfo('UTC')):%a %H:%M} {n}" for n, at in starts]


def test_whole_days_run_on_through_midnight():
    assert changes("Mon-Tue 00:00-24:00 UTC", "01-04 12:00", 48) == ["Wed 00:00 0"]


def test_a_command_holds_until_the_next_edge_and_an_hour_of_idleness_ends_a_start():
    commands = [("01-04 12:00", "off"), ("01-05 20:00", "on")]
    assert changes(OFFICE, "01-04 10:00", 40, commands) == [
        *("Mon 12:00 0", "Tue 07:00 1", "Tue 17:00 0"),
        *("Tue 20:00 1", "Tue 21:00 0"),
    ]


def test_one_deployed_outside_its_hours_runs_for_an_idle_hour():
    assert changes(OFFICE, "01-04 20:00", 12) == ["Mon 21:00 0", "Tue 07:00 1"]
