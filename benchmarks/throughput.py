"""The throughput targets, measured side by side in alternating runs.

usage: python benchmarks/throughput.py banking77-test.csv [--quant Q8_0] [--only engine]

Linux only. The boot needs what the rehearsal needs, and the proxy needs nginx. The first
run compiles llama.cpp twice. It exits 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from throughput_boot import boot_times, curl_speed, own_speed, slow_hub
from throughput_ceiling import Ceiling
from throughput_servers import Rivals, write_requests

Readings = dict[str, list[float]]


class Target(NamedTuple):
    name: str
    ours: list[float]
    theirs: list[float]
    ratio: float
    at_most: bool = False

    @property
    def ratios(self) -> list[float]:
        """Each within one round."""
        return [one / other for one, other in zip(self.ours, self.theirs, strict=True)]

    @property
    def holds(self) -> bool:
        found = median(self.ratios)
        return found <= self.ratio if self.at_most else found >= self.ratio


def spread(values: list[float]) -> str:
    return f"{median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def in_turn(sides: dict[str, Callable[[], float]], rounds: int, unit: str) -> Readings:
    """Every other round runs backwards, so that no side always follows another."""
    found: Readings = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(sides) if number % 2 else sides:
            found[name].append(sides[name]())
            print(f"  {name}: {found[name][-1]:.2f} {unit}", file=sys.stderr, flush=True)
    for name, values in found.items():
        print(f"{name}: {spread(values)} {unit}", flush=True)
    return found


def engine(rivals: Rivals, rounds: int) -> Iterator[Target]:
    ceiling = Ceiling(rivals.model, rivals.tokens())
    print(f"llama-batched-bench is best with {' '.join(ceiling.best)}")
    sides = {
        "defaults": rivals.defaults,
        "llama-batched-bench": ceiling.rows_per_second,
        "infer-cli": rivals.ours,
        "Ollama": rivals.ollama,
    }
    found = in_turn(sides, rounds, "rows a second")
    print(f"Output tokens a row: {rivals.written}")
    for name, ratio in (("defaults", 2), ("Ollama", 2), ("llama-batched-bench", 0.9)):
        yield Target(f"against {name}", found["infer-cli"], found[name], ratio)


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


def main() -> int:
    parts = ["engine", "proxy", "download", "boot"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="with a column named text")
    parser.add_argument("--quant", choices=["Q8_0", "Q4_0"], action="append")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--pace", type=int, default=120, help="seconds of a boot's build and download"
    )
    asked = parser.parse_args()
    wanted, targets = asked.only or parts, list[Target]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["INFER_CLI_HOME"] = str(folder / "home")
        write_requests(asked.csv, asked.rows, work := folder / "in.jsonl")
        for quant in asked.quant or ["Q8_0", "Q4_0"]:
            for part in (engine, proxy):
                if part.__name__ in wanted:
                    print(f"{quant}, {part.__name__}:", flush=True)
                    found = part(Rivals(work, quant, folder), asked.rounds)
                    targets += [one._replace(name=f"{quant} {one.name}") for one in found]
        targets += download(folder, asked.rounds) if "download" in wanted else ()
        targets += boot(asked.pace, asked.rounds) if "boot" in wanted else ()
    for target in targets:
        aim = f"{'at most' if target.at_most else 'at least'} {target.ratio}"
        verdict = "holds" if target.holds else "MISSED"
        print(f"{target.name}: {spread(target.ratios)}, {aim}: {verdict}")
    return int(not all(target.holds for target in targets))


if __name__ == "__main__":
    sys.exit(main())
