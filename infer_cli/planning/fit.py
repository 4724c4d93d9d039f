"""Whether a model fits in memory and on disk, and with what context and parallelism."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from infer_cli.catalog.hosts import CHIPS, InstanceType
from infer_cli.catalog.models import Weights
from infer_cli.engines import Engine
from infer_cli.errors import BadInput

DEFAULT_CONTEXT = 8192
CONTEXT_STEP = 256  # engines pad a slot's context to a multiple of this
USUAL_TOKENS = 512
"""In a request's cache, where no job says."""
_SMALLEST_DEFAULT_CONTEXT = 2048
_LARGEST_VOLUME_GB = 64_000
_CACHE_SHARE = 1 / 3
_POOLED_CONTEXT = 32_768
_LARGE_GPU_GIB = 64
_IMAGES_GB = 40  # unpacked, beside the weights on a GPU host's local disk


class Fit(NamedTuple):
    context: int
    parallel: int
    memory_gib: float
    """This and `parallel` count all copies."""
    copies: int = 1
    cache_tokens: int | None = None
    """What each copy's cache holds, if requests share it."""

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
    shared: bool = False
    """Other programs need the memory too, so a batch takes only the context that its rows need."""

    def part(self, gpus: int) -> "Room":
        return self._replace(usable_gib=self.usable_gib * gpus / self.gpus, gpus=gpus)


class Lengths(NamedTuple):
    """Of a batch's requests with their replies, in tokens."""

    usual: int
    longest: int


def usable_gib(memory_gib: float) -> float:
    """What the kernel and the operating system leave."""
    return memory_gib * 0.95 - 1


def room_on(instance: InstanceType, reserved_gib: int) -> Room:
    if not instance.gpus:
        usable = usable_gib(instance.memory_gib) - reserved_gib
        # More slots are not worth reading another socket's memory for.
        sockets = 2 if instance.vcpus > CHIPS[instance.chip].cores else 1
        return Room(
            instance.name,
            usable,
            ample_gib=min(usable, usable_gib(instance.memory_gib) * 0.9 / sockets),
        )
    usable = instance.gpu_memory_gib * instance.gpus * 0.97
    return Room(instance.name, usable, instance.gpus, instance.nvme_gb * 0.95 - _IMAGES_GB)


def padded(tokens: int) -> int:
    return -(-tokens // CONTEXT_STEP) * CONTEXT_STEP


def _count(values: Sequence[int], holds: Callable[[int], bool]) -> int:
    """How many of the first values it holds for. It must hold for none after the first miss."""
    # `plan` calls this hundreds of times, and the answer is usually none or all: try those first.
    if not values or not holds(values[0]):
        return 0
    if holds(values[-1]):
        return len(values)
    return bisect_left(values, True, key=lambda value: not holds(value))


class Requirements(NamedTuple):
    engine: Engine
    weights: Weights
    context: int | None = None
    parallel: int | None = None
    arguments: tuple[str, ...] = ()
    least_context: int = 0
    """What a job needs. An open context never gives way below it."""
    lengths: Lengths | None = None
    tuned_parallel: int | None = None
    """Of each copy."""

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
        most = self.engine.most_parallel
        if any(n is not None and not 1 <= n <= most for n in (self.parallel, self.tuned_parallel)):
            raise BadInput(
                f"The engine cannot run {self.parallel or self.tuned_parallel or 0} requests in "
                "parallel.",
                f"Choose from 1 to {most}.",
            )

    @property
    def _cache_bytes(self) -> tuple[float, float]:
        return self.engine.cache_bytes(self.arguments)

    def cached_gib(self, tokens: int) -> float:
        return self.weights.shape.cache_gib(max(tokens, 1), *self._cache_bytes)

    def _needed_gib(self, context: int, parallel: int, group: Room) -> float:
        cached = self.cached_gib(padded(context))
        return self.engine.memory_gib(self.weights, cached, parallel, group.gpus, self.arguments)

    def _groups(self, room: Room) -> list[tuple[int, Room]]:
        """The ways to share the room out, with the most copies first."""
        if not self.engine.pools_cache:
            return [(1, room)]
        sizes = (n for n in (1, 2, 4, 8) if n <= min(room.gpus, self.weights.max_gpus))
        return [(room.gpus // size, room.part(size)) for size in sizes]

    def _asked(self, copies: int) -> int | None:
        """The requests that each copy must run at once, if that is not left open."""
        return math.ceil(self.parallel / copies) if self.parallel else self.tuned_parallel

    def _contexts(self) -> list[int]:
        if self.context:
            return [self.context]
        roomy = min(
            max(DEFAULT_CONTEXT, padded(self.least_context)), self.weights.shape.max_context
        )
        floor = max(_SMALLEST_DEFAULT_CONTEXT, self.least_context)
        return [roomy, *(size for size in (roomy // 2, roomy // 4) if size >= floor)]

    def _slotted(self, room: Room) -> Iterator[Fit]:
        """Best first. What the user left open gives way, slots before context."""
        roomy, asked = self._contexts()[0], self._asked(1)
        asked = asked or int(self.engine.runs_one_at_a_time(self.weights))
        if not asked and not self.weights.embeds:
            if room.shared and self.lengths and not self.context:
                roomy = min(roomy, max(padded(self.lengths.longest), _SMALLEST_DEFAULT_CONTEXT))
            for slots in self.engine.more_parallel:
                needed, cached = (
                    self._needed_gib(roomy, slots, room),
                    slots * self.cached_gib(roomy),
                )
                if needed <= room.ample_gib and cached <= room.usable_gib * _CACHE_SHARE:
                    yield Fit(roomy, slots, needed)
        for size in self._contexts():
            for slots in [asked] if asked else range(self.engine.default_parallel, 0, -1):
                yield Fit(size, slots, self._needed_gib(size, slots, room))

    def _pool_gib(self, group: Room) -> float:
        """The cache that is left beside the weights, without what several GPUs repeat."""
        empty, one = (
            self.engine.memory_gib(self.weights, gib, 1, group.gpus, self.arguments)
            for gib in (0, 1)
        )
        return (group.usable_gib - empty) / (one - empty)

    def _pooled(self, context: int, copies: int, group: Room) -> Fit:
        """A longer context costs nothing here. It stays within half the cache, because the engine
        would not start if our estimate of that were too high."""
        pool, shape, lengths = self._pool_gib(group), self.weights.shape, self.lengths
        tokens = int(pool * 2**30 / max(shape.token_bytes(*self._cache_bytes), 1))
        wanted = min(lengths.longest if lengths else _POOLED_CONTEXT, shape.max_context)
        longer = range(context + CONTEXT_STEP, wanted + CONTEXT_STEP, CONTEXT_STEP)
        if not self.context and (count := _count(longer, lambda n: self.cached_gib(n) <= pool / 2)):
            context = min(longer[count - 1], shape.max_context)
        most = self.engine.default_parallel * (2 if group.usable_gib >= _LARGE_GPU_GIB else 1)
        held = int(pool / self.cached_gib(lengths.usual if lengths else USUAL_TOKENS))
        room = _count(range(1, most + 1), lambda n: self._fits(context, n, group))
        slots = self._asked(copies) or max(min(held, room), 1)
        needed = self._needed_gib(context, slots, group)
        return Fit(context, self.parallel or slots * copies, needed * copies, copies, tokens)

    def _fits(self, context: int, slots: int, group: Room) -> bool:
        return self._needed_gib(context, slots, group) <= group.usable_gib

    def best_in(self, room: Room) -> Fit | None:
        if self.weights.size_bytes > room.disk_gb * 1e9:
            return None
        for context in self._contexts():
            for copies, group in self._groups(room):
                if not self._fits(context, self._asked(copies) or 1, group):
                    continue
                if self.engine.pools_cache:
                    return self._pooled(context, copies, group)
                return next(f for f in self._slotted(room) if f.memory_gib <= room.usable_gib)
        return None

    def refusal(self, room: Room) -> tuple[str, int | None]:
        """Why it does not fit, after the model's name, and the largest context that would."""
        (copies, group), context = self._groups(room)[-1], self._contexts()[-1]
        slots, gb = self._asked(copies) or 1, self.weights.size_bytes / 1e9
        if self._fits(context, slots, group):
            return f"needs {gb:,.1f} GB of disk, and {room.name} has {room.disk_gb:,.1f} GB", None
        sizes = range(CONTEXT_STEP, self.weights.shape.max_context + 1, CONTEXT_STEP)
        fitting = _count(sizes, lambda size: self._fits(size, slots, group))
        return (
            f"needs {self._needed_gib(context, slots, group):,.1f} GiB for {slots} x {context:,} "
            f"tokens, and {room.name} has {max(group.usable_gib, 0):,.1f} GiB to give"
        ), sizes[fitting - 1] if fitting else None

    def at_once(self, fit: Fit, room: Room, tokens: int) -> int:
        """How many requests of so many tokens each copy really runs together."""
        each = math.ceil(fit.parallel / fit.copies)
        if not self.engine.pools_cache:
            return 1 if self.engine.runs_one_at_a_time(self.weights) else each
        pool = self._pool_gib(room.part(room.gpus // fit.copies))
        return max(min(int(pool / self.cached_gib(tokens)), each), 1)
