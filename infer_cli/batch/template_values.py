"""Give a file's numbers and booleans their meaning in a template. They still print as written."""

import json
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

from jinja2 import Undefined

from infer_cli.batch import verbatim
from infer_cli.batch.record import Cell

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_NUMBER_FORMAT = re.compile(r".*[,_%bdeEfFgGnoxX]")


def meaning(value: object) -> Any:
    """The Python value that a cell stands for."""
    if isinstance(value, Scalar):
        return value.value
    return None if isinstance(value, Cell) and value.typed is None else value


def _arithmetic(apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """The method and its reflection. Text is still joined by `+`, and filled in by `%`."""

    def forward(self: "Scalar", other: object) -> Any:
        if apply is operator.add and isinstance(meaning(other), str):
            return str(self) + str(other)
        return apply(self.value, meaning(other))

    def reflected(self: "Scalar", other: object) -> Any:
        if apply in (operator.add, operator.mod) and isinstance(other, str):
            return NotImplemented
        return apply(other, self.value)

    return forward, reflected


def _ordering(apply: Callable[[Any, Any], Any]) -> Any:
    def compare(self: "Scalar", other: object) -> Any:
        if type(other) is str and _NUMBER.fullmatch(other):
            other = float(other) if "." in other else int(other)
        return apply(self.value, meaning(other))

    return compare


class Scalar(verbatim.Literal):
    """It is text to whatever takes text, such as `id[:3]` or `truncate`, and equals its text."""

    @cached_property
    def value(self) -> Any:
        return verbatim.to_python(self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and not isinstance(other, Scalar):
            return str(self) == other
        return bool(self.value == meaning(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return self.written

    def __format__(self, spec: str) -> str:
        return format(self.value if _NUMBER_FORMAT.fullmatch(spec) else str(self), spec)

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value, digits)

    def __abs__(self) -> Any:
        return abs(self.value)

    def __neg__(self) -> Any:
        return -self.value

    def lower(self) -> str:
        """Jinja sorts text by this."""
        return _scalar(str(self).lower(), self.written, self.value)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)


def _scalar(text: str, written: str, value: object) -> Scalar:
    made = Scalar(text)
    made.written, made.value = written, value
    return made


def with_meaning(value: object) -> object:
    """A value of a JSON file or a workbook, as a template gets it."""
    if isinstance(value, verbatim.Literal):
        made = Scalar(value)
        made.written = value.written
        return made
    if isinstance(value, Cell) and isinstance(value.typed, int | float | Decimal):
        return _scalar(value, str(verbatim.from_python(value.typed)), value.typed)
    if isinstance(value, verbatim.Object):
        return verbatim.Object((key, with_meaning(item)) for key, item in value.items())
    return verbatim.Array(map(with_meaning, value)) if isinstance(value, verbatim.Array) else value


def as_json(value: object, indent: int | str | None = None, **_: object) -> str:
    """What `json.dumps` gives with sorted keys, but each number is as it was written."""
    if isinstance(value, Undefined):
        return str(value) or "null"  # a strict one raises
    if isinstance(value, Mapping):
        keys = ((json.dumps(str(verbatim.from_python(key))), key) for key in sorted(value))
        ends, items = "{}", [f"{name}: {as_json(value[key], indent)}" for name, key in keys]
    elif isinstance(value, list | tuple):
        ends, items = "[]", [as_json(item, indent) for item in value]
    elif isinstance(shown := verbatim.from_python(value), verbatim.Literal):
        return shown.written
    else:
        return json.dumps(shown) if isinstance(shown, str) else as_json(shown, indent)
    if indent is None or not items:
        return ends[0] + ", ".join(items) + ends[1]
    step = " " * indent if isinstance(indent, int) else indent
    return ends[0] + ("\n" + ",\n".join(items)).replace("\n", f"\n{step}") + "\n" + ends[1]
