"""`plan`'s answer, and what `up` and `batch` say before they bill."""

import shlex
from pathlib import Path

import pytest

JOB = ("--requests", 2_000_000, "--input-tokens", 800, "--output-tokens", 150)


@pytest.fixture
def plan(cli):
    return lambda model, *words: cli("plan", "--offline", "--model", model, *words)


@pytest.mark.parametrize(
    ("model", "bedrock", "share"), [("llama-3.1-8b", 209, 0.5), ("llama-3.3-70b", 684, 1)]
)
def test_two_million_rows_beside_bedrock(plan, model, bedrock, share):
    found = plan(model, *JOB, "--json").json
    (alternative,) = found["alternatives"]
    assert (alternative["service"], alternative["usd_total"]) == ("bedrock", bedrock)
    assert found["recommended"]["usd_total"] == found["options"][0]["usd_total"] < bedrock * share


def test_the_answer_is_one_screen_and_its_command_runs(plan, cli):
    words = ("gpt-oss:20b", *JOB, "--deadline", "8h", "--region", "us-west-2", "--budget", 500)
    lines, best = plan(*words).out.splitlines(), plan(*words, "--json").json["recommended"]
    assert lines[0].startswith(f"Best for gpt-oss-20b: {best['hosts']} x {best['instance_type']}")
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    Path("INPUT").write_text('{"text": "a"}\n')
    command = shlex.split(best["command"].replace("OUTPUT", "out.csv"))[1:]
    ran = cli(*command, "--prompt", "{{ text }}", "--dry-run", "--json").json
    assert (ran["instance_type"], ran["budget_usd"]) == (best["instance_type"], 500)


def test_a_region_without_the_right_gpu_is_told_of_bedrock_and_of_other_regions(plan):
    said = plan("llama-3.3-70b", *JOB, "--region", "eu-west-1").out
    assert "Bedrock: it has no list price for llama-3.3-70b in eu-west-1." in said
    assert "Regions: in us-east-1, g7e.2xlarge would cost" in said
    found = plan("llama-3.3-70b", *JOB, "--regions", "eu-west-1,us-east-2", "--json").json
    assert {option["region"] for option in found["options"]} == {"eu-west-1", "us-east-2"}
    assert found["recommended"]["command"].endswith("--region us-east-2")


def test_a_makers_name_finds_the_entry_and_bedrock_may_lack_it(plan):
    found = plan("Qwen/Qwen3.6-35B-A3B", "--json").json
    assert (found["model"], found["alternatives"]) == ("qwen3.6-35b-a3b", [])
    sizes = {"parameters": 36e9, "active_parameters": 3e9, "cache_bytes_per_token": 20_480}
    assert found["architecture"] == sizes
    assert "Bedrock: it has no list price for" in plan("qwen3.6:35b").out


@pytest.mark.parametrize(("model", "saves"), [("llama-3.1-8b", True), ("qwen3.5-9b", False)])
def test_a_shared_prefix_saves_only_where_the_engine_reads_it_once(plan, model, saves):
    whole, shared = (
        plan(model, *JOB, "--shared-tokens", tokens, "--json").json["recommended"]["usd_total"]
        for tokens in (0, 700)
    )
    assert shared < 0.7 * whole if saves else shared == whole


def test_four_copies_do_four_times_the_work(plan):
    one, four = (
        plan("llama-3.1-8b", *JOB, "--instance-type", name, "--json").json["recommended"]
        for name in ("g6e.xlarge", "g6e.12xlarge")
    )
    assert four["requests_per_minute"] == pytest.approx(4 * one["requests_per_minute"], rel=0.01)


def test_the_recommendation_keeps_to_the_quotas_and_says_what_more_would_save(cli, cloud):
    cloud.account.quotas |= dict.fromkeys(("L-DB2E81BA", "L-417A185B"), 0)
    words = ("plan", "--model", "llama-3.1-8b", *JOB)
    found, said = cli(*words, "--json").json, " ".join(cli(*words).out.replace("\\", "").split())
    assert (found["options"][0]["within_quota"], found["recommended"]["within_quota"]) == (
        False,
        True,
    )
    assert found["recommended"]["host"] != "gpu"
    assert "--quota-code L-DB2E81BA --desired-value" in said
    assert "Spot: with --spot it would cost about" in said


def test_a_costly_choice_is_said_with_the_plan(cli):
    Path("in.csv").write_text("text\n" + "".join(f"{n} {'word ' * 600}\n" for n in range(3000)))
    job = ("batch", "in.csv", "--prompt", "{{ text }}", "--model", "llama-3.3-70b", "--dry-run")
    on_cpus = [word.replace("llama-3.3", "r1-distill") for word in job]
    assert "--cheapest takes g7e.2xlarge" in cli(*on_cpus, "--deadline", "4h").out
    said = cli(*job, "--instance-type", "c8g.16xlarge", "--deadline", "13m").out
    for words in ("--instance-type g7e.2xlarge", "With no --deadline"):
        assert words in said
    on_gpu = ("up", "--model", "llama-3.3-70b", "--instance-type", "g7e.2xlarge", "--dry-run")
    assert "--quant NVFP4 would be" in cli(*on_gpu).err
