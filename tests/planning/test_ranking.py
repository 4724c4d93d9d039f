import json
import os
import subprocess
import sys

import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.catalog.hosts import instance_types
from infer_cli.catalog.models import models
from infer_cli.catalog.prices import snapshot
from infer_cli.cli.main import COMMANDS
from infer_cli.engines import ENGINES, llamacpp
from infer_cli.planning import fit
from tests.rig.command import ROOT

EMAILS = ("--requests", 6000, "--input-tokens", 800, "--output-tokens", 150)
GRAVITON = ("--instance-type", "c8g.16xlarge", "--engine", "llama.cpp", "--quant", "Q4_0")


@pytest.fixture
def plan(cli):
    return lambda *words, code=0: cli("plan", "--offline", "--json", *words, code=code).json


def test_a_month_of_the_reference_host(plan):
    found = plan(*GRAVITON)
    (option,) = found["options"]
    kinds = ("", "savings_plan_1y_", "savings_plan_3y_")
    assert [round(option[f"{kind}usd_per_month"]) for kind in kinds] == [1863, 1336, 819]
    assert found["prices"] == {
        "source": "snapshot",
        "region": "us-east-1",
        "as_of": snapshot().as_of,
    }


def test_the_70b_on_one_l40s(plan):
    on_one = ("--instance-type", "g6e.xlarge", "--context")
    assert {o["quant"] for o in plan(*on_one, 4096)["options"]} == {"AWQ", "Q4_K_M"}
    for refused in plan(*on_one, 131072, code=2)["rejected"]:
        if largest := refused["largest_context"]:
            same = ("--engine", refused["engine"], "--quant", refused["quant"], *on_one)
            assert f"{largest:,}" in refused["reason"]
            assert plan(*same, largest)["options"]
            assert not plan(*same, largest + 256, code=2)["options"]
        assert bool(largest) == (refused["quant"] in ("AWQ", "Q4_K_M"))


def test_the_671b_at_16_bits_needs_the_largest_hosts(plan):
    found = plan("--model", "r1-671b", "--quant", "BF16")
    assert {instance_types()[o["instance_type"]].memory_gib for o in found["options"]} == {1536}


def test_every_type_is_ranked_or_refused_and_estimates_have_ranges(plan):
    found = plan("--model", "r1-distill-8b")
    options = found["options"]
    assert {o["instance_type"] for o in options + found["rejected"]} == set(instance_types())
    costs = [o["usd_per_million_output_tokens"] for o in options]
    assert costs == sorted(costs)
    assert min(o["vcpus"] for o in options if o["host"] != "gpu") == 2
    for option in options:
        for name, figure in option["figures"].items():
            assert figure["basis"] == "estimated"
            assert figure["low"] < option[name] < figure["high"]


def test_what_is_ranked_is_what_up_would_start(plan):
    for option in plan("--model", "r1-distill-32b")["options"][::23]:
        chosen = {key: option[key] for key in ("instance_type", "engine", "quant")}
        made = make_plan(Options(model="r1-distill-32b", **chosen))
        assert (made.serving.context, made.serving.parallel, made.memory_needed_gib) == (
            *(option[key] for key in ("context", "parallel", "memory_needed_gib")),
        )
        everything = option["usd_per_hour"] + option["extras_usd_per_hour"]
        assert made.usd_per_hour == pytest.approx(everything, abs=1e-3)


@pytest.mark.parametrize(
    ("engine", "words", "tokens", "gib"),
    [
        ("llama.cpp", (), 8192, 2.5),
        ("llama.cpp", ("-ctk", "q8_0", "--cache-type-v=q8_0"), 8192, 2.5 * 34 / 64),
        ("llama.cpp", ("-ctk", "q4_0"), 8192, 1.25 + 1.25 * 18 / 64),
        ("vllm", ("--kv_cache_dtype", "fp8_e4m3"), 8192, 1.25),
        ("ollama", ("OLLAMA_KV_CACHE_TYPE=q8_0",), 8192, 2.5),
        ("ollama", ("OLLAMA_KV_CACHE_TYPE=q4_0", "OLLAMA_FLASH_ATTENTION=1"), 4096, 1.25 * 18 / 64),
    ],
)
def test_the_70bs_cache(engine, words, tokens, gib):
    weights = next(iter(models()["r1-distill-70b"].engines[engine].values()))
    assert fit.Requirements(ENGINES[engine], weights, arguments=words).cached_gib(tokens) == gib


@pytest.mark.parametrize(("engine", "more"), [("llama.cpp", 7.5), ("ollama", 7.5), ("vllm", 0)])
def test_slots_have_a_cache_each_except_in_vllms_pool(engine, more):
    one, four = (make_plan(Options(engine=engine, context=8192, parallel=n)) for n in (1, 4))
    assert four.memory_needed_gib - one.memory_needed_gib == pytest.approx(more, abs=0.2)


def test_vllms_pool_limits_how_many_long_requests_run_together(plan):
    def at_once(tokens):
        job = ("--input-tokens", tokens, "--output-tokens", 100)
        return plan("--instance-type", "g6e.xlarge", "--engine", "vllm", *job)["options"][0][
            "at_once"
        ]

    assert [at_once(tokens) for tokens in (100, 3900, 7900)] == [57, 2, 1]


def test_each_of_four_requests_gets_the_whole_context():
    settings = make_plan(Options(engine="llama.cpp", context=8192, parallel=4)).engine_settings
    command = llamacpp.server_command(settings, binary="b", model_file="m", key_file="k", port=1)
    assert command[command.index("--ctx-size") + 1] == "32768"


def test_weights_must_fit_the_disk():
    request = fit.Requirements(llamacpp.ENGINE, make_plan(Options()).weights)
    room = fit.Room("it", usable_gib=500, disk_gb=30)
    assert request.best_in(room) is None
    assert request.refusal(room) == ("needs 40.1 GB of disk, and it has 30.0 GB", None)


def test_the_published_job_takes_fifty_hours(plan):
    (option,) = plan(*GRAVITON, *EMAILS, "--parallel", 1)["options"]
    assert (option["requests_per_minute"], option["hosts"]) == (2, 1)
    assert option["figures"]["requests_per_minute"]["basis"] == "published"
    assert option["hours"] == pytest.approx(50 + option["seconds_to_ready"] / 3600, abs=0.01)
    assert option["usd_total"] == pytest.approx(option["hours"] * 2.5922, abs=0.1)


def test_a_published_speed_is_shown_only_for_its_own_setup(plan):
    def alone(*words):
        option = plan("--model", "llama-3.3-70b", "--engine", "ollama", *words)["options"][0]
        return option["basis"], round(option["usd_per_million_output_tokens_alone"])

    assert alone("--instance-type", "g6e.xlarge") == ("published", 35)
    assert alone("--instance-type", "g6e.2xlarge")[0] == "estimated"


def test_a_deadline_sets_the_hosts_and_every_host_pays_for_its_boot(plan):
    (slow,), (quick,) = (
        plan(*GRAVITON, *EMAILS, "--parallel", 1, "--deadline", by)["options"]
        for by in ("9h", "1h")
    )
    assert (slow["hosts"], quick["hosts"]) == (8, 71)
    assert slow["hours"] * 1.25 <= 9
    assert quick["hours"] <= 1
    assert quick["usd_total"] > slow["usd_total"] * 1.1
    assert (
        "miss the deadline"
        in plan(*GRAVITON, *EMAILS, "--deadline", "5m", code=2)["rejected"][0]["reason"]
    )


def test_a_long_job_gets_the_context_that_it_needs(plan):
    options = plan("--input-tokens", 20000, "--output-tokens", 500)["options"]
    assert min(option["context"] for option in options) == 20736


def test_a_region_without_a_type_rules_it_out(plan):
    found = plan("--region", "eu-west-1", "--host", "gpu", "--model", "r1-distill-8b")
    assert "g6e.xlarge" not in {option["instance_type"] for option in found["options"]}
    assert "eu-west-1 does not offer it." in {refused["reason"] for refused in found["rejected"]}


def test_cheapest_takes_the_first_and_a_dear_default_says_so(cli, plan):
    best = plan()["options"][0]
    taken = cli("up", "--cheapest", "--dry-run", "--json")
    assert [taken.json[key] for key in ("instance_type", "engine", "quant")] == [
        best[key] for key in ("instance_type", "engine", "quant")
    ]
    assert make_plan(Options(cheapest=True)).instance_type == best["instance_type"]
    assert make_plan(Options(cheapest=True, host="epyc")).aws.host == "epyc"
    (hint,) = cli("up", "--dry-run").err.splitlines()
    assert f"--cheapest takes {best['instance_type']}" in hint
    assert taken.err == cli("up", "--dry-run", "--host", "gpu").err == ""
    with pytest.raises(BadInput, match="Nothing can serve"):
        make_plan(Options(model="r1-671b", quant="BF16", host="gpu", cheapest=True))


def test_this_machine_is_planned_too(cli, plan):
    options = plan("--model", "smollm2-135m", "--local", "--context", 1024)["options"]
    assert {(o["instance_type"], o["context"]) for o in options} == {("local", 1024)}
    assert "this machine has" in cli("plan", "--model", "r1-671b", "--local", code=2).err


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["--model", "r1-distil-70"], "Did you mean r1-distill-70b"),
        (["--model", "qwen3-8b", "--model", "qwen3-32b"], "--model is given 2 times"),
        (["--regions", "eu-west-9"], "Did you mean eu-west-"),
        ([*EMAILS, "--shared-tokens", 801], "Give at most 800"),
        (["--instance-type", "c8g.16xlarg"], "Did you mean c8g.16xlarge"),
        (["--quant", "Q4_KM"], "Did you mean Q4_K_M"),
        (["--requests", 5], "--input-tokens and --output-tokens together"),
        ([*EMAILS, "--deadline", "soon"], "not a deadline"),
        ([*EMAILS, "--deadline", "0h"], "must be longer than 0h"),
        ([*EMAILS, "--context", 512], "does not fit in a context of 512"),
    ],
)
def test_mistakes(cli, words, told):
    assert told in cli("plan", "--offline", *words, code=2).err


def test_every_instance_type_has_a_price():
    assert set(snapshot().on_demand) == set(instance_types())


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["plan"], "aws_cdk boto3 botocore httpx numpy paramiko psutil rattler urllib.request"),
        (["--help"], "dataclasses infer_cli.planning rich"),
    ],
)
def test_with_no_login_little_is_loaded(words, unwanted):
    program = (
        f"import sys; from infer_cli.cli.main import run; assert not run({json.dumps(words)});"
        f"sys.exit(sorted({set(unwanted.split())} & set(sys.modules)) or 0)"
    )
    bare = {k: v for k, v in os.environ.items() if k != "AWS_ACCESS_KEY_ID"}
    assert subprocess.run([sys.executable, "-c", program], env=bare).returncode == 0


def test_every_command_has_help_and_a_place_in_the_manual(cli):
    manual = (ROOT / "docs/commands.md").read_text()
    for name in COMMANDS:
        assert cli(name, "--help").out.startswith(f"Usage: infer-cli {name} ")
        assert f"| `{name}" in manual
    assert "Did you mean plan?" in cli("plna", code=2).err
