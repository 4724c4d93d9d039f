"""Read a safetensors file without torch."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Tensor: TypeAlias = NDArray[np.float32]
_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def tensors(path: Path, unwanted: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors whose names do not match `unwanted`. A damaged file raises ValueError."""
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    entries: dict[str, Any] = json.loads(data[8:start].tobytes())
    entries.pop("__metadata__", None)
    for name, entry in entries.items():
        if re.fullmatch(unwanted, name):
            continue
        if entry["dtype"] not in _TYPES:
            raise ValueError(f"{name} is {entry['dtype']}, and not 16 or 32 bits")
        first, last = entry["data_offsets"]
        numbers: Any = data[start + first : start + last].view(_TYPES[entry["dtype"]])
        if entry["dtype"] == "BF16":  # the upper half of a 32-bit float
            numbers = (numbers.astype(np.uint32) << 16).view(np.float32)
        yield name, np.asarray(numbers, np.float32).reshape(entry["shape"])


def interleave(weights: Tensor, heads: int) -> Tensor:
    """Reorder each head from Transformers' rotated halves to llama.cpp's rotated pairs."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)
