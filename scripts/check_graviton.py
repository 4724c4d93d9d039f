"""Cross-compile the Graviton recipe, and generate text with it under qemu-user.

usage: python3 scripts/run.py python scripts/check_graviton.py
Needs Debian's cmake, make, g++-aarch64-linux-gnu and qemu-user.
Which kernels it takes is checked by tests/engines/test_arm_kernels.py and benchmarks/graviton.py.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from infer_cli import Options, make_plan, paths
from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.engines import llamacpp
from infer_cli.engines.llamacpp import binaries
from infer_cli.http import probe
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT
from infer_cli.model_files.fetch import model_file
from infer_cli.reporting import Reporter

GRAVITON = HOST_KINDS["graviton"]
CROSS = (
    "-DCMAKE_SYSTEM_NAME=Linux",
    "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
    "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
    "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
)
# Graviton4's vectors are 128 bits long.
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "max,sve-max-vq=1,sme=off"]
EXECUTED = {"i8mm": r"\bsmmla\b", "SVE": r"\bz\d+\.[bhsd]\b", "NEON": r"\bv\d+\.(16b|4s)\b"}


def build() -> Path:
    name = f"b{binaries.BUILD_NUMBER}.{binaries.RECIPE_VERSION}-graviton"
    binary = paths.cache() / "engines" / name / "llama-server"
    if not binary.exists():
        options = [*binaries.options(GRAVITON.cpu_options), *CROSS]
        recipe = ["bash", str(binaries.RECIPE), str(binary.parent), binaries.sources(), *options]
        subprocess.run(recipe, check=True, env={**os.environ, "PYTHON": sys.executable})
    return binary


def generate(binary: Path, folder: Path, trace: Path) -> str:
    plan = make_plan(Options(model="smollm2-135m", quant="Q4_0", local=True))
    (folder / "key").write_text("check\n")
    with socket.create_server(("127.0.0.1", 0)) as probing:
        port = probing.getsockname()[1]
    command = llamacpp.server_command(
        replace(plan.engine_settings, context=256, parallel=1),
        binary=str(binary),
        model_file=str(model_file(plan, Reporter())),
        key_file=str(folder / "key"),
        port=port,
    )
    client = Client(Endpoint(f"http://127.0.0.1:{port}/v1", "check", plan.model))
    with subprocess.Popen([*QEMU, "-d", "in_asm", "-D", str(trace), *command]) as server:
        try:
            while client.problem():
                if server.poll() is not None:
                    sys.exit("The engine stopped while loading.")
                time.sleep(1)
            question = {"role": "user", "content": "What is the capital of France?"}
            reply = client.complete(
                CHAT, {"messages": [question], "max_tokens": 8, "temperature": 0}
            )
        finally:
            server.terminate()
    return str(reply.body["choices"][0]["message"]["content"])


def executed(trace: Path) -> dict[str, int]:
    """Count the distinct instructions of each kind that the emulator came to run."""
    found = "".join(re.findall(r"(?m)^OBJD-T: ([0-9a-f]+)$", trace.read_text()))
    words = {bytes.fromhex(found[at : at + 8]) for at in range(0, len(found), 8)}
    words |= {
        int(word, 16).to_bytes(4, "little")
        for word in re.findall(r"(?m)^0x[0-9a-f]+: +([0-9a-f]{8}) ", trace.read_text())
    }
    trace.write_bytes(b"".join(sorted(words)))
    dump = ["aarch64-linux-gnu-objdump", "-D", "-b", "binary", "-m", "aarch64", str(trace)]
    lines = subprocess.check_output(dump, text=True).splitlines()
    return {kind: sum(bool(re.search(p, line)) for line in lines) for kind, p in EXECUTED.items()}


def main() -> None:
    binary = build()
    features = probe.cpu_features([*QEMU, str(binary)])
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        answer = generate(binary, Path(folder), trace)
        counts = executed(trace)
    print(f"Reported: {' '.join(features)}\nDistinct instructions run: {counts}\nAnswer: {answer}")
    if (
        not set(GRAVITON.cpu_features) <= set(features)
        or 0 in counts.values()
        or "Paris" not in answer
    ):
        sys.exit("The check failed.")


if __name__ == "__main__":
    main()
