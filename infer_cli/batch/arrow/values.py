"""Turn Arrow's columns into Python's values and back, so that no value changes on the way."""

import json
import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from infer_cli.batch.arrow import display
from infer_cli.batch.arrow.parts import Table, unused
from infer_cli.batch.rows import json_values

MISFIT = (pa.ArrowException, ValueError, TypeError, OverflowError, KeyError, AttributeError)
MOST_FIELDS = 1000
"""Objects with more keys than this between them are maps, and would be mostly nulls as structs."""
_NAME, _DETAILS = b"ARROW:extension:name", b"ARROW:extension:metadata"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MOST_CATEGORY_BYTES = 256 << 10


class Meaning(NamedTuple):
    """What a column's stored values stand for, in the terms of Arrow's extension types."""

    name: str = ""
    details: bytes = b""

    def given_to(self, field: Any) -> Any:
        return field.with_metadata(
            {**(field.metadata or {}), _NAME: self.name, _DETAILS: self.details}
        )


GEOARROW = "geoarrow.wkb"
GEOMETRY, GEOPARQUET = "infer-cli.geometry", "infer-cli.geoparquet"
"""Parquet's own geometry type, and geometry that only the file's metadata declares."""
INTERVAL, VARIANT = "infer-cli.interval", "infer-cli.variant"
"""Types of Parquet that Arrow reads as plain bytes, and cannot write."""
RAW = Meaning("infer-cli.raw")
"""Bytes that are not to be read as text."""


def meaning_of(field: Any) -> Meaning:
    """Find a field's extension type. One that no library has registered is in its metadata."""
    if isinstance(field.type, pa.ExtensionType):
        return Meaning(field.type.extension_name, field.type.__arrow_ext_serialize__())
    found = field.metadata or {}
    return Meaning(found.get(_NAME, b"").decode(), found.get(_DETAILS, b""))


class Unread(str):
    """What an output shows for a value that no prompt can be given."""

    reason: str


def unread(text: str, reason: str) -> Unread:
    made = Unread(text)
    made.reason = reason
    return made


class _PlainDecimal(Decimal):
    """A Decimal that prints without an exponent: 0.000, and not 0E-3."""

    def __str__(self) -> str:
        return format(self, "f")


def _each(array: Any, convert: Callable[[Any], object]) -> list[Any]:
    return [None if value is None else convert(value) for value in array.to_pylist()]


def text_or_bytes(data: bytes) -> str | bytes:
    with suppress(UnicodeError):
        if not _CONTROL.search(text := data.decode()):
            return text
    return data


def _string(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeError:
        return unread(data.decode(errors="backslashreplace"), "holds text that is not UTF-8")


def _bytes(array: Any, meaning: Meaning) -> list[Any]:
    def interval(data: bytes) -> str:
        months, days, milliseconds = struct.unpack("<iiI", data)
        return display.interval(months, days, milliseconds * 10**6)

    if meaning.name in (GEOARROW, GEOMETRY, GEOPARQUET):
        return _each(array, display.geometry)
    if meaning.name == INTERVAL and array.type == pa.binary(12):
        return _each(array, interval)
    return _each(array, bytes if meaning == RAW else text_or_bytes)


def _temporal(cell: Any) -> object:
    """Convert a time, or give text where Python has none: nanoseconds, 24:00, or year 10000."""
    kind = cell.type
    if not cell.is_valid:
        return None
    if pa.types.is_interval(kind):
        return display.interval(*cell.as_py())
    if pa.types.is_time(kind):
        count = cell.value * _NANOSECONDS[kind.unit]
        is_plain = count % 1000 == 0 and 0 <= count < 86_400 * 10**9
        return cell.as_py() if is_plain else display.clock(count)
    with suppress(*MISFIT):
        return cell.as_py()
    if pa.types.is_duration(kind):
        return display.clock(cell.value * _NANOSECONDS[kind.unit])
    if pa.types.is_date(kind):
        return display.moment(cell.value // (1 if kind == pa.date32() else 86_400_000), "D")
    text = display.moment(cell.value, kind.unit)
    return f"{text}+00:00" if kind.tz and text[-1].isdigit() else text


def _inner(field: Any, outer: Meaning) -> Meaning:
    return outer if outer.name in (INTERVAL, VARIANT, RAW.name) else meaning_of(field)


def _structs(array: Any, meaning: Meaning) -> list[Any]:
    columns: dict[str, list[Any]] = {}
    for field, child in zip(array.type, array.flatten(), strict=True):
        columns[unused(field.name, columns)] = _values(child, _inner(field, meaning))
    return [
        {name: values[at] for name, values in columns.items()} if is_valid else None
        for at, is_valid in enumerate(array.is_valid().to_pylist())
    ]


# The codes of a VARIANT's primitive values.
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


class _Variant:
    """A decoder for Parquet's VARIANT, which Arrow reads as a struct of bytes and typed parts."""

    def __init__(self, metadata: bytes) -> None:
        size = (metadata[0] >> 6) + 1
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
        return values_of(pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(stored)]))[0]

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


def _is_variant(kind: Any) -> bool:
    names = set(kind.names)
    has_names = {"metadata"} < names <= {"metadata", "value", "typed_value"}
    return has_names and "binary" in str(kind.field("metadata").type)


def _variant(parts: dict[str, Any]) -> object:
    try:
        return _Variant(parts["metadata"]).value(parts)
    except (*MISFIT, LookupError, RecursionError):
        return unread(str(json_values.from_python(parts)), "holds a damaged VARIANT")


def _mapping(entries: list[dict[str, Any]]) -> object:
    """Make a dict of a map. One whose keys repeat, or are nested, stays a list of entries."""
    with suppress(TypeError):
        if len(made := dict(tuple(entry.values()) for entry in entries)) == len(entries):
            return made
    return entries


def _lists(array: Any, meaning: Meaning) -> list[Any]:
    if is_map := pa.types.is_map(array.type):
        ends = array.offsets.to_pylist()
        flat, ends = array.values[ends[0] : ends[-1]], [end - ends[0] for end in ends]
    else:
        lengths = array.value_lengths().fill_null(0).to_pylist()
        flat, ends = array.flatten(), [0, *accumulate(lengths)]
    items = _values(flat, _inner(array.type.field(0), meaning))
    spans = zip(array.is_valid().to_pylist(), pairwise(ends), strict=True)
    lists = [items[start:end] if is_valid else None for is_valid, (start, end) in spans]
    return [None if found is None else _mapping(found) for found in lists] if is_map else lists


def _extended(array: Any, meaning: Meaning) -> list[Any]:
    if isinstance(kind := array.type, pa.ExtensionType):
        return _values(array.storage, meaning_of(pa.field("", kind)))
    if kind.extension_name == "arrow.opaque":
        reason = f"has the type {kind.type_name} of {kind.vendor_name}; cast it to text"
        texts = as_text(_values(array.storage, RAW))
        return _each(texts, lambda text: unread(text, reason))
    if kind.extension_name == "arrow.fixed_shape_tensor":
        shape, flat = kind.shape, _values(array.storage, meaning)
        axes = kind.permutation or range(len(shape))
        return [v and np.array(v, object).reshape(shape).transpose(axes).tolist() for v in flat]
    if kind.extension_name in ("arrow.uuid", "arrow.bool8"):
        return list(array.to_pylist())
    return _values(array.storage, meaning)


def _values(array: Any, meaning: Meaning) -> list[Any]:
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _extended(array, meaning)
    if types.is_dictionary(kind):
        categories = _values((array := used_categories(array)).dictionary, meaning)
        return _each(array.indices, categories.__getitem__)
    if meaning.name == "pandas.period":
        frequency = json.loads(meaning.details)["freq"]
        return _each(array, lambda ordinal: display.period(ordinal, frequency))
    if meaning.name == "pandas.interval":
        brackets = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}
        start, end = tuple(brackets[json.loads(meaning.details)["closed"]])
        spans = _structs(array, Meaning())
        return [span and f"{start}{span['left']}, {span['right']}{end}" for span in spans]
    if meaning.name == VARIANT and types.is_struct(kind) and _is_variant(kind):
        return [parts and _variant(parts) for parts in _structs(array, RAW)]
    if types.is_struct(kind):
        return _structs(array, meaning)
    if types.is_run_end_encoded(kind) or types.is_union(kind):
        cells = (cell.value for cell in array)
        return [None if cell is None else _values(pa.repeat(cell, 1), meaning)[0] for cell in cells]
    if types.is_nested(kind):
        return _lists(array, meaning)
    if types.is_float32(kind) or types.is_float16(kind):
        # The fewest digits that give the same number: 19.99, and not 19.989999771118164.
        narrow = np.float32 if types.is_float32(kind) else np.float16
        return _each(array, lambda number: float(str(narrow(number))))
    if types.is_decimal(kind):
        return _each(array, _PlainDecimal)
    if types.is_temporal(kind):
        return list(map(_temporal, array))
    if "binary" in str(kind):
        return _bytes(array, meaning)
    try:
        return list(array.to_pylist())
    except UnicodeError:
        return _each(array.cast(pa.large_binary()), _string)


def values_of(column: Any, meaning: Meaning | None = None) -> list[Any]:
    """Convert a column to the Python values that it stands for. Bytes of text become text."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return [value for chunk in chunks for value in _values(chunk, meaning or Meaning())]


def is_same(given: Any, found: Any) -> bool:
    """Say whether `found` is the value that was given. An object may gain keys that are null."""
    if isinstance(given, dict) and isinstance(found, dict):
        kept = given.keys() <= found.keys()
        return kept and all(is_same(given.get(key), item) for key, item in found.items())
    if isinstance(given, list | tuple) and isinstance(found, list):
        return len(given) == len(found) and all(map(is_same, given, found))
    if isinstance(given, bool) != isinstance(found, bool):
        return False
    if isinstance(given, Decimal) and isinstance(found, float):
        return False
    if isinstance(given, datetime | time) and isinstance(found, datetime | time):
        return given.isoformat() == found.isoformat()
    return bool(given == found or (given != given and found != found))


def as_text(values: Sequence[object]) -> Any:
    """Make an array of text. Half of a surrogate pair is replaced, as Arrow would refuse it."""
    texts = (None if v is None else json_values.text_of(json_values.from_python(v)) for v in values)
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def inferred_array(values: Sequence[object]) -> Any:
    """Make an array of the type that holds all the values unchanged, or else of text."""
    keys = {key for value in values if isinstance(value, dict) for key in value}
    if len(keys) <= MOST_FIELDS:
        # Unchecked, Arrow makes true into 1.0 and cuts a time down to its date.
        with suppress(*MISFIT):
            array = pa.array(values)
            if array.type == pa.string() or all(map(is_same, values, array.to_pylist())):
                return array
    return as_text(values)


def used_categories(array: Any) -> Any:
    """Drop the categories that none of a dictionary array's rows has."""
    used, categories = array.indices.drop_null().unique().sort(), array.dictionary
    if pa.types.is_string_view(categories.type):  # views have no `take`
        categories = categories.cast(pa.large_string())
    used = used.filter(categories.take(used).is_valid())  # Parquet takes no null as a category
    indices = pc.index_in(array.indices, used).cast(array.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, categories.take(used))


def _on_its_own(array: Any) -> Any:
    """Detach a slice, which would be stored with all its column's categories or views' text."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        is_large = array.dictionary.get_total_buffer_size() > _MOST_CATEGORY_BYTES
        return used_categories(array) if is_large or array.dictionary.null_count else array
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary()).cast(kind, safe=False)
    return array


def compact(table: Table) -> Table:
    """Free a slice of what only the rest of its table needs."""
    fields, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        chunks = list(map(_on_its_own, column.chunks))
        if len({str(chunk.type) for chunk in chunks}) > 1:
            chunks = list(map(used_categories, column.chunks))
        columns.append(pa.chunked_array(chunks))
        fields.append(field.with_type(chunks[0].type))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))
