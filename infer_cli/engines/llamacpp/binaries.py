"""Where llama.cpp comes from: our recipe on the pinned source, or conda-forge."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from infer_cli import paths
from infer_cli.engines.base import ThisMachine

BUILD_NUMBER = 12651
RECIPE_VERSION = 4
COMPILE_CORE_MINUTES = 14
COMMIT = "f5e6915c28f10330885fcb9243a93ae98d3115ab"
# In the form that build-llama.sh takes. The Python package vendors the same commit.
SOURCES = (
    f"git https://github.com/ggml-org/llama.cpp {COMMIT};"
    "pip llama-cpp-python==0.3.38 0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
)
PREBUILT_SPEC = "llama.cpp ==9222 cpu*"
THIS_CPU = ("-DGGML_NATIVE=ON",)
RECIPE = Path(__file__).with_name("build-llama.sh")
PATCHES = tuple(sorted(RECIPE.parent.glob("*.inc")))
_IDENTITY = r"^(?:model name|flags|Features|CPU implementer|CPU part)\s*:.*$"


def sources() -> str:
    return os.environ.get("INFER_CLI_LLAMA_SOURCES") or SOURCES


def options(cpu_options: tuple[str, ...]) -> list[str]:
    """List the options that build-llama.sh passes on to CMake."""
    return [
        f"-DLLAMA_BUILD_NUMBER={BUILD_NUMBER}",
        f"-DLLAMA_BUILD_COMMIT={COMMIT[:7]}",
        *cpu_options,
    ]


def cpu_key(cpuinfo: str) -> str:
    """Identify a CPU by its model and features, whatever its number of cores and its clock."""
    lines = sorted(set(re.findall(_IDENTITY, cpuinfo, re.MULTILINE)))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def _cpuinfo() -> str:
    if sys.platform == "darwin":
        brand = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return "model name: " + subprocess.check_output(brand, text=True)
    listing = Path("/proc/cpuinfo")
    return listing.read_text("utf-8") if listing.exists() else f"model name: {platform.processor()}"


def native_path() -> Path:
    name = f"b{BUILD_NUMBER}.{RECIPE_VERSION}-{platform.machine()}-{cpu_key(_cpuinfo())}"
    return paths.cache() / "engines" / name / "llama-server"


def was_compiled() -> bool:
    """Say whether any release has compiled it for this CPU."""
    ours = native_path()
    return any(ours.parents[1].glob(f"b*-{ours.parent.name.partition('-')[2]}/{ours.name}"))


def native(machine: ThisMachine, places: str) -> Path:
    target = native_path()
    command = ["bash", str(RECIPE), str(target.parent), places, *options(THIS_CPU)]
    return machine.compile("llama.cpp", target, command)


def prebuilt(machine: ThisMachine) -> Path:
    return machine.install("prebuilt", PREBUILT_SPEC, "llama-server")
