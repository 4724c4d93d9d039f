"""Every command line that the catalog can produce, judged by vLLM itself."""

import json
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from infer_cli import BadInput, Options, make_plan
from infer_cli.catalog import dialects, transformers_config
from infer_cli.catalog.hosts import instance_types
from infer_cli.catalog.models import LoraAdapter, models
from infer_cli.engines import vllm
from tests.rig.parts import VLLM_FOLDER

pytestmark = pytest.mark.slow
VALID, PARSED = "^valid$", "^parsed$"
# By the catalog's name for an architecture. Transformers fills in the rest of each config.
KINDS = {
    "llama": ("llama", "LlamaForCausalLM"),
    "qwen2": ("qwen2", "Qwen2ForCausalLM"),
    "qwen3": ("qwen3", "Qwen3ForCausalLM"),
    "qwen3moe": ("qwen3_moe", "Qwen3MoeForCausalLM"),
    "qwen3vl": ("qwen3_vl", "Qwen3VLForConditionalGeneration"),
    "qwen35": ("qwen3_5", "Qwen3_5ForConditionalGeneration"),
    "qwen35moe": ("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),
    "gpt-oss": ("gpt_oss", "GptOssForCausalLM"),
    "gemma4": ("gemma4", "Gemma4ForConditionalGeneration"),
}
QUANTISATIONS = {
    "AWQ": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True},
    "FP8": {"quant_method": "fp8", "activation_scheme": "dynamic"},
    "NVFP4": {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16},
    "MXFP4": {"quant_method": "mxfp4"},
}


def config_of(weights, quant, dtype="bfloat16"):
    kind, architecture = KINDS[weights.architecture]
    shape = weights.shape
    text = {"num_hidden_layers": shape.layers, "max_position_embeddings": shape.max_context}
    tower = {}
    if kind == "gemma4":
        text["use_bidirectional_attention"], tower["default_output_length"] = "vision", 280
    config = {"text_config": text, "vision_config": tower} if weights.sees else text
    config |= {"model_type": kind, "architectures": [architecture], "dtype": dtype}
    if quant in QUANTISATIONS:
        cache = {"kv_cache_quant_algo": "FP8"} if weights.asks_for_fp8_cache else {}
        config["quantization_config"] = QUANTISATIONS[quant] | cache
    return config


@pytest.fixture
def folder_with(parts):
    def make(config):
        (folder := Path(f"model-{len(list(Path().glob('model-*')))}")).mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        script = "gpt-oss" if config["model_type"] == "gpt_oss" else "qwen3"
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (folder / name).symlink_to(parts.scripted / script / name)
        return str(folder)

    return make


def verdicts(parts, commands):
    Path("commands.json").write_text(json.dumps(list(commands.values())))
    words = [parts.vllm / "bin/python3", VLLM_FOLDER / "check_commands.py"]
    quiet = {"PATH": os.defpath, "HOME": str(Path.cwd()), "VLLM_LOGGING_LEVEL": "ERROR"}
    variables = vllm.ENVIRONMENT | quiet | {"VLLM_CACHE_ROOT": "cache", "OMP_NUM_THREADS": "1"}
    subprocess.run([*words, "commands.json", "verdicts.json"], env=variables, check=True)
    return dict(zip(commands, json.loads(Path("verdicts.json").read_text()), strict=True))


def plans_of(model, quant):
    for instance in instance_types().values():
        if instance.gpus:
            options = Options(model=model, engine="vllm", quant=quant, instance_type=instance.name)
            try:
                yield make_plan(replace(options, hf_token_secret="for-gated-models"))
            except BadInput:
                continue  # it does not fit


def arguments_of(plan, **changes):
    settings = replace(plan.engine_settings, weights=replace(plan.weights, **changes))
    each = plan.aws.gpus // plan.serving.copies
    return [*vllm.serve_arguments(settings, each), *settings.arguments]


def test_vllm_takes_every_command_line(parts, folder_with):
    commands, wanted = {}, {}

    def add(folder, words, verdict):
        commands[name := " ".join([folder, *words])], wanted[name] = [folder, *words], verdict

    for model in models().values():
        for quant, weights in model.engines.get("vllm", {}).items():
            folder = folder_with(config_of(weights, quant))
            for plan in (plans := list(plans_of(model.name, quant))):
                add(folder, arguments_of(plan), VALID)
            if not weights.embeds:
                add(folder, arguments_of(plans[0], adapter=LoraAdapter({}, 9, "")), VALID)
            if weights.sees:
                shortest = {"batched-tokens": str(vllm._VALUES["batched-tokens"][0])}
                words = [*arguments_of(plans[0]), *vllm.ENGINE.tuning.words(shortest, 0)]
                add(folder, words, VALID)

    # What only a model from the hub can ask for.
    plan = make_plan(Options(model="llama-3.1-8b", engine="vllm", quant="NVFP4"))
    halves = config_of(plan.weights, "NVFP4", "float16")
    sizes = {"hidden_size": 4096, "num_attention_heads": 32, "vocab_size": 9}
    found = transformers_config.describe(halves | sizes, 10**9)[1]
    add(folder_with(halves), arguments_of(plan, dtype=found.dtype), VALID)
    for field, rows in (("reasoning", dialects._REASONING), ("tools", dialects._TOOLS)):
        for _, _, parser in rows:
            add("no-config", arguments_of(plan, **{field: parser}), PARSED)
    for rank in vllm._ADAPTER_RANKS:
        add("no-config", arguments_of(plan, adapter=LoraAdapter({}, rank, "")), PARSED)

    # These show that it does judge.
    gemma = make_plan(Options(model="gemma-4-31b", engine="vllm"))
    video = [*arguments_of(gemma, sees=False), "--max-num-batched-tokens", "2048"]
    add(folder_with(config_of(gemma.weights, "FP8")), video, "larger than max_num_batched_tokens")
    add(folder_with(halves), arguments_of(plan), "bfloat16")
    add("no-config", ["--swap-space", "4"], "SystemExit")

    given = verdicts(parts, commands)
    assert {name: said for name, said in given.items() if not re.search(wanted[name], said)} == {}
    assert len(given) > 250
