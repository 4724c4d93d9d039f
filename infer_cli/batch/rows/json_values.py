"""Parse JSON strictly, and keep values as they were written: 1.10 stays 1.10.

Python's own values are shown by way of these, so a dict reads as it would in a JSON file.
"""

import base64
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from typing import Any

from infer_cli.batch.rows.record import Cell, cell

MAX_DEPTH = 64
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
# Excel's General format shows these digit for digit.
_PLAIN_NUMBER = re.compile(r"(?=.{1,11}$)(?!-0$|-?0\.0000)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_MOST_ZEROS = 80
_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]+>")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def check_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = (item for item in level if isinstance(item, dict | list))
        level = [v for item in nested for v in (item.values() if isinstance(item, dict) else item)]
        if not level:
            return
    raise ValueError(TOO_DEEP)


def loads(text: str) -> Any:
    """Parse JSON with no NaN or deep nesting, or raise ValueError with the reason."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise ValueError(f"{error.msg} ({where}column {error.colno})") from None
    check_depth(value)
    return value


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(f"it holds a value of type {type(value).__name__}")


def copy(value: object) -> Any:
    """Copy Python data by way of JSON, or raise ValueError with the reason."""
    try:
        return loads(json.dumps(value, default=_as_dict))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except TypeError as error:  # a key that is not text
        raise ValueError(str(error)) from None


class Literal(str):
    """A number, true, false or null. A template finds it true or false as Python would."""

    written: str

    def __bool__(self) -> bool:
        return not re.fullmatch(r"null|false|-?0(\.0*)?", self.written)


def _literal(written: str) -> Literal:
    made = Literal("" if written == "null" else written)
    made.written = written
    return made


_WORDS = {None: _literal("null"), True: _literal("true"), False: _literal("false")}


class Object(dict[str, Any]):
    def __str__(self) -> str:
        return "{" + ", ".join(f"{_dumps(k)}: {_dumps(v)}" for k, v in self.items()) + "}"


class Array(list[Any]):
    def __str__(self) -> str:
        return "[" + ", ".join(map(_dumps, self)) + "]"


def _dumps(value: object) -> str:
    if isinstance(value, Literal):
        return value.written
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)


def _kept(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return _WORDS[value]
    return Array(map(_kept, value)) if isinstance(value, list) else value


def _object(pairs: list[tuple[str, Any]]) -> Object:
    return Object((key, _kept(value)) for key, value in pairs)


def _record(pairs: list[tuple[str, Any]]) -> Object:
    if len(made := _object(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {twice!r} is there twice, so one value would be lost")
    return made


_NUMBERS: dict[str, Any] = dict.fromkeys(("parse_float", "parse_int", "parse_constant"), _literal)
RECORDS = json.JSONDecoder(object_pairs_hook=_record, **_NUMBERS)
REPLIES = json.JSONDecoder(object_pairs_hook=_object, **_NUMBERS)


def text_of(value: object) -> str:
    """Return a value's text in a table. It is a `Cell` if a workbook can store it as a number."""
    if not isinstance(value, Literal):
        return value if isinstance(value, str) else str(value)
    if _PLAIN_NUMBER.fullmatch(value):
        return cell(value, number := float(value), (number, "General"))
    return value[:]  # a plain str, so that "false" does not count as empty


def _exact(written: str) -> object:
    """Parse a literal. A number that a float would change becomes a Decimal."""
    try:
        value = json.loads(written)
    except ValueError:  # Python limits the digits of an int
        return Decimal(written)
    if not isinstance(value, float) or written in (repr(value), "NaN"):
        return value
    try:
        exact = Decimal(written)
    except ArithmeticError:  # an exponent of 19 digits
        return written
    # Some programs write every float with 17 digits.
    return value if exact in (Decimal(repr(value)), Decimal(f"{value:.17g}")) else exact


def _digits(number: int | Decimal) -> str:
    """Write a number without an exponent, unless that would take a line of zeros."""
    exact = Decimal(number)
    return format(exact, "f") if abs(exact.adjusted()) <= _MOST_ZEROS else str(exact)


def to_python(value: object) -> object:
    """Convert a value that was read from a file to an ordinary Python one."""
    if isinstance(value, Cell):
        return value.typed
    if isinstance(value, Literal):
        return _exact(value.written)
    if isinstance(value, Object):
        return {key: to_python(item) for key, item in value.items()}
    return list(map(to_python, value)) if isinstance(value, list) else value


def is_na(value: object) -> bool:
    """Say whether it is one of pandas' marks for a missing value."""
    return type(value).__name__ in ("NAType", "NaTType")


def from_python(value: Any, depth: int = 0) -> object:
    """Convert a Python value, or raise ValueError. A kind that JSON lacks becomes text."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{TOO_DEEP}; flatten it")
    if isinstance(value, Enum):
        return from_python(value.value, depth + 1)
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bool):
        return _WORDS[value]
    if is_na(value):
        return _WORDS[None]
    if isinstance(value, int | float | Decimal):
        return _literal(json.dumps(value) if isinstance(value, float) else _digits(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return Object((str(key), from_python(item, depth + 1)) for key, item in value.items())
    if isinstance(value, Sequence | Set):
        items = [from_python(item, depth + 1) for item in value]
        # A set's order changes from one process to the next, and the prompt must not.
        return Array(sorted(items, key=str) if isinstance(value, Set) else items)
    if dtype := getattr(getattr(value, "dtype", None), "kind", None):
        # NumPy prints only the ends of a long array, and its numbers are not Python's.
        if getattr(value, "ndim", 0):
            return Array(from_python(item, depth + 1) for item in value)
        if dtype in "biuf":
            return from_python(float(str(value)) if dtype == "f" else value.item())
    if _ADDRESS.fullmatch(text := str(value)):
        raise ValueError(f"a value of type {type(value).__name__} has no text; convert it to a str")
    return text
