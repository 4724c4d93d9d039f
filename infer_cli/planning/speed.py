"""How fast a host is likely to be. docs/planning.md explains the model and gives its errors.

A step of generation reads the weights that it uses, and each request's cache, from memory. Every
token, read or written, also costs two operations for each active parameter.
"""

from typing import NamedTuple

from infer_cli.catalog.hosts import CHIPS, InstanceType
from infer_cli.catalog.models import Weights
from infer_cli.engines import ENGINES
from infer_cli.planning.quants import bits_of

# Assumed, since no published figure tells them apart.
LAYER_SECONDS = 50e-6
SIXTEEN_BITS_ON_CPU = 0.5


class Efficiency(NamedTuple):
    """The share of each peak that engines reach."""

    cpu_memory: float
    cpu_compute: float
    two_sockets: float
    gpu_memory: float
    gpu_compute: float


CALIBRATED = Efficiency(0.828, 0.263, 0.154, 0.81, 0.407)
"""What scripts/calibrate.py finds."""


class Setup(NamedTuple):
    instance: InstanceType
    engine: str
    quant: str
    weights: Weights
    gpus: int
    memory_gib: float
    reserved_cores: int = 0


class Machine(NamedTuple):
    weights: Weights
    bytes_per_second: float
    input_tokens_per_second: float

    def output_tokens_per_second(self, at_once: int, cached_gib: float = 0) -> float:
        """Of all requests together, each with so much in its cache."""
        weights = self.weights
        touched = 1 - (1 - weights.active_share) ** at_once  # experts that any request wants
        read = weights.size_bytes * touched + cached_gib * 2**30 * at_once
        step = read / self.bytes_per_second + at_once / self.input_tokens_per_second
        return at_once / (step + weights.shape.layers * LAYER_SECONDS)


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
    together = ENGINES[setup.engine].gpu_speed(setup.gpus)
    return together * efficiency.gpu_memory, together * efficiency.gpu_compute


def machine(setup: Setup, efficiency: Efficiency = CALIBRATED) -> Machine:
    chip, weights = CHIPS[setup.instance.chip], setup.weights
    memory, compute = (_gpu if setup.gpus else _cpu)(setup, efficiency)
    operations = 2 * weights.parameters * weights.active_share
    return Machine(
        weights, chip.gb_per_second * 1e9 * memory, chip.tera_ops * 1e12 * compute / operations
    )
