"""`bench`, against servers whose behaviour we choose."""

import json
import random
import re
import threading
from pathlib import Path

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.api import results_store
from infer_cli.bench import prompts, report, statistics, suites
from infer_cli.bench.load import Load, LoadResult
from infer_cli.bench.prompts import RequestShape
from infer_cli.bench.runs import BenchSubject, Case, Run, cases_for
from infer_cli.bench.statistics import Timing
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.reporting import Reporter
from tests.rig.llm import Llm

GRAVITON = BenchSubject(
    "g", "r1-distill-70b", "llama.cpp", "Q4_0", "c8g.16xlarge", 1, "on-demand", 3.6, 4
)


class Counting(Llm):
    """A word is two tokens, and its template adds nine. Half of a reply is reasoning."""

    def __init__(self):
        super().__init__()
        self.owner, self.reply = "llamacpp", self.counted
        self.unknown, self.most, self.usage = (), 10**6, True
        self.fails = lambda number: False

    def counted(self, request, prompt):
        body = next(b for b in reversed(self.bodies) if b["messages"][0]["content"] == prompt)
        if set(body) & set(self.unknown):
            return request.send(400, {"error": {"message": "Unknown parameter"}})
        if self.fails(len(self.bodies)):
            return request.send(503, {"error": {"message": "<b>busy</b>"}})
        count = min(body.get("max_tokens") or body["max_completion_tokens"], self.most)
        deltas = [{"reasoning_content" if n < count / 2 else "content": "x"} for n in range(count)]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]})
        usage = {"prompt_tokens": 9 + 2 * len(prompt.split()), "completion_tokens": count}
        chunks += [{"choices": [], "usage": usage}] * self.usage
        text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return request.send(200, text, Content_Type="text/event-stream")


@pytest.fixture
def server():
    with Counting() as made:
        yield made


@pytest.fixture
def bench(cli, server):
    return lambda *words, **how: cli("bench", "--endpoint", f"{server.url}/v1", *words, **how)


def run_of(served, shape, concurrency, first, each, count=8, **more):
    sample = Timing(first, each, *shape[:2], wanted_tokens=shape[1])
    outcome = LoadResult([sample] * count, each * count / concurrency)
    return Run(
        served, Case(RequestShape(*shape), concurrency, count, **more), outcome, 1_800_000_000
    )


@given(st.lists(st.floats(0.01, 500), min_size=2, max_size=60), st.integers(0, 5))
def test_statistics_are_those_of_numpy_over_the_successes(values, failures):
    records = [dict.fromkeys(statistics.METRICS, v) | {"error_code": None} for v in values]
    records += [dict.fromkeys(statistics.METRICS, 10**6) | {"error_code": -100}] * failures
    found = statistics.results(records, seconds=30)
    for share in statistics.PERCENTILES:
        wanted = numpy.percentile(values, share)
        assert found[f"results_ttft_s_quantiles_p{share}"] == pytest.approx(wanted)
    assert found["results_ttft_s_stddev"] == pytest.approx(numpy.std(values, ddof=1), abs=1e-9)
    assert found["results_num_completed_requests_per_min"] == pytest.approx(2 * len(values))
    assert found["results_mean_output_throughput_token_per_s"] == pytest.approx(sum(values) / 30)
    assert found["results_error_rate"] == failures / len(records)
    assert found["results_error_code_frequency"] == (
        f"{{-100.0: {failures}}}" if failures else "{}"
    )
    assert len(found) == 67


def test_a_run_s_rates_and_costs():
    found = run_of(GRAVITON, (200, 101), 4, first=2, each=12).summary
    assert (found["prompt_tokens_per_s"], found["generation_tokens_per_s"]) == (100, 10)
    assert found["results_inter_token_latency_s_mean"] == pytest.approx(12 / 101)
    assert found["results_num_completed_requests_per_min"] == 20
    assert found["usd_per_1000_requests"] == pytest.approx(3)
    assert found["usd_per_million_output_tokens"] == pytest.approx(3000 / 101)


def test_a_sweep_has_the_lengths_asked_for_and_no_prompt_twice(bench, server):
    words = ("--input-tokens", 301, "--output-tokens", 20, "--requests", 6, "--concurrency", "3,1")
    runs = bench(*words, "--usd-per-hour", 2, "--json").json["runs"]
    assert [run["num_concurrent_requests"] for run in runs] == [1, 3]
    for run in runs:
        assert (run["model"], run["name"], run["engine"]) == ("m", "m_301_20_summary", "llama.cpp")
        assert (
            run["results_number_input_tokens_min"] == run["results_number_input_tokens_max"] == 301
        )
        assert run["results_number_output_tokens_mean"] == 20
        assert (run["results_num_completed_requests"], run["short_replies"]) == (6, 0)
        assert run["usd_per_1000_requests"] == pytest.approx(2 * run["seconds"] / 3600 * 1000 / 6)
    bench(*words)
    assert len({" ".join(prompt.split()[:5]) for prompt in server.prompts}) == len(server.prompts)
    assert all(body["ignore_eos"] and body["min_tokens"] for body in server.bodies)
    assert results_store.measurements(Reporter()) == []


def test_as_many_run_at_once_as_were_asked_for_and_on_every_host():
    together = threading.Barrier(4, timeout=30)
    with Counting() as one, Counting() as two:
        load = Load([Client(Endpoint(f"{host.url}/v1", "", "m")) for host in (one, two)])
        one.fails = two.fails = lambda _: together.wait() < 0
        samples = load.run(RequestShape(60, 4), 8, 4).samples
    assert [sample.error_code for sample in samples] == [None] * 8
    assert (len(one.bodies), len(two.bodies)) == (2 + 4, 1 + 4)


@pytest.mark.parametrize("unknown", [["ignore_eos"], ["max_tokens"]])
def test_a_server_that_cannot_be_held_to_a_length_is_measured_and_said_to_be(
    bench, server, unknown
):
    server.unknown, server.most, server.usage = unknown, 6, False
    result = bench("--output-tokens", 50, "--concurrency", 1, "--json")
    (run,) = result.json["runs"]
    assert (run["short_replies"], run["results_number_output_tokens_mean"]) == (4, 6)
    assert "4 of 4 replies were shorter" in result.err
    assert "counts no tokens" in result.err


def test_failures_are_counted_and_the_page_stands_alone(bench, server):
    server.fails = lambda number: number in (4, 5)
    result = bench("--concurrency", "1,2", "--model", "<script>m", "--report", "r.html", "--json")
    assert result.json["runs"][0]["results_error_code_frequency"] == "{503.0: 2}"
    page = Path("r.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 4
    assert "&lt;b&gt;busy" in page
    assert not re.search(r"<script|<b>|<link|\bsrc=|\bhref=|url\(", page)

    server.fails = lambda number: number > 12
    assert "Every request failed" in bench("--concurrency", 1, "--report", "r.html", code=1).err
    assert "fails a small request: HTTP 503" in bench(code=1).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--suite", "gpu", "--input-tokens", 5], "A suite has its own"),
        (["--concurrency", "1,x"], "from 1 to 1024, not 'x'"),
        (["--concurrency", "0"], "from 1 to 1024, not '0'"),
        (["--input-tokens", 50, "--shared-tokens", 50], "must be fewer"),
        (["--report", "absent/r.html"], "cannot be written"),
        (["--input-tokens", 10**6, "--requests", 100], "Lower --requests"),
    ],
)
def test_mistakes_send_nothing(bench, server, words, message):
    assert message in bench(*words, code=2).err
    assert server.bodies == []


@pytest.mark.parametrize(
    ("suite", "shapes", "published"),
    [
        ("graviton", [(40, 100), (200, 100), (200, 150), (800, 150)], {4.5, 3.03, 2.36, 2}),
        ("gpu", [(37, 3), (3446, 63), (41, 400), (40, 635)], {0.11, 1180.22, 17.84, 0.06, 105.3}),
        ("epyc", [(40, 128)], {1.4, 1.9, 2.05}),
    ],
)
def test_each_suite_stands_beside_its_source(bench, suite, shapes, published):
    found = bench("--suite", suite, "--requests", 1, "--json").json
    assert [(r["mean_input_tokens"], r["mean_output_tokens"]) for r in found["runs"]] == shapes
    assert published <= {row["published"] for row in found["published"]}
    for row in found["published"]:
        assert row["measured"] > 0
        assert {"model", "perhaps hardware"} <= set(row["differs"])
    assert "OURS DIFFERS IN" in bench("--suite", suite, "--requests", 1).out


def test_the_published_deployment_itself_differs_in_nothing():
    runs = [run_of(GRAVITON, (200, 100), n, first=2, each=15) for n in (1, 4)]
    rows = suites.compare("graviton", runs)
    assert [(row.measured, row.differs) for row in rows[:2]] == [(None, []), (4, [])]


def test_default_sweeps_fill_every_host():
    def levels(served, asked=(), requests=None):
        cases = cases_for(served, [(None, RequestShape(9, 9))], asked, requests)
        return [(case.concurrency, case.requests) for case in cases]

    assert levels(GRAVITON._replace(parallel=16, hosts=3)) == [(1, 4), (12, 24), (48, 96)]
    assert levels(GRAVITON, [2, 8, 16], 5) == [(2, 5), (5, 5)]


def test_ragged_requests_share_their_instruction_and_keep_their_means():
    made = prompts.requests(
        RequestShape(500, 40, 300), 16, prompts.Ruler(0, 1), random.Random(1), True
    )
    assert len({tuple(request.text.split()[:300]) for request in made}) == 1
    assert len({request.text.split()[300] for request in made}) == 16
    assert {request.output_tokens for request in made} > {31, 49}
    assert sum(request.output_tokens for request in made) == 16 * 40


@given(st.floats(1e-4, 1e7))
def test_an_axis_holds_its_highest_value(highest):
    ticks = report.ticks(highest)
    assert ticks[-2] < highest * 1.000001
    assert highest <= ticks[-1] * 1.000001
    assert len(ticks) <= 7


def test_plan_uses_what_was_measured_on_that_host_alone(cli):
    served = GRAVITON._replace(parallel=cli("up", "--dry-run", "--json").json["parallel"])
    slots = served.parallel
    runs = [
        run_of(served, (200, 101), 1, first=2, each=12),
        run_of(served._replace(hosts=2), (200, 100), 2 * slots, 9, each=4 * slots, count=4 * slots),
    ]
    results_store.add_measurements([run.measurement() for run in runs * 2], Reporter())
    assert len(results_store.measurements(Reporter())) == 2

    def option(instance, *job):
        words = ("--instance-type", instance, "--engine", "llama.cpp", "--quant", "Q4_0", *job)
        return cli("plan", "--offline", *words, "--json").json["options"][0]

    found = option("c8g.16xlarge", "--input-tokens", 210, "--output-tokens", 100)
    assert (found["output_tokens_per_second"], found["input_tokens_per_second"]) == (10, 100)
    assert found["output_tokens_per_second_at_full_load"] == 50
    assert (found["requests_per_minute"], found["basis"]) == (15, "measured")
    other = option("c8g.16xlarge", "--input-tokens", 800, "--output-tokens", 100)
    assert other["requests_per_minute"] == 6
    assert other["figures"]["requests_per_minute"]["basis"] == "estimated"
    assert option("c8g.24xlarge")["basis"] == "estimated"
    assert "10.0+" in cli("plan", "--offline", "--all", "--instance-type", "c8g.16xlarge").out
    assert run_of(served, (200, 100), 1, 2, 12, threads=8).measurement() is None
