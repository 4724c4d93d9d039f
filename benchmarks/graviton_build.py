"""Cross-compile parts of the Graviton recipe with the hosts' GCC, and count what they run."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.engines.llamacpp import binaries
from infer_cli.hashing import fingerprint

PACKAGES = (
    "gxx_impl_linux-aarch64 14.*",
    "sysroot_linux-aarch64 2.34.*",
    "qemu-execve-aarch64 10.*",
)
"""From conda-forge. `tools` is where they are installed."""
OPTIONS = HOST_KINDS["graviton"].cpu_options
_CPU = "max,sve-max-vq=1,sme=off"  # Graviton4's vectors are 128 bits long


def recipe_key() -> str:
    files = (binaries.RECIPE, *binaries.PATCHES)
    return fingerprint([binaries.SOURCES, OPTIONS, *(file.read_text("utf-8") for file in files)])


def fetch(places: str, folder: Path) -> None:
    """The recipe's source as `source`, and the same without our Arm kernels as `unchanged`."""
    variables = {**os.environ, "PYTHON": sys.executable, "LLAMA_TOOL": "source"}
    subprocess.run(["bash", binaries.RECIPE, folder, places], env=variables, check=True)
    shutil.copytree(folder / "source", folder / "unchanged", copy_function=os.link)
    for change in list((folder / "unchanged").rglob("arm-*.inc")):
        change.unlink()
        change.touch()


def compiler(tools: Path, name: str = "g++") -> Path:
    return tools / f"bin/aarch64-conda-linux-gnu-{name}"


def configure(tools: Path, source: Path, folder: Path, *more: str) -> None:
    cross = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_C_COMPILER": compiler(tools, "gcc"),
        "CMAKE_CXX_COMPILER": compiler(tools),
        "CMAKE_BUILD_TYPE": "Release",
        "BUILD_SHARED_LIBS": "OFF",
    }
    unused = ("APP", "COMMON", "EXAMPLES", "SERVER", "TESTS", "TOOLS")
    words = [f"-D{name}={value}" for name, value in cross.items()]
    words += [*(f"-DLLAMA_BUILD_{part}=OFF" for part in unused), *OPTIONS, *more]
    subprocess.run(["cmake", "-S", source, "-B", folder, *words], stdout=sys.stderr, check=True)


def emulate(tools: Path, command: Sequence[str | Path], *options: str | Path) -> str:
    qemu = [tools / "bin/qemu-execve-aarch64", "-cpu", _CPU, *options, *command]
    return subprocess.check_output(qemu, text=True, env={"OMP_WAIT_POLICY": "passive"})


def counted(tools: Path, program: Path, *words: str | Path) -> str:
    """What graviton_counter.c prints for a static program."""
    plugin, source = program.with_name("counter.so"), Path(__file__).with_name("graviton_counter.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", plugin], check=True)
    return emulate(tools, [program, *words], "-plugin", plugin)
