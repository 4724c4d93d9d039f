"""Read a GGUF file's header from a stream, and work out the model's cache from it.

The gguf package's reader maps the whole file and takes seconds over a large vocabulary.
"""

import math
import struct
from typing import NamedTuple, Protocol

from infer_cli.catalog.models import ModelShape

Scalar = int | float | bool | str
Value = Scalar | tuple[int, ...]
Metadata = dict[str, Value]

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAX_ITEMS = 2**22
_MAX_STRING = 2**26
MAX_LAYERS = 4096
_MAX_HEADER = 2**28
QUANTS = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K",
    11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S",
    17: "Q5_K_M", 18: "Q6_K", 19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS",
    23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL", 26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M",
    30: "IQ4_XS", 31: "IQ1_M", 32: "BF16", 33: "Q4_0_4_4", 34: "Q4_0_4_8", 35: "Q4_0_8_8",
    36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4", 39: "NVFP4", 40: "Q1_0", 41: "Q2_0",
}  # fmt: skip
# By tensor type. The others take at least a bit.
_BITS = {0: 32, 1: 16, 2: 4.5, 3: 5, 6: 5.5, 7: 6, 8: 8.5, 12: 4.5, 13: 5.5, 14: 6.5625, 30: 16}
_IMPOSTORS = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file that it points to",
    b"<": "it is a web page",
    b"lmgg": "it is in the GGML format that came before GGUF",
    b"tjgg": "it is in the GGML format that came before GGUF",
    b"PK\x03\x04": "it is a zip archive, as PyTorch's weights are",
}
# One layer in so many has full attention. The engine knows this, and the header does not say it.
_PERIODS = {"gpt-oss": 2, "gemma2": 2, "gemma3": 6, "gemma3n": 5, "cohere2": 4}


class Stream(Protocol):
    def read(self, count: int, /) -> bytes: ...


class GgufHeader(NamedTuple):
    metadata: Metadata
    parameters: int
    expert_parameters: int
    tensor_types: frozenset[int]
    least_bytes: int
    """A shorter file has been cut off."""
    shapes: dict[str, tuple[int, ...]]
    """Of each tensor, with the rows first."""


class _Reader:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.position = stream, 4

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > _MAX_HEADER:
            raise ValueError("its header is damaged")
        data = self.stream.read(count)
        if len(data) != count:
            raise ValueError("it ends inside its header")
        return data

    def count(self, width: int, limit: int) -> int:
        number = int.from_bytes(self.take(width), "little")
        if number > limit:
            raise ValueError("its header is damaged")
        return number

    def scalar(self, kind: int) -> Scalar:
        if kind == _STRING:
            return self.take(self.count(8, _MAX_STRING)).decode(errors="replace")
        if kind not in _NUMBERS:
            raise ValueError("its header is damaged")
        layout = struct.Struct("<" + _NUMBERS[kind])
        number: Scalar = layout.unpack(self.take(layout.size))[0]
        return number

    def value(self) -> Value | None:
        """Read the next value. Of arrays, only those with a number for each layer are kept."""
        kind = self.count(4, 12)
        if kind != _ARRAY:
            return self.scalar(kind)
        kind, length = self.count(4, 12), self.count(8, _MAX_ITEMS)
        if kind in _NUMBERS and length > MAX_LAYERS:
            self.take(length * struct.calcsize(_NUMBERS[kind]))
            return None
        items = (self.scalar(kind) for _ in range(length))
        return tuple(item for item in items if isinstance(item, int)) or None

    def tensor(self) -> tuple[str, tuple[int, ...], int, int]:
        """Read a tensor's name, shape, type and offset."""
        name = str(self.scalar(_STRING))
        shape = tuple(self.count(8, 2**40) for _ in range(self.count(4, 8)))
        return name, shape[::-1], self.count(4, 2**16), self.count(8, 2**50)


def check_mark(start: bytes) -> None:
    if not start.startswith(b"GGUF"):
        known = (what for mark, what in _IMPOSTORS.items() if start.lstrip().startswith(mark))
        raise ValueError(next(known, "it does not begin with the GGUF mark"))


def read_header(stream: Stream) -> GgufHeader:
    """Read a GGUF header, or raise ValueError with the reason why this is none."""
    if (start := stream.read(4)) != b"GGUF":
        check_mark(start + stream.read(28))
    reader = _Reader(stream)
    if (version := reader.count(4, 2**32)) not in (2, 3):
        raise ValueError(f"GGUF version {version} is not supported")
    count = reader.count(8, _MAX_ITEMS)
    pairs = [(reader.scalar(_STRING), reader.value()) for _ in range(reader.count(8, _MAX_ITEMS))]
    listed = [reader.tensor() for _ in range(count)]
    tensors = [(name, math.prod(shape), kind, offset) for name, shape, kind, offset in listed]
    ends = (offset + int(size * _BITS.get(kind, 1) / 8) for _, size, kind, offset in tensors)
    return GgufHeader(
        metadata={str(key): value for key, value in pairs if value is not None},
        parameters=sum(size for _, size, _, _ in tensors),
        expert_parameters=sum(size for name, size, _, _ in tensors if "_exps" in name),
        tensor_types=frozenset(kind for _, _, kind, _ in tensors),
        least_bytes=reader.position + max(ends, default=0),
        shapes={name: shape for name, shape, _, _ in listed},
    )


def setting(metadata: Metadata, key: str) -> Value | None:
    return metadata.get(f"{metadata.get('general.architecture')}.{key}")


def number(metadata: Metadata, key: str, default: int = 0) -> int:
    """Read a positive setting. Where each layer has its own, take the largest."""
    value = max(found) if isinstance(found := setting(metadata, key), tuple) else found
    return value if isinstance(value, int) and value > 0 else default


def quant_of(metadata: Metadata) -> str:
    kind = metadata.get("general.file_type")
    return QUANTS.get(kind, "unknown") if isinstance(kind, int) else "unknown"


def _needed(metadata: Metadata, key: str) -> int:
    if not (value := number(metadata, key)):
        raise ValueError(f"its header gives no {key}, so it is not a language model")
    return value


def _each(metadata: Metadata, key: str, layers: int, usual: list[int]) -> list[int]:
    found = setting(metadata, key)
    return list(found[:layers]) if isinstance(found, tuple) and len(found) >= layers else usual


def _all_but_every(period: int, layers: int) -> list[int]:
    return [(layer + 1) % period for layer in range(layers)]


def _head_size(metadata: Metadata, usual: int, suffix: str = "") -> int:
    keys = number(metadata, f"attention.key_length{suffix}", usual)
    if number(metadata, "attention.key_length_mla"):  # a latent cache holds no values
        return keys
    return (keys + number(metadata, f"attention.value_length{suffix}", keys) + 1) // 2


def shape_of(metadata: Metadata) -> ModelShape:
    """Count a model's cache layer by layer, as llama.cpp reads its header."""
    heads, width = (_needed(metadata, n) for n in ("attention.head_count", "embedding_length"))
    layers, window = _needed(metadata, "block_count"), number(metadata, "attention.sliding_window")
    if layers > MAX_LAYERS:
        raise ValueError("its header is damaged")
    count, pattern = "attention.head_count_kv", "attention.sliding_window_pattern"
    kv_heads = _each(metadata, count, layers, [number(metadata, count, heads)] * layers)
    period = number(metadata, pattern, _PERIODS.get(str(metadata["general.architecture"]), 1))
    slides = _each(metadata, pattern, layers, _all_but_every(period, layers))
    linear = _all_but_every(number(metadata, "full_attention_interval", 1), layers)
    feeds = _each(metadata, "feed_forward_length", layers, [0] * layers)
    full: list[int] = []
    windowed: list[int] = []
    recurrent = 0
    for layer in range(layers - number(metadata, "attention.shared_kv_layers")):
        if linear[layer] or not kv_heads[layer]:
            recurrent += bool(linear[layer]) or not feeds[layer]
        else:
            (windowed if window and slides[layer] else full).append(kv_heads[layer])
    size = _head_size(metadata, width // heads)
    state = number(metadata, "ssm.state_size") * number(metadata, "ssm.inner_size")
    return ModelShape(
        layers=layers,
        kv_heads=max(full, default=1),
        head_size=size,
        max_context=_needed(metadata, "context_length"),
        latent=bool(number(metadata, "attention.key_length_mla")),
        full_layers=None if len(full) == layers else len(full),
        window=window if windowed else 0,
        window_keys=sum(windowed) * _head_size(metadata, size, "_swa"),
        state_bytes=4 * recurrent * state,
        width=width,
    )
