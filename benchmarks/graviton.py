"""Estimate the Graviton recipe's cycles. No time is measured: see graviton_cycles.py.

usage: python benchmarks/graviton.py TOOLS [PART...]
The parts are method, targets, sizes, kernels, choices and perplexity; all take about 20 minutes.
`kleidiai=FOLDER` weighs that source of KleidiAI as well. TOOLS comes from:

micromamba create -p TOOLS -c conda-forge gxx_impl_linux-aarch64=14 sysroot_linux-aarch64=2.34 \\
    qemu-execve-aarch64=10 llvm-tools=22
"""

import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

import graviton_build as arm
import graviton_cycles
import graviton_models
from targets import Target, verdict

from infer_cli import Options, make_plan, paths
from infer_cli.catalog.hosts import instance_types
from infer_cli.catalog.models import models
from infer_cli.engines.llamacpp import binaries
from infer_cli.model_files.fetch import model_file
from infer_cli.planning import speed
from infer_cli.reporting import Reporter

TOOLS, HERE = Path(sys.argv[1]).absolute(), Path(__file__).parent
WORK = paths.cache() / f"graviton-{arm.recipe_key()}"
_FIXED = "FLAGS=-msve-vector-bits=128"
# Each has a source, and options after the recipe's.
BUILDS = {
    "ours": ["source"],
    "unchanged": ["unchanged"],
    "no-sve": ["unchanged", "-DGGML_CPU_ARM_ARCH=armv8.6-a+i8mm+fp16"],
    "sve-128": ["unchanged", f"-DCMAKE_C_{_FIXED}", f"-DCMAKE_CXX_{_FIXED}"],
    "earlier-f16": ["earlier-f16"],
    "llama": ["unchanged", "-DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"],  # not counted, so not optimised
}
# Requests, the tokens that each holds, and the tokens that each gets.
READ, WRITE_1, WRITE_32 = "1,0,512", "1,256,1", "32,256,1"
STEPS = {"reading 512 tokens": READ, "writing for 1": WRITE_1, "writing for 32": WRITE_32}
PUBLISHED = {"on": 430.4, "off": 854.2}
"""Tokens a second by flash attention, on 16 cores at 2.8 GHz (llama.cpp issue 27086)."""


@cache
def source(name: str) -> Path:
    if not (WORK / "unchanged").exists():
        arm.fetch(binaries.sources(), WORK)
    if not (WORK / name).exists():
        # Earlier releases of llama.cpp multiplied F16 by F16, and the pinned one does so by F32.
        shutil.copytree(WORK / "unchanged", WORK / name, copy_function=os.link)
        file = WORK / name / "ggml/src/ggml-cpu/ggml-cpu.c"
        start, _, rest = file.read_text().partition("ggml_vec_dot_f16_f32,")
        file.unlink()
        file.write_text(f"{start}ggml_vec_dot_f16,{rest.replace('_F32', '_F16', 1)}")
    return WORK / name


def library(build: str, name: str) -> Path:
    folder, (tree, *options) = WORK / "builds" / build, BUILDS[build]
    if not any(folder.rglob(f"lib{name}.a")):
        arm.configure(TOOLS, source(tree), folder, *options)
        subprocess.run(["make", "-C", folder, f"{name}/fast"], stdout=sys.stderr, check=True)
    return next(folder.rglob(f"lib{name}.a"))


@cache
def program(build: str) -> Path:
    target, tree = WORK / "builds" / build / "steps", source("unchanged")
    if not target.exists():
        names = ["ggml-cpu", *["kleidiai"] * (build == "kleidiai")]
        libraries = [library("llama", "llama"), library("unchanged", "ggml")]
        libraries += [*(library(build, name) for name in names), library("unchanged", "ggml-base")]
        words = [f"-I{tree / folder}" for folder in ("include", "ggml/include", "ggml/src")]
        words += ["-O1", "-static", "-fopenmp", "-Wl,--wrap=ggml_graph_compute"]
        files: list[str | Path] = [HERE / "graviton_steps.cpp", *libraries, "-o", target]
        subprocess.run([arm.compiler(TOOLS), *words, *files], check=True)
    return target


@cache
def cycles(
    build: str, step: str, size: str = "1.5B", quant: str = "Q4_0", flash: str = "on"
) -> Counter[tuple[str, str]]:
    """Of one layer."""
    steps, model = program(build), WORK / f"{size}-{quant}.gguf"
    counts = steps.with_name(f"{size}-{quant}-{flash}-{step}.txt")
    if not counts.exists():
        if not model.exists():
            graviton_models.write(graviton_models.SHAPES[size], quant, model)
        words = ["count", str(model), flash, str(threads(size)), step]
        counts.write_text(arm.counted(TOOLS, steps, *words))
    return graviton_cycles.cycles(TOOLS / "bin", counts.read_text())


def threads(size: str) -> int:
    """Those of the published run for the 1.5B, and of the default host for the others."""
    return 16 if size == "1.5B" else 64


def rate(layer_cycles: float, size: str) -> float:
    """The tokens read in a second, if all cores shared the work evenly and never waited."""
    return 512 * threads(size) * 2.8e9 / layer_cycles / graviton_models.SHAPES[size].layers


def reading(build: str, tokens: int, flash: str = "on") -> float:
    """Each step of 512 tokens costs the same amount more than the one before."""
    first, steps = cycles(build, READ, flash=flash).total(), tokens // 512
    more = cycles(build, "1,512,512", flash=flash).total() - first if steps > 1 else 0
    return steps * first + more * steps * (steps - 1) / 2


def method() -> list[Target]:
    for build in ("unchanged", "earlier-f16"):
        each = {flash: reading(build, 512, flash) for flash in PUBLISHED}
        print(f"{build}, flash attention on against off: {each['on'] / each['off']:.2f}")
        for flash, published in PUBLISHED.items():
            found = rate(each[flash], "1.5B")
            print(f"  {flash}: {found:.0f} tokens a second, and {published:.0f} were published")
    return []


def targets() -> list[Target]:
    found = []
    for name, step in STEPS.items():
        ours, theirs = ([float(cycles(build, step).total())] for build in ("ours", "unchanged"))
        found.append(Target(name, ours, theirs, 0.6 if step == READ else 1, at_most=True))
    for tokens in (512, 4096):
        ours, theirs = [reading("ours", tokens)], [reading("unchanged", tokens, "off")]
        name = f"reading {tokens} tokens, against flash attention off"
        found.append(Target(name, ours, theirs, 1, at_most=True))
    return found


def compare(build: str, other: str, quant: str = "Q4_0") -> None:
    for name, step in STEPS.items():
        one, two = (cycles(which, step, quant=quant).total() for which in (build, other))
        print(f"{quant}, {name}: {build} {one:,} cycles a layer, {one / two:.3f} of {other}")


def sizes() -> list[Target]:
    """The planner must not promise more than a perfect host gives, nor fall far short of it."""
    found = []
    for size in ("1.5B", "8B", "70B"):
        ours, theirs = (cycles(build, READ, size).total() for build in ("ours", "unchanged"))
        print(f"{size}, reading 512 tokens: {ours:,} cycles a layer, {ours / theirs:.3f} of before")
        weights = models()[f"r1-distill-{size.lower()}"].engines["llama.cpp"]["Q4_0"]
        host = instance_types()[f"c8g.{threads(size) // 4}xlarge"]
        machine = speed.machine(speed.Setup(host, "llama.cpp", "Q4_0", weights, 0, 0))
        both = [machine.input_tokens_per_second(512)], [rate(ours, size)]
        name = f"{size}, the planner's {both[0][0]:.0f} tokens a second against {both[1][0]:.0f}"
        found += [Target(name, *both, 0.6), Target(name, *both, 1, at_most=True)]
    return found


def kernels() -> list[Target]:
    for quant in ("Q4_0", "Q4_K_M", "Q8_0", "MXFP4", "F16", "BF16"):
        for name, step in STEPS.items():
            found = cycles("ours", step, "gpt-oss-20b" if quant == "MXFP4" else "1.5B", quant)
            scalar = sum(count for (_, kind), count in found.items() if kind == "scalar")
            print(f"{quant}, {name}: {found.total():,} cycles, {scalar / found.total():.0%} scalar")
            for (function, kind), count in found.most_common():
                if count >= found.total() / 100:
                    print(f"  {count / found.total():4.0%} {function} ({kind})")
    return []


def choices() -> list[Target]:
    for build in ("no-sve", "sve-128"):
        compare(build, "unchanged")
    return []


def perplexity(build: str = "ours") -> list[Target]:
    model = model_file(make_plan(Options(model="smollm2-135m", local=True)), Reporter())
    words = ["perplexity", str(model), (HERE / "instruction.txt").read_text()[:600]]
    ours, theirs = (float(arm.emulate(TOOLS, [program(b), *words])) for b in (build, "unchanged"))
    print(f"Perplexity of SmolLM2 135M: {build} {ours}, unchanged {theirs}")
    return [Target("change in perplexity", [abs(ours - theirs)], [theirs], 0.005, at_most=True)]


def kleidiai(folder: str) -> list[Target]:
    """The pinned llama.cpp needs release 1.32."""
    fetched = f"-DFETCHCONTENT_SOURCE_DIR_KLEIDIAI={Path(folder).absolute()}"
    BUILDS["kleidiai"] = ["source", "-DGGML_CPU_KLEIDIAI=ON", fetched]
    for quant in ("Q4_0", "Q8_0"):
        compare("kleidiai", "ours", quant)
    return perplexity("kleidiai")  # it rounds Q8_0 and Q6_K again, with one scale for a whole row


def main(asked: list[str]) -> int:
    parts: dict[str, Callable[[], list[Target]]] = {
        part.__name__: part for part in (method, targets, sizes, kernels, choices, perplexity)
    }
    found = []
    for name, _, folder in (word.partition("=") for word in asked or parts):
        found += kleidiai(folder) if name == "kleidiai" else parts[name]()
    return verdict(found)


if __name__ == "__main__":
    sys.exit(main(sys.argv[2:]))
