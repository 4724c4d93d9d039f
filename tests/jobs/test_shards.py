import heapq

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.protocol.reply import Outcome
from infer_cli.batch.protocol.request import Request, Row
from infer_cli.config.values import check_name
from infer_cli.http.replies import CHAT, Reply
from infer_cli.jobs import progress, reports, shards, worker
from infer_cli.jobs.shards import ShardRow, Sizing

ROW = Row(Request(None, CHAT, {}), [], [])


def sizes(rows, sizing):
    return [s.rows for s in shards.cut((ShardRow(n, ROW, None) for n in range(rows)), rows, sizing)]


@pytest.mark.parametrize(("rows", "hosts", "seconds"), [(6000, 8, 30), (20_000, 100, 10)])
def test_a_shard_is_ten_minutes_and_the_hosts_finish_together(rows, hosts, seconds):
    cut = sizes(rows, Sizing(seconds, hosts, slots=4))
    assert (cut[0] * seconds, sum(cut)) == (600, rows)
    ends = [0] * hosts
    for size in cut:
        heapq.heapreplace(ends, ends[0] + size * seconds)
    assert max(ends) - min(ends) <= 2 * 4 * seconds


def test_long_rows_make_short_shards_and_count_for_more_of_the_work():
    long = ROW._replace(request=Request(None, CHAT, {"long": True}))
    entries = [ShardRow(n, long if n < 100 else ROW, None) for n in range(1100)]
    sizing = Sizing(10, 1, 2, weigh=lambda request: 6 if request.body else 0.5)
    loads = [shard.load for shard in shards.cut(entries, 1100, sizing)]
    assert (loads[0], loads[10]) == ((10, 60), (120, 60))
    assert reports.work_left(loads, {0}, [(0, 9, 0), (1, 5, 0)]) == (1100 - 90, len(loads) - 1)


outcomes = st.none() | st.builds(
    Outcome,
    st.none()
    | st.builds(Reply, st.just(200), st.dictionaries(st.text(), st.text(), max_size=2), st.none()),
    st.none() | st.just("empty"),
    st.text(),
)


@given(st.lists(st.tuples(st.text(st.characters()), outcomes), min_size=1), st.integers(1, 5))
def test_rows_and_outcomes_come_back_as_they_went(pairs, slots):
    entries = [
        ShardRow(n, ROW._replace(cells=[text]), known) for n, (text, known) in enumerate(pairs)
    ]
    cut = shards.cut(entries, sum(not e.outcome for e in entries), Sizing(1000, 2, slots))
    assert [entry for shard in cut for entry in shards.entries_in(shard.data)] == entries
    known = {entry.number: entry.outcome for entry in entries if entry.outcome}
    assert shards.outcomes_in(shards.pack_outcomes(known)) == known


def test_a_shard_is_sent_again_unless_it_is_done_or_freshly_claimed():
    assert worker.unattended(4, done={0}, claims={1: 100, 2: 99}, since=100) == [2, 3]


def test_progress_counts_each_row_once_and_goes_by_the_recent_pace():
    done, parts = {0: 0, 1: 5000, 2: 5100}, [(2, 9, 5000), (3, 4, 5100), (3, 9, 5150)]
    assert progress.rows_done([10] * 5, done, parts) == 40
    assert progress.rows_a_second([10] * 5, done, parts, now=5200) == 10 / 200


@given(st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", fullmatch=True))
def test_any_job_name_names_a_deployment_of_its_own(name):
    assert check_name(progress.deployment_name(name)) != progress.deployment_name(f"{name}.")
