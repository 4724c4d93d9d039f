"""How fast a host is likely to be. docs/tuning.md explains the model and gives its errors.

A step of generation reads the weights that it uses, and each request's cache, from memory. Every
token, read or written, also costs two operations for each active parameter.
"""

import math
from typing import NamedTuple

from infer_cli.catalog.hosts import CHIPS, InstanceType
from infer_cli.catalog.models import Weights
from infer_cli.engines import ENGINES
from infer_cli.planning.weights import bits_of

# Assumed, since no published figure tells them apart.
LAYER_SECONDS = 50e-6
SIXTEEN_BITS_ON_CPU = 0.5
OVER_PCIE = {1: 1, 2: 1.25, 4: 1.45, 8: 1.45}
"""The compute of a model that is split over so many GPUs. The last two are published."""


class Efficiency(NamedTuple):
    """The share of each peak that engines reach."""

    cpu_memory: float
    cpu_compute: float
    two_sockets: float
    gpu_memory: float
    gpu_compute: float
    gpu_experts: float
    """Of that compute, in a mixture of experts."""
    gpu_token_ms: float
    """What sampling and scheduling add for each token that is written."""


CALIBRATED = Efficiency(0.828, 0.263, 0.154, 0.812, 0.444, 0.239, 0.085)
"""What scripts/calibrate.py finds. Graviton reaches it only with our arm-*.inc kernels, and
benchmarks/graviton.py holds it to their estimated cycles."""


class Setup(NamedTuple):
    instance: InstanceType
    engine: str
    quant: str
    weights: Weights
    gpus: int
    memory_gib: float
    reserved_cores: int = 0
    copies: int = 1


class Machine(NamedTuple):
    """One copy of the model."""

    weights: Weights
    bytes_per_second: float
    input_tokens_per_second: float
    token_seconds: float = 0
    overlaps: bool = False
    """A GPU computes while it reads the weights."""

    def _step_seconds(self, at_once: int, cached_gib: float, prompt_tokens: float = 0) -> float:
        weights, tokens = self.weights, at_once + prompt_tokens
        touched = 1 - (1 - weights.active_share) ** tokens  # the experts that any token wants
        reading = weights.size_bytes * touched / self.bytes_per_second
        computing = tokens / self.input_tokens_per_second
        each = cached_gib * 2**30 / self.bytes_per_second + self.token_seconds
        both = math.hypot(reading, computing) if self.overlaps else reading + computing
        return both + at_once * each + weights.shape.layers * LAYER_SECONDS

    def output_tokens_per_second(self, at_once: int, cached_gib: float = 0) -> float:
        """Of all requests together, each with so much in its cache."""
        return at_once / self._step_seconds(at_once, cached_gib)

    def request_seconds(
        self, at_once: int, cached_gib: float, read: float, written: float
    ) -> float:
        """What a request adds to a busy engine's time. Prompts are read within the same steps."""
        if written < 1:
            return read / self.input_tokens_per_second
        steps = written / at_once
        with_prompts = min(steps, 1)
        mixed = self._step_seconds(at_once, cached_gib, read / with_prompts)
        return with_prompts * mixed + (steps - with_prompts) * self._step_seconds(
            at_once, cached_gib
        )


def _cpu(setup: Setup, efficiency: Efficiency) -> tuple[float, float]:
    """An instance gets its cores' share of a socket. A model stays on one socket if it can."""
    instance, chip = setup.instance, CHIPS[setup.instance.chip]
    cores, across = instance.vcpus - setup.reserved_cores, 1.0
    if instance.vcpus > chip.cores:
        if setup.memory_gib <= 0.9 * instance.memory_gib / 2:
            cores = min(cores, instance.vcpus // 2)
        else:
            across = efficiency.two_sockets
    share = cores / chip.cores * ENGINES[setup.engine].cpu_speed
    wide = SIXTEEN_BITS_ON_CPU if bits_of(setup.quant) > 8 else 1
    return share * efficiency.cpu_memory * across, share * efficiency.cpu_compute * wide


def _gpu(setup: Setup, efficiency: Efficiency) -> tuple[float, float]:
    chip, weights, gpus = CHIPS[setup.instance.chip], setup.weights, setup.gpus // setup.copies
    together = ENGINES[setup.engine].gpu_speed(gpus)
    compute = together if chip.nvlink else min(together, OVER_PCIE[gpus])
    compute *= chip.gains.get(weights.number_format or "", 1)
    compute *= efficiency.gpu_experts if weights.active_share < 1 else 1
    return together * efficiency.gpu_memory, compute * efficiency.gpu_compute


def machine(setup: Setup, efficiency: Efficiency = CALIBRATED) -> Machine:
    chip, weights = CHIPS[setup.instance.chip], setup.weights
    memory, compute = (_gpu if setup.gpus else _cpu)(setup, efficiency)
    operations = 2 * weights.parameters * weights.active_share
    return Machine(
        weights,
        bytes_per_second=chip.gb_per_second * 1e9 * memory,
        input_tokens_per_second=chip.tera_ops * 1e12 * compute / operations,
        token_seconds=efficiency.gpu_token_ms / 1000 if setup.gpus else 0,
        overlaps=bool(setup.gpus),
    )
