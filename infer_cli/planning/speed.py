"""How fast a host is likely to be. docs/tuning.md explains the model and gives its errors.

A step of generation reads the weights that it uses, and each request's cache, from memory. Every
token, read or written, also costs two operations for each active parameter.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from infer_cli.catalog.hosts import CHIPS, Chip, InstanceType
from infer_cli.catalog.models import Weights
from infer_cli.engines import ENGINES
from infer_cli.planning.weights import bits_of

CPU_COMPUTE = 0.263
"""The share of its peak that a CPU computes at. Graviton reaches it only with our arm-*.inc
kernels, and benchmarks/graviton.py holds it to their estimated cycles."""
SIXTEEN_BITS_ON_CPU = 0.5  # assumed, since no published figure tells it
OUTSIDE_EXPERTS = 0.45
"""The share of a mixture's active weights that every token uses. The catalog has 0.3 to 0.65."""


class Efficiency(NamedTuple):
    """The shares of a chip's rates that engines reach, and what they spend besides."""

    two_sockets: float
    gpu_memory: float
    gpu_layer_us: float
    gpu_link: float
    gguf_compute: float
    """llama.cpp's on a GPU. It multiplies at 8 bits, so it can pass the rate for 16."""
    unpacking: float
    """vLLM's compute, with weights that it must unpack to 16 bits."""
    layer_bytes: float
    """What a token moves between a layer's matrices, for each number of the model's width."""
    gguf_layer_bytes: float
    expert_bytes: float
    """The same, to its experts and back."""
    written_us: float
    """What sampling and scheduling add for each token that is written."""
    request_ms: float
    """What the server takes over a request, while the GPU works on others."""


CALIBRATED = Efficiency(0.449, 0.837, 56.8, 0.299, 1.59, 0.848, 89.9, 497, 116, 21.7, 1.61)
"""What scripts/calibrate.py finds."""


class Setup(NamedTuple):
    instance: InstanceType
    engine: str
    quant: str
    weights: Weights
    gpus: int
    memory_gib: float
    reserved_cores: int = 0
    copies: int = 1

    @property
    def spans_sockets(self) -> bool:
        """A model stays on one socket if it can."""
        two = not self.gpus and self.instance.vcpus > CHIPS[self.instance.chip].cores
        return two and self.memory_gib > 0.9 * self.instance.memory_gib / 2


class Machine(NamedTuple):
    """One copy of the model. The times are in seconds."""

    weights: Weights
    bytes_per_second: float
    multiplying: float
    """A token by the weights."""
    each_step: float
    cache_share: float = 1
    each_token: float = 0
    each_pair: float = 0
    """Of a prompt's token and one before it."""
    each_written: float = 0
    each_request: float = 0
    overlaps: bool = False
    """A GPU computes while it reads the weights."""

    def weights_seconds(self, tokens: float) -> float:
        """Give the time to put a step's tokens through the weights."""
        active = self.weights.active_share
        routed = 1 - active * OUTSIDE_EXPERTS
        touched = 1 - routed * ((1 - active) / routed) ** tokens  # what any token wants
        reading = self.weights.size_bytes * touched / self.bytes_per_second
        computing = tokens * self.multiplying
        return math.hypot(reading, computing) if self.overlaps else reading + computing

    def _step_seconds(self, at_once: int, cached_gib: float, prompt_tokens: float = 0) -> float:
        tokens = at_once + prompt_tokens
        each = cached_gib * 2**30 / (self.bytes_per_second * self.cache_share) + self.each_written
        besides = self.each_step + tokens * self.each_token + at_once * each
        return self.weights_seconds(tokens) + besides

    def input_tokens_per_second(self, read: float) -> float:
        """Of prompts of this length."""
        return read / self.request_seconds(1, 0, read, 0)

    def output_tokens_per_second(self, at_once: int, cached_gib: float = 0) -> float:
        """Of all requests together, each with so much in its cache."""
        return at_once / self._step_seconds(at_once, cached_gib)

    def request_seconds(
        self, at_once: int, cached_gib: float, read: float, written: float, shared: int = 0
    ) -> float:
        """What a request adds to a busy engine's time. Prompts are read within the same steps."""
        seconds = read * (shared + read / 2) * self.each_pair
        if written < 1:
            return seconds + read * (self.multiplying + self.each_token)
        steps = written / at_once
        with_prompts = min(steps, 1)
        seconds += with_prompts * self._step_seconds(at_once, cached_gib, read / with_prompts)
        seconds += (steps - with_prompts) * self._step_seconds(at_once, cached_gib)
        return math.hypot(seconds, self.each_request)


def _operations(weights: Weights) -> float:
    return 2 * weights.parameters * weights.active_share


def _cpu(setup: Setup, chip: Chip, efficiency: Efficiency) -> Machine:
    instance, weights, engine = setup.instance, setup.weights, ENGINES[setup.engine]
    cores = instance.vcpus - setup.reserved_cores
    if instance.vcpus > chip.cores and not setup.spans_sockets:
        cores = min(cores, instance.vcpus // 2)
    pulling = max(cores, chip.linked_cores * (cores / chip.linked_cores) ** 0.25)
    memory = 1e9 / math.hypot(1 / (pulling * chip.core_gb_per_second), 1 / chip.gb_per_second)
    memory *= efficiency.two_sockets if setup.spans_sockets else 1
    compute = chip.tera_ops * 1e12 * cores / chip.cores * CPU_COMPUTE
    compute *= SIXTEEN_BITS_ON_CPU if bits_of(setup.quant) > 8 else 1
    return Machine(
        weights,
        bytes_per_second=memory * engine.cpu_speed,
        multiplying=_operations(weights) / (compute * engine.cpu_speed),
        each_step=weights.shape.layers * chip.layer_us / 1e6 * math.log2(2 * cores),
    )


def _gpu(setup: Setup, chip: Chip, efficiency: Efficiency) -> Machine:
    weights, shape = setup.weights, setup.weights.shape
    gpus = ENGINES[setup.engine].gpu_speed(setup.gpus // setup.copies)
    memory, compute = chip.gb_per_second * 1e9 * efficiency.gpu_memory, chip.tera_ops * 1e12 * gpus
    if weights.form != "safetensors":
        gain, moved = efficiency.gguf_compute, efficiency.gguf_layer_bytes
    else:
        usual = efficiency.unpacking if bits_of(setup.quant) < 16 else 1
        gain, moved = chip.gains.get(weights.number_format or "", usual), efficiency.layer_bytes
    numbers = shape.layers * shape.width
    routed = efficiency.expert_bytes / gpus if weights.active_share < 1 else 0
    # Twice in a layer, GPUs that share a token add up their 16-bit parts of it, in a ring.
    exchanged = 2 * 2 * 2 * (gpus - 1) / gpus
    link = chip.link_gb_per_second * 1e9 * efficiency.gpu_link
    attending = shape.layers if shape.full_layers is None else shape.full_layers
    return Machine(
        weights,
        bytes_per_second=memory * gpus,
        multiplying=_operations(weights) / (compute * gain) + numbers * routed / memory,
        each_step=shape.layers * efficiency.gpu_layer_us / 1e6,
        cache_share=chip.cache_share,
        each_token=numbers * (moved / (memory * gpus) + exchanged / link),
        each_pair=4 * attending * shape.width / (compute * chip.attention_share),
        each_written=efficiency.written_us / 1e6,
        each_request=efficiency.request_ms / 1e3,
        overlaps=True,
    )


def machine(
    setup: Setup, efficiency: Efficiency = CALIBRATED, chips: Mapping[str, Chip] = CHIPS
) -> Machine:
    return (_gpu if setup.gpus else _cpu)(setup, chips[setup.instance.chip], efficiency)
