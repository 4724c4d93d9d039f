"""The sizes that a deadline may give a fleet."""

import math

import pytest

from infer_cli.catalog.prices import snapshot
from infer_cli.config.options import Options
from infer_cli.errors import BadInput
from infer_cli.model_files.lookup import look_up
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.quote import Demand, make_quote
from infer_cli.planning.recommend import Chooser
from tests.rig.deadlines import predict


@pytest.fixture(autouse=True)
def _steady_speed(monkeypatch):
    predict(monkeypatch, row_seconds=3.5)


class Quotas:
    def __init__(self, on_demand, spot):
        self.room = {False: on_demand, True: spot}

    def hosts_allowed(self, instance, spot):
        return self.room[spot]


def hosting(room=(math.inf, math.inf), keeps=False, concurrency=None, rows=1, **options):
    job = WorkloadEstimate(rows, 800, 150, 4 * 3600, concurrency=concurrency)
    chooser = Chooser(snapshot(), "us-east-1", Quotas(*room), lambda _: job)
    asked = look_up(Options(model="r1-distill-8b", host="graviton", **options))
    return make_quote(asked, chooser, Demand(chooser.job_for, True, keeps), {}).plan.aws


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({}, (1, 1, 4)),
        ({"room": (1, 1)}, (1, 1, 2)),
        ({"room": (3, 0)}, (1, 1, 3)),
        ({"room": (3, 0), "no_fallback": True}, (1, 1, 1)),
        ({"hosts": 3}, (3, 3, 3)),
        ({"hosts": 3, "max_hosts": 20}, (3, 3, 20)),
        ({"max_hosts": 20, "room": (2, 5)}, (1, 1, 7)),
        ({"on_demand": 3}, (3, 3, 12)),
    ],
)
def test_the_range_keeps_to_the_options_and_the_quotas(given, sizes):
    found = hosting(**given)
    assert (found.sizes.least, found.first_hosts, found.largest.hosts) == sizes
    assert found.fleet.least_hosts is None  # load does not scale it too


@pytest.mark.parametrize("given", [{"keeps": True}, {"concurrency": 4}, {"webui": True}])
def test_a_host_that_more_could_not_help_or_would_outlast_the_batch_stays_single(given):
    found = hosting(**given)
    assert (found.sizes, found.fleet) == (None, None)


def test_it_does_not_shrink_under_a_chosen_lifetime():
    free, held = hosting(rows=20_000), hosting(rows=20_000, ttl="3h")
    assert (free.sizes.least, held.sizes.least) == (1, free.first_hosts)
    assert free.first_hosts > 2


def test_a_limit_below_the_estimate_is_refused():
    with pytest.raises(BadInput, match=r"needs about \d+ hosts, not 2"):
        hosting(rows=20_000, max_hosts=2)
