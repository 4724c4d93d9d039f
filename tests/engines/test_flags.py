"""llama.cpp's flags and Ollama's variables, against the pinned engines themselves."""

import json
import re
import subprocess

import pytest

from infer_cli import Options, make_plan
from infer_cli.catalog import data
from infer_cli.engines import ollama
from infer_cli.runtime.agent import topology
from infer_cli.userdata.files import units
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


def test_ollama_knows_its_variables(parts):
    usage = subprocess.check_output([parts.ollama, "serve", "--help"], text=True)
    ours = ollama.environment(make_plan(Options(engine="ollama")).engine_settings, "", "")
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
