"""Which kernels llama.cpp takes for each quantisation on this CPU, and how fast they are.

usage: python benchmarks/throughput_kernels.py [--size 70B] [--quant Q4_K_M] [-- LLAMA_ARGUMENT...]

It runs three layers of a random model under llama-batched-bench and perf, reading a prompt and
writing for 1 request and for 32. Rates are in billions of operations a second, at two for each
weight and token, and include attention. The gain is what full steps of 32 would give over one
request at a time, on the two workloads of throughput.py.
"""

import argparse
import math
import re
import subprocess
import tempfile
from pathlib import Path

import random_model
import throughput_ceiling as bench

LAYERS, PROMPT, STEPS = 3, 256, 8
TOKENS = {"instruction": (20, 32), "unshared": (204, 100)}  # a row's own, in and out


def hot_functions(profile: Path) -> list[str]:
    command = ["perf", "report", "-i", str(profile), "--stdio", "--sort", "symbol"]
    said = subprocess.check_output([*command, "--percent-limit", "0.5"], text=True)
    said = said.replace("(anonymous namespace)::", "")
    return [f"{share:>8} {name}" for share, name in re.findall(r"(\S+%) +\[\.\] ([^\s<]+)", said)]


def summary(shape: random_model.Shape, one: bench.Rates, many: bench.Rates) -> str:
    billions = {name: 2 * math.prod(size) / 1e9 for name, size in shape.matrices().items()}
    whole = shape.layers * sum(billions.values())
    # The last layer's feed-forward part is computed only for a prompt's last token.
    skipped = sum(count for name, count in billions.items() if name.startswith("ffn"))
    reading = (one.reading + many.reading) / 2 * (whole - skipped)
    alone, together = one.writing * whole, many.writing * whole
    gains = (
        f"{name} {(read / reading + written / alone) / (read / reading + written / together):.2f}"
        for name, (read, written) in TOKENS.items()
    )
    rates = f"reading {reading:.0f}, writing {alone:.0f} for 1 and {together:.0f} for 32"
    return f"{rates}; gain: {', '.join(gains)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("more", nargs="*", help="more arguments for llama-batched-bench")
    parser.add_argument("--size", choices=random_model.SHAPES, default="8B")
    parser.add_argument("--quant", choices=random_model.QUANTS, action="append")
    asked = parser.parse_args()
    shape = random_model.SHAPES[asked.size]._replace(layers=LAYERS)
    with tempfile.TemporaryDirectory() as folder:
        model, profile = Path(folder, "model.gguf"), Path(folder, "perf.data")
        perf = ["perf", "record", "-q", "-e", "cpu-clock:u", "-F", "499", "-o", str(profile)]
        for quant in asked.quant or random_model.QUANTS:
            random_model.write(model, shape, quant, serves=False)
            command = bench.command(model, PROMPT, STEPS, "-npl", "1,32", *asked.more)
            print(f"{quant}: {summary(shape, *bench.rates([*perf, *command]))}")
            print("\n".join(hot_functions(profile)), flush=True)


if __name__ == "__main__":
    main()
