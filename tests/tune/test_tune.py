"""The search, against speeds that we choose, and what is remembered of it."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import BadInput, Options, make_plan, paths
from infer_cli.api import results_store
from infer_cli.api.measure.tune import to_try
from infer_cli.catalog.prices import snapshot
from infer_cli.engines.llamacpp import ENGINE
from infer_cli.engines.tuning import Started
from infer_cli.model_files.lookup import look_up
from infer_cli.planning.measured import Measurement, Subject
from infer_cli.planning.quote import make_quote
from infer_cli.planning.recommend import Chooser
from infer_cli.reporting import Reporter
from infer_cli.runtime.agent import topology
from infer_cli.tune.search import OutOfTime, Search
from infer_cli.userdata.files import host_files

tuning = ENGINE.tuning
BASE = ["llama-server", "--parallel", "4", "--kv-unified-per-slot", "8192", "--offline"]
SEVENTY = Subject("r1-distill-70b", "llama.cpp", "Q4_0", "c8g.16xlarge")
STORED = {
    "tuned": """{"version": 1, "entries": [{"subject": {"model": "r1-distill-70b",
        "engine": "llama.cpp", "quant": "Q4_0", "instance_type": "c8g.16xlarge"},
        "settings": "parallel=24,threads=48"}]}""",
    "measured": """{"version": 1, "entries": [{"subject": {"model": "r1-distill-70b",
        "engine": "llama.cpp", "quant": "Q4_0", "instance_type": "c8g.16xlarge"}, "parallel": 4,
        "concurrency": 1, "input_tokens": 200, "output_tokens": 100, "requests_per_minute": 3.5,
        "prompt_tokens_per_second": null, "generation_tokens_per_second": 8.0, "timestamp": 5}]}""",
}


def started(settings, own=(), nodes=2):
    words = tuning.words(settings, 8192)
    return Started([*BASE, *words, *own], words, list(own), 64, nodes)


def search(speed, goal="throughput", most_slots=64):
    found = Search(
        {}, lambda settings: speed(tuning.in_force(started(settings).command, 64)), tuning.spell
    )
    found.run(
        tuning.worth_trying(goal, started({})),
        lambda knob, best: tuning.ways(knob, started(best), lambda slots: slots <= most_slots),
    )
    return found


def store(name, text):
    paths.write_private(paths.home() / f"{name}.json", text)


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_real_gains_through_noise(seed):
    chance = random.Random(seed)

    def speed(now):
        slots = min(int(now["parallel"]), 16) ** 0.5
        threads = {"64": 1, "56": 1.2, "48": 1.4}.get(now["threads"], 0.9)
        return slots * threads * (1.3 if now["flash-attn"] == "off" else 1) * chance.gauss(1, 0.01)

    found = search(speed)
    assert tuning.spell(found.best) == "parallel=16,flash-attn=off,threads=48,threads-batch=64"
    assert found.untried == []


def test_it_turns_repacking_off_where_that_is_faster():
    found = search(lambda now: 1.5 if now["repack"] == "off" else 1)
    assert tuning.words(found.best, 8192) == ["--no-repack"]
    own = started({}, own=["-nr"])
    assert tuning.in_force(own.command, 64)["repack"] == "off"
    assert "repack" not in tuning.worth_trying("throughput", own)


@pytest.mark.parametrize("drift", [0, 0.05, -0.002])
def test_neither_noise_nor_drift_chooses(drift):
    changed = 0
    for seed in range(40):
        chance, clock = random.Random(seed), iter(range(10**6))
        found = search(lambda _, r=chance, t=clock: chance_of(r, next(t) * drift))
        changed += bool(found.best)
    assert changed <= 4


def chance_of(chance, drifted):
    return (1 + drifted) * chance.gauss(1, 0.02)


def test_what_fails_or_does_not_fit_is_not_chosen_and_time_ends_the_search():
    runs = []

    def speed(now):
        runs.append(now)
        if now["ubatch-size"] != "512":
            raise OutOfTime
        return None if now["flash-attn"] == "off" else int(now["parallel"])

    found = search(speed, most_slots=8)
    assert found.best == {"parallel": "8"}
    assert found.failed == ["parallel=8,flash-attn=off"]
    assert found.untried == ["ubatch-size", "batch-size", "threads"]
    assert max(int(now["parallel"]) for now in runs) == 8


def test_the_user_s_own_settings_and_a_fleet_s_slots_are_left_alone():
    own = started({}, own=["-t", "8", "--flash_attn=on", "-ctk", "q8_0"], nodes=1)
    assert set(to_try(tuning, "throughput", own, is_fleet=True)) == {
        *("repack", "kv-unified", "threads-batch", "ubatch-size", "batch-size")
    }
    assert set(to_try(tuning, "throughput", started({}), is_fleet=False)) == set(tuning.patterns)
    assert "parallel" not in to_try(tuning, "latency", started({}), is_fleet=False)


@given(
    st.fixed_dictionaries(
        {},
        optional={k: st.from_regex(v, fullmatch=True) for k, v in tuning.patterns.items()},
    )
)
def test_settings_survive_being_spelled_and_being_run(settings):
    assert tuning.parse(tuning.spell(settings)) == settings
    assert tuning.settings_of(started(settings)) == settings


@pytest.mark.parametrize(
    "text", ["cache-type-k=q4_0", "threads=8 --tools all", "threads", "threads=0"]
)
def test_only_settings_that_keep_the_answers_are_taken(text):
    with pytest.raises(BadInput, match="is not a setting"):
        make_plan(Options(tuned=text))


def test_remembered_settings_reach_a_host_of_that_type_and_keep_its_context():
    store("tuned", STORED["tuned"])

    def recalled(**asked):
        saved, chooser = results_store.tunings(Reporter()), Chooser(snapshot(), None)
        return make_quote(look_up(Options(**asked)), chooser, None, saved).plan

    plan, usual = recalled(), make_plan(Options())
    assert (plan.serving.parallel, plan.serving.weights_id) == (24, usual.serving.weights_id)
    assert json.loads(host_files(plan)[0].text)["tuned"] == {"c8g.16xlarge": "--threads 48"}
    for asked in ({"context": 32768}, {"parallel": 2}):
        assert recalled(**asked).serving == make_plan(Options(**asked)).serving
        assert recalled(**asked).tuned == ("--threads", "48")
    others = ({"tuned": "none"}, {"instance_type": "c8g.24xlarge"}, {"reserve_cores": 32})
    assert [recalled(**asked).tuned for asked in others] == [()] * 3
    placed = topology.variables(topology.Placement([0, 1], [0], False), "--threads 1")
    assert placed["TUNING"].endswith("--numa numactl --threads 1")


def test_version_1_of_the_measurements_opens():
    store("measured", STORED["measured"])
    assert results_store.measurements(Reporter()) == [
        Measurement(SEVENTY, 4, 1, 200, 100, 3.5, None, 8.0, 5)
    ]


@pytest.mark.parametrize("text", ["", "[]", STORED["measured"].replace("3.5", "0")])
def test_a_damaged_file_stops_no_plan(cli, text):
    store("measured", text)
    assert "measured.json is damaged" in cli("plan", "--offline").err


def test_a_damaged_file_is_set_aside_and_a_newer_one_is_left_alone():
    store("tuned", "{")
    results_store.save_tuning(SEVENTY, "threads=8", Reporter())
    assert results_store.tunings(Reporter())[SEVENTY] == {"threads": "8"}
    assert (paths.home() / "tuned.damaged").read_text() == "{"
    store("tuned", '{"version": 2}')
    results_store.save_tuning(SEVENTY, None, Reporter())
    assert (paths.home() / "tuned.json").read_text() == '{"version": 2}'
