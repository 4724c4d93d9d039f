"""Decode Parquet's VARIANT, which Arrow reads as a struct of bytes and typed parts."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any
from uuid import UUID

import pyarrow as pa

_WORDS = {0: None, 1: True, 2: False}
_FIXED = {
    3: pa.int8(),
    4: pa.int16(),
    5: pa.int32(),
    6: pa.int64(),
    7: pa.float64(),
    11: pa.date32(),
    12: pa.timestamp("us", "UTC"),
    13: pa.timestamp("us"),
    14: pa.float32(),
    17: pa.time64("us"),
    18: pa.timestamp("ns", "UTC"),
    19: pa.timestamp("ns"),
}
_DECIMAL_BYTES = {8: 4, 9: 8, 10: 16}
_BINARY, _STRING, _UUID = 15, 16, 20


def _numbers(data: memoryview, size: int, count: int) -> tuple[list[int], memoryview]:
    """Read unsigned integers of `size` bytes, and return them with what follows."""
    if len(data) < size * count:
        raise ValueError("it is cut short")
    starts = range(0, size * count, size)
    return [int.from_bytes(data[at : at + size], "little") for at in starts], data[size * count :]


class Variant:
    """A decoder for one VARIANT. `values_of` turns an Arrow array into Python's values."""

    def __init__(self, metadata: bytes, values_of: Callable[[Any], list[Any]]) -> None:
        size, self._values_of = (metadata[0] >> 6) + 1, values_of
        (count,), rest = _numbers(memoryview(metadata)[1:], size, 1)
        ends, rest = _numbers(rest, size, count + 1)
        self._keys = [str(rest[start:end], "utf-8") for start, end in pairwise(ends)]

    def _primitive(self, code: int, data: memoryview) -> Any:
        if code in _WORDS:
            return _WORDS[code]
        if code == _UUID:
            return UUID(bytes=bytes(data[:16]))
        if code in (_BINARY, _STRING):
            (size,), rest = _numbers(data, 4, 1)
            return str(rest[:size], "utf-8") if code == _STRING else bytes(rest[:size])
        if size := _DECIMAL_BYTES.get(code, 0):
            whole = int.from_bytes(data[1 : 1 + size], "little", signed=True)
            kind, stored = pa.decimal128(38, data[0]), whole.to_bytes(16, "little", signed=True)
        else:
            kind, stored = _FIXED[code], bytes(data[:8])
        return self._values_of(pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(stored)]))[0]

    def _decoded(self, data: memoryview) -> Any:
        (header, kind), rest = divmod(data[0], 4), data[1:]
        if kind == 0:
            return self._primitive(header, rest)
        if kind == 1:
            return str(rest[:header], "utf-8")
        is_object = kind == 2
        is_large = header >> (4 if is_object else 2) & 1
        (count,), rest = _numbers(rest, 4 if is_large else 1, 1)
        ids, rest = _numbers(rest, (header >> 2 & 3) + 1, count if is_object else 0)
        starts, rest = _numbers(rest, (header & 3) + 1, count + 1)
        ends = dict(pairwise(sorted(starts)))
        if len(ends) < count or any(start == end for start, end in ends.items()):
            raise ValueError("its values overlap")
        items = [self._decoded(rest[start : ends[start]]) for start in starts[:-1]]
        return dict(zip((self._keys[at] for at in ids), items, strict=True)) if is_object else items

    def value(self, parts: dict[str, Any]) -> Any:
        """Put a value together. A writer may move any part from `value` to `typed_value`."""
        typed, stored = parts.get("typed_value"), parts.get("value")
        rest = None if stored is None else self._decoded(memoryview(stored))
        if isinstance(typed, list):
            return [self.value(item) for item in typed]
        if isinstance(typed, dict):
            there = {k: v for k, v in typed.items() if v and any(x is not None for x in v.values())}
            return {key: self.value(item) for key, item in there.items()} | (rest or {})
        return rest if typed is None else typed
