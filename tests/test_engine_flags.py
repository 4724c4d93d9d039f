"""Every flag that we emit, against the pinned engines themselves."""

import ast
import json
import re
import subprocess
import zipfile
from dataclasses import replace

import pytest

from infer_cli import Options, make_plan
from infer_cli.catalog import data, dialects
from infer_cli.catalog.models import LoraAdapter, models
from infer_cli.engines import ollama, vllm
from infer_cli.runtime.agent import topology
from infer_cli.userdata.units import units
from tests.rig.command import ROOT
from tests.rig.parts import need_programs

pytestmark = pytest.mark.slow


def test_llamacpp_accepts_its_flags_and_numactl_its_own(parts, tmp_path):
    need_programs("numactl")
    placed = topology.variables(topology.Placement(cores=[0], nodes=[0], huge_pages=True))
    (tmp_path / "key").write_text("k\n")
    known = {"$PIN": placed["PIN"], "$TUNING": placed["TUNING"], "${MODEL_FILE}": "/dev/null"}
    known |= {
        "/opt/infer/llama/llama-server": str(parts.engine),
        "/etc/infer/key": "key",
        "8080": "0",
    }
    unit = units(make_plan(Options(engine_arg=("--flash-attn=off",))))["engine"]
    words = [part for word in unit.words for part in known.get(word, word).split()]

    def log(*more):
        return subprocess.run([*words, *more], capture_output=True, text=True).stderr

    assert "loading model '/dev/null'" in log()
    assert "loading model" not in log("--no-mmap")


def test_the_list_of_llamacpps_flags_is_its_own(parts):
    usage = subprocess.check_output([parts.engine, "--help"], text=True)
    entries = re.findall(r"(?m)^(?:-[\w.-]+,\s+)*--?[A-Za-z][\w.-]*", usage)
    flags = sorted({flag for entry in entries for flag in re.split(r",\s+", entry)})
    assert (ROOT / "infer_cli/engines/llamacpp/flags.txt").read_text().split() == flags


def test_vllm_defines_its_flags_parsers_variables_and_metrics(parts):
    wheel = zipfile.ZipFile(parts.vllm_wheel)

    def source(name):
        return wheel.read(f"vllm/{name}.py").decode()

    defined = {
        argument.value
        for node in ast.walk(ast.parse(source("engine/arg_utils")))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument"
        for argument in node.args
        if isinstance(argument, ast.Constant)
    }
    # The server's own flags are the fields of its FrontendArgs classes.
    defined |= {
        "--" + field.target.id.replace("_", "-")
        for node in ast.parse(source("entrypoints/common/cli_args")).body
        if isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs")
        for field in node.body
        if isinstance(field, ast.AnnAssign)
    }
    assert "--swap-space" not in defined
    for model in models().values():
        if "vllm" in model.engines:
            plan = make_plan(Options(model=model.name, engine="vllm"))
            unusual = replace(plan.weights, asks_for_fp8_cache=True, adapter=LoraAdapter({}, 8, ""))
            given = vllm.serve_arguments(replace(plan.engine_settings, weights=unusual), 1)
            assert {word for word in given if word.startswith("-")} | {"--port"} <= defined
    known = [model.any_weights for model in models().values()]
    for module, names in (
        ("reasoning", {*(row[2] for row in dialects._REASONING), *(w.reasoning for w in known)}),
        ("tool_parsers", {*(row[2] for row in dialects._TOOLS), *(w.tools for w in known)}),
    ):
        assert names - {None} <= set(
            re.findall(r'(?m)^    "(\w+)": \(', source(f"{module}/__init__"))
        )
    for field in vllm._COMPACT_JSON:
        assert f"    {field}: " in source("config/structured_outputs")
    assert '"guidance"' in source("config/structured_outputs")
    assert '"bfloat16",' in source("config/cache")
    assert f"[1, {', '.join(map(str, vllm._ADAPTER_RANKS))}]" in source("config/lora")
    for variable in ("VLLM_API_KEY", "VLLM_NO_USAGE_STATS", "VLLM_CACHE_ROOT"):
        assert f'"{variable}":' in source("envs")
    for metric in ("num_requests_running", "num_requests_waiting", "iteration_tokens_total"):
        assert f'name="vllm:{metric}"' in source("v1/metrics/loggers")


def test_ollama_knows_its_variables(parts):
    usage = subprocess.check_output([parts.ollama, "serve", "--help"], text=True)
    ours = ollama.environment(address="", folder="", context=1, parallel=1, extra=())
    assert set(ours) <= set(re.findall(r"OLLAMA_\w+", usage))


def test_the_architectures_that_ollama_lacks_are_not_in_it(parts):
    program, lacking = parts.ollama.read_bytes(), json.loads(data("ollama_lacks.json"))
    absent = {
        name
        for name in json.loads(data("architectures.json"))
        if f"{name}\0".encode() not in program
    }
    # Its own runner, which is written in Go, has these two.
    assert set(lacking) == absent - {"qwen35", "qwen35moe"}
