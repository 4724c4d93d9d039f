"""The targets on a CPU, measured side by side in alternating runs.

usage: python benchmarks/throughput.py banking77-test.csv [--only unshared] [--model FILE.gguf]

Linux only. On a shared machine, give it one core and priority: chrt -r 1 taskset -c 1 python ...
The instruction and unshared parts use a random 1B model, and the others SmolLM2 135M.
The boot needs what the rehearsal needs, and the proxy needs nginx.
The first run compiles llama.cpp twice. It exits 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import random_model
import workloads
from targets import Target, in_turn, spread, verdict
from throughput_boot import boot_times, curl_speed, own_speed, slow_hub
from throughput_ceiling import Ceiling
from throughput_servers import Rivals

ROWS = {"instruction": 64, "unshared": 32, "documents": 250, "ollama": 200, "proxy": 200}


def _engine(rivals: Rivals, rounds: int, times: int) -> Iterator[Target]:
    sides = {
        "infer-cli": rivals.ours,  # first, since it counts the tokens
        "llama-batched-bench": Ceiling(rivals.model, rivals.tokens).rows_per_second,
        "defaults": rivals.defaults,
    }
    found = in_turn(sides, rounds, "rows a second")
    for name, ratio in (("defaults", times), ("llama-batched-bench", 1)):
        yield Target(f"against {name}", found["infer-cli"], found[name], ratio)


def instruction(rivals: Rivals, rounds: int) -> Iterator[Target]:
    return _engine(rivals, rounds, 3)


def unshared(rivals: Rivals, rounds: int) -> Iterator[Target]:
    return _engine(rivals, rounds, 2)


def documents(rivals: Rivals, rounds: int) -> Iterator[Target]:
    sides = {"infer-cli": rivals.ours, "as they come": rivals.as_they_come}
    ours, theirs = in_turn(sides, rounds, "rows a second").values()
    yield Target("against as they come", ours, theirs, 2)


def ollama(rivals: Rivals, rounds: int) -> Iterator[Target]:
    sides = {"infer-cli": rivals.ours, "Ollama": rivals.ollama}
    ours, theirs = in_turn(sides, rounds, "rows a second").values()
    yield Target("against Ollama", ours, theirs, 2)


def proxy(rivals: Rivals, rounds: int) -> Iterator[Target]:
    with rivals.behind_nginx() as (through, straight):
        found = in_turn({"proxy": through, "straight": straight}, rounds, "rows a second")
    yield Target("through the proxy", found["proxy"], found["straight"], 0.98)


def download(folder: Path, rounds: int) -> Iterator[Target]:
    with slow_hub() as file:
        sides = {
            "download": lambda: own_speed(file, folder),
            "curl": lambda: curl_speed(file, folder),
        }
        found = in_turn(sides, rounds, "MB a second")
    yield Target("download against curl", found["download"], found["curl"], 6)


def boot(pace: int, rounds: int) -> Iterator[Target]:
    times = [boot_times(pace) for _ in range(rounds)]
    whole = [one["boot"] for one in times]
    least = [max(one["download"], one["build"]) + one["load"] for one in times]
    print(
        f"boot: {spread(whole)} s; the longer of download and build, plus load: {spread(least)} s"
    )
    yield Target("boot", whole, least, 1.15, at_most=True)


def _model_for(part: str, quant: str, folder: Path) -> str:
    if part not in ("instruction", "unshared"):
        return "smollm2-135m"
    if not (file := folder / f"random-{quant}.gguf").exists():
        random_model.write(file, random_model.SHAPES["1B"], quant)
    return str(file)


def main() -> int:
    parts = [*ROWS, "download", "boot"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="with a column named text")
    parser.add_argument("--model")
    parser.add_argument("--quant", default="Q4_0")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--pace", type=int, default=120, help="seconds of a boot's build and download"
    )
    asked = parser.parse_args()
    wanted, targets = asked.only or parts, list[Target]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["INFER_CLI_HOME"] = str(folder / "home")
        for part in (instruction, unshared, documents, ollama, proxy):
            if (name := part.__name__) in wanted:
                print(f"{name}:", flush=True)
                make = getattr(workloads, name, workloads.instruction)
                bodies = make(asked.csv, asked.rows or ROWS[name])
                model = asked.model or _model_for(name, asked.quant, folder)
                found = part(Rivals(bodies, model, asked.quant, folder), asked.rounds)
                targets += [one._replace(name=f"{name} {one.name}") for one in found]
        targets += download(folder, asked.rounds) if "download" in wanted else ()
        targets += boot(asked.pace, asked.rounds) if "boot" in wanted else ()
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
