"""How far an estimated speed may be off, from the errors that scripts/calibrate.py finds."""

from typing import Literal

from infer_cli.planning.speed import Setup

Speed = Literal["alone", "prompts", "load"]

RANGES = {
    "CPU, one request": (0.8, 1.25),
    "CPU, under 1B": (0.4, 1.9),
    "GPU under load": (0.5, 1.2),
    "GPU, mixture of experts": (0.4, 1.3),
    "GPU, one request": (0.8, 1.25),
    "GPU, prompts": (0.75, 1.4),
    "GPU, under 1B": (0.45, 1.95),
    "Graviton5, or two sockets": (0.4, 1.5),
}
"""Real speeds as shares of their estimates. Nine in ten figures left out of the fit lie between."""
UNMEASURED = (0.5, 2.0)
"""The least range where no run is like the setup. It is a judgement."""


def kind(setup: Setup, speed: Speed) -> str:
    """Name the runs that are most like this one."""
    if setup.weights.parameters < 1e9:
        return "GPU, under 1B" if setup.gpus else "CPU, under 1B"
    if not setup.gpus:
        uneven = setup.spans_sockets or setup.instance.chip == "graviton5"
        return "Graviton5, or two sockets" if uneven else "CPU, one request"
    if setup.weights.active_share < 1:
        return "GPU, mixture of experts"
    return {"alone": "GPU, one request", "prompts": "GPU, prompts", "load": "GPU under load"}[speed]


def _was_run(setup: Setup, speed: Speed) -> bool:
    weights = setup.weights
    if not setup.gpus:
        return speed == "alone" and weights.active_share == 1
    if weights.form != "safetensors":
        return speed != "load" and weights.active_share == 1
    return setup.instance.chip != "rtxpro6000"  # only its kernels were timed with vLLM


def shares(setup: Setup, *speeds: Speed) -> tuple[float, float]:
    """Give the least and the most that a real speed is likely to be, as shares of its estimate."""
    ranges = [RANGES[kind(setup, speed)] for speed in speeds]
    ranges += [UNMEASURED for speed in speeds if not _was_run(setup, speed)]
    return min(low for low, _ in ranges), max(high for _, high in ranges)
