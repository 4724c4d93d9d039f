"""How a GPU host is shared out, and what vLLM is told."""

import json
import re

import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.api.deploy.quote import plan_text
from infer_cli.catalog.dialects import dialect_of
from infer_cli.catalog.models import models
from infer_cli.engines.arguments import value_of
from infer_cli.userdata.files import host_files, units


def planned(model, instance_type, **more):
    return make_plan(
        Options(model=model, instance_type=instance_type, hf_token_secret="hub", **more)
    )


def words_of(plan):
    return [unit.words for name, unit in units(plan).items() if name.startswith("engine")]


@pytest.mark.parametrize(
    ("model", "quant", "instance_type", "devices"),
    [
        ("llama-3.1-8b", "FP8", "g6e.xlarge", ["all"]),
        ("llama-3.1-8b", "FP8", "g6e.12xlarge", ["0", "1", "2", "3"]),
        ("llama-3.3-70b", "FP8", "g6e.12xlarge", ["0,1", "2,3"]),
        ("llama-3.3-70b", "BF16", "g6e.48xlarge", ["0,1,2,3", "4,5,6,7"]),
        ("llama-3.3-70b", "BF16", "g7e.12xlarge", ["all"]),
    ],
)
def test_each_smallest_group_of_gpus_gets_a_copy(model, quant, instance_type, devices):
    plan = planned(model, instance_type, quant=quant)
    copies = words_of(plan)
    assert [value_of(w, "--gpus").strip('"').removeprefix("device=") for w in copies] == devices
    assert sum(int(value_of(w, "--tensor-parallel-size")) for w in copies) == plan.aws.gpus
    assert sum(int(value_of(w, "--max-num-seqs")) for w in copies) == plan.serving.parallel
    proxy = next(file.text for file in host_files(plan) if file.path.endswith("nginx.conf"))
    addresses = {value_of(words, "-p").rpartition(":")[0] for words in copies}
    assert set(re.findall(r"server ([\d.:]+)", proxy)) == addresses
    assert int(re.search(r"limit_conn queue (\d+)", proxy)[1]) >= 4 * plan.serving.parallel


def test_a_model_is_not_split_over_more_gpus_than_its_heads_divide_among():
    with pytest.raises(BadInput, match=r"g5.48xlarge has 43.4 GiB"):
        planned("qwen3-30b-a3b", "g5.48xlarge", quant="BF16")


def test_a_plan_says_what_will_really_run():
    said = plan_text(planned("r1-distill-70b", "g6e.xlarge"))
    assert "up to 22 requests at once of up to 8,192 tokens, sharing a cache of 11,5" in said
    assert planned("llama-3.1-8b", "g6e.xlarge").serving.parallel == 256
    assert planned("llama-3.1-8b", "g7e.2xlarge").serving.parallel == 512


def test_a_hybrid_model_runs_no_more_requests_than_it_has_states_for():
    plan = planned("qwen3.8-27b", "g6e.xlarge")
    states_gib = plan.serving.parallel * 144 / 1024
    assert 4 < states_gib < 44.39 - plan.weights.size_bytes / 2**30 - 4
    with pytest.raises(BadInput, match="256 x"):
        planned("qwen3.8-27b", "g6e.xlarge", parallel=256)


def test_a_number_format_needs_a_gpu_that_has_it(cli):
    with pytest.raises(BadInput, match=r"(?s)g5.xlarge lacks.*g6, g6e, g7e, p5"):
        planned("llama-3.1-8b", "g5.xlarge", quant="FP8")
    assert planned("llama-3.1-8b", None, host="gpu", quant="NVFP4").instance_type == "g7e.2xlarge"
    options = cli("plan", "--offline", "--json", "--model", "llama-3.1-8b").json["options"]
    assert {o["instance_type"][:3] for o in options if o["quant"] == "NVFP4"} == {"g7e"}


def test_the_cache_has_eight_bits_only_when_asked():
    (usual,) = words_of(planned("llama-3.1-8b", "g7e.2xlarge", quant="NVFP4"))
    assert value_of(usual, "--kv-cache-dtype") == "bfloat16"
    asked = planned("llama-3.1-8b", "g7e.2xlarge", quant="NVFP4", engine_arg="--kv-cache-dtype=fp8")
    assert "bfloat16" not in words_of(asked)[0]


def test_vllm_gets_the_parsers_and_the_sampling():
    (words,) = words_of(planned("qwen3-8b", "g6e.xlarge"))
    assert [value_of(words, f"--{n}-parser") for n in ("reasoning", "tool-call")] == [
        "qwen3",
        "hermes",
    ]
    sampling = json.loads(value_of(words, "--override-generation-config"))
    assert sampling == {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "repetition_penalty": 1}


@pytest.mark.parametrize("engine", ["llama.cpp", "ollama"])
def test_the_other_engines_get_the_sampling_too(engine):
    commands = " ".join(unit.command for unit in units(make_plan(Options(engine=engine))).values())
    assert re.search(r"temp\D+0.6\D+top.p\D+0.95", commands)


OPENS = "{% if add_generation_prompt %}assistant{% endif %}"


@pytest.mark.parametrize(
    ("architecture", "template", "expected"),
    [
        ("qwen3", f"<tool_call> <think> {OPENS} enable_thinking", ("qwen3", True, "hermes")),
        ("qwen3_moe", f"<tool_call> split('<think>') {OPENS}", (None, False, "hermes")),
        (
            "qwen3_5",
            "<tool_call><function= <think> enable_thinking",
            ("qwen3", True, "qwen3_coder"),
        ),
        ("llama", f"{OPENS}<think>", ("deepseek_r1", False, None)),
        ("llama", "Environment: ipython", (None, False, "llama3_json")),
        ("gemma4", "<|tool_call> enable_thinking", ("gemma4", True, "gemma4")),
        ("gpt_oss", "<|channel|>", ("openai_gptoss", False, "openai")),
        ("phi3", OPENS, (None, False, None)),
    ],
)
def test_parsers_follow_the_architecture_and_its_template(architecture, template, expected):
    assert dialect_of(architecture, template)[:3] == expected


def test_the_default_host_is_a_gpu_unless_the_model_is_small_or_none_serves_it():
    hosts = {name: make_plan(Options(model=name)).aws.host for name in models()}
    small = ("smollm2-135m", "smollm2-360m", "r1-distill-1.5b", "qwen3-embedding-0.6b")
    assert {name: host for name, host in hosts.items() if host != "gpu"} == {
        **dict.fromkeys((*small, "r1-distill-70b"), "graviton"),
        "r1-671b": "epyc",
    }


@pytest.mark.parametrize(
    "name", [n for n, m in models().items() if "FP8" in m.engines.get("vllm", ())]
)
def test_fp8_is_the_default_wherever_it_fits_the_same_gpu(name):
    default, fp8 = (planned(name, None, host="gpu", quant=quant) for quant in (None, "FP8"))
    assert (default.serving.quant == "FP8") == (default.instance_type == fp8.instance_type)


@pytest.mark.parametrize(
    ("options", "host"),
    [
        ({"model": "qwen3-8b", "quant": "Q8_0"}, "graviton"),
        ({"model": "qwen3-8b", "reserve_cores": 2}, "graviton"),
        ({"model": "qwen3-8b", "weights": "s3://bucket/mine-Q4_K_M.gguf"}, "graviton"),
        ({"model": "qwen3-8b", "engine": "ollama", "quant": "Q8_0"}, "gpu"),
        ({"model": "r1-distill-70b", "quant": "AWQ"}, "gpu"),
    ],
)
def test_an_option_that_suits_one_kind_of_host_chooses_it(options, host):
    assert make_plan(Options(**options)).aws.host == host


@pytest.mark.parametrize("model", models().values(), ids=models())
def test_every_model_plans_with_every_engine_and_quantisation_that_it_lists(model):
    for engine, quants in model.engines.items():
        for quant in quants:
            asked = Options(model=model.name, engine=engine, quant=quant, hf_token_secret="hub")
            assert host_files(make_plan(asked))
