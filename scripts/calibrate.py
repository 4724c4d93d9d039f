"""Fit the planner's speed model to the figures in scripts/speeds, and print its errors.

Each error comes from a fit that left out every figure for models of that width, on any host.
With `--all`, every figure is listed.
"""

import csv
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from infer_cli.catalog.hosts import CHIPS, Chip, instance_types
from infer_cli.catalog.models import NUMBER_FORMATS, ModelShape, Weights, models
from infer_cli.catalog.published import published
from infer_cli.engines import ENGINES
from infer_cli.planning import doubt, fit, speed

FOLDER = Path(__file__).with_name("speeds")
CPUS = ("graviton4", "genoa", "turin", "graviton5")
UNTIMED = ("a10g", "l4")  # aiconfigurator has no kernels' times for these
OLD = "gpustack-2025"
"""These runs, on vLLM 0.9 to 0.11, are slower than later ones on the same GPU. The fit gives them
a factor of their own. The table gives their errors without it, as `plan` would make them."""
# Where the fit starts. A constant readily moves from there by a factor of e.
PRIOR = speed.Efficiency(0.5, 0.8, 40, 0.5, 0.7, 0.8, 40, 100, 100, 30, 2)
CHIP_PRIOR = {
    **{(name, "gb_per_second"): 400.0 for name in CPUS},
    **{(name, "core_gb_per_second"): 6.0 for name in CPUS},
    **{(name, "layer_us"): 20.0 for name in CPUS},
    **{(name, "tera_ops"): 60.0 for name in UNTIMED},
    **{(name, "cache_share"): 1.0 for name in UNTIMED},
}
NOISE = 0.15
"""Of one figure, as a natural logarithm. A figure that is further off pulls no harder."""
RENTED_L40S_LINK = 32  # Spare Cores' pair is taken to have sixteen lanes, and EC2's eight
BYTES = {"BF16": 2, "FP8": 1, "NVFP4": 9 / 16, "MXFP4": 17 / 32}


class Run(NamedTuple):
    source: str
    model: str
    setup: speed.Setup
    figure: str
    """Tokens a second if `alone`, `prompts` or `load`, `requests` a minute, or `experts` in ms."""
    read: int
    written: int
    at_once: int
    value: float


Errors = Sequence[tuple[Run, float]]


class Constants(NamedTuple):
    efficiency: speed.Efficiency = speed.CALIBRATED
    chips: Mapping[str, Chip] = CHIPS
    old_vllm: float = 1


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((FOLDER / f"{name}.csv").read_text().splitlines()))


@cache
def _weights(model: str, engine: str, quant: str) -> Weights:
    for row in _rows("models"):
        if (row["model"], row["quant"]) == (model, quant):
            size, parameters, layers, heads, head_size, width = map(int, list(row.values())[2:])
            shape = ModelShape(layers, heads, head_size, 131_072, width=width)
            return Weights("safetensors" if engine == "vllm" else "gguf", size, shape, parameters)
    return models()[model].engines[engine][quant]


def _served(row: Mapping[str, str]) -> Run:
    """Every figure is for one copy. It runs as many requests as were sent, or as a plan would."""
    instance, engine = instance_types()[row["host"]], row["engine"]
    gpus, read, written, at_once = (int(row[n]) for n in ("gpus", "read", "written", "at_once"))
    weights = _weights(row["model"], engine, row["quant"])
    if at_once > 1:
        room, tokens = fit.room_on(instance, 0).part(gpus), read + written
        if row.get("source") == OLD:  # it took 90% of the memory
            room = room._replace(usable_gib=0.9 * gpus * instance.gpu_memory_gib)
        request = fit.Requirements(ENGINES[engine], weights)
        slots = ENGINES[engine].default_parallel * (2 if room.usable_gib >= 64 else 1)
        at_once = request.at_once(fit.Fit(tokens, min(at_once, slots), 0), room, tokens)
    # No source kept its threads to one socket, as a host does with a model that fits one.
    setup = speed.Setup(instance, engine, row["quant"], weights, gpus, instance.memory_gib)
    numbers = (read, written, at_once, float(row["value"]))
    return Run(row.get("source", "sparecores"), row["model"], setup, row["figure"], *numbers)


def _suites() -> Iterator[Run]:
    names = {"output": "alone", "input": "prompts", "requests": "requests"}
    for run in published():
        host, figure = str(run.instance_type or run.like), names[run.figure.partition("_")[0]]
        read = 3446 if figure == "prompts" else run.input_tokens  # the blog's long prompt
        row = {"source": "suite", "host": host, "gpus": instance_types()[host].gpus, "read": read}
        row |= {"figure": figure, "written": run.output_tokens, "at_once": 1}
        yield _served({name: str(value) for name, value in (run._asdict() | row).items()})


def _experts(row: Mapping[str, str]) -> Run:
    """Describe one layer's experts as a model of their own."""
    width, inner, used, experts = (int(row[n]) for n in ("width", "inner", "used", "experts"))
    quant, parameters = row["quant"], 3 * width * inner * experts
    held = (round(parameters * BYTES[quant]), ModelShape(1, 0, 0, 0, width=width), parameters)
    weights = Weights("safetensors", *held, used / experts, number_format=NUMBER_FORMATS.get(quant))
    instance = next(one for one in instance_types().values() if one.chip == row["chip"])
    setup = speed.Setup(instance, "vllm", quant, weights, 1, 0)
    numbers = (int(row["tokens"]), 0, 1, float(row["ms"]))
    return Run("aiconfigurator", f"{experts} x {width} x {inner}", setup, "experts", *numbers)


_SERVED = [*map(_served, _rows("sparecores") + _rows("reports")), *_suites()]
CEILINGS = [run for run in _SERVED if run.source == "tensorrt"]
"""These are from a faster engine than ours, so they are not fitted."""
UNSEEN = [run for run in _SERVED if run.source == "cloudrift"]
"""These were found after the formulas were settled, and are in no fit."""
RUNS = [run for run in _SERVED if run not in CEILINGS + UNSEEN]
RUNS += map(_experts, _rows("experts"))


def ratio(run: Run, constants: Constants) -> float:
    """Give the predicted speed over the measured."""
    setup, read, written, chips = run.setup, run.read, run.written, constants.chips
    if run.source == "sparecores" and setup.instance.chip == "l40s":
        chips = {"l40s": chips["l40s"]._replace(link_gb_per_second=RENTED_L40S_LINK)}
    machine = speed.machine(setup, constants.efficiency, chips)
    cached = setup.weights.shape.cache_gib(read + written // 2)
    if run.figure == "experts":
        return run.value / 1000 / machine.weights_seconds(read)
    if run.figure == "prompts":
        return machine.input_tokens_per_second(read) / run.value
    if run.figure == "alone":
        return machine.output_tokens_per_second(1, cached) / run.value
    seconds = machine.request_seconds(run.at_once, cached, read, written)
    return (written if run.figure == "load" else 60) / seconds / run.value


def _timed_chips() -> dict[str, Chip]:
    """Give the chips with the rates of vLLM's kernels, where those were measured."""
    chips = dict(CHIPS)
    for name in {row["chip"] for row in _rows("matrices")}:
        rates = {r["quant"]: int(r["tera_ops"]) for r in _rows("matrices") if r["chip"] == name}
        plain = rates.pop("BF16")
        attention = round(rates.pop("attention") / plain, 2)
        gains = {NUMBER_FORMATS[quant]: round(rate / plain, 2) for quant, rate in rates.items()}
        chips[name] = chips[name]._replace(tera_ops=plain, gains=gains, attention_share=attention)
    return chips


def fitted(runs: Sequence[Run]) -> Constants:
    """Minimise Huber's loss on the logarithms, by Gauss and Newton's method."""
    prior, timed = np.log([*PRIOR, *CHIP_PRIOR.values(), 1]), _timed_chips()

    def constants(values: Sequence[float]) -> Constants:
        chips = dict(timed)
        for (name, field), value in zip(CHIP_PRIOR, values[len(PRIOR) : -1], strict=True):
            chips[name] = chips[name]._replace(**{field: value})  # type: ignore[arg-type]
        return Constants(speed.Efficiency(*values[: len(PRIOR)]), chips, values[-1])

    def errors(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        guess = constants(np.exp(logs).tolist())
        shares = [ratio(run, guess) * (guess.old_vllm if run.source == OLD else 1) for run in runs]
        return np.log(shares) / NOISE

    logs, unit = prior, np.eye(len(prior))
    for _ in range(8):
        now = errors(logs)
        slopes = np.array([errors(logs + 1e-4 * one) - now for one in unit]) / 1e-4
        step = np.zeros_like(logs)
        for _ in range(20):
            pulls = slopes / np.maximum(abs(now + step @ slopes), 1)
            step = np.linalg.solve(pulls @ slopes.T + unit, prior - logs - pulls @ now)
        logs = logs + np.clip(step, -0.7, 0.7)
    return constants([float(f"{value:.3g}") for value in np.exp(logs)])


def held_out(runs: Sequence[Run]) -> Errors:
    """Predict each run from the others. `CPU_COMPUTE` came from the `requests`, so they are out."""
    found = []
    for width in sorted({run.setup.weights.shape.width for run in runs}):
        left_out = [run for run in runs if run.setup.weights.shape.width == width]
        constants = fitted([run for run in runs if run.setup.weights.shape.width != width])
        found += [(run, ratio(run, constants)) for run in left_out if run.figure != "requests"]
    return found


def all_errors() -> Errors:
    return [*held_out(RUNS), *((run, ratio(run, Constants())) for run in UNSEEN)]


def by_kind(found: Errors) -> dict[str, list[float]]:
    kinds = defaultdict(list)
    for run, share in found:
        if run.figure != "experts":
            kinds[doubt.kind(run.setup, cast(doubt.Speed, run.figure))].append(share)
    return dict(sorted(kinds.items()))


def shown(shares: Sequence[float]) -> tuple[float, float]:
    """Give the range of real over estimated speeds that leaves out a twentieth on each side."""
    real, outside = sorted(1 / share for share in shares), len(shares) // 20
    low, high = math.floor(real[outside] * 20) / 20, math.ceil(real[-1 - outside] * 20) / 20
    return min(low, 0.9), max(high, 1.1)


def _cells(shares: Sequence[float]) -> str:
    times = [max(share, 1 / share) for share in shares]
    far = sum(one > 1.5 for one in times)
    return f"{len(times)} | {statistics.median(times) - 1:.1%} | {far} | {max(times):.1f}\u00d7"


def table(found: Errors) -> str:
    lines = ["| Kind | Figures | Median error | Off by over 1.5\u00d7 | Worst | Range |"]
    lines += ["|---" * 6 + "|"]
    for kind, shares in by_kind(found).items():
        low, high = shown(shares)
        lines += [f"| {kind} | {_cells(shares)} | {low:.0%} to {high:.0%} |"]
    whole = [(run, share) for run, share in found if run.figure != "experts"]
    loaded = [(run, share) for run, share in whole if run.figure == "load"]
    totals = {
        "**All of those**": whole,
        "**All under load**": loaded,
        "Under load, from 1B and vLLM 0.17": [
            (run, share)
            for run, share in loaded
            if run.source not in (OLD, "mlperf") and run.setup.weights.parameters >= 1e9
        ],
        "Under load, found after the fit": [p for p in loaded if p[0] in UNSEEN],
        "Experts' kernels alone": [pair for pair in found if pair[0].figure == "experts"],
    }
    lines += [f"| {name} | {_cells([s for _, s in some])} | |" for name, some in totals.items()]
    return "\n".join(lines)


def _line(run: Run, share: float) -> str:
    setup = run.setup
    words = (run.source, setup.instance.name, setup.gpus, run.model, setup.engine, setup.quant)
    return " ".join(map(str, (f"{share:.2f}", *words, *run[3:])))


if __name__ == "__main__":
    best, found = fitted(RUNS), all_errors()
    print(best.efficiency, *(f"{name}: {chip}" for name, chip in best.chips.items()), sep="\n")
    print(f"The runs of {OLD} reach {best.old_vllm:.0%} of later ones.")
    print({kind: shown(shares) for kind, shares in by_kind(found).items()}, table(found), sep="\n")
    print("Of the ceilings:", *(f"{ratio(run, best):.0%}" for run in CEILINGS))
    if "--all" in sys.argv:
        print(*(_line(*pair) for pair in found), sep="\n")
