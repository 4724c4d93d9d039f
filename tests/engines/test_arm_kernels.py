"""Our Arm kernels against llama.cpp's own, compiled as on a Graviton host and then emulated."""

import json
import shlex
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from benchmarks import graviton_build as arm
from tests.rig.parts import need_programs

pytestmark = pytest.mark.slow

# The steps of arm_kernels.cpp: its multiply-adds or numbers, and the most instructions for each.
STEPS = {
    "attention": (7 * 64 * 64 * 2 * 128, 1),
    "attention in a tile that is a third full": (22 * 135 * 2 * 64, 2),
    "attention with an odd size of head": (65 * 70 * 2 * 72, None),
    "F16 dot product": (4332, 1.4),
    "BF16 dot product": (4332, 2),
    "rounding for Q4_K_M": (4096, 5),
}


@pytest.fixture(scope="module")
def runs(parts, tmp_path_factory):
    """For the recipe's source and the unchanged one, each step's instructions and results."""
    need_programs("cc", "cmake", "make")
    tools, sources, build = parts.arm_tools, parts.arm_sources, tmp_path_factory.mktemp("build")
    arm.configure(tools, sources / "source", build)
    commands = json.loads((build / "compile_commands.json").read_text())
    (command,) = (c["command"] for c in commands if c["file"].endswith("ggml-cpu/ops.cpp"))

    def run(name):
        words = shlex.split(command.partition(" -o ")[0])
        words = [word.replace(str(sources / "source"), str(sources / name)) for word in words]
        folder, main = tmp_path_factory.mktemp(name), Path(__file__).with_name("arm_kernels.cpp")
        words += ["-w", "-fwhole-program", "-static", main, "-o", folder / "program"]
        subprocess.run(words, check=True)
        counts = Counter()
        for line in arm.counted(tools, folder / "program", folder).splitlines():
            step, _, _, count, _ = line.split()
            counts[int(step)] += int(count)
        return {
            step: (counts[at], np.fromfile(folder / str(at), np.float32))
            for at, step in enumerate(STEPS)
        }

    return run("source"), run("unchanged")


@pytest.mark.parametrize("step", STEPS)
def test_results_are_those_of_the_unchanged_engine(runs, step):
    ours, theirs = (run[step][1] for run in runs)
    assert np.isfinite(theirs).all() and theirs.any()
    # Only the dot products add in another order.
    np.testing.assert_allclose(ours, theirs, rtol=1e-5 if "dot" in step else 0)


@pytest.mark.parametrize("step", [step for step, (_, most) in STEPS.items() if most])
def test_kernels_take_vector_code(runs, step):
    work, most = STEPS[step]
    ours, theirs = (run[step][0] / work for run in runs)
    assert 0 < ours < most
    assert theirs > most, "llama.cpp no longer needs our change"
