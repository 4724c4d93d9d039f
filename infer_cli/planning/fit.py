"""Whether a model fits in memory and on disk, and with what context and parallelism."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from infer_cli.catalog.hosts import CHIPS, InstanceType
from infer_cli.catalog.models import Weights
from infer_cli.engines import Engine
from infer_cli.errors import BadInput

DEFAULT_CONTEXT = 8192
CONTEXT_STEP = 256  # engines pad a slot's context to a multiple of this
MAX_PARALLEL = 256
_SMALLEST_DEFAULT_CONTEXT = 2048
_LARGEST_VOLUME_GB = 64_000
_CACHE_SHARE = 1 / 3


class Fit(NamedTuple):
    context: int
    parallel: int
    memory_gib: float

    @property
    def shown_gib(self) -> float:
        steps = 10 if self.memory_gib >= 10 else 1000
        return math.ceil(self.memory_gib * steps) / steps


class Room(NamedTuple):
    """The memory that an engine may use, and the disk that its weights may."""

    name: str
    usable_gib: float
    gpus: int = 0
    disk_gb: float = _LARGEST_VOLUME_GB
    ample_gib: float = 0
    """What the engine may grow to for the sake of more slots."""


def usable_gib(memory_gib: float) -> float:
    """What the kernel and the operating system leave."""
    return memory_gib * 0.95 - 1


def room_on(instance: InstanceType, weights: Weights, reserved_gib: int) -> Room:
    if not instance.gpus:
        usable = usable_gib(instance.memory_gib) - reserved_gib
        # More slots are not worth reading another socket's memory for.
        sockets = 2 if instance.vcpus > CHIPS[instance.chip].cores else 1
        return Room(
            instance.name,
            usable,
            ample_gib=min(usable, usable_gib(instance.memory_gib) * 0.9 / sockets),
        )
    gpus = min(instance.gpus, weights.max_gpus if weights.form == "safetensors" else 8)
    return Room(instance.name, instance.gpu_memory_gib * gpus * 0.97, gpus, instance.nvme_gb * 0.95)


def padded(tokens: int) -> int:
    return -(-tokens // CONTEXT_STEP) * CONTEXT_STEP


class Requirements(NamedTuple):
    engine: Engine
    weights: Weights
    context: int | None = None
    parallel: int | None = None
    arguments: tuple[str, ...] = ()
    least_context: int = 0
    """What a job needs. An open context never gives way below it."""

    def check(self) -> None:
        longest = self.weights.shape.max_context
        shortest = min(CONTEXT_STEP, longest)
        if self.context is not None and not shortest <= self.context <= longest:
            raise BadInput(
                f"This model cannot take a context of {self.context:,} tokens.",
                f"Choose from {shortest:,} to {longest:,}.",
            )
        if self.least_context > (self.context or longest):
            raise BadInput(
                f"A request of {self.least_context:,} tokens does not fit in a context of "
                f"{self.context or longest:,}.",
                f"This model takes up to {longest:,}.",
            )
        if self.parallel is not None and not 1 <= self.parallel <= MAX_PARALLEL:
            raise BadInput(
                f"The engine cannot run {self.parallel} requests in parallel.",
                f"Choose from 1 to {MAX_PARALLEL}.",
            )

    def cached_gib(self, tokens: int) -> float:
        return self.weights.shape.cache_gib(tokens, *self.engine.cache_bytes(self.arguments))

    def _fit(self, context: int, parallel: int, room: Room) -> Fit:
        cached = self.cached_gib(padded(context))
        needed = self.engine.memory_gib(self.weights, cached, parallel, room.gpus, self.arguments)
        return Fit(context, parallel, needed)

    def _contexts(self) -> list[int]:
        if self.context:
            return [self.context]
        roomy = min(
            max(DEFAULT_CONTEXT, padded(self.least_context)), self.weights.shape.max_context
        )
        floor = max(_SMALLEST_DEFAULT_CONTEXT, self.least_context)
        return [roomy, *(size for size in (roomy // 2, roomy // 4) if size >= floor)]

    def _candidates(self, room: Room) -> Iterator[Fit]:
        """Best first. What the user left open gives way, slots before context."""
        roomy = self._contexts()[0]
        if not self.parallel and not self.weights.embeds:
            for slots in self.engine.more_parallel:
                fit, cached = self._fit(roomy, slots, room), slots * self.cached_gib(roomy)
                if fit.memory_gib <= room.ample_gib and cached <= room.usable_gib * _CACHE_SHARE:
                    yield fit
        fewer = range(self.engine.default_parallel, 0, -1)
        for size in self._contexts():
            for slots in [self.parallel] if self.parallel else fewer:
                yield self._fit(size, slots, room)

    def _least(self, room: Room) -> Fit:
        return self._fit(self._contexts()[-1], self.parallel or 1, room)

    def best_in(self, room: Room) -> Fit | None:
        if self.weights.size_bytes > room.disk_gb * 1e9:
            return None
        if self._least(room).memory_gib > room.usable_gib:
            return None
        return next(fit for fit in self._candidates(room) if fit.memory_gib <= room.usable_gib)

    def largest_context_in(self, room: Room) -> int | None:
        sizes = range(CONTEXT_STEP, self.weights.shape.max_context + 1, CONTEXT_STEP)
        slots, most = self.parallel or 1, room.usable_gib
        fitting = bisect_left(
            sizes, True, key=lambda n: self._fit(n, slots, room).memory_gib > most
        )
        return sizes[fitting - 1] if fitting else None

    def refusal(self, room: Room) -> tuple[str, int | None]:
        """Why it does not fit, after the model's name, and the largest context that would."""
        least, gb = self._least(room), self.weights.size_bytes / 1e9
        if least.memory_gib <= room.usable_gib:
            return f"needs {gb:,.1f} GB of disk, and {room.name} has {room.disk_gb:,.1f} GB", None
        return (
            f"needs {least.memory_gib:,.1f} GiB for {least.parallel} x {least.context:,} tokens, "
            f"and {room.name} has {max(room.usable_gib, 0):,.1f} GiB to give"
        ), self.largest_context_in(room)

    def at_once(self, fit: Fit, room: Room, tokens: int) -> int:
        """How many requests of so many tokens really run together."""

        def needed(count: int) -> float:
            cached = count * self.cached_gib(tokens)
            return self.engine.memory_gib(self.weights, cached, 1, room.gpus, self.arguments)

        return self.engine.at_once(fit.parallel, room.usable_gib, needed)
